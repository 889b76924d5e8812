"""Training under constraints: the controller, cost attribution, resuming and the verdict."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import LEO, LEO_UE, MIMO

import raenv
from raenv.cli.training import summarize_comparison
from raenv.core.lookup import make_task
from raenv.policies.policy import Policy
from raenv.policies.run_directories import SavedRun
from raenv_agents import training
from raenv_agents.constrained.attribution import CostEstimator, CostModel
from raenv_agents.constrained.callback import LagrangianCallback
from raenv_agents.constrained.controller import MultiplierController
from raenv_agents.constrained.probe import Probe
from raenv_agents.constrained.shaping import CostShaper
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.resuming import load_model

UNREACHABLE, SLACK = "pusch_utilization>=2", "delay_ms<=100000"
SHORT_BURST = {"traffic": "burst", "burst_ues": 100, "burst_ms": 200, "max_ues": 16}


def simulate_control_loop(cost_scale, optimal_multiplier):
    """Return the final cost and multiplier of a policy that lags behind its multiplier."""
    rng, controller = np.random.default_rng(0), MultiplierController.create_initial(1)
    mean_cost = 2.0
    for _ in range(128):
        costs = cost_scale * rng.normal(mean_cost, 1, (64, 1))
        controller.update_multipliers(rng.normal(size=64), costs)
        ratio = controller.multipliers.item() * cost_scale / optimal_multiplier
        mean_cost += (2 * (1 - ratio) / (1 + ratio) - mean_cost) / 10
    return mean_cost, controller.multipliers.item()


@pytest.mark.parametrize("optimal_multiplier", [0.2, 1, 3])
def test_controller_converges_independently_of_the_cost_unit(optimal_multiplier):
    mean_cost, multiplier = simulate_control_loop(1, optimal_multiplier)
    assert -0.25 < mean_cost < 0.05  # a standard error is 0.125
    scaled = simulate_control_loop(1e4, optimal_multiplier)
    assert scaled == pytest.approx((mean_cost, multiplier / 1e4))


def test_slack_or_zero_cost_has_no_multiplier():
    rng, controller = np.random.default_rng(0), MultiplierController.create_initial(4)
    for _ in range(5):
        costs = np.c_[rng.normal(-5, 1, 16), np.full((16, 3), [0, -1, 1])]
        controller.update_multipliers(rng.normal(size=16), costs)
    assert np.sign(controller.multipliers).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("credit", ["difference", "individual", "contention", "team"])
def test_credited_outcomes_give_the_credits(credit):
    settings = {"credit": credit, "pilots": 2, "inactive_ues": 2000, "max_ues": 6}
    env = raenv.batched_env(MIMO, 2, constraints=SLACK, **settings)
    env.reset(seed=0)
    rewards, admissions = [], []
    for _ in range(8):
        rewards.append(env.step(np.ones((2, 6), int))[1])
        admissions.append(env.simulator.get_credited_outcomes()[..., 0])
    assert np.any(rewards)
    assert np.array(admissions) / (2 if credit == "team" else 1) == pytest.approx(np.array(rewards))


class CoinFlip(Policy):
    def decide(self, observations, context):
        return np.full((len(observations), 2), 0.5)


def fit_cost_model(env_id, constraints, update_count, uses_outcomes=True, **settings):
    task = make_task(env_id, settings | {"constraints": constraints})
    model = CostModel(task, uses_outcomes)
    estimator = CostEstimator(model, CoinFlip(task), list(range(16)), range(10_000))
    for _ in range(update_count):
        estimator.update_model(64)
    return task, model, estimator.probe.simulator.get_observations()


def test_cost_of_utilization_is_recovered_from_the_outcomes():
    task, model, observations = fit_cost_model(LEO_UE, "pusch_utilization>=0.8", 2, arrivals=10)
    outcomes = np.zeros((2, len(task.outcome_names)))
    outcomes[:, task.outcome_names.index("grants")] = 1
    costs = model.predict_costs(observations[:2], np.array([0, 1]), outcomes)
    assert costs.ravel() == pytest.approx([0.8, 0.8], abs=1e-4)


def test_outcomes_that_only_correlate_with_a_cost_get_no_weight():
    task, model, observations = fit_cost_model(MIMO, "edge_failure_rate<=0.5", 2, inactive_ues=4000)
    outcomes = np.eye(len(task.outcome_names))
    assert not model.predict_costs(observations, np.zeros(len(outcomes)), outcomes).any()


def test_cost_without_outcomes_reaches_the_decisions():
    """A repeat has a cost of 1 in `precision`'s denominator, and 0 if the UE is the strongest."""
    task, model, observations = fit_cost_model(MIMO, "precision>=1", 6, False, inactive_ues=4000)
    outcomes = np.zeros((len(observations), len(task.outcome_names)))
    costs = model.predict_costs(observations, np.ones(len(observations)), outcomes).ravel()
    shares = task.known(observations).share
    assert costs[shares < 0.2].mean() > costs[shares > 0.8].mean() + 0.4


