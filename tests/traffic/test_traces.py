import pickle
import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from helpers import LEO, MIMO
from hypothesis import given
from hypothesis import strategies as st

import raenv
from raenv.cli.options import parse_assignments, read_config
from raenv.core.setting_values import describe_value, format_value
from raenv.leo.settings import LeoSettings
from raenv.policies.legacy_traces import restore_0_2_columns
from raenv.traffic.models.replay import TraceReplay
from raenv.traffic.trace_times import read_trace

TRACES = Path(__file__).with_name("traces")
CLEAN_MS = [0, 12, 12, 47, 130, 131, 260, 402, 555, 1200]
TIMESTAMPS = pd.Series(pd.Timestamp("2026-03-14 09:30") + pd.to_timedelta(CLEAN_MS, "ms"))


@pytest.fixture
def read_times(tmp_path):
    def write_and_read(content, **columns):
        path = tmp_path / "trace.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_trace(raenv.Trace(path, **columns), 5).times_ms)

    return write_and_read


def get_trace_slots(traffic, slot_ms=1):
    return list(TraceReplay(LeoSettings(traffic=traffic, slot_ms=slot_ms)).trace_slots)


@pytest.mark.parametrize(
    "name", ["clean", "iso-timestamps", "epoch-seconds", "seconds-since-midnight"]
)
def test_timestamp_formats_give_same_slots(name):
    assert get_trace_slots(TRACES / f"{name}.csv") == CLEAN_MS


@pytest.mark.parametrize(
    "times",
    [
        CLEAN_MS[::-1],
        np.array(CLEAN_MS) + 60_000,
        (np.array(CLEAN_MS) / 1000 + 1773480600.123) * 1000,
        pd.Series(CLEAN_MS, index=range(5, 15)),
        TIMESTAMPS,
        TIMESTAMPS.dt.tz_localize("Asia/Tokyo"),
        TIMESTAMPS.to_numpy("datetime64[ns]"),
        list(TIMESTAMPS.to_numpy("datetime64[ns]")),
        pd.DatetimeIndex(TIMESTAMPS),
        TIMESTAMPS - TIMESTAMPS[0],
    ],
)
def test_array_types_give_same_slots(times):
    assert get_trace_slots(times) == CLEAN_MS
    settings = LeoSettings(traffic=times)
    assert (settings.has_trace, settings.trace_path) == (True, None)
    assert {type(time) for time in settings.traffic} == {float}


def test_daylight_saving_change_preserves_intervals():
    berlin = ZoneInfo("Europe/Berlin")
    times = [datetime(2026, 3, 29, *clock, tzinfo=berlin) for clock in ((1, 59, 59), (3, 0, 0))]
    assert get_trace_slots(times) == [0, 1000]


def test_long_array_description_is_abbreviated():
    one, other = (LeoSettings(traffic=np.arange(5000) * step).traffic for step in (1, 2))
    assert format_value(one) == describe_value(one) != describe_value(other)
    assert describe_value(one).startswith("<5000 values #")


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([], "at least one"),
        ([0, np.nan], "position 1 is missing"),
        (TIMESTAMPS.shift(), "position 0 is missing"),
        ([0, -1], "position 1 holds -1"),
        (np.ones((3, 2)), "flat list"),
        ([0, 1773480600000], "492,634 hours .* stray time"),
        (40, "a list of times"),
    ],
)
def test_invalid_array_error_names_cause(times, message):
    with pytest.raises(raenv.UsageError, match=message):
        get_trace_slots(times)


def test_time_shifted_trace_gives_same_metrics():
    times = np.random.default_rng(0).integers(0, 500, 800)
    early, late = (raenv.compare(MIMO, "sucre", seeds=2, traffic=times + s) for s in (0, 60_000))
    pd.testing.assert_frame_equal(early.select_dtypes("number"), late.select_dtypes("number"))


