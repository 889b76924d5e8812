"""Long traces, their `start` and `end`, their absolute time, and data frames."""

import pickle
import tracemalloc
from datetime import UTC, datetime

import gymnasium as gym
import pandas as pd
import pytest
from helpers import LEO

import raenv
from raenv.core.lookup import make_task
from raenv.core.setting_values import describe_value
from raenv.envs.training_metadata import describe_task
from raenv.leo.settings import LeoSettings
from raenv.policies.run_directories import save_traffic
from raenv.traffic.models.replay import TraceReplay
from raenv.traffic.trace_times import read_trace

TWO_DAYS = """timestamp,device_id
2026-03-04 08:00:00,a
2026-03-04 08:00:01,b
2026-03-05 09:00:00,a
"""
TIMES_MS = [0, 1000, 25 * 3_600_000]
FIRST_ARRIVAL = datetime(2026, 3, 4, 8, tzinfo=UTC)
TIMESTAMPS = pd.Timestamp("2026-03-04 08:00") + pd.to_timedelta(TIMES_MS, "ms")
FRAME = pd.DataFrame({"timestamp": TIMESTAMPS, "device_id": list("aba")})


@pytest.fixture
def make_trace(tmp_path):
    def write_trace(text=TWO_DAYS, **keywords):
        (path := tmp_path / "trace.csv").write_text(text)
        return raenv.Trace(path, **keywords)

    return write_trace


def test_trace_may_last_longer_than_a_day(make_trace):
    replay = TraceReplay(LeoSettings(traffic=make_trace(), slot_ms=5))
    assert list(replay.trace_slots) == [0, 200, 18_000_000]
    assert replay.start_time == FIRST_ARRIVAL


def test_memory_does_not_grow_with_slot_count(make_trace):
    gym.make(LEO, traffic=make_trace(end="2026-03-05")).reset(seed=0)
    trace = make_trace(TWO_DAYS.replace("03-05", "06-01"))  # 1.5 billion slots
    tracemalloc.start()
    try:
        gym.make(LEO, traffic=trace).reset(seed=0)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6


@pytest.mark.parametrize(
    ("bounds", "expected_times_ms", "expected_devices"),
    [
        ({"end": "2026-03-05"}, [0, 1000], ("a", "b")),
        ({"end": "2026-03-04T08:00:01"}, [0], ("a",)),
        ({"start": "2026-03-04T08:00:01Z"}, [0, 89_999_000], ("b", "a")),
        ({"start": "2026-03-04T09:00:01+01:00", "end": datetime(2026, 3, 5)}, [0], ("b",)),
        ({"start": pd.Timestamp("2020-01-01")}, TIMES_MS, ("a", "b")),
    ],
)
def test_start_is_inclusive_and_end_exclusive(
    make_trace, bounds, expected_times_ms, expected_devices
):
    arrivals = read_trace(make_trace(**bounds), 5, for_devices=True)
    assert list(arrivals.times_ms) == expected_times_ms
    assert arrivals.device_names == expected_devices


def test_numeric_bounds_have_the_unit_of_the_column(make_trace):
    trace = make_trace("time_s,count\n0.1,1\n0.3,2\n0.4,1\n0.7,5\n", start=0.3, end=0.7)
    assert list(read_trace(trace, 5).times_ms) == [0, 0, 100]


@pytest.mark.parametrize(
    ("text", "bounds", "expected"),
    [
        (TWO_DAYS, {"start": "2026-03-05"}, datetime(2026, 3, 5, 9, tzinfo=UTC)),
        ("time\n2026-03-04T09:00:00+01:00\n", {}, FIRST_ARRIVAL),
        ("epoch\n1772611201\n1772611200\n", {}, FIRST_ARRIVAL),
        ("time_ms\n1772611100000\n1772611200000\n", {"start": FIRST_ARRIVAL}, FIRST_ARRIVAL),
        ("date,time\n2026-03-04,08:00:00\n2026-03-04,08:00:05\n", {}, FIRST_ARRIVAL),
        ("time,count\n2026-03-04 07:00:00,0\n2026-03-04 08:00:00,2\n", {}, FIRST_ARRIVAL),
        ("time\n08:00:00\n", {}, None),
        ("time_ms\n5\n", {}, None),
    ],
)
def test_start_time_is_that_of_the_first_arrival(make_trace, text, bounds, expected):
    assert read_trace(make_trace(text, **bounds), 5).start_time == expected


