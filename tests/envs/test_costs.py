"""`info["cost"]` has the sign that `compare` gives, for every metric and in every interface."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import CHANNEL, CONSTELLATION, LEO, LEO_UE, MIMO, MIMO_BS, always_transmit
from pettingzoo.test import parallel_api_test

import raenv
from raenv.core.constraints import is_ratio_of_sums
from raenv.core.lookup import make_task
from raenv.evaluation.rollout import run_rollout
from raenv.mimo.systems import CrowdedMimo
from raenv_baselines.mimo.contention import Aloha

TWO_CLASSES = {"urgent": {"inactive_ues": 600, "max_attempts": 2}, "other": {"inactive_ues": 900}}
SMALL_MIMO = {"pilots": 2, "ue_classes": TWO_CLASSES, "max_attempts": 3, "max_ues": 4}
SMALL_LEO = {"preambles": 4, "arrivals": 1, "detector": "ideal"}
GAPS = {"orbits": "sparse", "orbit_speedup": 3000, "start_time": "2026-01-01", "duration_s": 1.5}
GAPS |= {"arrivals": 0.05, "latitude_deg": 70}
SMALL_CHANNEL = {"nodes": 3, "traffic": "poisson", "arrivals": 0.6, "queue_size": 1}
SMALL_CHANNEL |= {"max_attempts": 2}


def list_metrics(env_id, settings):
    columns = make_task(env_id, settings).list_metric_columns()
    return [name for name, metric in columns.items() if is_ratio_of_sums(metric)]


def select_action(env):
    """Return the action of `always_transmit`, or the middle of a station's range."""
    task = env.unwrapped.task
    return np.ones(task.actions.shape, int) if task.ues_decide else np.zeros(task.actions.shape)


# Each of these returns the costs of one episode, and the episode's final metrics.


def run_single(env_id, settings):
    env, costs, info = gym.make(env_id, disable_env_checker=True, **settings), [], {}
    assert not env.reset(seed=0)[1]["cost"].any()
    while "metrics" not in info:
        info = env.step(select_action(env))[-1]
        costs.append(info["cost"])
    return costs, info["metrics"]


def run_gymnasium_batch(env, action):
    costs, info = [], {}
    assert not env.reset(seed=0)[1]["cost"].any()
    while not info.get("_metrics", [0, 0])[1]:
        info = env.step(action)[-1]
        costs.append(info["cost"][1])
    return costs, {name: values[1] for name, values in info["metrics"].items()}


def run_vector(env_id, settings):
    env = gym.make_vec(env_id, 2, **settings)
    return run_gymnasium_batch(env, np.stack([select_action(env)] * 2))


def run_batched(env_id, settings):
    env = raenv.batched_env(env_id, 2, **settings)
    return run_gymnasium_batch(env, np.ones((2, env.terminals), int))


def run_sb3(env_id, settings):
    env, costs, info = raenv.make_sb3_env(env_id, 2, seed=0, **settings), [], {}
    env.reset()
    while "metrics" not in info:
        info = env.step(np.stack([select_action(env)] * env.num_envs))[-1][-1]
        costs.append(info["cost"])
    return costs, info["metrics"]


def run_sb3_terminals(env_id, settings):
    return run_sb3(env_id, settings | {"per_terminal": True})


def run_parallel(env_id, settings):
    env, costs = raenv.parallel_env(env_id, **settings), []
    assert not env.reset(seed=0)[1]["ue_1"]["cost"].any()
    while env.agents:
        info = env.step(dict.fromkeys(env.agents, 1))[-1]["ue_1"]
        costs.append(info["cost"])
    return costs, info["metrics"]


def run_aec(env_id, settings):
    env, costs = raenv.aec_env(env_id, **settings), []
    env.reset(seed=0)
    for agent in env.agent_iter():
        *_, terminated, truncated, info = env.last()
        costs += [info["cost"]] * (agent == "ue_1")
        env.step(None if terminated or truncated else 1)
    return costs, info["metrics"]


GYM_RUNNERS = (run_single, run_vector, run_sb3)
ALL_RUNNERS = (*GYM_RUNNERS, run_batched, run_sb3_terminals, run_parallel, run_aec)