@given(
    times=st.lists(st.integers(0, 10**7), min_size=1, max_size=20),
    start=st.integers(10**12, 2 * 10**12),
    slot_ms=st.sampled_from([0.1, 0.125, 1, 5]),
)
def test_epoch_seconds_preserve_slot_indices(times, start, slot_ms, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.csv"
    path.write_text("timestamp\n" + "\n".join(f"{(start + time) / 1000:.3f}" for time in times))
    expected = sorted((time - min(times)) * 1000 // round(slot_ms * 1000) for time in times)
    assert get_trace_slots(path, slot_ms) == expected


@pytest.mark.parametrize(
    "text",
    [
        "ue,arrival_ms\n1,0\n2,12.5\n3,1200\n",
        "\ufeffUE;Arrival (ms)\r\n3;1200\r\n;\r\n1;0\r\n2;12,5\r\n",
        "Site survey, May\n\n ARRIVAL_MS \tue\n0\ta\n12.5\tb\n1.2E+03\tc",
        'sep=,\n"arrival_s",\n"0",\n"0.0125",\n"1.2",\n,\n',
        "time_ms\r0\r12,5\r1200\r",
        "Time,09:30\nts\n1773480600000\n1773480600012.5\n1773480601200",
        "time\n2026-03-14T09:30:00Z\n2026-03-14T11:30:00.0125+02:00\n2026-03-14 09:30:01,2 UTC",
        "time\n23:59:59\n23:59:59.0125\n00:00:00.2",
        "seconds_since_midnight\n86399\n86399.0125\n0.2",
        "Date,Time\n2026-03-14,23:59:59\n2026-03-14,23:59:59.0125\n2026-03-15,00:00:00.2",
        ",arrival_ms,rssi,cellId,gain\n0,0,-90,20,0.5\n1,12.5,-80,30,0.7\n2,1200,-85,9,1.5",
        "device_number,arrival_ms\n17,0\n4,12.5\n9,1200",
    ],
)
def test_csv_dialects_give_same_times(text, read_times):
    assert read_times(text) == [0, 12.5, 1200]


def test_unambiguous_three_decimals_parse_as_fraction(read_times):
    assert read_times("arrival_s\n1.200\n2.750") == [0, 1550]
    assert read_times("arrival_s\n1\n1.125\n2") == [0, 125, 1000]


def test_count_column_sets_arrivals_per_slot():
    path = TRACES / "counts-per-slot.csv"
    ues = raenv.records(LEO, "p-star", seeds=1, traffic=path)
    assert len(ues) == 657
    assert list(ues.groupby("arrival_ms").size()) == list(pd.read_csv(path)["requests"])
    with pytest.warns(UserWarning, match="every 5 ms, and slot_ms is 1"):
        assert len(get_trace_slots(path)) == 657


@pytest.mark.parametrize("time", ["time_ms", "slot"])
@pytest.mark.parametrize(
    "name",
    ["count", "Arrivals", "num_ues", "numUEs", "UE count", "devices", "requests_per_slot"],
)
def test_count_header_is_recognized(time, name, read_times):
    step = 5 if time == "time_ms" else 1
    assert read_times(f"{time},{name}\n0,0\n{step},2\n{2 * step},0\n{3 * step},1") == [0, 0, 10]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0\n5\n", "no header"),
        ("Arrivals\n5\n", "no header"),
        ("time\n5\n", "no unit.* unit='ms'"),
        ("arrival_ms\n5".encode("utf-16"), "UTF-8"),
        ("arrival_ms\n", "no arrivals"),
        ("ue,arrival_ms\n1,5\n2,\n", "line 3"),
        ("Title\n\narrival_ms\n5\n\n-1\n", "line 6.* out of range"),
        ("arrival_ms\n5\n1,200\n", "line 3.* thousands"),
        ("arrival_ms\n250\n999\n1.200\n2.750\n", "line 4.* thousands"),
        ("ue;arrival_ms\n1;1.200\n", "line 2.* thousands"),
        ("ue,arrival_ms\n1,12,5\n", "line 2.* beyond the header"),
        ("ue,arrival_ms\n1,5\nTotal,5\n", "line 3.* summary"),
        ('ue,arrival_ms\n"1,5\n2,6\n', "unclosed quote"),
        ("arrival_ms,time_s\n1,5\n", "could each be the time"),
        ("timestamp\n1.77348E+12\n1.77348E+12", "lost its last digits"),
        ("timestamp\n01/02/2026 09:30:00", "line 2.* time_format='%d/%m/%Y %H:%M:%S'.* or .*%m/%d"),
        ("timestamp\n2026-03-14T09:30:00Z\n2026-03-14T09:30:01", "line 3.* no time zone"),
        ("time_ms,hits\n0,30\n5,31\n", "'hits' might count"),
        ("time_ms,load\n0,30.5\n5,31.2\n10,3.1", "'load' might count"),
        ("device,time_ms,packets\na,0,30\nb,5,31\n", "'packets' might count"),
        ("time_ms,ues,requests\n0,3,4\n", "could each be the count"),
        ("time_ms,count\n0,3\n5,\n", "line 3.* not a number of UEs"),
        ("time_ms,count\n0,3\n5,2.5\n", "line 3.* not a whole number"),
        ("time_ms,count\n0,3\n5,1.000\n", "line 3.* thousands"),
        ("time_ms,count\n0,\n5,\n", "line 2.* not a number of UEs"),
        ("time_ms,count\n0,0\n", "add up to 0"),
        ("time_ms,count\n0,1e12\n", "1 to 50,000,000"),
    ],
)
def test_ambiguous_trace_error_names_cause(content, message, read_times):
    with pytest.raises(raenv.UsageError, match=message):
        read_times(content)


