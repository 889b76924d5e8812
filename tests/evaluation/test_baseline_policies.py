"""Fitted baseline policies, and their comparison with the pretrained policies."""

import sys
import types

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL, CONSTELLATION, IDS, LEO, MIMO, QUICK, get_agent_scores
from reduced_evaluation import LEO_CLASSES_WARMUP

import raenv
from raenv.catalog.registry import MIMO_STATION as STATION
from raenv.core.lookup import make_task
from raenv_baselines.benchmark.leaderboard import LEADERBOARD_TASKS
from raenv_baselines.fitting import policies, storage
from raenv_baselines.fitting.evaluator import CandidateEvaluator
from raenv_baselines.general.selection import (
    classify_difference,
    list_simple_baselines,
    select_best_row,
)

GRANTS = (1, 4, 4, 4, 4, 4)
SCENARIO_TASKS = [contest for contest in LEADERBOARD_TASKS if "scenario" in contest.settings]
# The manual says that each beats every learner that was tried.
BEST_RULE_BY_SCENARIO = {"channel-coexist": "frame-learner", "leo-wakeup": "wake-tuned"}
# At least the automatic warm-up of each agent. The probe runs would take most of the test's time.
WARMUP_BY_SCENARIO = {"leo-classes": LEO_CLASSES_WARMUP, "leo-control": 1000, "leo-beams": 1000}
WARMUP_BY_SCENARIO |= {"leo-wakeup": 1000, "leo-handover": 1000}
SMALL_SETTINGS = {"preambles": 4, "arrivals": 1.4, "detector": "ideal", "max_multiplicity": 2}


@pytest.fixture
def short_fit_budget(monkeypatch):
    """Reduce `budget_seconds` of the fitted baselines."""
    monkeypatch.setattr(policies.TunedRule, "budget_seconds", 1)
    monkeypatch.setattr(raenv.AGENTS.load("best-switch"), "budget_seconds", 2)


@pytest.fixture
def no_fitting(monkeypatch):
    monkeypatch.delattr(storage, "load_cached_parameters")


def get_reference_agent(task):
    """The shared channel has no paper, and the age under `random` varies too much to test with."""
    return "best-constant" if task.id == CHANNEL else task.paper_agent


@pytest.mark.compiled
@pytest.mark.parametrize("contest", SCENARIO_TASKS, ids=lambda contest: contest.title)
def test_pretrained_policy_is_not_worse_than_bundled_baselines(contest, no_fitting, set_warmup):
    task = contest.task
    if warmup := WARMUP_BY_SCENARIO.get(task.settings.scenario):
        set_warmup(warmup)
    agents = list(
        dict.fromkeys([get_reference_agent(task), *list_simple_baselines(task), "pretrained"])
    )
    run_options = {"seeds": 16 if task.draws_load or task.class_names else 4, "slots": 600}
    if task.id == LEO and task.timeline:  # each seed must meet a few windows
        run_options = {"seeds": 8, "slots": 3 * task.period_slots}
    if task.resources < 10:  # noisy and cheap, so at the leaderboard's own size
        run_options = {"seeds": 24, "slots": 600} if task.id == CHANNEL else {"seeds": 32}
    table = raenv.compare(task.id, agents, baseline="pretrained", **run_options, **contest.settings)
    assert classify_difference(table.iloc[0]) == "beats"
    best_baseline = select_best_row(table, list_simple_baselines(task))
    if expected_agent := BEST_RULE_BY_SCENARIO.get(task.settings.scenario):
        assert best_baseline["agent"] == expected_agent
        assert best_baseline["reward_diff"] < 0.04 * best_baseline["reward"]
    else:
        assert classify_difference(best_baseline) != "loses to"


@pytest.mark.slow
@pytest.mark.parametrize("env_id", IDS)
def test_pretrained_policy_beats_reference_agent_at_defaults(env_id):
    reference_agent = get_reference_agent(make_task(env_id, {}))
    seeds = {CONSTELLATION: 4, CHANNEL: 8}.get(env_id, 32)  # their margins are large
    table = raenv.compare(env_id, reference_agent, baseline="pretrained", seeds=seeds)
    assert classify_difference(table.iloc[-1]) == "beats"


