"""Per-terminal training excludes idle terminals."""

import numpy as np
import pytest
import torch
from helpers import MIMO

from raenv.core.lookup import make_task
from raenv_agents.deciders import DecidersBuffer
from raenv_agents.hyperparameters import get_tuned_hyperparameters
from raenv_agents.training import create_model


def make_model(algorithm, settings=None, **hyperparameters):
    task = make_task(MIMO, {"scenario": "mimo-small"} | (settings or {}))
    values = get_tuned_hyperparameters(
        task, algorithm, {"per_terminal": True, "n_envs": 2} | hyperparameters
    )
    return create_model(task, algorithm, values, 0)


def test_epoch_contains_each_decision_once_with_its_reward():
    model = make_model("ppo").learn(1)
    buffer = model.rollout_buffer
    is_active = buffer.observations[..., 0] >= 0
    batches = list(buffer.get(model.batch_size))
    assert len(batches) == 8
    assert 0 < is_active.mean() < 0.6
    actual = np.vstack(
        [np.c_[batch.observations, batch.actions, batch.returns] for batch in batches]
    )
    expected = np.c_[buffer.observations, buffer.actions, buffer.rewards[..., None]][is_active]
    np.testing.assert_allclose(
        *(rows[np.lexsort(rows.T[::-1])] for rows in (actual, expected)), atol=1e-6
    )


def test_active_terminal_outputs_match_full_forward_pass():
    model = make_model("ppo").learn(1)
    observations = torch.as_tensor(model.rollout_buffer.observations[-1])
    is_active = observations[:, 0] >= 0
    actions, *outputs = model.policy(observations)
    for actual, expected in zip(
        outputs, model.policy.evaluate_actions(observations, actions), strict=False
    ):
        torch.testing.assert_close(actual[is_active], expected[is_active])


def test_rollout_without_decisions_completes():
    assert make_model("a2c", {"inactive_ues": 0}).learn(1).num_timesteps == 2 * 32 * 32


@pytest.mark.parametrize(("algorithm", "gamma"), [("ppo", 0.9), ("recurrent-ppo", 0)])
def test_discounted_or_recurrent_training_keeps_idle_slots(algorithm, gamma):
    assert not isinstance(make_model(algorithm, gamma=gamma).rollout_buffer, DecidersBuffer)