def parse_suggested_traces(traffic):
    with pytest.raises(raenv.UsageError) as error:
        get_trace_slots(traffic)
    return [eval(call) for call in re.findall(r"raenv\.Trace\(.*?\)", str(error.value))]


def test_device_and_count_columns_are_read_separately():
    path = TRACES / "devices-and-counts.csv"
    for trace in (str(path), raenv.Trace(path, time="time_ms", count="count", device="device")):
        times_ms, devices, names, _ = read_trace(trace, 5, for_devices=True)
        assert list(times_ms) == [0, 0, 5, 15, 15, 15, 20, 40, 40]
        assert (list(devices), names) == ([0, 0, 1, 0, 0, 0, 2, 1, 1], ("4", "9", "2"))
    assert len(get_trace_slots(raenv.Trace(path, time="time_ms"))) == 9
    assert len(get_trace_slots(raenv.Trace(path, count=False))) == 5


def test_devices_are_sorted_with_arrival_times(tmp_path):
    (path := tmp_path / "t.csv").write_text("who,t_ms,count\nb,9,1\nidle,3,0\na,2,2")
    times_ms, devices, names, _ = read_trace(raenv.Trace(path, device="who"), 5)
    assert (list(times_ms), list(devices), names) == ([0, 0, 7], [0, 0, 1], ("a", "b"))
    assert read_trace(str(path), 5).devices is None


@pytest.mark.parametrize(
    ("name", "times_ms"),
    [
        ("own-time-format", [0, 0, 1000, 3000, 3000]),
        ("requests-with-sizes", [0, 53, 81, 828, 882, 1497]),
    ],
)
@pytest.mark.filterwarnings("ignore:Each row is taken")
def test_call_suggested_by_error_reads_trace(name, times_ms):
    [trace] = parse_suggested_traces(TRACES / f"{name}.csv")
    if trace.time is None:
        trace = parse_suggested_traces(trace)[-1]
    assert get_trace_slots(trace) == times_ms


def test_ignored_count_column_warns(read_times):
    text = "when,hits\n0,2\n5,1"
    with pytest.warns(UserWarning, match="'hits' might count"):
        assert read_times(text, time="when", unit="s") == [0, 5000]
    assert read_times(text, time="when", unit="slot", count="hits") == [0, 0, 25]


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("time\n31/03/2026 23:59:59\n01/04/2026 00:00:01", "%d/%m/%Y %H:%M:%S"),
        ("date,time\n31/03/2026,23:59:59\n01/04/2026,00:00:01", "%d/%m/%Y %H:%M:%S"),
        ("time\n20260331235959\n20260401000001", "%Y%m%d%H%M%S"),
        ("time\n23.59.59\n00.00.00\n00.00.01", "%H.%M.%S"),
    ],
)
def test_time_format_parses_timestamps(text, form, read_times):
    assert read_times(text, time_format=form)[-1] == 2000


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"time": "tim_ms"}, "Did you mean 'time_ms'"),
        ({"counts": "count"}, "Did you mean 'count'"),
        ({"count": True}, "must be text"),
        ({"count": "count", "device": "count"}, "different columns"),
        ({"unit": "min"}, "Unknown unit"),
        ({"time_format": "%H:%M"}, "line 2.* does not fit %H:%M"),
        ({"time_format": "%Q"}, "not valid"),
        ({"path": None}, "needs the path"),
    ],
)
def test_invalid_trace_keyword_error_names_cause(keys, message):
    with pytest.raises(raenv.UsageError, match=message):
        get_trace_slots({"path": TRACES / "devices-and-counts.csv"} | keys)


