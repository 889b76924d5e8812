"""Curves and input validation of `plot_cdf`."""

import numpy as np
import pandas as pd
import pytest
from helpers import MIMO, QUICK

import raenv


def test_delay_cdf_ends_at_admitted_fraction():
    ue_records = raenv.records(MIMO, ["sucre", "aloha"], sweep={"antennas": [16, 100]}, **QUICK)
    lines = raenv.plot_cdf(ue_records).axes[0].lines
    groups = ue_records.groupby(["agent", "antennas"], sort=False)
    assert lines[1].get_label() == "ALOHA, antennas 16"
    for line, (_, group) in zip(lines, groups, strict=True):
        x_values, fractions = (values[1:] for values in line.get_data())
        expected = [
            (group["admitted"] & (group["delay_ms"] <= delay_ms)).mean() for delay_ms in x_values
        ]
        assert fractions == pytest.approx(expected)
        assert fractions[-1] == pytest.approx(group["admitted"].mean())
    assert raenv.plot_cdf(ue_records, "attempts").axes[0].lines[0].get_ydata()[-1] == 1


def test_large_sample_is_downsampled_with_tail_preserved():
    energy = np.arange(100_000.0)
    ue_records = pd.DataFrame({"agent": "a", "seed": 0, "admitted": True, "energy": energy})
    axes = raenv.plot_cdf(ue_records, "energy", tail=True).axes[0]
    x_values, tail_fractions = (values[1:] for values in axes.lines[0].get_data())
    assert len(x_values) <= 2000
    assert list(x_values[-3:]) == list(energy[-3:])
    assert tail_fractions == pytest.approx(1 - (x_values + 1) / 100_000)
    assert axes.get_yscale() == "log"


def test_invalid_column_or_table_raises_usage_error():
    with pytest.raises(raenv.UsageError, match="Did you mean 'delay_ms'"):
        raenv.plot_cdf(raenv.records(MIMO, "sucre", **QUICK), "delay")
    with pytest.raises(raenv.UsageError, match=r"raenv\.records"):
        raenv.plot_cdf(raenv.compare(MIMO, "sucre", **QUICK))
