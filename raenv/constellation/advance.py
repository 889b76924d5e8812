"""The reward that a turn gets in advance, since its outcome is known hundreds of turns later.

It is the change that one more UE makes to the expected reward of a preamble of its satellite, at
that satellite's load in the last slot. The estimate assumes an ideal detector, and 1/k as the
probability for k UEs. It need not be exact, as the slot's last turn gets the remaining reward.
"""

import math

import numpy as np

from raenv.constellation.records import (
    Attempt,
    Config,
    ConstellationEnv,
    Pool,
    get_class_pools,
    get_selected_pool,
    is_in_view,
)
from raenv.leo.records import ADMITTED, COLLIDED, DEFERRED

_STEPS_PER_UE, _MAX_UES = 32, 8


def _compute_marginal_outcomes() -> np.ndarray:
    """Return what one more UE adds to the admitted and to the collided, of shape (loads, 2)."""
    counts = np.arange(5 * _MAX_UES)
    admitted = (counts > 0) * (1 - 1 / np.maximum(counts, 1)) ** np.maximum(counts - 1, 0)
    added = np.diff([admitted, (counts > 0) - admitted]).T
    loads = np.arange(_STEPS_PER_UE * _MAX_UES)[:, None] / _STEPS_PER_UE
    factorials = np.array([float(math.factorial(count)) for count in counts[:-1]])
    return (np.exp(-loads) * loads ** counts[:-1] / factorials @ added).round(9)


_MARGINAL_OUTCOMES = _compute_marginal_outcomes()


def advance(env: ConstellationEnv, attempt: Attempt) -> float:
    """Estimate what a UE's action adds to the reward.

    A wait only postpones the attempt, so it gets the mean over satellites, and the cost of a slot.
    """
    config, ue_class = env.config, env.classes[attempt.ue_class]
    if attempt.action:
        pool = get_selected_pool(env, attempt)
        return ue_class.weight * _estimate_marginal_reward(config, pool, ue_class.backoff_ms)
    reward, pools = config.reward_weights.waited_ms * config.slot_ms, get_class_pools(env, attempt)
    satellite_count = 0
    for pool in pools:
        satellite_count += is_in_view(pool)
    for pool in pools:
        if is_in_view(pool):
            reward += _estimate_marginal_reward(config, pool, ue_class.backoff_ms) / satellite_count
    return ue_class.weight * reward


def _estimate_marginal_reward(config: Config, pool: Pool, backoff_ms: float) -> float:
    weights, feedback_ms = config.reward_weights, config.feedback_ms
    row = min(pool.estimated_ues * _STEPS_PER_UE // pool.size, len(_MARGINAL_OUTCOMES) - 1)
    admitted, collided = _MARGINAL_OUTCOMES[row, 0], _MARGINAL_OUTCOMES[row, 1]
    retry_ms = (backoff_ms + config.slot_ms) / 2
    waited_ms = (
        admitted * (2 * pool.rtt_ms + feedback_ms[ADMITTED])
        + collided * (2 * pool.rtt_ms + feedback_ms[COLLIDED] + retry_ms)
        + (1 - admitted - collided) * (pool.rtt_ms + feedback_ms[DEFERRED] + retry_ms)
    )
    return weights.admitted * admitted + weights.waited_ms * waited_ms
