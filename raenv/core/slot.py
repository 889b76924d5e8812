"""The stages of a slot, the options that replace its steps, and the functions that it calls.

The stages here are stubs that only fix the signatures: the compiler substitutes a system's
functions for them. To find the code that a call such as `stage.resolve` runs:

1. Open the system's `slot.py`, such as `raenv/leo/slot.py`, and read the function that its
   `Slot(...)` gives for that stage. A stage that it omits runs the stub.
2. Check whether an `Option` replaces that function, or a step that it calls. The system's
   `options()` and `replaces` select them, and `task.chosen_options` lists them for a task.

A slot is split into stages only at decision points:

    begin -> the station decides -> respond -> the UEs decide -> resolve -> end

Where UEs decide before Step 1, it is:

    begin -> the UEs decide -> send -> respond -> resolve -> end
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raenv.compiler.copying import Function
from raenv.compiler.intrinsics import inlined
from raenv.core.records import (
    SAME_AS_ENERGY,
    Attempt,
    Config,
    DueUe,
    Env,
    Pool,
    Record,
    Records,
    Resource,
    Ue,
    UeClass,
)
from raenv.core.streams import below


class StageError(Exception):
    """Raised by compiled code, with the name of a stage and a description of its error."""


def begin(env: Env, due: Sequence[DueUe]) -> None:
    """Pick a resource for each UE that is due, or postpone it, and call `transmit(env, due)`."""


def observe_station(env: Env, seen: Record) -> None:
    """Write the station's observation into the fields of `seen`."""


def apply_action(env: Env, action: np.ndarray) -> None:
    """Store the station's action for the stages that follow."""


def send(env: Env, attempts: Sequence[Attempt]) -> None:
    """Give each attempt the resource that follows from its action, or NO_RESOURCE.

    Only for UEs that decide before Step 1. The attempts are then regrouped.
    """


def advance(env: Env, attempt: Attempt) -> float:
    """Estimate the reward of an action that is taken before Step 1.

    Its turn receives the estimate at once, and the slot's last turn the remainder of the reward.
    """
    return 0.0


def respond(env: Env, attempts: Sequence[Attempt]) -> None:
    """Respond to the slot's attempts. Clear `decides` on those that have no choice."""


def observe_ue(env: Env, attempt: Attempt, seen: Record) -> None:
    """Write one UE's observation into the fields of `seen`."""


def resolve(env: Env, attempts: Sequence[Attempt]) -> None:
    """Set the outcome of `attempts`, which are all the attempts on one or more resources.

    It may be called again with other actions, to compute a UE's difference reward. So it may change
    only the attempts, their UEs, resource and pool, `env.counters` and `env.state`.
    """


def end(env: Env, attempts: Sequence[Attempt]) -> None:
    """Store the state that later slots need."""


def count_ue(env: Env, ue: Ue) -> None:
    """Add a measured UE that has finished to `env.counters`."""


class Slot(NamedTuple):
    """A system's slot: plain functions with the arguments of those in `raenv.core.slot`."""

    begin: Callable[..., None]
    resolve: Callable[..., None]
    observe_station: Callable[..., None] = observe_station
    apply_action: Callable[..., None] = apply_action
    respond: Callable[..., None] = respond
    observe_ue: Callable[..., None] = observe_ue
    end: Callable[..., None] = end
    count_ue: Callable[..., None] = count_ue
    send: Callable[..., None] = send
    advance: Callable[..., float] = advance


# The stubs that the drivers call. Compilation replaces them with a system's functions.
STAGES = Slot(begin, resolve)


class Option(NamedTuple):
    """Replacements for steps of a slot, and the record fields that they need.

    Attributes:
        steps: each step's function, and the one to call instead. If the new one calls the old, it
            gets whichever would have run without it, so that options combine.
        records: the fields that it adds.
    """

    steps: Mapping[Function, Function]
    records: Records = Records()


def slots_until(config: Config, wait_ms: float) -> int:
    """Return the offset of the first later slot that starts `wait_ms` or more from now.

    Args:
        config: `env.config`.
    """
    return int(np.ceil(max(wait_ms * config.slots_per_ms - 1e-9, 1.0)))


@inlined
def transmit(env: Any, due: Sequence[DueUe]) -> Any:
    """Make the slot's attempts, from the UEs in `due` that are not postponed, and return them.

    The attempts on each of `env.resources` come together, in random order.
    """
    _count_senders(env, due)
    _start_attempts(env, due)
    return env.attempts[: env.state.attempt_count]


@inlined
def newcomers(env: Any, due: Sequence[DueUe]) -> Sequence[DueUe]:
    """Return the UEs in `due` whose request has begun in this slot of `env`."""
    return due[len(due) - env.state.newcomers :]


def class_of[Class: UeClass](
    config: Config, classes: Sequence[Class], ue: Ue | DueUe | Attempt
) -> Class:
    """Return the entry of `classes` for `ue`, which may also be a due UE or an attempt.

    Args:
        config: `env.config`.
    """
    return classes[ue.ue_class if config.has_classes else 0]


@inlined
def get_pool_resources[T: Resource](resources: Sequence[T], pool: Pool) -> Sequence[T]:
    """Return the slice of `resources` that is in `pool`."""
    return resources[pool.first : pool.first + pool.size]


@inlined
def contenders[T: Attempt](attempts: Sequence[T], resource: Resource) -> Sequence[T]:
    """Return the slice of `attempts`, which must be `env.attempts`, that is on `resource`."""
    return attempts[resource.first : resource.first + resource.contenders]


def _count_senders(env: Env, due: Sequence[DueUe]) -> None:
    resources = env.resources
    for resource in resources:
        resource.contenders = 0
    for sender in due:
        if sender.postponed_slots == 0:
            if not 0 <= sender.resource < len(resources):
                raise StageError("begin", "gave a UE a resource that does not exist")
            sender.rank = resources[sender.resource].contenders
            resources[sender.resource].contenders += 1
    env.state.attempt_count = assign_attempt_ranges(env)


def assign_attempt_ranges(env: Env) -> int:
    """Set each resource's first index in `env.attempts`, and return the attempt count."""
    count = collisions = 0
    for resource in env.resources:
        resource.first = count
        count += resource.contenders
        collisions += resource.contenders > 1
    env.state.collisions = collisions
    return count


def _start_attempts(env: Env, due: Sequence[DueUe]) -> None:
    order = env.indices
    for index, sender in enumerate(due):
        if sender.postponed_slots == 0:  # each resource's senders are shuffled as they come
            first = env.resources[sender.resource].first
            swap_index = first + below(env.state.protocol_stream, sender.rank + 1)
            order[first + sender.rank] = order[swap_index]
            order[swap_index] = index
    for index in range(env.state.attempt_count):
        sender, attempt = due[order[index]], env.attempts[index]
        attempt.ue, attempt.ue_class = sender.ue, sender.ue_class
        attempt.resource, attempt.number = sender.resource, sender.number
        attempt.decides, attempt.action, attempt.admitted, attempt.collided = True, 1, False, False
        attempt.energy, attempt.feedback_ms, attempt.backoff_ms = 1, env.config.slot_ms, 0
        attempt.transmit_ms = SAME_AS_ENERGY
