"""Reports of data frames to which the user has added columns."""

import io

import numpy as np
import pandas as pd
import pytest

import raenv

AGENTS = ["sucre", "aloha"]
TRANSFORMS = {
    "reset_index": lambda frame: frame.reset_index(),
    "reset_index_twice": lambda frame: frame.reset_index().reset_index(),
    "named_index": lambda frame: frame.reset_index(names="row"),
    "csv_round_trip": lambda frame: pd.read_csv(io.StringIO(frame.to_csv())),
    "derived_column": lambda frame: frame.assign(delay_s=frame["delay_ms"] / 1000),
    "derived_flag": lambda frame: frame.assign(is_late=frame["delay_ms"] > 30),
    "constant_column": lambda frame: frame.assign(note="first draft"),
    "unnamed_column": lambda frame: pd.concat([frame, pd.Series(1, frame.index)], axis=1),
    "sorted_columns": lambda frame: frame.sort_index(axis=1),
    "reversed_columns": lambda frame: frame.iloc[:, ::-1],
}
each_transform = pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)


def make_frame(**levels):
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    return frame.assign(delay_ms=np.random.default_rng(0).permutation(len(frame)) * 10.0 + 5)


def make_records():
    frame = make_frame(agent=AGENTS, antennas=[16, 100], seed=[0, 1], arrival_ms=range(0, 50, 5))
    return frame.assign(admitted=True, attempts=1 + frame.index % 3)


def make_comparison():
    return make_frame(agent=AGENTS, antennas=[16, 64, 100]).assign(delay_ms_ci=0.5)


def get_curves(figure):
    return [(line.get_label(), line.get_xydata().tolist()) for line in figure.axes[0].lines]


@each_transform
def test_plot_cdf_ignores_added_columns(transform):
    expected = get_curves(raenv.plot_cdf(make_records()))
    assert len(expected) == 4
    assert get_curves(raenv.plot_cdf(transform(make_records()))) == expected


@each_transform
def test_plot_ignores_added_columns(transform):
    expected = get_curves(raenv.plot(make_comparison(), "delay_ms"))
    assert [len(points) for _, points in expected] == [3, 3]
    assert get_curves(raenv.plot(transform(make_comparison()), "delay_ms")) == expected


@each_transform
def test_to_latex_ignores_added_columns(transform):
    expected = raenv.to_latex(make_comparison(), wide=True)
    assert raenv.to_latex(transform(make_comparison()), wide=True) == expected


def test_plot_pools_seeds_despite_added_columns():
    rows = make_frame(agent=AGENTS, antennas=[16, 100], seed=[0, 1, 2])
    curves = get_curves(raenv.plot(rows.reset_index().assign(score=rows.index / 7), "delay_ms"))
    means = rows.groupby(["agent", "antennas"], sort=False)["delay_ms"].mean()
    assert [y for _, points in curves for _, y in points] == pytest.approx(list(means))


@pytest.mark.parametrize(
    ("make_input", "plot", "curve_count"),
    [(make_records, raenv.plot_cdf, 8), (make_comparison, raenv.plot, 4)],
)
def test_concat_keys_get_separate_curves(make_input, plot, curve_count):
    studies = pd.concat({"a": make_input(), "b": make_input()}, names=["study"]).reset_index()
    options = {"x": "antennas"} if plot is raenv.plot else {}
    labels = [label for label, _ in get_curves(plot(studies, "delay_ms", **options))]
    assert len(labels) == curve_count
    assert labels[-1].startswith("ALOHA, study b")


def test_plot_accepts_derived_axes():
    table = make_comparison().eval("rows = antennas / 4").eval("delay_s = delay_ms / 1000")
    curves = get_curves(raenv.plot(table, "delay_s", x="rows"))
    actual = [point for _, points in curves for point in points]
    assert (len(curves), actual) == (2, table[["rows", "delay_s"]].to_numpy().tolist())
