"""Departures from the paper's slot. Each system's `options` selects among them."""

import math
from collections.abc import Sequence

import numpy as np

from raenv.core import parts
from raenv.core import slot as stage
from raenv.core.records import DueUe
from raenv.core.slot import Option, contenders, get_pool_resources
from raenv.core.streams import gamma, uniform
from raenv.mimo import slot
from raenv.mimo.observations import ENERGY_BOUND, estimate_share
from raenv.mimo.records import Attempt, MimoEnv, Pilot, Pool, Ue
from raenv.station.observations import FAST_EMA_SLOTS, SLOW_EMA_SLOTS


def respond_and_measure_idle_pilot(
    env: MimoEnv, pilot: Pilot, attempts: Sequence[Attempt], interference: float
) -> None:
    slot.step2_precoded_response(env, pilot, attempts, interference)
    if len(attempts) == 0:
        pilot.energy = (1 + interference) * gamma(env.state.channel_stream, env.config.antennas)


def respond_and_track_energy(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    slot.step2_respond(env, attempts)
    idle_energy = env.config.antennas * (1 + env.config.mean_interference)
    for pool in env.pools:
        log_sum = 0.0
        for pilot in get_pool_resources(env.resources, pool):
            log_sum += math.log10(pilot.energy / idle_energy)
        pool.energy = min(max(log_sum / pool.size, -ENERGY_BOUND), ENERGY_BOUND)
        pool.recent_energy += (pool.energy - pool.recent_energy) / FAST_EMA_SLOTS
        pool.lasting_energy += (pool.energy - pool.lasting_energy) / SLOW_EMA_SLOTS


def apply_threshold(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    """Let a UE repeat its pilot if ρβτ > c·(α̂ − ω̄), for the broadcast threshold c."""
    for attempt in attempts:
        ue_class = env.classes[attempt.ue_class]
        if ue_class.enforces_threshold:
            intra_cell = attempt.strength / estimate_share(attempt) - env.config.mean_interference
            attempt.action = attempt.decides = attempt.strength > ue_class.threshold * intra_cell


def track_outcomes(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    """Update each pool's shares of pilots that were decoded, and that collided, in Step 3."""
    for pool in env.pools:
        decoded = collided = 0
        for pilot in get_pool_resources(env.resources, pool):
            is_repeated = is_decoded = False
            for attempt in contenders(attempts, pilot):
                is_repeated |= attempt.action > 0
                is_decoded |= attempt.action > 0 and not attempt.collided
            decoded += is_decoded
            collided += is_repeated and not is_decoded
        pool.decoded, pool.collided = decoded / pool.size, collided / pool.size
        pool.lasting_decoded += (pool.decoded - pool.lasting_decoded) / SLOW_EMA_SLOTS
        pool.lasting_collided += (pool.collided - pool.lasting_collided) / SLOW_EMA_SLOTS


ACTIVE_STATION = Option(
    {
        slot.step2_precoded_response: respond_and_measure_idle_pilot,
        slot.step2_respond: respond_and_track_energy,
        stage.respond: apply_threshold,
        stage.end: track_outcomes,
    }
)


def pick_pilot_by_callback(env: MimoEnv, ue: DueUe, pool: Pool) -> int:
    draw = uniform(env.state.protocol_stream)
    return int(parts.call_for_ue(env, ue.ue, env.config.pilot_fn, ue.number, pool.size, draw))


def set_power_by_callback(env: MimoEnv, attempt: Attempt) -> None:
    slot.step1_set_power(env, attempt)
    default = np.float64(attempt.power)
    power = parts.call_for_ue(env, attempt.ue, env.config.power_fn, attempt.number, default, 0)
    attempt.power, attempt.strength = power, attempt.strength * (power / default)
    attempt.log_strength += np.log10(power / default)


def decode_by_callback(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    """Pass the strengths of the UEs that repeat one pilot to `step3_receiver`."""
    powers, repeats = env.scratch, 0
    for attempt in attempts:
        if attempt.action:
            powers[repeats] = attempt.strength
            repeats += 1
    if repeats:
        parts.call_on_array(env.config, env.config.step3_receiver, powers[:repeats])
    repeats = 0
    for attempt in attempts:
        if attempt.action:
            attempt.admitted = powers[repeats] > 0
            repeats += 1


def get_retry_slots_by_callback(env: MimoEnv, attempt: Attempt) -> float:
    probability = env.classes[attempt.ue_class].retry_probability
    draw = uniform(env.state.protocol_stream)
    return parts.call_for_ue(
        env, attempt.ue, env.config.retry_fn, attempt.number, probability, draw
    )


CALLBACK_OPTIONS = {
    "pilot_fn": Option({slot.step1_pick_pilot: pick_pilot_by_callback}),
    "power_fn": Option({slot.step1_set_power: set_power_by_callback}),
    "step3_receiver": Option({slot.step3_decode: decode_by_callback}),
    "retry_fn": Option({slot.step4_retry_slots: get_retry_slots_by_callback}),
}


def keep_placement(env: MimoEnv, ue: Ue) -> None:
    """Do nothing: `MimoSystem.place_devices` sets the placement for the whole episode."""


FIXED_PLACEMENTS = Option({slot.place_ue: keep_placement})
