import shutil
import subprocess

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import LEO, LEO_UE, MIMO, QUICK, get_agent_scores
from scipy import stats

import raenv
from raenv.reports.tables import format_estimate, write_csv


def make_constant_policy(probability):
    return lambda observations: np.full((len(observations), 6), 2 * probability - 1)


@pytest.mark.slow
def test_means_and_intervals_match_per_seed_results():
    options = {
        "sweep": {"arrivals": [10, 20], "backoff_ms": [0, 20]},
        "seeds": [3, 5, 9],
        "slots": 80,
    }
    agents = ["p-star", "conventional"]
    table = raenv.compare(LEO, agents, baseline="p-star", **options)
    seeds = raenv.compare(LEO, agents, per_seed=True, **options)
    assert (len(table), len(seeds)) == (8, 24)
    assert list(table["settings"][:2]) == ["", "detector=threshold"]
    baseline_values, agent_values = seeds["throughput"].to_numpy()[-6:].reshape(2, 3)
    for suffix, values in (("", agent_values), ("_diff", agent_values - baseline_values)):
        low, high = stats.ttest_1samp(values, 0).confidence_interval()
        assert table[f"throughput{suffix}"].iloc[-1] == pytest.approx(values.mean())
        assert table[f"throughput{suffix}_ci"].iloc[-1] == pytest.approx((high - low) / 2)


@pytest.mark.parametrize("env_id", [LEO, LEO_UE, MIMO])
def test_seed_result_is_independent_of_batch(env_id):
    single_seed, batch = (
        raenv.compare(env_id, "random", seeds=seeds, slots=50, warmup=0, per_seed=True)
        for seeds in ([69], 70)
    )
    pd.testing.assert_series_equal(single_seed.iloc[0], batch.iloc[69], check_names=False)


def test_metric_without_samples_is_nan():
    no_traffic, one_seed = (
        get_agent_scores(LEO, "p-star", arrivals=0, **QUICK),
        get_agent_scores(LEO, "p-star", seeds=1, slots=50),
    )
    assert np.isnan(no_traffic[["delay_ms", "failure_rate", "attempts"]].astype(float)).all()
    assert no_traffic["throughput"] == 0
    assert np.isnan(one_seed["delay_ms_ci"])


@pytest.mark.parametrize("env_id", [LEO, MIMO])
def test_measured_ues_are_tracked_until_completion(env_id):
    options = {"seeds": 1, "slots": 30, "warmup": 40, "traffic": "fixed"}
    ues, result = (
        raenv.records(env_id, "random", **options),
        get_agent_scores(env_id, "random", **options),
    )
    assert len(ues) == 30 * (40 if env_id == LEO else 10)
    for metric in ("delay_ms", "attempts", "energy"):
        assert ues[metric].mean() == pytest.approx(result[metric])
    assert 1 - ues["admitted"].mean() == pytest.approx(result["failure_rate"])
    admitted = ues["delay_ms"][ues["admitted"]]
    assert np.quantile(admitted, 0.95, method="inverted_cdf") == pytest.approx(
        result["delay_p95_ms"]
    )


@pytest.mark.probed
def test_collapse_during_window_is_not_steady():
    table = raenv.compare(LEO, "conventional", sweep={"arrivals": [20, 40]}, warmup=500)
    assert list(table["steady"]) == [True, False]


def test_training_list_yields_one_row_with_interval_over_trainings():
    trainings = [make_constant_policy(probability) for probability in (0.7, 0.8, 0.9)]
    separate = raenv.compare(LEO, trainings, arrivals=10, slots=100)
    pooled = raenv.compare(LEO, {"mine": trainings}, arrivals=10, baseline="p-star", slots=100)
    low, high = stats.ttest_1samp(separate["delay_ms"], 0).confidence_interval()
    assert separate["agent"].is_unique
    assert list(pooled["agent"]) == ["p-star", "mine"]
    assert pooled["delay_ms"][1] == pytest.approx(separate["delay_ms"].mean())
    for interval in ("delay_ms_ci", "delay_ms_diff_ci"):
        # The variance between trainings dominates the variance between seeds.
        assert pooled[interval][1] == pytest.approx((high - low) / 2, rel=0.1)


def test_agent_overrides_take_precedence_and_scheme_conflicts_raise():
    agent_with_overrides = raenv.Agent("p-star", name="quick", backoff_ms=0)
    table = raenv.compare(
        LEO, ["conventional", agent_with_overrides], detector="ideal", backoff_ms=5, **QUICK
    )
    assert list(table["settings"]) == ["", "backoff_ms=0"]
    assert (
        table["delay_ms"][1]
        == get_agent_scores(LEO, "p-star", detector="ideal", backoff_ms=0, **QUICK)["delay_ms"]
    )
    for env_id, agent, setting in (
        (LEO, "dra", {"detector": "threshold"}),
        (LEO, "cnn-p-star", {"detector": "ideal"}),
        (LEO, "dcra", {"grants": 1, "detector": "ideal"}),
        (MIMO, "acbpc", {"power_control": False}),
    ):
        with pytest.raises(raenv.UsageError, match=f"{agent}.*{next(iter(setting))}"):
            raenv.compare(env_id, agent, **setting)


