"""One slot of SUCRe, from Step 1 to Step 4.

Any function here can be replaced by its name. Equation numbers are the paper's; noise and full
power are 1.
"""

import math
from collections.abc import Sequence

import numpy as np

from raenv.core.records import DueUe
from raenv.core.slot import Slot, contenders, newcomers, transmit
from raenv.core.streams import below, gamma, normal, uniform
from raenv.mimo.callbacks import draw_geometric_wait, pick_uniform_pilot
from raenv.mimo.controls import apply_action
from raenv.mimo.observations import count_decisions, count_edge_ue, observe_station, observe_ue
from raenv.mimo.records import Attempt, MimoEnv, Pilot, Pool, Ue


def begin(env: MimoEnv, due: Sequence[DueUe]) -> None:
    """Step 1: each UE that is due sends a pilot. Step 2: the base station responds."""
    for new in newcomers(env, due):
        place_ue(env, env.ues[new.ue])
    for ue in due:
        pool = env.pools[env.classes[ue.ue_class].pool]
        ue.resource = pool.first + step1_pick_pilot(env, ue, pool)
    attempts = transmit(env, due)
    for attempt in attempts:
        step1_set_power(env, attempt)
    step2_respond(env, attempts)


def place_ue(env: MimoEnv, ue: Ue) -> None:
    """Give a new UE a random position in the cell, with its path loss and shadowing."""
    ue.placement_index = below(env.state.traffic_stream, len(env.arrays.placements))
    ue.placement = env.arrays.placements[ue.placement_index]


def step1_pick_pilot(env: MimoEnv, ue: DueUe, pool: Pool) -> int:
    return pick_uniform_pilot(ue.number, pool.size, uniform(env.state.protocol_stream))


def step1_set_power(env: MimoEnv, attempt: Attempt) -> None:
    """Set the power, and the strength ρβτ. τ is both the number of pilots and their length."""
    placement = env.ues[attempt.ue].placement
    attempt.power, attempt.log_strength = placement.power, placement.log_strength
    attempt.strength = np.float64(placement.power) * placement.gain * len(env.resources)


def step2_respond(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    samples = env.arrays.uplink_interference
    interference = np.float64(samples[below(env.state.channel_stream, len(samples))])  # ω
    for pilot in env.resources:
        step2_precoded_response(env, pilot, contenders(attempts, pilot), interference)


def step2_precoded_response(
    env: MimoEnv, pilot: Pilot, attempts: Sequence[Attempt], interference: float
) -> None:
    """Compute what each UE on one pilot receives: (2) to (6), without antenna vectors.

    Along any fixed direction the channels and the noise are independent scalars. Conditioning
    on the received vector y lying along that direction moves each channel by its regression
    on y. That is exact. Only real parts reach (8), so only those are drawn.
    """
    if len(attempts) == 0:
        return
    stream, total = env.state.channel_stream, 1.0 + interference  # α of (7), and the noise
    component = math.sqrt(total / 2) * normal(stream)
    highest_gain = env.ues[attempts[0].ue].placement.gain
    for attempt in attempts:
        attempt.received = normal(stream) * math.sqrt(0.5)  # its channel, over sqrt(β), for now
        component += math.sqrt(attempt.strength) * attempt.received
        total += attempt.strength
        highest_gain = max(highest_gain, env.ues[attempt.ue].placement.gain)

    pilot.energy = total * gamma(stream, env.config.antennas)
    shift, has_strongest = (math.sqrt(pilot.energy) - component) / total, False
    for attempt in attempts:
        placement = env.ues[attempt.ue].placement
        projection = attempt.received + math.sqrt(attempt.strength) * shift
        noise = np.float64(placement.downlink_deviation) * normal(stream)
        noise /= math.sqrt(len(env.resources) * np.float64(placement.gain))
        attempt.received = (projection + noise) / env.config.mean_norm
        attempt.strongest = placement.gain == highest_gain and not has_strongest
        has_strongest |= attempt.strongest


# The base station decides here, on CrowdedMimoBs-v0. Then the UEs do: an action of 1 repeats the
# pilot, and 0 stays silent.


def resolve(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    """Run Steps 3 and 4 for `attempts`, which cover one or more pilots."""
    first = 0
    while first < len(attempts):
        on_pilot = contenders(env.attempts, env.resources[attempts[first].resource])
        step3_decode(env, on_pilot)
        count_decisions(env, on_pilot)
        first += len(on_pilot)
    for attempt in attempts:
        step4_admit_or_retry(env, attempt)


def step3_decode(env: MimoEnv, attempts: Sequence[Attempt]) -> None:
    """Admit the UE that repeats the pilot, if it is the only one."""
    repeats = 0
    for attempt in attempts:
        repeats += attempt.action
    for attempt in attempts:
        attempt.admitted = attempt.action == 1 and repeats == 1


def step4_admit_or_retry(env: MimoEnv, attempt: Attempt) -> None:
    """Set the outcome, which the UE learns within the slot, and its backoff if it has failed."""
    attempt.collided = attempt.action == 1 and not attempt.admitted
    attempt.energy = np.float64(attempt.power) * (1 + attempt.action)
    attempt.backoff_ms = (step4_retry_slots(env, attempt) - 1) * env.config.slot_ms


def step4_retry_slots(env: MimoEnv, attempt: Attempt) -> float:
    """Return the slots from this attempt to the next, should the UE retry."""
    probability = env.classes[attempt.ue_class].retry_probability
    return draw_geometric_wait(attempt.number, probability, uniform(env.state.protocol_stream))


SLOT = Slot(
    begin, resolve, observe_station, apply_action, observe_ue=observe_ue, count_ue=count_edge_ue
)
