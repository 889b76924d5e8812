"""A UE's link as in the paper: one beam, one position and one procedure for all UEs.

The options for a footprint, beams and two-step access replace these steps, and interact in them.
"""

from raenv.core.records import DueUe, Ue
from raenv.leo.records import Attempt, LeoEnv


def pool_of(env: LeoEnv, ue: DueUe) -> int:
    """Return the index of the pool from which a UE picks its preamble."""
    return env.classes[ue.ue_class].pool


def beam_centre_km(env: LeoEnv, ue: Ue) -> tuple[float, float]:
    return 0.0, 0.0


def snr_db(env: LeoEnv, ue: Ue) -> float:
    return env.pools[0].snr_db


def path_gain_db(env: LeoEnv, attempt: Attempt) -> float:
    """Return the gain relative to the beam's centre at the start of a pass."""
    return env.pools[env.resources[attempt.resource].pool].path_gain_db


def is_in_time(env: LeoEnv, attempt: Attempt) -> bool:
    """Return whether the satellite has measured the UE's timing, and so can decode its data."""
    return True
