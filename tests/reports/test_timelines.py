"""`plot_timeline`, and the gaps that `records` stores for it."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import LEO

import raenv

START = "2026-01-01T03:00Z"
LIGHT_LOAD = {"scenario": "leo-wakeup", "orbit_speedup": 5_000, "arrivals": 0.5, "warmup": 0}


def make_records(gaps_by_seed):
    """Each seed has UEs at 0, 10, 20 and 50 ms. Their delay is 100 ms more for each seed."""
    frames = [
        pd.DataFrame(
            {"agent": "mine", "seed": seed, "arrival_ms": [0.0, 0, 10, 20, 50]}
            | {"admitted": [True, False, True, True, False], "coverage_wait_ms": 0.0}
            | {"delay_ms": np.array([1.0, 3, 5, 7, 9]) + 100 * seed}
        )
        for seed in gaps_by_seed
    ]
    records = pd.concat(frames, ignore_index=True)
    records.attrs["coverage"] = [
        {"agent": "mine", "seed": seed, "start_utc": START, "gaps_ms": gaps}
        for seed, gaps in gaps_by_seed.items()
    ]
    return records


def get_values_and_gaps(figure):
    curve, *spans = figure.axes[0].patches
    gaps = [[span.get_x(), span.get_x() + span.get_width()] for span in spans]
    return curve.get_data().values, gaps


def test_seeds_with_equal_passes_are_pooled():
    records = make_records({0: [[25, 45]], 1: [[25, 45]]})
    values, gaps = get_values_and_gaps(raenv.plot_timeline(records, "delay_ms"))
    np.testing.assert_array_equal(values, [52, 55, 57, np.nan, np.nan, 59])
    assert gaps == [[25, 45]]
    values, _ = get_values_and_gaps(raenv.plot_timeline(records, "failure_rate", bins=2))
    assert values.tolist() == [0.25, 1]


def test_one_seed_is_drawn_if_passes_differ():
    records = make_records({0: [[25, 45]], 1: [[5, 15]]})
    for seed, rows in enumerate([records, records[records["seed"] == 1]]):
        figure = raenv.plot_timeline(rows, "delay_ms", bins=1)
        values, gaps = get_values_and_gaps(figure)
        assert values.tolist() == [5 + 100 * seed]
        assert gaps == records.attrs["coverage"][seed]["gaps_ms"]
        assert figure.axes[0].get_xlabel() == "Arrival time (ms)" + ", seed 0" * (seed == 0)


def test_long_times_get_larger_units():
    records = make_records({0: [[3.6e6, 7.2e6]]})
    records[["arrival_ms", "delay_ms"]] *= 360_000
    figure = raenv.plot_timeline(records, bins=1)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == (
        "Arrival time (h)",
        "Delay (min)",
    )
    values, gaps = get_values_and_gaps(figure)
    assert (values.tolist(), gaps) == ([30], [[1, 2]])


def test_invalid_arguments_are_rejected():
    records = make_records({0: []})
    with pytest.raises(raenv.UsageError, match="delay_ms"):
        raenv.plot_timeline(records, "delay")
    with pytest.raises(raenv.UsageError, match="without the columns"):
        raenv.plot_timeline(records.drop(columns="admitted"))
    with pytest.raises(raenv.UsageError, match="bins"):
        raenv.plot_timeline(records, bins=0)
    with pytest.raises(raenv.UsageError, match="all 0 UEs"):
        raenv.plot_timeline(records[:0].drop(columns="coverage_wait_ms"))


def test_missing_gaps_are_reported():
    records = make_records({0: [[25, 45]]})
    records.attrs.clear()
    with pytest.warns(UserWarning, match="No gap is shaded"):
        assert get_values_and_gaps(raenv.plot_timeline(records))[1] == []


def test_stored_gaps_match_waits_and_differ_by_site():
    sweep = {"latitude_deg": [0, 50]}
    records = raenv.records(LEO, "p-star", sweep=sweep, seeds=1, duration_s=0.3, **LIGHT_LOAD)
    for episode in json.loads(json.dumps(records.attrs["coverage"])):
        ues = records[records["latitude_deg"] == episode["latitude_deg"]]
        assert episode["gaps_ms"]
        for start_ms, stop_ms in episode["gaps_ms"]:
            asleep = ues[ues["arrival_ms"].between(start_ms, stop_ms, "left")]
            assert (asleep["coverage_wait_ms"] >= stop_ms - asleep["arrival_ms"]).all()
        for ue in ues[(ues["attempts"] == 1) & (ues["coverage_wait_ms"] > 0)].itertuples():
            assert any(start <= ue.arrival_ms < stop for start, stop in episode["gaps_ms"])
        assert len(get_values_and_gaps(raenv.plot_timeline(ues))[1]) == len(episode["gaps_ms"])
    with pytest.raises(raenv.UsageError, match="different passes"):
        raenv.plot_timeline(records)