@pytest.mark.parametrize(
    ("text", "bounds", "message"),
    [
        (TWO_DAYS, {"start": "2026-03-06"}, "no row is from start='2026-03-06.* to 2026-03-05 09"),
        (TWO_DAYS, {"start": "2026-03-05", "end": "2026-03-04"}, "no row"),
        (TWO_DAYS, {"start": "yesterday"}, "start='yesterday' must be a datetime or ISO"),
        (TWO_DAYS, {"end": True}, "end=True must be a number"),
        (TWO_DAYS, {"end": 10}, "end=10.0 does not match its times; expected an ISO time"),
        ("time_ms\n5\n", {"end": "2026-03-05"}, "expected a number in their unit"),
        ("time\n08:00:00\n", {"end": 3}, "needs times with a date"),
        ("time_s\n0\n90000\ntime_s\n0\n5\n", {}, "If the clock restarted"),
    ],
)
def test_invalid_interval_error_names_cause(make_trace, text, bounds, message):
    with pytest.raises(raenv.UsageError, match=message):
        read_trace(make_trace(text, **bounds), 5)


def test_bounds_survive_the_description(make_trace):
    trace = make_trace(start=FIRST_ARRIVAL, end="2026-03-05")
    assert LeoSettings(traffic=describe_value(trace)).traffic == trace


@pytest.mark.parametrize(
    ("frame", "expected_start"),
    [
        (FRAME, FIRST_ARRIVAL),
        (FRAME.set_index("timestamp"), FIRST_ARRIVAL),
        (FRAME[["device_id"]].set_axis(TIMESTAMPS), FIRST_ARRIVAL),
        (FRAME.set_axis([7, 3, 5]).iloc[::-1], FIRST_ARRIVAL),
        (
            FRAME.assign(timestamp=TIMESTAMPS.tz_localize(UTC).tz_convert("Asia/Tokyo")),
            FIRST_ARRIVAL,
        ),
        (FRAME.assign(timestamp=TIMESTAMPS - TIMESTAMPS[0]), None),
        (pd.DataFrame({"time_ms": TIMES_MS, "device_id": list("aba")}), None),
    ],
)
def test_data_frame_gives_the_arrivals_of_the_file(frame, expected_start):
    arrivals = read_trace(raenv.Trace(frame), 5, for_devices=True)
    assert list(arrivals.times_ms) == TIMES_MS
    assert [arrivals.device_names[index] for index in arrivals.devices] == list("aba")
    assert arrivals.start_time == expected_start


def test_data_frame_is_copied_and_compared_by_content():
    frame = FRAME.copy()
    trace = raenv.Trace(frame)
    frame.loc[0, "device_id"] = "c"
    assert trace == raenv.Trace(FRAME) == pickle.loads(pickle.dumps(trace))
    assert describe_value(trace) != describe_value(raenv.Trace(frame))


def test_run_directory_keeps_a_data_frame(tmp_path):
    task = make_task(LEO, {"traffic": raenv.Trace(FRAME, end="2026-03-05")})
    metadata = save_traffic(task, tmp_path)
    stored = raenv.Trace(tmp_path / metadata["kept_traffic"], **metadata["trace_columns"])
    assert list(read_trace(stored, 5).times_ms) == [0, 1000]


def test_device_class_takes_a_data_frame():
    task = make_task(LEO, {"ue_classes": {"meters": {"traffic": raenv.Trace(FRAME)}, "other": {}}})
    assert task.traffic.sources[0].count_arrivals() == 3
    assert describe_task(task)["hooks"] == ["ue_classes"]
