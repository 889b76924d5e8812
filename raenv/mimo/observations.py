"""What is measured in a slot: the agents' observations, and the counters behind the metrics."""

import math
from collections.abc import Sequence

import numpy as np

from raenv.core.records import GAVE_UP
from raenv.mimo.records import EDGE_RADIUS, Attempt, MimoEnv, StationObservation, Ue, UeObservation

RECEIVED_BOUND, ENERGY_BOUND = 50.0, 20.0


def estimate_share(attempt: Attempt) -> float:
    """Return a UE's strength over α̂. By (8), α̂ = max(strength / received² - 1, strength)."""
    square = attempt.received * attempt.received
    return attempt.strength * square / max(attempt.strength - square, attempt.strength * square)


def observe_ue(env: MimoEnv, attempt: Attempt, seen: UeObservation) -> None:
    seen.log_strength, seen.root_share = attempt.log_strength, math.sqrt(estimate_share(attempt))
    seen.strongest = attempt.strongest
    if env.config.observes_received:
        seen.received = min(max(math.asinh(attempt.received), -RECEIVED_BOUND), RECEIVED_BOUND)
        seen.attempts = attempt.number / env.config.max_attempt_limit


def observe_station(env: MimoEnv, seen: StationObservation) -> None:
    for index, pool in enumerate(env.pools):
        seen.energy[index], seen.recent_energy[index] = pool.energy, pool.recent_energy
        seen.lasting_energy[index] = pool.lasting_energy
        seen.decoded[index], seen.collided[index] = pool.decoded, pool.collided
        seen.lasting_decoded[index] = pool.lasting_decoded
        seen.lasting_collided[index] = pool.lasting_collided
        seen.pool_share[index] = pool.size / len(env.resources)
    for index, ue_class in enumerate(env.classes):
        seen.attempt_limit[index] = ue_class.max_attempts / env.config.max_attempt_limit


def count_decisions(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    """Count how accurately the UEs on one pilot decided whether they were its strongest."""
    repeats = hits = correct = 0
    for attempt in attempts:
        repeats += attempt.action
        hits += attempt.action * attempt.strongest
        correct += attempt.action == attempt.strongest
    counters = env.counters
    counters.decisions += len(attempts)
    counters.correct += correct
    counters.strongest += 1
    counters.repeats += repeats
    counters.strongest_repeats += hits


def count_edge_ue(env: MimoEnv, ue: Ue) -> None:
    at_edge = np.float64(ue.placement.distance) > EDGE_RADIUS
    env.counters.edge_ues += at_edge
    env.counters.edge_failures += at_edge and ue.status == GAVE_UP