@pytest.mark.parametrize(
    ("mean_costs", "expected_index"),
    [([-1, -1, -1, -1], 3), ([-2, -1, 1, 1], 1), ([3, 1, 2, 4], 1), ([3, 3, 2, 1], 3)],
)
def test_latest_feasible_or_least_violating_weights_are_kept(mean_costs, expected_index):
    task = make_task(LEO, {"constraints": SLACK, "arrivals": 1})
    values = get_tuned_hyperparameters(task, "ppo", {"n_envs": 2})
    model = training.create_model(task, "ppo", values, seed=0)
    callback, bias = LagrangianCallback(model, task, values, 0), model.policy.action_net.bias.data
    callback._controller.cost_variances[:] = 1
    callback._measure_costs = lambda: np.full((4, 1), mean_costs[int(bias[0])])
    for index in range(3):
        bias[:] = index
        callback._save_snapshot(callback._measure_costs())
    bias[:], callback.num_timesteps = 3, values["steps"]
    callback.on_training_end()
    assert bias[0] == expected_index


def test_probe_staggers_and_restarts_its_episodes():
    task = make_task(MIMO, {"constraints": "throughput<=0", "inactive_ues": 2000})
    probe = Probe(CoinFlip(task), list(range(4)), range(10, 40))
    probe.stagger_episodes()
    assert probe.get_slots().tolist() == [30, 20, 10, 0]
    costs = np.array([probe.step().costs for _ in range(400)]).reshape(4, 100, 4)
    assert costs.sum(axis=1).all()
    assert probe.get_slots().max() < 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "algorithm", "hyperparameters"),
    [
        (LEO, "ppo", {"n_envs": 4, "n_steps": 16}),
        (LEO_UE, "dqn", {"n_envs": 4, "learning_starts": 32, "samples_per_update": 64}),
        (LEO_UE, "recurrent-ppo", {"per_terminal": True, "n_envs": 1, "n_steps": 4, "n_epochs": 1}),
    ],
)
def test_resumed_run_keeps_its_multipliers(tmp_path, env_id, algorithm, hyperparameters):
    settings = {"constraints": [UNREACHABLE, SLACK], **SHORT_BURST}
    hyperparameters = hyperparameters | {"steps": 320}
    run = training.train(
        env_id, tmp_path, algorithm=algorithm, hyperparameters=hyperparameters, **settings
    )
    multipliers = json.loads((run / "run.json").read_text())["multipliers"]
    assert multipliers[UNREACHABLE] > 0 == multipliers[SLACK]
    integrals = load_model(SavedRun(run)).raenv_lagrangian["controller"]["integrals"]

    training.resume(run, 1)  # one rollout, which precedes the first update
    assert json.loads((run / "run.json").read_text())["multipliers"] == multipliers
    training.resume(run, 128)
    resumed_integrals = load_model(SavedRun(run)).raenv_lagrangian["controller"]["integrals"]
    assert resumed_integrals[0] > integrals[0] > 0
    if algorithm == "ppo":
        path = pd.read_csv(run / "history.csv")[f"multiplier/{UNREACHABLE}"]
        assert path[0] == 0 and path[5] == pytest.approx(multipliers[UNREACHABLE])

    with_constraints = raenv.compare(env_id, [run], **settings, seeds=4).iloc[0]
    without = raenv.compare(env_id, [run], **SHORT_BURST, seeds=4).iloc[0]
    assert not with_constraints["feasible"] and "trained_with" not in with_constraints
    assert without["trained_with"] == f"constraints={UNREACHABLE},{SLACK}"
    assert without["reward"] == with_constraints["reward"]


@pytest.mark.parametrize(
    ("feasible", "verdict"),
    [
        (None, "ppo loses to the best simple baseline tried, greedy:"),
        ([False, True, True], "ppo beats the best feasible simple baseline tried, safe:"),
        ([False, False, True], "ppo is feasible, and no simple baseline tried is."),
        ([False, True, False], "The best feasible simple baseline tried is safe."),
        ([False, False, False], "ppo is not feasible: it violates a constraint. No simple"),
    ],
)
def test_verdict_counts_only_feasible_rows(feasible, verdict):
    columns = {"agent": ["greedy", "safe", "ppo"], "reward": [3, 1, 2], "reward_diff": [1, -1, 0]}
    table = pd.DataFrame(columns | {"reward_diff_ci": 0.1})
    table = table if feasible is None else table.assign(feasible=feasible)
    assert verdict in summarize_comparison(table, "ppo", ["greedy", "safe"]).summary


def test_shaped_cost_of_a_failure_is_zero_and_per_slot_costs_are_unchanged():
    task = make_task(LEO, {"constraints": ["failure_rate<=0.1", "pusch_utilization>=0.8"]})
    gave_up, admitted, slot_costs = np.random.default_rng(0).poisson(5, (3, 16))
    outcomes = np.zeros((16, len(task.outcome_names)))
    outcomes[:, task.outcome_names.index("gave_up")] = gave_up
    outcomes[:, task.outcome_names.index("admitted")] = admitted
    costs = np.column_stack([0.9 * gave_up - 0.1 * admitted, slot_costs])
    shaped = CostShaper(task).shape_costs(costs, outcomes)
    assert shaped == pytest.approx(np.column_stack([-admitted, slot_costs]))
