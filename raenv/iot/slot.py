"""One transmission window: each UE sends replicas of its packet, and the satellite decodes them.

All attempts of a window have its pool's first resource as their `resource`, so that `resolve` gets
the whole window. By default one pool holds all resources. Any step can be replaced by its name.
"""

from collections.abc import Sequence

from raenv.core.records import NO_RESOURCE, DueUe
from raenv.core.slot import Slot, transmit
from raenv.core.streams import below, uniform
from raenv.iot.controls import apply_action
from raenv.iot.link import draw_powers, measure_snr_db, update_link
from raenv.iot.observations import count_window, observe_satellite, observe_ue
from raenv.iot.receiver import clear_resources, decode_pool
from raenv.iot.records import Attempt, IotEnv, Pool
from raenv.station.slot import NOT_CONTROLLED, draw_barring_slots


def begin(env: IotEnv, due: Sequence[DueUe]) -> None:
    """Each UE that is due finds its satellite, and waits or takes part in the window."""
    clear_resources(env.resources)
    for sender in due:
        update_link(env, sender)
        if not sender.postponed_slots and is_barred(env, sender):
            sender.postponed_slots = draw_barring_slots(env.config, env.state.protocol_stream)
        sender.resource = env.pools[env.classes[sender.ue_class].pool].first
    for attempt in transmit(env, due):
        attempt.action = attempt.broadcast_replicas = draw_degree(env, attempt)


def is_barred(env: IotEnv, sender: DueUe) -> bool:
    """Return whether the least SNR or the access probability bars this attempt."""
    ue_class = env.classes[sender.ue_class]
    if measure_snr_db(env.ues[sender.ue]) < ue_class.min_snr_db:
        return True
    return ue_class.barring < 1 and uniform(env.state.protocol_stream) >= ue_class.barring


def draw_degree(env: IotEnv, attempt: Attempt) -> int:
    """Draw a number of replicas from the broadcast degree distribution."""
    cdf, degree = env.classes[attempt.ue_class].degree_cdf, 1
    draw = uniform(env.state.policy_stream)
    while draw >= cdf[degree - 1]:
        degree += 1
    return degree


# The satellite decides here, on LeoIot-v0, for the next window.
# The UEs decide here, on LeoIotUe-v0: an action of 0 waits, and k sends k replicas.


def send(env: IotEnv, attempts: Sequence[Attempt]) -> None:
    """Withdraw the UEs that wait. They spend no attempt, and decide again in the next window."""
    for attempt in attempts:
        if attempt.action == 0:
            attempt.resource, attempt.number, attempt.energy = NO_RESOURCE, 0, 0


def respond(env: IotEnv, attempts: Sequence[Attempt]) -> None:
    """Send the replicas. All random numbers are drawn here, so that `resolve` can be repeated."""
    for attempt in attempts:
        attempt.replicas, attempt.satellite = 0, env.ues[attempt.ue].satellite
        if attempt.resource != NO_RESOURCE:
            pool = env.pools[env.resources[attempt.resource].pool]
            attempt.replicas = min(attempt.action, pool.size)
            if env.config.replicas_at != NOT_CONTROLLED:
                attempt.replicas = min(attempt.replicas, attempt.broadcast_replicas)
            pick_resources(env, attempt, pool)
            draw_powers(env, attempt)
            attempt.backoff_draw = uniform(env.state.protocol_stream)


def pick_resources(env: IotEnv, attempt: Attempt, pool: Pool) -> None:
    """Put the replicas on distinct resources of `pool`, uniformly, by rejection sampling."""
    picked_count = 0
    while picked_count < attempt.replicas:
        resource, is_new = pool.first + below(env.state.protocol_stream, pool.size), True
        for replica in range(picked_count):
            is_new &= attempt.replica_resources[replica] != resource
        attempt.replica_resources[picked_count] = resource
        picked_count += int(is_new)


def resolve(env: IotEnv, attempts: Sequence[Attempt]) -> None:
    """Decode each window. The attempts of the UEs that wait come last."""
    first = 0
    while first < len(attempts) and attempts[first].resource != NO_RESOURCE:
        window = env.resources[attempts[first].resource]
        senders = attempts[first : first + window.contenders]
        decode_pool(env, senders, env.pools[window.pool])
        for attempt in senders:
            set_feedback(env, attempt)
        first += window.contenders


def set_feedback(env: IotEnv, attempt: Attempt) -> None:
    """A UE learns its outcome after the window and a round trip, and backs off if it has failed."""
    attempt.feedback_ms = env.config.slot_ms + env.ues[attempt.ue].rtt_ms
    if not attempt.admitted:
        attempt.backoff_ms = attempt.backoff_draw * env.classes[attempt.ue_class].backoff_ms


SLOT = Slot(
    begin, resolve, observe_satellite, apply_action, respond, observe_ue, count_window, send=send
)