def test_predict_receives_state_and_episode_start():
    class Counter:
        calls = []

        def predict(self, observations, state=None, episode_start=None, deterministic=False):
            self.calls.append((state, episode_start.all(), deterministic))
            return np.ones((len(observations), 6)), (state or 0) + 1

    raenv.compare(LEO, Counter(), arrivals=5, **QUICK)
    assert Counter.calls[:3] == [(None, True, True), (1, False, True), (2, False, True)]
    with pytest.raises(raenv.UsageError, match="returned a state"):
        raenv.compare(MIMO, lambda observations: (observations[:, 0], 1), **QUICK)


@pytest.mark.parametrize(
    ("agents", "options", "message"),
    [
        ({"mine": lambda observations: np.ones(6)}, {}, "'mine' returned float64 of shape"),
        (
            {"mine": make_constant_policy(np.nan)},
            {},
            "'mine' returned actions in .nan, nan.*no NaN",
        ),
        (3, {}, "must be a name"),
        ([], {}, "no agents"),
        ("p-star", {"seeds": [1, 1]}, "none twice"),
        ("p-star", {"slots": 0}, "slots=0"),
        ("p-star", {"sweep": {"arrivals": [1]}, "arrivals": 2}, "both swept and set"),
        ("p-star", {"episode_slots": 5}, "use slots"),
        ("p-star", {"baseline": "pstar"}, "Did you mean 'p-star'"),
        ("runs/none", {}, "not a run directory"),
    ],
)
def test_invalid_compare_argument_raises_usage_error(agents, options, message):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.compare(LEO, agents, **QUICK | options)


def test_named_agent_runs_in_manual_step_loop():
    env = gym.make(MIMO, inactive_ues=30_000)
    oracle, (observation, _) = raenv.make_agent("oracle-strongest", env), env.reset(seed=0)
    for _ in range(3000):
        observation = env.step(oracle.predict(observation)[0])[0]
    assert env.unwrapped.metrics()["accuracy"] == 1
    with pytest.warns(UserWarning, match="detector='dra'"):
        raenv.make_agent("dra", gym.make(LEO))


def test_compare_resolves_registered_agent(monkeypatch):
    class Silent(raenv.Policy):
        def decide(self, observations, context):
            return np.zeros(len(observations))

    monkeypatch.setitem(raenv.AGENTS, "silent", Silent)
    assert get_agent_scores(MIMO, "silent", **QUICK)["failure_rate"] == 1


SPECIAL_CHARACTER_AGENTS = {"=1+1": "p-star", "_a&b$%#{}~^\\[": "random", "[x]": "conventional"}


@pytest.mark.parametrize("options", [{}, {"sweep": {"arrivals": [0, 9], "backoff_ms": [5, 20]}}])
@pytest.mark.parametrize("per_seed", [False, True])
def test_plot_renders_sweeps_and_special_characters(options, per_seed, tmp_path):
    table = raenv.compare(LEO, SPECIAL_CHARACTER_AGENTS, per_seed=per_seed, **QUICK, **options)
    figure = raenv.plot(table, "delay_ms")
    figure.savefig(tmp_path / "figure.png")
    (axes,) = figure.axes
    assert "Delay (ms)" in (axes.get_xlabel(), axes.get_ylabel())
    assert len(axes.get_legend().texts) == 6 if options else len(axes.patches) == 3
    with pytest.raises(raenv.UsageError, match="Did you mean 'delay_ms'"):
        raenv.plot(table, "delay")


def test_agent_names_are_escaped_in_csv_and_latex(tmp_path):
    table = raenv.compare(LEO, SPECIAL_CHARACTER_AGENTS, sweep={"arrivals": [0, 9]}, **QUICK)
    write_csv(table, tmp_path / "table.csv")
    assert pd.read_csv(tmp_path / "table.csv")["agent"][0] == "'=1+1"
    latex = raenv.to_latex(table, ["delay_ms", "failure_rate"])
    assert "Delay (ms) & PUSCH utilization & Failure rate" in latex
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    document = rf"\documentclass{{article}}\begin{{document}}{latex}\end{{document}}"
    (tmp_path / "table.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, check=True, input=b"")


def test_displayed_precision_matches_interval_width():
    assert format_estimate(51.4412, 0.2534) == "51.44 ± 0.25"
    assert format_estimate(609.83, 36.2) == "610 ± 36"
    assert format_estimate(0.4236, 0.0412) == "0.42 ± 0.04"