def test_trace_works_in_sweep_ue_class_and_pickle():
    counted = raenv.Trace(TRACES / "devices-and-counts.csv", count="count")
    rows = {"path": counted.path, "count": False}
    ues = raenv.records(LEO, "p-star", seeds=1, sweep={"traffic": [counted, rows]})
    sizes = ues.groupby("traffic").size()
    assert {text: len(get_trace_slots(text)) for text in sizes.index} == sizes.to_dict()
    assert (sizes[describe_value(counted)], sizes.sum()) == (9, 14)
    settings = pickle.loads(pickle.dumps(LeoSettings(ue_classes={"a": {"traffic": counted}})))
    assert settings.classes[0].settings.traffic == counted
    assert (
        parse_assignments([f"traffic={format_value([counted, rows])}"], "--sweep")["traffic"][1]
        == rows
    )


def test_config_trace_paths_are_relative_to_config_file(tmp_path):
    (config := tmp_path / "a.toml").write_text("""
        traffic = {path = "t.csv", time = "at"}
        ue_classes = {a = {traffic = {path = "a.csv"}}, b = {traffic = "wave"}}
        sweep.ue_classes.b.traffic = ["b.csv", "fixed", {path = "c.csv"}]
    """)
    values = read_config(config)
    t, a, b, c = (str(tmp_path / f"{name}.csv") for name in "tabc")
    assert LeoSettings(traffic=values["traffic"]).traffic == raenv.Trace(t, time="at")
    assert values["ue_classes"] == {"a": {"traffic": {"path": a}}, "b": {"traffic": "wave"}}
    assert values["sweep"] == {"ue_classes.b.traffic": [b, "fixed", {"path": c}]}


@pytest.mark.parametrize(
    ("text", "times_ms"),
    [
        ("timestamp,arrival_ms,payloadBytes\n2026-03-14,0,20\n2026-03-14,12.5,9", [0, 12.5]),
        ("Log\nelapsed millis;total requests\n0;2\n7;1", [0, 0, 7]),
        ("n,slot no\n1,4\n2,5\n3,7", [0, 5, 15]),
        ("timems,n\n0,2\n3,1", [0, 0, 3]),
        ("created_at,sf\n2026-03-14 09:30:00,7\n2026-03-14 09:30:01,9", [0, 1000]),
        ("ue,device,arrival_ms\n1,a,0\n2,b,4", [0, 4]),
        ("arrival_ms,\n0,a\n4,b", [0, 4]),
    ],
)
def test_trace_saved_by_earlier_release_gives_same_arrivals(text, times_ms, tmp_path):
    (path := tmp_path / "trace.csv").write_text(text)
    assert list(read_trace(restore_0_2_columns(str(path)), 5).times_ms) == times_ms


def test_error_abbreviates_long_value():
    with pytest.raises(raenv.UsageError, match="at most 8 classes") as error:
        LeoSettings(ue_classes={f"class{n}": {"arrivals": n} for n in range(19)})
    assert len(str(error.value)) < 150


@pytest.mark.slow
def test_protocol_attribute_is_imported_lazily(python, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import sys, raenv\n"
        "print({'numba', 'torch', 'pandas', 'matplotlib'} & {*sys.modules})\n"
        "print(raenv.protocol.State.__name__)"
    )
    assert python(script).stdout.split() == ["set()", "State"]
