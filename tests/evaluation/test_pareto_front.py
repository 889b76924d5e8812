"""`find_pareto_front`, and plots of one metric against another."""

import numpy as np
import pandas as pd
import pytest
from helpers import LEO

import raenv
from raenv_baselines import pareto
from raenv_baselines.fitting import policies

X, Y = "pusch_utilization", "delay_ms"
SMALL_SETTINGS = {"preambles": 8, "arrivals": 3.5, "detector": "ideal", "max_multiplicity": 2}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": "p-star"}, "all fixed"),
        ({"x": "pusch_utilisation"}, "Did you mean 'pusch_utilization'"),
        ({"y": "delay"}, "metric for y 'delay'"),
        ({"x": Y}, "two different metrics"),
        ({"x": "delay_p95_ms"}, "ratio of sums"),
        ({"constraints": f"{X}>=0.8"}, "Pass the limits on x as limits"),
        ({"direction": "up"}, "direction='up'"),
        ({"x": "two_step_rate", "two_step_preambles": 8}, "declares which side is better"),
        ({"limits": 0.86}, "unless it is a list"),
        ({"limits": []}, "distinct numbers"),
        ({"limits": [0.8, np.nan]}, "distinct numbers"),
        ({"hyperparameters": {"steps": 10}}, "no algorithm"),
        ({"agents": "ppo", "output_directory": __file__}, "empty or a new directory"),
        ({"seeds": 0}, "seeds=0"),
        ({"baseline": "p-str"}, "Did you mean 'p-star'"),
    ],
)
def test_invalid_argument_raises_before_any_search(arguments, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.find_pareto_front(LEO, **{"agents": "best-constant"} | arguments)


@pytest.mark.parametrize(
    ("start", "end", "fixed_values", "expected"),
    [
        (0.8, 0.9033, [0.3, 0.8588, 0.99], [0.83, 0.859, 0.889]),
        (50, 15, [np.nan, 29.9], [20, 29, 40]),
    ],
)
def test_limits_are_round_and_include_fixed_agents(start, end, fixed_values, expected):
    assert sorted(pareto._spread_limits(start, end, 3, fixed_values)) == expected


@pytest.mark.compiled
def test_front_trades_delay_for_utilization(monkeypatch):
    monkeypatch.setattr(policies.TunedRule, "budget_seconds", 0.5)
    agents = {"constant": "best-constant", "random": "random"}
    table = raenv.find_pareto_front(
        LEO, agents, limits=2, baseline="random", n_jobs=1, **SMALL_SETTINGS
    )
    front = table[:3]
    assert table["agent"].tolist() == ["constant"] * 3 + ["random"]
    assert table["limit"].isna().tolist() == [True, False, False, True]
    assert table["feasible"].all()
    assert (front[X].diff()[1:] > 0).all()
    assert front[Y][2] > front[Y][0]
    assert table["dominated"].tolist() == [False, False, False, True]
    assert table[f"{Y}_diff"].tolist() == pytest.approx((table[Y] - table[Y][3]).tolist())
    row = raenv.compare(LEO, "best-constant", constraints=front["constraints"][1], **SMALL_SETTINGS)
    assert row[Y].item() == front[Y][1]
    assert [len(line.get_xdata()) for line in raenv.plot(table, Y, x=X).axes[0].lines] == [3, 1]
    assert "PUSCH" in raenv.to_latex(table)


@pytest.mark.compiled
def test_algorithm_is_trained_under_each_limit(tmp_path):
    table = raenv.find_pareto_front(
        LEO,
        "ppo",
        limits=[0.86],
        seeds=2,
        slots=50,
        hyperparameters={"steps": 64, "n_envs": 2, "n_steps": 32, "batch_size": 64},
        output_directory=tmp_path,
        n_jobs=1,
        constraints="failure_rate<=0.5",
    )
    assert table["constraints"].tolist() == ["", f"{X}>=0.86"]
    runs = [(directory / "run.json").read_text() for directory in sorted(tmp_path.iterdir())]
    assert [f"{X}>=0.86" in run for run in runs] == [False, True]
    assert all("failure_rate<=0.5" in run for run in runs)


def get_error_bars(ax):
    return [np.array(collection.get_segments()).tolist() for collection in ax.collections]


def test_plot_draws_both_intervals_along_swept_setting():
    table = pd.DataFrame({"agent": "a", "arrivals": [20, 10], X: [0.5, 0.75], Y: [40, 30]})
    table = table.assign(**{f"{X}_ci": 0.25, f"{Y}_ci": 2, "feasible": [False, True]})
    ax = raenv.plot(table, Y, x=X).axes[0]
    assert ax.lines[0].get_xydata().tolist() == [[0.75, 30], [0.5, 40]]
    assert get_error_bars(ax) == [
        [[[0.5, 30], [1, 30]], [[0.25, 40], [0.75, 40]]],
        [[[0.75, 28], [0.75, 32]], [[0.5, 38], [0.5, 42]]],
    ]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("PUSCH utilization", "Delay (ms)")
    assert [text.xy for text in ax.texts if text.get_text() == "¶"] == [(0.5, 40)]


def test_plot_pools_seeds_of_both_metrics_without_sweep():
    table = pd.DataFrame({"agent": [*"aabb"], "seed": [0, 1] * 2, X: [0, 1, 1, 1], Y: [1, 3, 5, 5]})
    table = table.assign(**{f"{X}_weight": [1, 3, 1, 1], f"{Y}_weight": 1})
    lines = raenv.plot(table, Y, x=X).axes[0].lines
    assert [line.get_xydata().tolist() for line in lines] == [[[0.75, 2]], [[1, 5]]]


def test_plot_prints_collapsed_point_beyond_axes():
    table = pd.DataFrame({"agent": [*"abc"], X: [0.82, 0.86, 0.13], Y: [45, 51, 814]})
    table = table.assign(**{f"{X}_ci": 0, f"{Y}_ci": 0, "collapsed": [False, False, True]})
    ax = raenv.plot(table, Y, x=X).axes[0]
    assert ax.get_xlim()[0] > 0.8
    assert ax.get_ylim()[1] < 53
    assert "↖ c (0.13, 814)§" in [text.get_text() for text in ax.texts]
    assert raenv.plot(table, Y, x=X, log=False).axes[0].get_ylim()[1] > 814
