"""Confidence intervals, warm-up and caveats of comparison tables."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from helpers import LEO, LEO_UE, MIMO, QUICK, get_agent_scores, run_agent_episode
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import raenv
from raenv.evaluation.statistics import estimate_mean
from raenv.reports.tables import format_markdown_comparison, format_metric_column


def test_duplicate_trainings_have_single_training_interval():
    table = raenv.compare(LEO, {"one": "p-star", "five": ["p-star"] * 5}, seeds=4, baseline="one")
    assert list(table["delay_ms_ci"]) == pytest.approx([0.47, 0.47], abs=0.02)
    assert list(table["delay_ms_diff_ci"]) == [0, 0]


def test_training_lists_are_paired_by_seed():
    agents = {"exact": ["p-star-exact"] * 3, "paper": ["p-star"] * 2}
    list_table = raenv.compare(LEO, agents, baseline="paper", **QUICK)
    single_table = raenv.compare(LEO, ["p-star-exact", "p-star"], baseline="p-star", **QUICK)
    assert list_table["delay_ms_diff_ci"][0] == pytest.approx(single_table["delay_ms_diff_ci"][0])


@pytest.mark.parametrize("trainings", [1, 2, 3, 5])
@pytest.mark.parametrize("spread", [0.1, 0.6, 3])
def test_interval_covers_training_and_seed_variance(trainings, spread):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(1500):
        values = rng.normal(size=(trainings, 8)) + rng.normal(size=8)
        estimate = estimate_mean(
            values + (trainings > 1) * spread * rng.normal(size=(trainings, 1))
        )
        covered_count += abs(estimate.value) < estimate.half_width
    assert 0.92 < covered_count / 1500 < (0.999 if trainings == 2 else 0.98)


@pytest.mark.slow
@pytest.mark.probed
def test_automatic_warmup_reaches_collapsed_steady_state():
    automatic, early_result = (
        get_agent_scores(LEO, "conventional", warmup=warmup) for warmup in (None, 500)
    )
    assert automatic["delay_ms"] == pytest.approx(815, rel=0.01)
    assert automatic["failure_rate"] == pytest.approx(0.67, abs=0.015)
    assert (automatic["steady"], automatic["collapsed"], early_result["steady"]) == (
        True,
        True,
        False,
    )


@pytest.mark.slow
@pytest.mark.probed
@pytest.mark.parametrize("settings", [{"backoff_ms": 1920}, {"slot_ms": 0.125}])
def test_slow_dynamics_extend_automatic_warmup(settings):
    automatic, short_warmup = (
        get_agent_scores(LEO, "p-star", warmup=warmup, **settings) for warmup in (None, 500)
    )
    long_warmup = get_agent_scores(LEO, "p-star", warmup=15_000, seeds=4, slots=4000, **settings)
    difference = abs(automatic["delay_ms"] - long_warmup["delay_ms"])
    assert difference < np.hypot(automatic["delay_ms_ci"], long_warmup["delay_ms_ci"])
    assert (automatic["steady"], short_warmup["steady"]) == (True, False)


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "slow"), [(LEO, "backoff_ms"), (MIMO, "retry_probability")])
def test_measured_arrivals_are_independent_of_warmup_length(env_id, slow):
    agents = ["random", raenv.Agent("random", "slow", **{slow: 300 if env_id == LEO else 0.02})]
    assert raenv.compare(env_id, agents, seeds=1, slots=50)["warmup"].is_unique
    ues = raenv.records(env_id, agents, seeds=1, slots=50).set_index("agent")
    for column in ("arrival_ms", "distance_m"):
        np.testing.assert_array_equal(*(np.sort(ues[column][name]) for name in ("random", "slow")))


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("agent", "arrivals", "recovers"),
    [("dcra", 60, False), ("dra", 38, False), ("dcra", 40, True), ("p-star", 60, True)],
)
def test_recovers_flag_reports_recovery_from_overload(agent, arrivals, recovers):
    assert (
        get_agent_scores(LEO, agent, arrivals=arrivals, seeds=2, slots=100)["recovers"] == recovers
    )


@pytest.mark.probed
@pytest.mark.parametrize("per_seed", [False, True])
@pytest.mark.parametrize("sweep", [None, {"arrivals": [38]}])
def test_figure_latex_and_markdown_include_caveats(per_seed, sweep):
    load = {} if sweep else {"arrivals": 38}
    table = raenv.compare(LEO, ["dra", "p-star"], sweep=sweep, per_seed=per_seed, **load, **QUICK)
    table["trained_with"] = np.where(table["agent"] == "p-star", "snr_db=-3", "")
    figure = raenv.plot(table, "delay_ms")
    figure.draw_without_rendering()
    figure_text = " ".join(
        text.get_text() for text in figure.findobj(lambda artist: hasattr(artist, "get_text"))
    )
    latex, markdown = raenv.to_latex(table), format_markdown_comparison(table, ["delay_ms"])
    for text in (figure_text.replace("\n", " "), latex, markdown):
        assert all(phrase in text for phrase in ("not steady", "not recover", "trained with snr"))
    assert ("DRA [‡]" if sweep else "DRA [†,‡]") in figure_text  # a sweep says "All points" for †
    assert r"DRA$^{\dagger,\ddagger}$" in latex


def test_cli_output_and_files_include_recovery_flag(cli):
    command = ["compare", LEO, "--agents", "dra", "--set", "arrivals=38", "--seeds", 2]
    assert "does not recover" in cli(*command, "--csv", "a.csv", "--json", "a.json")
    assert not pd.read_csv("a.csv")["recovers"][0]
    assert not pd.read_json("a.json")["recovers"][0]


@pytest.mark.slow
def test_per_ue_metrics_are_pooled_across_seeds():
    options = {"scenario": "mimo-mixed", "seeds": 8, "slots": 200}
    ues, result = (
        raenv.records(MIMO, "sucre", **options),
        get_agent_scores(MIMO, "sucre", **options),
    )
    assert result["failure_rate"] == pytest.approx(1 - ues["admitted"].mean())
    assert result["delay_ms"] == pytest.approx(ues["delay_ms"].mean())
    admitted = ues["delay_ms"][ues["admitted"]]
    assert result["delay_p95_ms"] == np.quantile(admitted, 0.95, method="inverted_cdf")
    leave_one_out_means = np.array(
        [ues["delay_ms"][ues["seed"] != seed].mean() for seed in range(8)]
    )
    jackknife = stats.t.ppf(0.975, 7) * np.sqrt(7 * leave_one_out_means.var())
    assert result["delay_ms_ci"] == pytest.approx(jackknife)
    figure = raenv.plot(raenv.compare(MIMO, "sucre", per_seed=True, **options), "failure_rate")
    assert figure.axes[0].patches[0].get_width() == pytest.approx(result["failure_rate"])


def test_zero_event_count_yields_upper_bound():
    table = raenv.compare(LEO, "p-star", arrivals=5, traffic="fixed", seeds=2, slots=1000)
    assert table["failure_rate"][0] == 0
    assert table["failure_rate_upper"][0] == pytest.approx(-np.log(0.025) / 10_000)
    assert format_metric_column(table, "failure_rate") == ["< 0.00037"]
    assert r"$< 3.7 \times 10^{-4}$" in raenv.to_latex(table)


def test_time_varying_traffic_reports_measurement_window():
    table = raenv.compare(
        LEO, "p-star", traffic=lambda ms: 500 if 1000 <= ms < 1100 else 5, seeds=2
    )
    assert "from 2.5 to 12.5 s" in table["window"][0]
    assert "from 2.5 to 12.5 s" in raenv.to_latex(table)


@pytest.mark.compiled
def test_finite_traffic_metrics_are_normalized_by_traffic_duration():
    settings = {"traffic": "burst", "burst_ues": 30_000, "burst_ms": 2000, "controls": "barring"}
    agents = {
        "open": "p-star",
        "barred": lambda observations: np.full((len(observations), 1), -0.8),
    }
    table = raenv.compare(LEO, agents, seeds=2, **settings)
    admitted = (1 - table["failure_rate"]) * 30_000
    assert list(table["throughput"]) == pytest.approx(list(admitted / 400 / 104))
    assert list(table["backlog"]) == pytest.approx(list(30_000 * table["delay_ms"] / 2000))
    assert table["throughput"].is_monotonic_increasing
    assert list(table["window"]) == ["per-slot figures are over the traffic's 2 s"] * 2
    two_ue_settings = {
        "traffic": "burst",
        "burst_ues": 2,
        "burst_ms": 10,
        "slot_ms": 10,
        "preambles": 1,
    }
    assert (
        get_agent_scores(LEO, "conventional", seeds=1, backoff_ms=0, **two_ue_settings)[
            "collision_rate"
        ]
        == 10
    )


@pytest.mark.compiled
def test_delay_percentile_matches_records_during_satellite_pass():
    settings = {"satellite_pass": True, "elevation_deg": 10, "pass_ms": 20_000, "slot_ms": 20}
    settings |= {"arrivals": 1, "seeds": 2, "detector": "ideal"}
    ues = raenv.records(LEO, "p-star", **settings)
    expected = ues["delay_ms"][ues["admitted"]].quantile(0.95)
    assert get_agent_scores(LEO, "p-star", **settings)["delay_p95_ms"] == pytest.approx(
        expected, rel=0.005
    )


@pytest.mark.parametrize("limit", [{"max_grants": 30}, {"max_ues": 150}, {"snr_db": -24}])
@pytest.mark.parametrize(
    "reward_fn", [None, lambda outcomes: outcomes.admitted - outcomes.blocked - outcomes.attempts]
)
def test_step_rewards_sum_to_reward_metric(limit, reward_fn):
    env = gym.make(LEO_UE, episode_slots=40, reward_fn=reward_fn, detector="threshold", **limit)
    total, info = run_agent_episode(env, "random")
    assert total / 40 / 104 == pytest.approx(info["metrics"]["reward"])


def test_unsimulated_slot_does_not_count_grants():
    metrics = [
        run_agent_episode(gym.make(env_id, episode_slots=20, detector="threshold"), "conventional")[
            1
        ]
        for env_id in (LEO, LEO_UE)
    ]
    assert len({info["metrics"]["pusch_utilization"] for info in metrics}) == 1


@given(
    env_id=st.sampled_from([LEO, LEO_UE]),
    deadline_ms=st.sampled_from([3, 25, 26, 40, 100, 333.3]),
    agent=st.sampled_from(["p-star", "random"]),
)
def test_delay_never_exceeds_deadline(env_id, deadline_ms, agent):
    ues = raenv.records(env_id, agent, deadline_ms=deadline_ms, arrivals=50, **QUICK)
    assert ues["delay_ms"].max() == pytest.approx(deadline_ms)
    early_failures = ues[~ues["admitted"] & (ues["delay_ms"] < deadline_ms - 1e-6)]
    assert (early_failures["attempts"] == 10).all()
    assert ues["admitted"].any() == (deadline_ms > 25.4)


@pytest.mark.compiled
def test_default_reward_ranks_barring_above_failure():
    settings = {"traffic": "burst", "burst_ues": 100_000, "controls": ("probability", "barring")}
    table = raenv.compare(LEO, ["p-star", "dynamic-acb"], seeds=2, **settings)
    assert list(table["failure_rate"]) == pytest.approx([0.4, 0.01], abs=0.02)
    assert table["reward"][1] > table["reward"][0]