@pytest.mark.parametrize(
    ("env_id", "settings", "run_episode"),
    [
        *((env_id, {}, run_single) for env_id in (LEO, MIMO_BS)),
        *((env_id, SMALL_LEO, run_single) for env_id in (LEO_UE, CONSTELLATION)),
        (LEO, SMALL_LEO | {"devices": 20, "battery_wh": 5}, run_single),
        (LEO, SMALL_LEO | GAPS, run_single),
        *((MIMO, SMALL_MIMO, runner) for runner in ALL_RUNNERS),
        *((CHANNEL, SMALL_CHANNEL, runner) for runner in (run_vector, run_parallel)),
        (LEO, SMALL_LEO | {"reward_fn": lambda outcomes: -outcomes.energy}, run_sb3),
    ],
)
def test_costs_sum_to_the_violation_of_the_episode(env_id, settings, run_episode):
    """With the limits 0 and -1, the two costs of a metric give its numerator and denominator."""
    names = list_metrics(env_id, settings)
    constraints = [text for name in names for text in (f"{name}<=0", f"{name}>=-1")]
    length = {} if "duration_s" in settings else {"episode_slots": 20}
    costs, metrics = run_episode(env_id, settings | length | {"constraints": constraints})
    numerators, lower_costs = np.sum(costs, axis=0).reshape(-1, 2).T
    denominators = -lower_costs - numerators
    assert (denominators > 0).all()
    assert numerators / denominators == pytest.approx([metrics[name] for name in names])


def test_metric_of_a_user_system_has_a_cost():
    class CountingMimo(CrowdedMimo):
        own_metrics = {"repeat_rate": raenv.Metric("Repeats", "repeats", per="sent")}

    task = CountingMimo({"constraints": "repeat_rate<=0.25", "pilots": 2, "inactive_ues": 2000})
    simulator = run_rollout(Aloha(task), [0], range(5))
    sent_count = simulator.counts.get_totals().sums["sent"]
    assert simulator.counts.pop_costs().item() == 0.75 * sent_count > 0


def list_sign_cases():
    yield from ((LEO, {"arrivals": 15}, runner) for runner in GYM_RUNNERS)
    for env_id, settings in ((MIMO, SMALL_MIMO), (CHANNEL, SMALL_CHANNEL)):
        yield from ((env_id, settings, runner) for runner in ALL_RUNNERS)


@pytest.mark.compiled
@pytest.mark.parametrize(("env_id", "settings", "run_episode"), list(list_sign_cases()))
def test_mean_cost_has_the_sign_that_compare_gives(env_id, settings, run_episode):
    task = make_task(env_id, settings)
    agent = always_transmit if task.ues_decide else lambda rows: np.zeros((len(rows), 6))
    options = {"seeds": 8, "slots": 2000, "warmup": 200}
    row = raenv.compare(env_id, [agent], **options, **settings).iloc[0]
    names = list_metrics(env_id, settings)
    # Ten half-widths are about six standard errors of an episode of 1,000 slots.
    margins = {name: 10 * row[f"{name}_ci"] + 0.03 * abs(row[name]) + 1e-9 for name in names}
    for side in (-1, 1):
        constraints = [
            f"{name}{'<=' if index % 2 else '>='}{row[name] + side * margins[name]}"
            for index, name in enumerate(names)
        ]
        constrained = settings | {"constraints": constraints}
        violations = [
            constraint.compute_violation(row[constraint.metric])
            for constraint in make_task(env_id, constrained).constraints
        ]
        costs, _ = run_episode(env_id, constrained | {"episode_slots": 1000})
        assert np.sign(np.mean(costs, axis=0)).tolist() == np.sign(violations).tolist()


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_costs_match_gymnasium_across_resets(mode):
    settings = {"constraints": ["throughput>=0.3", "delay_ms<=40"], "episode_slots": 3}
    native = gym.make_vec(LEO, 2, autoreset_mode=mode, **settings)
    reference = gym.make_vec(LEO, 2, "sync", {"autoreset_mode": mode}, **settings)
    native.reset(seed=0), reference.reset(seed=0)
    for _ in range(8):
        info, expected = (env.step(np.zeros((2, 6)))[-1] for env in (native, reference))
        assert info["cost"] == pytest.approx(expected["cost"])
        if "final_info" in expected:
            assert info["final_info"]["cost"] == pytest.approx(expected["final_info"]["cost"])


def test_limit_can_change_but_not_the_number_of_constraints():
    env = raenv.make_sb3_env(LEO, 2, seed=0, constraints="successes_per_slot>=100")
    env.set_attr("constraints", ["successes_per_slot>=200"], indices=1)
    env.reset()
    infos = env.step(np.zeros((2, 6)))[-1]
    assert [info["cost"].item() + info["admitted"] for info in infos] == [100, 200]
    with pytest.raises(raenv.UsageError, match="number of constraints"):
        env.set_attr("constraints", [])


def test_copy_continues_with_equal_costs_and_no_constraint_gives_no_cost():
    env = gym.make(LEO, constraints="attempts<=1").unwrapped
    env.reset(seed=0)
    env.step(np.zeros(6))
    copy = pickle.loads(pickle.dumps(env))
    assert copy.step(np.zeros(6))[-1]["cost"] == env.step(np.zeros(6))[-1]["cost"]
    env = gym.make(LEO_UE)
    assert "cost" not in env.reset(seed=0)[1] | env.step(1)[-1]


def test_pettingzoo_accepts_costs():
    env = raenv.parallel_env(MIMO, constraints="attempts<=2", episode_slots=4, **SMALL_MIMO)
    parallel_api_test(env, num_cycles=6)
