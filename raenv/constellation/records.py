"""The constellation's additions to `raenv.leo.records`, and the layout of its pools."""

from collections.abc import Sequence
from typing import Annotated

from raenv.compiler.intrinsics import inlined
from raenv.constellation.settings import MAX_SATELLITES
from raenv.core import records
from raenv.core.records import Float32, Int8, Int16, Record
from raenv.leo import records as leo

# The outcome of a UE's last action.
IS_NEW, WAITED, DEFERRED, COLLIDED = range(4)

PerSatellite = Annotated[list[float], ("f4", MAX_SATELLITES)]


class Config(leo.Config):
    broadcast_slots: int
    max_waits: int


class Pool(leo.Pool):
    broadcast_load: Float32
    elevation_share: Float32  # the elevation, as a share of 90°


class Ue(records.Ue):
    waits: Int16
    last_outcome: Int8


class Attempt(leo.Attempt):
    waits: bool


class UeObservation(Record):
    elevation_: PerSatellite
    load_: PerSatellite
    attempts: Float32
    age: Float32
    last_waited: Float32
    last_deferred: Float32
    last_collided: Float32


ConstellationEnv = records.Env[
    Config, leo.State, leo.Counters, Ue, Attempt, leo.Preamble, leo.UeClass, Pool, leo.Arrays
]


@inlined
def get_class_pools(env: ConstellationEnv, attempt: Attempt) -> Sequence[Pool]:
    """Return the pool of the UE's class on each satellite."""
    return env.pools[env.classes[attempt.ue_class].pool :: env.config.pool_count]


def is_in_view(pool: Pool) -> bool:
    """Return whether `pool` has a satellite. Without `orbits`, each one has."""
    return True


def get_selected_pool(env: ConstellationEnv, attempt: Attempt) -> Pool:
    """Return the pool of the UE's class on the satellite that its action selects."""
    first = (attempt.action - 1) * env.config.pool_count
    return env.pools[first + env.classes[attempt.ue_class].pool]
