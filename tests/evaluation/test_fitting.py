"""Bundled fits follow behaviour, and the search is independent of its thread count."""

import inspect
import types

import numpy as np
import pytest
from helpers import CHANNEL, LEO, MIMO

import raenv
from raenv.catalog.registry import load_agent
from raenv.core.lookup import make_task
from raenv.leo import slot
from raenv.utils import progress
from raenv_baselines.benchmark.reference_scores import load_bundled_references
from raenv_baselines.fitting import evaluator, storage
from raenv_baselines.fitting.heads import SoftmaxHead
from raenv_baselines.fitting.imitation import fit_decision_stump
from raenv_baselines.fitting.probe import match_checksums
from raenv_baselines.fitting.search import maximize_reward
from raenv_baselines.general.piecewise_constant import BestConstant, BestSwitch
from raenv_baselines.leo.step3 import PTuned


def find_parameters(policy_class=BestConstant):
    return storage.find_bundled_parameters(policy_class.create_unfitted(make_task(LEO, {})))


def edit_step(monkeypatch, step_name, old_text, new_text):
    """Replace text in a function of `leo/slot.py`, as an edit and a reload would."""
    step, namespace = getattr(slot, step_name), {}
    source = inspect.getsource(step)
    assert old_text in source
    exec(source.replace(old_text, new_text), vars(slot), namespace)
    monkeypatch.setattr(step, "__code__", namespace[step_name].__code__)


@pytest.mark.parametrize(
    ("step_name", "old_text", "new_text"),
    [
        ("step1_pick_preamble", "pool.size", "pool.size // 2"),
        ("step1_hear", "= preamble.contenders", "= min(preamble.contenders, 2)"),
        ("step2_choose", "draw <", "2 * draw <"),
        ("step3_decode", "== 1", "<= 2"),
        ("step4_resolve_contention", "NO_RAR, 1", "NO_RAR, 2"),
        ("step4_back_off", ".backoff_ms", ".backoff_ms * 2"),
    ],
)
def test_step_edit_invalidates_bundled_fit(step_name, old_text, new_text, monkeypatch):
    assert find_parameters() is not None
    edit_step(monkeypatch, step_name, old_text, new_text)
    assert find_parameters() is None


def test_rename_keeps_bundled_fit(monkeypatch):
    edit_step(monkeypatch, "step1_hear", "preamble", "renamed_resource")
    assert find_parameters() is not None


def test_rule_edit_invalidates_bundled_fit(monkeypatch):
    assert find_parameters(PTuned) is not None
    monkeypatch.setattr(
        PTuned, "parameter_ranges", {"c": PTuned.parameter_ranges["c"]._replace(high=9)}
    )
    assert find_parameters(PTuned) is None


def test_user_class_with_builtin_name_gets_no_bundled_fit():
    assert find_parameters(type("BestConstant", (BestConstant,), {})) is None


def test_step_edit_invalidates_cached_fit(monkeypatch, tmp_path):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))
    policy = BestConstant.create_unfitted(make_task(LEO, {"arrivals": 7}))
    assert storage.load_cached_parameters(policy, 1, lambda: np.zeros(1)) == 0
    assert storage.load_cached_parameters(policy, 1, lambda: np.ones(1)) == 0
    edit_step(monkeypatch, "step3_decode", "== 1", "<= 2")
    assert storage.load_cached_parameters(policy, 1, lambda: np.ones(1)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("agent_name", storage.read_bundled_fits())
def test_bundled_fits_match_current_behaviour(agent_name):
    """On a failure, fit again, or run `raenv rebuild fit-checksums` if the fits still hold."""
    for fit in storage.read_bundled_fits()[agent_name]:
        policy = load_agent(agent_name, fit["id"]).create_unfitted(
            make_task(fit["id"], fit["settings"])
        )
        checksums = storage.compute_checksums(policy, np.array(fit["parameters"]))
        assert match_checksums(fit["checksums"], checksums), fit["settings"]


@pytest.mark.parametrize("probability", [0.099, 0.005])
def test_switch_screening_includes_silence_beside_small_probability(probability):
    policy = BestSwitch.create_unfitted(make_task(CHANNEL, {}))
    candidates = policy.list_candidates(np.array([probability]), np.zeros(2), np.array([0, 2]))
    assert [1, 1, 0, probability] in candidates.tolist()


def test_decision_stump_recovers_threshold_rule():
    observations = np.random.default_rng(0).integers(0, 10, (300, 3)).astype(float)
    probabilities = np.where(observations[:, [2]] > 6, [0.2, 0.4], [0, 0.1])
    expected = [2, 6.5, 0, 0.1, 0.2, 0.5]
    head = SoftmaxHead(raenv.UeChoices(3))
    assert fit_decision_stump(observations, probabilities, head) == pytest.approx(expected)


@pytest.mark.slow
def test_best_switch_ties_threshold_aloha():
    table = raenv.compare(CHANNEL, "best-switch", baseline="threshold-aloha")
    switch = table.iloc[1]
    assert switch["fitted"].startswith("entry=age")
    assert switch["reward_diff"] > -switch["reward_diff_ci"]
    assert switch["reward"] > -2.4  # the best constant has -3.16
    rewards = load_bundled_references()[CHANNEL]["trained"].rewards  # on the suite's seeds
    assert rewards["best-switch"] >= rewards["threshold-aloha"]


@pytest.mark.slow
@pytest.mark.parametrize(("env_id", "agent_name"), [(LEO, "best-constant"), (MIMO, "best-linear")])
def test_rewards_and_work_do_not_depend_on_shard_count(env_id, agent_name, monkeypatch):
    policy = raenv.AGENTS.load(agent_name).create_unfitted(make_task(env_id, {}))
    candidates = np.random.default_rng(0).random((4, 6 if env_id == LEO else 4))
    results = []
    for shard_count in (1, 3):
        monkeypatch.setattr(evaluator, "_choose_shard_count", lambda *_, count=shard_count: count)
        candidate_evaluator = evaluator.CandidateEvaluator(policy)
        rewards = candidate_evaluator.evaluate(candidates, 2)
        results.append([*rewards, candidate_evaluator.work_seconds])
    assert results[0] == results[1]


class QuadraticEvaluator:
    """A reward of 1 at (0.3, 0.3, 0.3), with Gaussian noise."""

    def __init__(self, noise):
        self.work_seconds, self._noise, self._rng = 0.0, noise, np.random.default_rng(0)

    def evaluate(self, candidates, env_count=1, length_factor=1):
        self.work_seconds += 0.001 * len(candidates) * env_count * length_factor
        noise = self._rng.normal(0, self._noise / np.sqrt(env_count), len(candidates))
        return 1 - np.square(candidates - 0.3).sum(axis=1) + noise


def test_search_stops_early_only_after_convergence():
    exact, noisy = QuadraticEvaluator(0), QuadraticEvaluator(0.05)
    best = maximize_reward(exact, np.full(3, 0.6), 0.1, 5)
    maximize_reward(noisy, np.full(3, 0.6), 0.1, 5)
    assert np.square(best - 0.3).sum() < 2e-4
    assert exact.work_seconds < 2.5
    assert noisy.work_seconds > 4.5


def test_progress_log_reports_time_left_at_measured_rate(monkeypatch, capsys):
    clock = types.SimpleNamespace(monotonic=lambda: elapsed_seconds)
    monkeypatch.setattr(progress, "time", clock)
    with progress.track_progress("Fitting", 40) as advance:
        for elapsed_seconds in (30, 36):  # noqa: B007
            advance(1)
    assert capsys.readouterr().err == "Fitting...\n  5% done, about 228 s left\n"
