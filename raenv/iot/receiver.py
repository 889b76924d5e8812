"""Decoding one window: the Step 3 receiver on each resource, and interference cancellation."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.core.records import NO_INDEX
from raenv.core.slot import get_pool_resources
from raenv.iot.records import MAX_REPLICAS, Attempt, IotEnv, Pool, Resource
from raenv.leo.options.capture import decode_powers


def clear_resources(resources: Sequence[Resource]) -> None:
    for resource in resources:
        resource.replicas, resource.first_replica = 0, NO_INDEX
        resource.is_detected = resource.is_decoded = resource.is_pending = False


def decode_pool(env: IotEnv, attempts: Sequence[Attempt], pool: Pool) -> None:
    """Decode each satellite's window in turn. The pool's resources keep the least idle one."""
    resources = get_pool_resources(env.resources, pool)
    pool.satellite_count = pool.collisions = 0
    satellite, last_satellite, max_busy_count = find_next_satellite(attempts, NO_INDEX), 0, -1
    while satellite != NO_INDEX:
        decode_window(env, attempts, resources, satellite)
        busy_count = 0
        for resource in resources:
            busy_count += resource.is_detected or resource.is_decoded
            pool.collisions += resource.replicas > 1
        if busy_count > max_busy_count:
            pool.satellite, max_busy_count = satellite, busy_count
        pool.satellite_count += 1
        satellite, last_satellite = find_next_satellite(attempts, satellite), satellite
    if pool.satellite != last_satellite:
        decode_window(env, attempts, resources, pool.satellite)


def find_next_satellite(attempts: Sequence[Attempt], previous: int) -> int:
    """Return the lowest satellite of `attempts` above `previous`, or `NO_INDEX`."""
    lowest = NO_INDEX
    for attempt in attempts:
        if attempt.satellite > previous and (lowest == NO_INDEX or attempt.satellite < lowest):
            lowest = attempt.satellite
    return lowest


def decode_window(
    env: IotEnv, attempts: Sequence[Attempt], resources: Sequence[Resource], satellite: int
) -> None:
    """Set `admitted` and `collided` for those of `attempts` that are sent to `satellite`."""
    clear_resources(resources)
    link_replicas(env, attempts, satellite)
    for round_index in range(1 + env.config.cancellation_rounds):
        if round_index > 0 and not cancel_decoded(env, attempts, satellite):
            break
        for resource in resources:
            if resource.is_pending:
                decode_resource(env, attempts, resource)
    for attempt in attempts:
        if attempt.satellite == satellite and not attempt.admitted:
            for replica in range(attempt.replicas):
                attempt.collided |= env.resources[attempt.replica_resources[replica]].replicas > 1


def link_replicas(env: IotEnv, attempts: Sequence[Attempt], satellite: int) -> None:
    """Insert each replica that is sent to `satellite` into the linked list of its resource.

    For the `"collision"` receiver, a replica below `min_power` is erased, and collides with none.
    """
    for index, attempt in enumerate(attempts):
        if attempt.satellite != satellite:
            continue
        attempt.admitted = attempt.is_cancelled = False
        for replica in range(attempt.replicas):
            resource = env.resources[attempt.replica_resources[replica]]
            is_detected = np.float64(attempt.replica_powers[replica]) > env.config.min_power
            resource.replicas += 1
            resource.is_detected |= is_detected
            if is_detected or env.config.compares_powers:
                attempt.next_replicas[replica] = resource.first_replica
                resource.first_replica, resource.is_pending = index * MAX_REPLICAS + replica, True


def decode_resource(env: Any, attempts: Sequence[Attempt], resource: Resource) -> None:
    """Run the receiver on the replicas on `resource` that have not been cancelled."""
    powers, owners, count, noise = env.scratch, env.indices, 0, 1.0
    replica_id = resource.first_replica
    while replica_id != NO_INDEX:
        owner, replica = replica_id // MAX_REPLICAS, replica_id % MAX_REPLICAS
        power = np.float64(attempts[owner].replica_powers[replica])
        if attempts[owner].is_cancelled:
            noise += env.config.sic_residue * power
        else:
            powers[count], owners[count] = power, owner
            count += 1
        replica_id = int(attempts[owner].next_replicas[replica])
    resource.is_pending = False
    if count == 0:
        resource.is_decoded = True
    elif env.config.compares_powers:
        for index in range(count):
            powers[index] /= noise
        decode_powers(env, powers[:count])
        for index in range(count):
            if powers[index] > 0:
                attempts[owners[index]].admitted = resource.is_decoded = True
    elif count == 1:
        attempts[owners[0]].admitted = resource.is_decoded = True


def cancel_decoded(env: IotEnv, attempts: Sequence[Attempt], satellite: int) -> bool:
    """Cancel all replicas of the newly decoded `attempts`, and return whether there were any."""
    has_cancelled = False
    for attempt in attempts:
        if attempt.satellite == satellite and attempt.admitted and not attempt.is_cancelled:
            attempt.is_cancelled = has_cancelled = True
            for replica in range(attempt.replicas):
                resource = env.resources[attempt.replica_resources[replica]]
                resource.is_pending = resource.first_replica != NO_INDEX
    return has_cancelled
