"""What the satellite and a UE observe, and the counters of the metrics."""

import math
from collections.abc import Sequence

from raenv.core.slot import get_pool_resources
from raenv.iot.link import measure_snr_db
from raenv.iot.records import MAX_REPLICAS, MAX_SNR_DB, Attempt, IotEnv, Observation
from raenv.station.observations import FAST_EMA_SLOTS, SLOW_EMA_SLOTS

TIME_SCALE_MS = 300_000  # about the length of a pass
MAX_LOAD = 10  # above the estimate for a window of 10,000 resources with none idle


def count_window(env: IotEnv, attempts: Sequence[Attempt]) -> None:
    """Update the counters, and each pool's statistics of the window that has ended."""
    for attempt in attempts:
        env.counters.transmissions += attempt.replicas > 0
        env.counters.lost_transmissions += attempt.replicas > 0 and not attempt.admitted
        env.counters.sent_replicas += attempt.replicas
    env.state.collisions = 0  # the engine counts a window's attempts as one resource's
    for pool in env.pools:
        idle_count = decoded_count = 0
        for resource in get_pool_resources(env.resources, pool):
            idle_count += not (resource.is_detected or resource.is_decoded)
            decoded_count += resource.is_decoded
        env.state.collisions += pool.collisions
        pool.collisions = pool.satellite_count = 0
        pool.idle_share, pool.decoded_share = idle_count / pool.size, decoded_count / pool.size
        pool.collided_share = (pool.size - idle_count - decoded_count) / pool.size
        # A Poisson load leaves a share exp(-load) idle. No idle resource counts as half of one.
        pool.load = math.log(pool.size / max(float(idle_count), 0.5))
        pool.recent_load += (pool.load - pool.recent_load) / FAST_EMA_SLOTS
        pool.long_load += (pool.load - pool.long_load) / SLOW_EMA_SLOTS


def observe_satellite(env: IotEnv, seen: Observation) -> None:
    for index, pool in enumerate(env.pools):
        seen.idle[index], seen.decoded[index] = pool.idle_share, pool.decoded_share
        seen.collided[index], seen.window_load[index] = pool.collided_share, pool.load
        seen.recent_load[index], seen.long_load[index] = pool.recent_load, pool.long_load
        seen.pool_share[index] = pool.size / env.config.resources
    for index, ue_class in enumerate(env.classes):
        seen.access_probability[index] = ue_class.barring
        seen.broadcast_replicas[index] = ue_class.mean_replicas / MAX_REPLICAS


def observe_ue(env: IotEnv, attempt: Attempt, seen: Observation) -> None:
    ue, ue_class = env.ues[attempt.ue], env.classes[attempt.ue_class]
    window = env.resources[attempt.resource]
    seen.snr = measure_snr_db(ue) / MAX_SNR_DB
    seen.time_left = 1 - TIME_SCALE_MS / (ue.time_left_ms + TIME_SCALE_MS)
    seen.queue = ue.queued / (ue.queued + 1)
    seen.attempts = attempt.number / ue_class.max_attempts
    seen.age = (env.state.slot - ue.arrival_slot) * env.config.slot_ms / ue_class.deadline_ms
    seen.load = env.pools[window.pool].recent_load
    seen.replicas = attempt.broadcast_replicas / env.config.max_replicas
    seen.due_ues = window.contenders
