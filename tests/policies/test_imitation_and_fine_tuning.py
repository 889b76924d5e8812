"""Imitation and fine-tuning, the optional training stages of a pretrained policy."""

import pytest
from helpers import LEO, MIMO, get_agent_scores

from raenv.core.lookup import make_task
from raenv.policies.agents import bind_agent
from raenv_agents import initialization
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.training import create_model
from raenv_baselines.fitting.fine_tuning import fine_tune

SHORT_RUN = {"seeds": 4, "slots": 500, "warmup": 200}


def make_untrained_model(task):
    return create_model(task, "ppo", get_tuned_hyperparameters(task, "ppo", {"n_envs": 2}), seed=0)


@pytest.mark.parametrize(("env_id", "rule"), [(LEO, "p-tuned"), (MIMO, "sucre-tuned")])
def test_imitation_matches_rule_reward(env_id, rule, monkeypatch):
    monkeypatch.setattr(initialization, "_IMITATION_ENVS", 4)
    monkeypatch.setattr(initialization, "_IMITATION_UPDATES", 800)
    model = make_untrained_model(task := make_task(env_id, {}))
    initialization.initialize_from_rule(model.policy, bind_agent(rule, rule, task, None)[0])
    expected = get_agent_scores(env_id, rule, **SHORT_RUN)["reward"]
    assert get_agent_scores(env_id, model, **SHORT_RUN)["reward"] == pytest.approx(
        expected, rel=0.02
    )


@pytest.mark.slow
def test_fine_tuning_increases_reward():
    model = make_untrained_model(task := make_task(MIMO, {}))
    initial_reward = get_agent_scores(MIMO, model, **SHORT_RUN)["reward"]
    fine_tune(model.policy, [(task, 1)], [], seconds=1)
    assert get_agent_scores(MIMO, model, **SHORT_RUN)["reward"] > initial_reward + 0.02
