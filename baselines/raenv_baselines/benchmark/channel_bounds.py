"""An upper bound on the reward of the shared channel. The manual has its derivation."""

import numpy as np

from raenv.channel.settings import ChannelSettings
from raenv.core.system import System


def compute_reward_bound(task: System) -> float:
    """Return an upper bound on the mean reward after the warm-up."""
    settings = task.settings
    if settings.objective == "age":
        return task.reward_weights()["age"] * _compute_min_mean_age(settings) / settings.channels
    probabilities = [node["aloha"] for node in settings.neighbours if "aloha" in node]
    max_successes = settings.channels - 1 + _compute_max_throughput_with_aloha(probabilities)
    delivered = max_successes * (1 - settings.erasure_probability)
    if not settings.neighbours:
        delivered = min(delivered, task.traffic.get_peak_load())
    return delivered / settings.channels


def _compute_min_mean_age(settings: ChannelSettings) -> float:
    """Bound the mean age, given that `reset_rate` nodes per slot succeed or join, at age 1."""
    reset_rate = settings.channels * (1 - settings.erasure_probability)
    if settings.nodes_vary and settings.churn_slots:
        reset_rate += 0.5 / settings.churn_slots
    if not reset_rate:
        return np.inf
    node_counts = np.arange(settings.node_range[0], settings.node_range[1] + 1)
    rounds = np.ceil(node_counts / reset_rate)
    return float(np.mean(rounds - reset_rate / node_counts * rounds * (rounds - 1) / 2))


def _compute_max_throughput_with_aloha(probabilities: list[float]) -> float:
    """Return the better of always sending and never sending, since ALOHA is memoryless."""
    idle, single = 1.0, 0.0
    for probability in probabilities:
        idle, single = idle * (1 - probability), single * (1 - probability) + idle * probability
    return max(idle, single)