def make_load_dependent_backoff_policy(load_index):
    encode = gym.make(LEO, scenario="leo-pass").unwrapped.encode_action
    values = {"probability": (1, 0.8, 0.5, 0.4, 0.3, 0.25), "grants": GRANTS}
    actions = np.array([encode(backoff_ms=ms, **values) for ms in (5, 960)])
    return lambda observations: actions[(observations[:, load_index] > 1.1).astype(int)]


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        (
            {"scenario": "leo-control", "arrivals": 40},
            lambda: raenv.Agent("p-star", backoff_ms=5, grants=GRANTS),
        ),
        ({"scenario": "leo-pass"}, lambda: make_load_dependent_backoff_policy(10)),
        ({"scenario": "mimo-crowded"}, lambda: lambda observations: observations[:, 2] > 0.46),
        ({"scenario": "mimo-mixed"}, lambda: lambda observations: observations[:, 2] > 0.5),
    ],
)
def test_fitted_baseline_is_not_worse_than_hand_tuned_rule(settings, rule, no_fitting):
    task = make_task(raenv.SCENARIOS[settings["scenario"]][0], settings)
    agents = {"rule": rule()} | {name: name for name in list_simple_baselines(task)}
    table = raenv.compare(task.id, agents, baseline="rule", seeds=16, slots=1000, **settings)
    assert classify_difference(select_best_row(table, list_simple_baselines(task))) != "beats"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "sweep"),
    [
        *((env_id, {"arrivals": [5, 55], "snr_db": [-16, -7]}) for env_id in IDS[:2]),
        (MIMO, {"inactive_ues": [2000, 10_000, 40_000], "antennas": [16, 256]}),
    ],
)
def test_pretrained_policy_generalizes_to_non_default_settings(env_id, sweep):
    reference_agent = raenv.TASKS.load(env_id).paper_agent
    seeds = 32 if env_id == MIMO else 4  # ten pilots give noisier figures than 104 preambles
    table = raenv.compare(env_id, "pretrained", baseline=reference_agent, sweep=sweep, seeds=seeds)
    baseline_rewards, pretrained_rewards = table["reward"].to_numpy().reshape(-1, 2).T
    assert (pretrained_rewards > baseline_rewards - 0.03 * abs(baseline_rewards)).all()


@pytest.mark.slow
def test_best_constant_finds_analytic_optimum(short_fit_budget):
    """Five UEs on one pilot, once: exactly one repeats most often at a probability of 1/5."""
    settings = {"traffic": "fixed", "inactive_ues": 5000, "pilots": 1, "max_attempts": 1}
    agent = raenv.make_agent("best-constant", gym.make(MIMO, **settings))
    assert agent.fitted["probability"] == pytest.approx(0.2, abs=0.03)
    assert get_agent_scores(MIMO, "best-constant", **settings)["throughput"] == pytest.approx(
        0.8**4, abs=0.015
    )


BURST = {"preambles": 10, "detector": "ideal", "traffic": "burst", "burst_ues": 3000}


@pytest.mark.compiled
@pytest.mark.parametrize(
    ("env_id", "settings", "reward"),
    [
        (STATION, {"inactive_ues": 30_000, "controls": "barring"}, 0.705),
        (STATION, {"inactive_ues": 30_000, "controls": ("retry", "barring")}, 0.637),
        (LEO, BURST | {"burst_ms": 500, "controls": "barring", "barring_ms": 20}, 1.61),
    ],
)
def test_best_constant_finds_narrow_optimum_far_from_default(env_id, settings, reward):
    assert get_agent_scores(env_id, "best-constant", **settings)["reward"] > 0.99 * reward


def create_constant_evaluator(env_id, **settings):
    return CandidateEvaluator(
        raenv.AGENTS.load("best-constant").create_unfitted(make_task(env_id, settings))
    )


@pytest.mark.compiled
def test_candidates_are_scored_in_steady_state():
    """From slot 250 to 1250, the two low barrings would score 0.40 and 0.59."""
    evaluator = create_constant_evaluator(STATION, inactive_ues=30_000, controls="barring")
    assert evaluator.evaluate(np.array([[1], [0.02], [0.007]]), 2) == pytest.approx(
        [0.217, 0.275, 0.7], abs=0.02
    )


@pytest.mark.compiled
def test_diverging_candidate_is_stopped_early_and_ranked_last():
    evaluator = create_constant_evaluator(
        LEO, controls="barring", **SMALL_SETTINGS | {"arrivals": 3}
    )
    assert evaluator.evaluate(np.array([[0], [1]])).argmax() == 1
    assert evaluator.work_seconds < 4000 * 3e-5  # less than the steps to a barred UE's deadline


@pytest.mark.slow
def test_slowly_converging_candidate_is_not_pruned_by_noise():
    """Rare retries take long to settle, and are 2% better. One run's noise is larger than that."""
    evaluator = create_constant_evaluator(STATION, pilots=5, inactive_ues=15_000, controls="retry")
    retries = np.array([0.01, 0.5, 0.6, 0.7, 0.8, 0.9, 1])[:, None]
    assert [evaluator.evaluate(retries).argmin() for _ in range(12)].count(0) <= 3


