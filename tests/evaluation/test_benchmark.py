"""The benchmark suite: bounds, reference scores, statistics, and interrupted or failed runs."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import LEO, MIMO, get_agent_scores
from scipy import stats

import raenv
from raenv.core.lookup import make_task
from raenv_baselines.benchmark.aggregates import (
    estimate_improvement_probability,
    estimate_interquartile_mean,
)
from raenv_baselines.benchmark.bounds import compute_reward_bound
from raenv_baselines.benchmark.entries import Entry, load_bundled_entries
from raenv_baselines.benchmark.reference_scores import ZERO_SCORE_AGENT, load_bundled_references
from raenv_baselines.benchmark.suite import SPLITS, SUITE, SuiteTask
from raenv_baselines.fitting import storage

TASK = "LeoRachUe-v0"


@pytest.mark.parametrize(
    ("env_id", "settings", "expected"),
    [
        (LEO, {}, 40 / 104 * (1 - 25.34 / 200)),
        (LEO, {"scenario": "leo-burst"}, 50 / 104 * (1 - 25.34 / 5000)),
        (MIMO, {"inactive_ues": 3000}, 0.3),
        (MIMO, {"scenario": "mimo-mixed"}, np.minimum(np.linspace(0.2, 4, 10**5), 1).mean()),
    ],
)
def test_bound_matches_closed_form(env_id, settings, expected):
    assert compute_reward_bound(make_task(env_id, settings)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_bound_is_attained_by_single_ue_and_by_oracle():
    single_ue = {"traffic": "fixed", "arrivals": 1, "detector": "ideal"}
    reward = get_agent_scores(LEO, "p-star", seeds=2, slots=100, warmup=100, **single_ue)["reward"]
    assert reward == pytest.approx(compute_reward_bound(make_task(LEO, single_ue)))
    crowded = {"scenario": "mimo-crowded"}
    oracle_reward = get_agent_scores(MIMO, "oracle-strongest", seeds=2, slots=200, **crowded)[
        "reward"
    ]
    assert oracle_reward == compute_reward_bound(make_task(MIMO, crowded)) == 1


@pytest.mark.compiled
def test_bound_weights_each_class_by_mean_load():
    """Without a delay cost or failures, the reward equals the weighted arrival rate."""
    settings = {"scenario": "leo-classes", "preambles": 2000, "detector": "ideal"}
    settings |= {"ue_classes.urgent.preambles": 1000, "delay_scale_ms": 1e9}
    result = get_agent_scores(LEO, "p-star", seeds=4, **settings)
    assert result["reward"] == pytest.approx(
        compute_reward_bound(make_task(LEO, settings)), rel=0.03
    )


def test_bound_rejects_settings_outside_its_proof():
    with pytest.raises(raenv.UsageError, match="No bound"):
        compute_reward_bound(make_task(LEO, {"two_step_preambles": 20}))
    with pytest.raises(raenv.UsageError, match="No bound"):
        compute_reward_bound(make_task(MIMO, {"reward_fn": lambda outcomes: 2 * outcomes.admitted}))


@pytest.mark.parametrize("name", SUITE)
def test_best_reference_reward_lies_between_constant_and_bound(name):
    task, references = SUITE[name], load_bundled_references()[name]
    for split in SPLITS:
        reference = references[split]
        assert reference.bound == pytest.approx(
            compute_reward_bound(task.make_task(split)), abs=1e-6
        )
        # Only this bound is tight, so a measurement can exceed it by two standard errors.
        tolerance = 2 * np.sqrt(0.9 * 0.1 / (task.seed_count * 2000)) * (name == "channel-coexist")
        assert max(reference.rewards.values()) <= reference.bound + tolerance
    trained = references["trained"]
    assert max(map(trained.normalize_reward, trained.rewards.values())) > 0.1
    assert task.make_task("held_out").bounds.keys() == task.make_task().bounds.keys()


@pytest.mark.compiled
@pytest.mark.parametrize("name", ["leo-classes", "mimo-station", "SharedChannel-v0"])
def test_best_constant_scores_zero(name, monkeypatch):
    monkeypatch.delattr(storage, "load_cached_parameters")
    reward = SUITE[name].evaluate_agent(ZERO_SCORE_AGENT, "held_out")
    score = load_bundled_references()[name]["held_out"].normalize_reward(reward)
    assert score == pytest.approx(0, abs=0.02)


def test_bundled_entries_are_complete_and_below_bounds():
    entries = load_bundled_entries()
    assert len(entries) >= 2
    for entry in entries:
        assert (entry.tasks, entry.ladders) == (list(SUITE), load_bundled_references())
        assert entry.scores().max() < 1 > entry.scores(held_out=True).max()


def test_interquartile_mean_value_and_interval_width():
    scores = np.array([[-90, 0.1, 0.2, 0.3], [0.4, 0.5, 0.6, 50]])
    assert estimate_interquartile_mean(scores).value == pytest.approx(0.35)
    assert np.isnan(estimate_interquartile_mean(scores[:, :1]).low)
    # The variance between tasks does not widen the interval.
    assert estimate_interquartile_mean(np.arange(4.0)[:, None].repeat(3, axis=1)) == (1.5, 1.5, 1.5)
    value, low, high = estimate_interquartile_mean(np.random.default_rng(0).normal(size=(10, 20)))
    assert low < value < high
    assert (high - low) / 2 == pytest.approx(1.96 * 1.09 / np.sqrt(200), rel=0.2)


def test_improvement_probability_equals_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    scores, baseline_scores = rng.integers(1, 6, (4, 5)), rng.integers(5, size=(4, 3))
    value, low, high = estimate_improvement_probability(scores, baseline_scores)
    expected = stats.mannwhitneyu(scores, baseline_scores, axis=1).statistic.mean() / 15
    assert value == pytest.approx(expected)
    assert low < value < high


@pytest.mark.slow
def test_resume_after_failure_and_interrupt_runs_only_missing_trainings(tmp_path, monkeypatch):
    # The held-out split would need its own fit of `p-tuned`.
    monkeypatch.setitem(SUITE, TASK, SUITE[TASK]._replace(held_out_overrides={}))
    calls, errors_by_seed = [], {0: KeyError("mine"), 2: KeyboardInterrupt()}

    def train(env_id, settings, seed, steps):
        calls.append((env_id, settings, seed, steps))
        if len(calls) < 4 and seed in errors_by_seed:
            raise errors_by_seed[seed]
        if len(calls) == 4:
            return None
        return "p-tuned" if seed else ZERO_SCORE_AGENT

    def run_benchmark(**options):
        return raenv.benchmark(train, tmp_path, tasks=TASK, n_jobs=1, **options)

    with pytest.raises(KeyboardInterrupt):
        run_benchmark()
    assert "KeyError: 'mine'" in (tmp_path / "failures.txt").read_text()
    with pytest.raises(raenv.UsageError, match=r"1 of 3 .*seed 0, with .*returned None"):
        run_benchmark()
    with pytest.raises(raenv.UsageError, match="no score"):
        Entry.load(tmp_path).score()
    entry = run_benchmark()
    assert calls == [(TASK, {}, seed, SUITE[TASK].step_budget) for seed in (0, 1, 2, 0, 2, 0)]
    reward, zero_reward = raenv.compare(TASK, ["p-tuned", ZERO_SCORE_AGENT])["reward"]
    score = (reward - zero_reward) / (compute_reward_bound(make_task(TASK, {})) - zero_reward)
    assert entry.scores()[0] == pytest.approx([0, score, score], abs=0.01)
    assert Entry.load(tmp_path).score() == entry.score()
    assert entry.probability_of_beating(tmp_path).value == 0.5
    assert json.loads((tmp_path / "results.json").read_text())["format"] == 2
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert all(text in report for text in (str(entry.score()), "ppo (bundled)", "ran 1 of"))
    assert {path.name for path in tmp_path.glob("[a-z]*")} == {
        "results.json",
        "report.md",
        "ladders.png",
    }
    with pytest.raises(raenv.UsageError, match="contains an entry with quick=False"):
        run_benchmark(quick=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": lambda env_id: 0}, r"\(env_id, settings, seed, steps\)"),
        ({"tasks": "leo-nom"}, "Did you mean 'leo-noma'"),
        ({"trainings": 0}, "trainings=0"),
        ({"against": "ppo", "quick": True}, "has quick=False; expected quick=True"),
        ({"against": "nowhere"}, "does not exist"),
        ({"against": __file__}, "is not a benchmark results file"),
        ({"out": Path(__file__).parent}, "is not empty and has no results.json"),
    ],
)
def test_invalid_argument_is_rejected_before_training(options, message, tmp_path):
    with pytest.raises(raenv.UsageError, match=message):
        raenv.benchmark(**{"train": lambda *_: None, "out": tmp_path / "new"} | options)
    assert not list(tmp_path.iterdir())


def test_agent_cannot_override_task_settings(tmp_path):
    with pytest.raises(raenv.UsageError, match="returned an agent with arrivals=50"):
        raenv.benchmark(
            lambda *_: raenv.Agent("p-star", arrivals=50), tmp_path, tasks=TASK, n_jobs=1
        )


def test_newer_format_is_rejected(tmp_path):
    (tmp_path / "results.json").write_text('{"format": 3}')
    with pytest.raises(raenv.UsageError, match="has format 3"):
        Entry.load(tmp_path)


def test_cli_lists_tasks_that_algorithm_supports(cli):
    assert "supported: --tasks leo-burst," in cli("benchmark", "--algo", "sac", status=2)


@pytest.mark.slow
def test_cli_trains_for_quick_budget_and_reuses_result(cli, monkeypatch):
    monkeypatch.setitem(SUITE, TASK, SuiteTask(TASK, 2**14, {}, seed_count=2))
    command = "benchmark", "--quick", "--tasks", TASK, "--jobs", 1
    output = cli(*command)
    assert output.startswith("ppo scores")
    run = json.loads(Path(f"results/benchmark-ppo-quick/runs/{TASK}/seed-0/run.json").read_text())
    assert run["timesteps"] == SUITE[TASK].step_budget // 16
    assert cli(*command) == output
