"""Terminals: agents that last for a whole episode, and serve one request at a time."""

import math
from collections.abc import Mapping
from typing import Any

from raenv.core.lookup import load_ue_system, make_task
from raenv.core.records import NO_INDEX
from raenv.core.system import System
from raenv.engine.memory import Batch
from raenv.utils.errors import UsageError

MAX_TERMINALS = 1_000_000


def estimate_terminal_count(task: System) -> int:
    """Return a count well above the UEs in flight at the peak load of `task`, by Little's law."""
    load = task.traffic.get_peak_load()
    mean = load * task.slots_in_flight(load / task.resources)
    terminal_count = min(
        math.ceil(1.3 * mean + 8 * math.sqrt(mean) + 4), task.traffic.count_arrivals()
    )
    if terminal_count > MAX_TERMINALS:
        raise UsageError(
            f"This load needs about {terminal_count:,} terminals, and at most {MAX_TERMINALS:,} "
            "can be agents. Lower the load, or set max_ues."
        )
    return max(terminal_count, 1)


def with_terminals(task: System) -> System:
    """Return `task`, with the default terminal count unless its settings specify one."""
    if task.settings.terminal_count:
        return task
    return task.with_settings(max_ues=estimate_terminal_count(task))


def make_terminal_task(env_id: str, settings: Mapping[str, Any]) -> System:
    """Return the UE-side task of `env_id` with `settings` and a terminal count."""
    return with_terminals(make_task(load_ue_system(env_id).id, settings))


def assign_terminals(batch: Batch, env_index: int) -> None:
    """Assign each UE the terminal of its record's index, or an idle one if that is out of range."""
    config, state = batch.config[0], batch.states[env_index]
    attempts, terminal_count = batch.attempts[env_index, : state.attempt_count], config.max_ues
    for attempt in attempts:
        attempt.terminal = attempt.ue if attempt.ue < terminal_count else NO_INDEX
        attempt.lacks_terminal = False
    if state.ues_used <= terminal_count:
        return
    is_taken, idle = batch.index_list[:terminal_count], 0
    for terminal in range(terminal_count):
        is_taken[terminal] = False
    for attempt in attempts:
        if attempt.terminal != NO_INDEX:
            is_taken[attempt.terminal] = True
    for attempt in attempts:
        if attempt.terminal == NO_INDEX and attempt.decides:
            while idle < terminal_count and is_taken[idle]:
                idle += 1
            if idle < terminal_count:
                attempt.terminal, is_taken[idle] = idle, True
            else:
                attempt.lacks_terminal, attempt.decides, attempt.action = True, False, 0
                batch.counters[1, env_index].lacked_terminal += state.measuring
                if config.has_classes and attempt.ue_class < config.class_count:
                    class_counters = batch.counters[2 + attempt.ue_class, env_index]
                    class_counters.lacked_terminal += state.measuring
