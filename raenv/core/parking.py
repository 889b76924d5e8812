"""Parked UEs, which wait for their group to open: the record fields, and the system's steps.

Parking gives the trajectory of postponing a UE by one slot in every slot, without visiting it.
"""

from typing import Annotated, Any

from raenv.core import records
from raenv.core.records import DueUe, Int16, Int32, PerRequest, Records

# Group 0 is always open. It holds the UEs that are postponed by one slot for another reason.
MAX_GROUPS = 128


class Config(records.Config):
    parking_groups: int


class State(records.State):
    is_group_closed: Annotated[list[int], ("i1", MAX_GROUPS)]
    parked_counts: Annotated[list[int], ("i4", MAX_GROUPS)]
    # These belong to the engine.
    parked_heads: Annotated[list[int], ("i4", MAX_GROUPS)]  # the first UE of each linked list
    parked_deadlines: Annotated[list[int], ("i8", MAX_GROUPS)]  # no UE expires before this slot
    max_rank: int
    early_count: Int32  # the next slot's bucket size before this slot's UEs were postponed


class Ue(records.Ue):
    parking_group: PerRequest[Int16]
    next_parked: PerRequest[Int32]
    due_rank: PerRequest[int]


PARKING_RECORDS = Records(Config, State, ue=Ue)


def close_groups(env: Any) -> None:
    """Set `state.is_group_closed` for this slot. A system's option replaces this stub."""


def park(env: Any, sender: DueUe, group: int) -> None:
    """In the stage `begin`, postpone `sender` until `group` is open, or until its deadline."""
    sender.postponed_slots, env.ues[sender.ue].parking_group = 1, group
