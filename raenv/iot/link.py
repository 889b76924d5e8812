"""A UE's link: its satellite, its SNR, and the power at which each replica arrives."""

import math
from typing import Any

from raenv.core.records import DueUe
from raenv.core.streams import below, draw_bits, exponential, normal
from raenv.iot import propagation
from raenv.iot.records import MAX_SNR_DB, MIN_SNR_DB, Attempt, IotEnv, Ue


def update_link(env: IotEnv, sender: DueUe) -> None:
    """Update the link in the record of `sender`, and draw its propagation when it is first due."""
    ue = env.ues[sender.ue]
    if not ue.has_link:
        # With a stream of its own, a UE gets the same draws under every policy.
        ue.has_link, ue.link_stream.counter = True, draw_bits(env.state.traffic_stream)
        propagation.draw_variates(ue)
    select_satellite(env, sender)
    propagation.update_snr(env.config.propagation_table, ue)


def select_satellite(env: IotEnv, sender: DueUe) -> None:
    """Set the UE's satellite and geometry. Without `orbits`, one is always in view."""
    ue, config = env.ues[sender.ue], env.config
    ue.satellite, ue.elevation_deg, ue.rtt_ms = 0, config.elevation_deg, config.rtt_ms
    ue.time_left_ms, ue.free_space_snr_db = math.inf, config.snr_db


def measure_snr_db(ue: Ue) -> float:
    """Return the SNR of `ue`, clipped to the range that it can measure."""
    return min(max(ue.snr_db, float(MIN_SNR_DB)), float(MAX_SNR_DB))


def draw_powers(env: Any, attempt: Attempt) -> None:
    """Set the received power of each replica of `attempt`, and the `energy` of them all."""
    config, stream = env.config, env.state.channel_stream
    snr_db = env.ues[attempt.ue].snr_db
    if config.power_error_db:
        snr_db += config.power_error_db * normal(stream)
    mean_power, level_sum = 10.0 ** (snr_db / 10), 0.0
    for replica in range(attempt.replicas):
        level_index = below(stream, config.level_count) if config.level_count > 1 else 0
        level = config.level_powers[level_index]
        fading = exponential(stream) if config.step3_fades else 1.0
        attempt.replica_powers[replica] = mean_power * level * fading
        level_sum += level
    attempt.energy = level_sum * config.replica_ms
    attempt.transmit_ms = attempt.replicas * config.replica_ms
