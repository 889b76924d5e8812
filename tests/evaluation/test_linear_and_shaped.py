"""`best-linear`, and the two rules derived from learned policies."""

import numpy as np
import pytest
from helpers import CONSTELLATION, LEO, MIMO, MIMO_BS
from reduced_evaluation import LEO_CLASSES_WARMUP

import raenv
from raenv.core.lookup import make_task
from raenv.policies.policy import Context
from raenv_baselines.fitting import storage
from raenv_baselines.general.linear import BestLinear
from raenv_baselines.general.selection import (
    classify_difference,
    list_simple_baselines,
    select_best_row,
)


def compute_partition_actions(observations):
    urgent = observations[:, :7] @ np.arange(7) * observations[:, 13]
    partition = np.clip(0.05 + 2.6 * urgent, 0, 0.77)
    barring = np.clip(1 - 1.5 * (observations[:, 24] - 1.15), 0, 1)
    return 2 * np.c_[np.ones(len(observations)), barring, partition] - 1


def compute_repeat_actions(observations):
    return observations[:, 2] > np.interp(observations[:, 1], [-2, -0.3, 0.7], [0.41, 0.58, 0.46])


RULES = [
    (LEO, "leo-classes", "dynamic-partition", compute_partition_actions),
    (MIMO, "mimo-mixed", "sucre-curve", compute_repeat_actions),
]


@pytest.mark.parametrize(("env_id", "scenario", "name", "rule"), RULES)
def test_shaped_rule_initial_parameters_match_reference_rule(env_id, scenario, name, rule):
    agent = raenv.AGENTS.load(name).create_unfitted(make_task(env_id, {"scenario": scenario}))
    initial_parameters = [
        np.log(bounds.start / bounds.low) / np.log(bounds.high / bounds.low)
        for bounds in agent.parameter_ranges.values()
    ]
    agent.set_parameters(np.array([initial_parameters]))
    observations = np.random.default_rng(0).random((500, len(agent.task.bounds))) ** 2
    observations[:, 1 if env_id == MIMO else 24] *= 4
    observations[:, 1] -= 2.5 * (env_id == MIMO)
    np.testing.assert_allclose(agent.decide(observations, Context()), rule(observations), atol=1e-5)


@pytest.mark.compiled
@pytest.mark.parametrize(("env_id", "scenario", "name", "rule"), RULES)
def test_bundled_fit_is_not_worse_than_reference_rule(
    env_id, scenario, name, rule, monkeypatch, set_warmup
):
    monkeypatch.delattr(storage, "load_cached_parameters")
    if scenario == "leo-classes":
        set_warmup(LEO_CLASSES_WARMUP)
    assert name in list_simple_baselines(make_task(env_id, {"scenario": scenario}))
    agents = {"rule": rule, name: name}
    table = raenv.compare(env_id, agents, baseline="rule", seeds=8, scenario=scenario)
    assert classify_difference(select_best_row(table, [name])) != "beats"


def test_dynamic_partition_requires_barring_and_partition_controls():
    settings = {"scenario": "leo-classes", "controls": "partition"}
    assert "dynamic-partition" not in list_simple_baselines(make_task(LEO, settings))
    with pytest.raises(raenv.UsageError, match="'barring' and 'partition'"):
        raenv.compare(LEO, "dynamic-partition", **settings)


@pytest.mark.parametrize("env_id", [MIMO_BS, CONSTELLATION])
def test_best_linear_computes_clipped_affine_or_softmax_output(env_id):
    agent, rng = BestLinear.create_unfitted(make_task(env_id, {})), np.random.default_rng(0)
    weights = rng.normal(0, 0.4, (2, agent.task.actions.slot_values, 1 + len(agent.task.bounds)))
    observations = rng.random((6, len(agent.task.bounds))).astype(np.float32)
    context = Context()
    context.environments = lambda: np.array([0, 0, 1, 1, 1, 1])
    for parameters, rows in ((weights, context.environments()), (weights[:1], [0] * 6)):
        outputs = np.array(
            [weights[n] @ np.r_[1, x] for n, x in zip(rows, observations, strict=True)]
        )
        odds = np.exp(np.c_[np.zeros(6), outputs])
        expected = 2 * outputs.clip(0, 1) - 1 if env_id == MIMO_BS else odds / odds.sum(1)[:, None]
        agent.set_parameters(parameters.reshape(len(parameters), -1))
        np.testing.assert_allclose(agent.decide(observations, context), expected, atol=1e-5)


@pytest.mark.slow
def test_best_linear_fit_outperforms_best_constant(monkeypatch):
    monkeypatch.setattr(BestLinear, "budget_seconds", 1)
    task = make_task(MIMO, {"scenario": "mimo-crowded"})
    agent = BestLinear.create_unfitted(task)
    agent.set_parameters(agent.fit_uncached()[None])
    table = raenv.compare(MIMO, ["best-constant", agent], seeds=2, scenario="mimo-crowded")
    assert list(table["reward"]) == pytest.approx([0.335, 0.62], abs=0.025)