def test_candidate_evaluation_includes_rare_alarms():
    alarms = {"traffic": "alarms", "arrivals": (0, 1), "alarm_period_ms": 50_000, "alarm_ms": 500}
    evaluator = create_constant_evaluator(LEO, **SMALL_SETTINGS | alarms)
    assert evaluator.evaluate(np.ones((1, 2)), 4) > 0


USER_SYSTEM_SOURCE = """
import raenv
from raenv.protocol import transmit

LIMIT = 1

class Settings(raenv.Settings):
    def channels(self):
        return 2

class State(raenv.protocol.State):
    count: int

def begin(env, due):
    transmit(env, due)

def resolve(env, attempts):
    for attempt in attempts:
        attempt.admitted = attempt.action == LIMIT

class Own(raenv.System):
    settings_class = Settings
    records = raenv.Records(state=State)
    slot = raenv.Slot(begin, resolve)

    @property
    def resources(self):
        return self.settings.channels() * 3

    def observation_bounds(self):
        return {}

    def reward_weights(self):
        return super().reward_weights() | {"gave_up": -4}
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("== LIMIT", "!= LIMIT"),
        ("LIMIT = 1", "LIMIT = 0"),
        ("count: int", "count: float"),
        ("return 2", "return 5"),
        ("* 3", "* 5"),
        ("-4", "-5"),
    ],
)
def test_user_system_edit_invalidates_cached_fit(old, new, tmp_path, monkeypatch):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))
    constant, searches = raenv.AGENTS.load("best-constant"), []
    monkeypatch.setattr(
        constant, "fit_uncached", lambda agent: searches.append(agent) or np.ones(1)
    )
    for source, count in (
        (USER_SYSTEM_SOURCE, 1),
        (USER_SYSTEM_SOURCE, 1),
        (USER_SYSTEM_SOURCE.replace(old, new), 2),
    ):
        module = types.ModuleType("own")
        monkeypatch.setitem(sys.modules, "own", module)
        exec(source, vars(module))
        module.Own.id = "Own-v0"
        constant.load_or_fit(module.Own({}))
        assert len(searches) == count


@pytest.mark.compiled
@pytest.mark.parametrize("controls", ["backoff", ("probability", "grants")])
def test_fitted_baselines_support_discrete_controls(controls, short_fit_budget):
    env = gym.make(LEO, controls=controls, action_levels=5, **SMALL_SETTINGS)
    for name in ("best-constant", "best-switch"):
        assert raenv.make_agent(name, env).predict(env.reset(seed=0)[0])[0] in env.action_space
    agents = ["random", "best-constant", "best-switch"]
    table = raenv.compare(LEO, agents, controls=controls, action_levels=5, **SMALL_SETTINGS)
    assert table["reward"][1:].min() > table["reward"][0]
    assert ("backoff_ms=" if controls == "backoff" else "grants=") in table["fitted"][1]


def test_tuned_rule_fits_remaining_controls(no_fitting):
    fitted = raenv.make_agent("p-tuned", gym.make(LEO, scenario="leo-control")).fitted
    assert (fitted["backoff_ms"], fitted["grants"][:2]) == (5, GRANTS[:2])


@pytest.mark.slow
def test_fit_cache_key_depends_on_reward_hook(short_fit_budget, capsys, tmp_path, monkeypatch):
    gym.make(MIMO)
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))

    def fit_with_reward(weight):
        env = gym.make(
            MIMO, inactive_ues=500, pilots=2, reward_fn=lambda outcomes: weight * outcomes.admitted
        )
        probability = raenv.make_agent("best-constant", env).fitted["probability"]
        return probability > 0.5, "Fitting" in capsys.readouterr().err

    assert [fit_with_reward(weight) for weight in (1, 1, -1)] == [
        (True, True),
        (True, False),
        (False, True),
    ]


@pytest.mark.slow
def test_train_prints_comparison_with_best_baseline(cli, no_fitting):
    output = cli("train", LEO, "--steps", 4096)
    assert "ppo loses to the best simple baseline tried" in output.splitlines()[-1]
    assert output.endswith("Those tried were p-tuned, best-constant, best-switch, best-linear.\n")
    assert sum(f"\n{name} " in output for name in list_simple_baselines(make_task(LEO, {}))) == 1


def test_difference_within_interval_is_reported_as_tie():
    rows = [{"reward_diff": difference, "reward_diff_ci": 0.1} for difference in (-0.2, 0.05, 0.2)]
    assert list(map(classify_difference, rows)) == ["beats", "ties", "loses to"]
    assert get_agent_scores(LEO, "best-constant", **QUICK)["fitted"].startswith("probability=")
