"""The compiled steps that all stations share: action decoding, barring and the partition."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from raenv.compiler.copying import Function
from raenv.core import records
from raenv.core.records import DueUe, Stream
from raenv.core.slot import Option, get_pool_resources, slots_until
from raenv.core.streams import uniform

NOT_CONTROLLED = -1


class Config(records.Config):
    barring_ms: float
    # The index at which each control starts in the action, or NOT_CONTROLLED.
    barring_at: int
    partition_at: int


class UeClass(records.UeClass):
    barring: float  # the probability that a new UE may start


type StationEnv = records.Env[
    Config, records.State, records.Counters, records.Ue, records.Attempt, records.Resource, UeClass
]


def fraction(action: float) -> float:
    """Clip one value of an `action` to [-1, 1], and map it to [0, 1]."""
    return (min(max(action, -1.0), 1.0) + 1) / 2


def decode_level(action: float, level_count: int) -> int:
    """Map one value of an `action`, in [-1, 1], to an index below `level_count`."""
    return round((level_count - 1) * fraction(action))


def set_barring(env: Any, action: np.ndarray) -> None:
    if env.config.barring_at != NOT_CONTROLLED:
        for class_index, ue_class in enumerate(env.classes):
            ue_class.barring = fraction(action[env.config.barring_at + class_index])


def draw_barring_slots(config: Config, stream: Stream) -> int:
    """Draw a barred UE's wait, which is 0.7 to 1.3 times `barring_ms` (TS 36.331), in slots."""
    return slots_until(config, (0.7 + 0.6 * uniform(stream)) * config.barring_ms)


def apply_barring(env: StationEnv, due: Sequence[DueUe]) -> None:
    """Postpone each barred new UE."""
    stream = env.state.protocol_stream
    for ue in due:
        barring = env.classes[ue.ue_class].barring
        is_starting = ue.number == 1 and not ue.postponed_slots
        if is_starting and barring < 1 and uniform(stream) >= barring:
            ue.postponed_slots = draw_barring_slots(env.config, stream)


def make_barring_option(begin: Function) -> Option:
    """Return the option that applies access class barring before the stage `begin`."""

    def bar_and_begin(env: StationEnv, due: Sequence[DueUe]) -> None:
        apply_barring(env, due)
        begin(env, due)

    return Option({begin: bar_and_begin})


def set_partition(env: Any, action: np.ndarray) -> None:
    """Set each pool's `next_size` in order, leaving one resource for each later pool."""
    pools, start, remaining = env.pools, env.config.partition_at, len(env.resources)
    if start != NOT_CONTROLLED:
        for index in range(len(pools) - 1):
            requested = 1 + decode_level(action[start + index], len(env.resources) - 1)
            pools[index].next_size = min(requested, remaining - (len(pools) - 1 - index))
            remaining -= pools[index].next_size
        pools[len(pools) - 1].next_size = remaining


def resize_pools(env: StationEnv) -> None:
    first = 0
    for pool_index, pool in enumerate(env.pools):
        pool.first, pool.size = first, pool.next_size
        first += pool.size
        for resource in get_pool_resources(env.resources, pool):
            resource.pool = pool_index


def make_partition_option(begin: Function) -> Option:
    """Return the option that resizes the pools before the stage `begin`."""

    def resize_and_begin(env: StationEnv, due: Sequence[DueUe]) -> None:
        resize_pools(env)
        begin(env, due)

    return Option({begin: resize_and_begin})
