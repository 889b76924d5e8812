"""One driver per kind of decision: the station's, all of a slot's UEs', both, and single turns.

A driver advances each environment of a batch from one decision to the next. An environment that
needs more traffic or memory stalls, and resumes at the next call. With `applies_actions`, a driver
first applies the actions. It returns the flags below, plus `ROW` times the observation row count.
"""

import math
from collections.abc import Sequence

import numpy as np

from raenv.compiler.intrinsics import prefetch_items, select_branchless
from raenv.core import slot as stage
from raenv.core.records import (
    NO_INDEX,
    NO_RESOURCE,
    POSTPONED,
    TRAFFIC_CHUNK,
    WAITING,
    Attempt,
    Config,
    Env,
    State,
)
from raenv.core.streams import uniform
from raenv.engine.arrivals import get_elapsed_slots, has_ended, open_slot
from raenv.engine.memory import (
    BUCKETS,
    DECIDE,
    OPEN,
    PAGE,
    PAUSED,
    PER_SLOT,
    PER_UE,
    RESOLVE,
    Batch,
    Buffers,
    get_env,
)
from raenv.engine.retries import close_slot, read_bucket
from raenv.engine.rewards import accumulate_outcomes, assign_reward, reset_step_reward
from raenv.engine.terminals import assign_terminals

STALLED, ENDED, BAD_ACTION, ROW = 1, 2, 4, 8
_ENV_LOOKAHEAD, _UE_LOOKAHEAD = 4, 8


class OutOfBounds(Exception):
    """An observation entry is out of bounds. The values remain in `Buffers.record`."""


def run_station(batch: Batch, applies_actions: bool) -> int:
    """Run until each environment's station decides, which is once per control period."""
    config, buffers, flags = batch.config[0], batch.station, 0
    if applies_actions and _has_nan(buffers.actions):
        return BAD_ACTION
    for env_index in range(len(batch.states)):
        state = batch.states[env_index]
        if applies_actions:
            reset_step_reward(batch, env_index)
            if state.phase == DECIDE:
                env = get_env(batch, env_index, state.measuring)
                stage.apply_action(env, buffers.actions[env_index])
                state.phase, state.held = RESOLVE, config.hold_slots
        while state.phase == OPEN or state.phase == RESOLVE:
            if state.phase == RESOLVE:
                env = get_env(batch, env_index, state.measuring)
                stage.respond(env, env.attempts)
                stage.resolve(env, env.attempts)
                accumulate_outcomes(env, env.attempts, state.outcome)
                close_slot(batch, env_index)
                state.phase, state.held = OPEN, max(0, state.held - 1)
            if not open_slot(batch, env_index):
                flags |= STALLED
                break
            ended = has_ended(batch, env_index)
            flags |= ENDED * ended
            state.phase = DECIDE if ended or state.held == 0 else RESOLVE
        if state.phase == DECIDE:
            write_station_observation(batch, buffers, env_index)
    return flags + ROW * len(batch.states)


def run_slots(batch: Batch, applies_actions: bool) -> int:
    """Run one slot, whose UEs all decide at once, each by a probability for each choice."""
    buffers, flags, row, max_rows = batch.ue, 0, 0, 0
    if applies_actions:
        for state in batch.states:
            row += state.rows
        if not _is_probability_array(buffers.actions[:row]):
            return BAD_ACTION
        row = 0
    for env_index in range(len(batch.states)):
        state = batch.states[env_index]
        if applies_actions:
            reset_step_reward(batch, env_index)
            if state.phase == DECIDE:
                _draw_actions(state, batch.attempts[env_index], buffers.actions[row:])
                state.phase = RESOLVE
            row += state.rows
        if state.phase == RESOLVE:
            _resolve_decided(batch, env_index)
            close_slot(batch, env_index)
            state.phase = OPEN
        if state.phase == OPEN:
            flags |= _open_for_ues(batch, env_index)
        max_rows += state.attempt_count
    if flags & STALLED or max_rows > len(buffers.observations):
        return flags | STALLED
    row = 0
    for env_index in range(len(batch.states)):
        state, first_row = batch.states[env_index], row
        env = get_env(batch, env_index, False)
        attempts = env.attempts[: state.attempt_count * (state.phase == DECIDE)]
        for index, attempt in enumerate(attempts):
            prefetch_items(env.ues, attempts[min(index + _UE_LOOKAHEAD, len(attempts) - 1)].ue, 1)
            if attempt.decides:
                write_ue_observation(env, attempt, buffers, row)
                if env.config.has_terminals:
                    buffers.terminals[row] = env_index * env.config.max_ues + attempt.terminal
                row += 1
        state.rows = row - first_row
    return flags + ROW * row


def run_slots_with_station(batch: Batch, applies_actions: bool) -> int:
    """Run one slot, in which the station decides at the same time as the UEs."""
    config, buffers = batch.config[0], batch.station
    if applies_actions:
        if _has_nan(buffers.actions):
            return BAD_ACTION
        for env_index in range(len(batch.states)):
            state = batch.states[env_index]
            if state.phase == DECIDE and get_elapsed_slots(state) % config.hold_slots == 0:
                env = get_env(batch, env_index, state.measuring)
                stage.apply_action(env, buffers.actions[env_index])
    flags = run_slots(batch, applies_actions)
    for env_index in range(len(batch.states)):
        if batch.states[env_index].phase == DECIDE:
            write_station_observation(batch, buffers, env_index)
    return flags


def run_turns(batch: Batch, applies_actions: bool) -> int:
    """Run until one UE of each environment decides, skipping slots without a decision."""
    buffers, flags, active_count = batch.ue, 0, 0
    if applies_actions and not _is_choice_array(buffers.actions):
        return BAD_ACTION
    for env_index in range(len(batch.states)):
        state = batch.states[env_index]
        if applies_actions:
            reset_step_reward(batch, env_index)
            if state.phase == DECIDE:
                turn = state.turn
                _apply_turn(state, batch.attempts[env_index], buffers.actions[env_index, 0])
                if turn < state.turn:
                    on_turn_end(batch, env_index, batch.attempts[env_index, turn])
        batch.active_envs[active_count] = env_index
        active_count += int((state.phase != DECIDE) & (state.phase != PAUSED))
    for index in range(active_count):
        if index + _ENV_LOOKAHEAD < active_count:
            _prefetch_env(batch, batch.active_envs[index + _ENV_LOOKAHEAD])
        env_index = batch.active_envs[index]
        state, stop_flag = batch.states[env_index], 0
        while not stop_flag:
            if state.phase != OPEN:
                _skip_undeciding(state, batch.attempts[env_index])
                if not _resolve_decided(batch, env_index):
                    state.phase = DECIDE
                    break
                close_slot(batch, env_index)
                state.phase = OPEN
            stop_flag = _open_for_ues(batch, env_index)
        if stop_flag == ENDED:
            _skip_undeciding(state, batch.attempts[env_index])
        flags |= stop_flag
    for env_index in range(len(batch.states)):
        state = batch.states[env_index]
        if state.phase == DECIDE and state.turn < state.attempt_count:
            attempt = batch.attempts[env_index, state.turn]
            write_ue_observation(get_env(batch, env_index, False), attempt, buffers, env_index)
            prefetch_items(batch.attempts[env_index], state.turn + 1, 1)
        else:
            for entry in range(buffers.observations.shape[1]):
                buffers.observations[env_index, entry] = 0 if entry else -1
    return flags + ROW * len(batch.states)


def _open_for_ues(batch: Batch, env_index: int) -> int:
    if not open_slot(batch, env_index):
        return STALLED
    state = batch.states[env_index]
    env = get_env(batch, env_index, state.measuring)
    prepare_decisions(env)
    if env.config.has_terminals:
        assign_terminals(batch, env_index)
    state.phase = DECIDE
    return ENDED * has_ended(batch, env_index)


# `pre_transmission` replaces the next three steps, and `rewards.log_contenders` the fourth.


def prepare_decisions(env: Env) -> None:
    stage.respond(env, env.attempts)


def on_turn_end(batch: Batch, env_index: int, attempt: Attempt) -> None:
    pass


def can_resolve(batch: Batch, env_index: int) -> bool:
    return True


def on_contention_start(batch: Batch, env_index: int, attempts: Sequence[Attempt]) -> None:
    pass


def _resolve_decided(batch: Batch, env_index: int) -> bool:
    """Resolve each contention whose UEs have all decided. Return whether the slot has none left."""
    config, state = batch.config[0], batch.states[env_index]
    if not can_resolve(batch, env_index):
        return False
    env = get_env(batch, env_index, state.measuring)
    while state.resolved < state.attempt_count:
        resource = env.attempts[state.resolved].resource
        if config.reward_grouping == PER_SLOT:
            state.contention_end = state.attempt_count
        elif resource == NO_RESOURCE:
            state.contention_end = state.resolved + 1
        else:
            state.contention_end = state.resolved + env.resources[resource].contenders
        if state.contention_end > state.turn:
            return False
        attempts = env.attempts[state.resolved : state.contention_end]
        on_contention_start(batch, env_index, attempts)
        stage.resolve(env, attempts)
        is_per_ue = config.logs_rewards and config.reward_grouping == PER_UE
        # The system's cost for the whole contention is not attributed to any single UE.
        size, outcome = (1, batch.outcomes[-1]) if is_per_ue else (len(attempts), state.outcome)
        for first in range(0, len(attempts), size):
            accumulate_outcomes(env, attempts[first : first + size], outcome)
            if config.reward_grouping != PER_SLOT:
                terminal = int(attempts[first].terminal) if is_per_ue else NO_INDEX
                assign_reward(batch, env_index, terminal, outcome)
        state.resolved = state.contention_end
    return True


def _draw_actions(state: State, attempts: Sequence[Attempt], probabilities: np.ndarray) -> None:
    """Sample each deciding UE's action. `probabilities` is (deciding UEs, choices from 1 on)."""
    row = 0
    for attempt in attempts[: state.attempt_count]:
        draw = uniform(state.policy_stream)
        if attempt.decides:
            passed, cumulative = 0, 0.0
            for choice in range(probabilities.shape[1]):
                cumulative += probabilities[row, choice]
                passed += draw >= cumulative
            attempt.action = (passed + 1) * (passed < probabilities.shape[1])
            row += 1
    state.turn = state.attempt_count


def _apply_turn(state: State, attempts: Sequence[Attempt], action: float) -> None:
    state.phase = RESOLVE
    if state.turn < state.attempt_count:
        attempts[state.turn].action = int(action)
        state.turn += 1
        has_next = state.turn < state.contention_end
        state.phase = select_branchless(
            has_next & attempts[state.turn * has_next].decides, DECIDE, RESOLVE
        )


def _skip_undeciding(state: State, attempts: Sequence[Attempt]) -> None:
    while state.turn < state.attempt_count and not attempts[state.turn].decides:
        state.turn += 1


def _prefetch_env(batch: Batch, env_index: int) -> None:
    """Prefetch an environment's records, which a large batch evicts between its turns."""
    state = batch.states[env_index]
    prefetch_items(batch.counters[1], env_index, 1)
    prefetch_items(batch.classes[env_index], 0, 1)
    if state.resolved < state.attempt_count:
        prefetch_items(
            batch.resources[env_index], batch.attempts[env_index, state.resolved].resource, 2
        )
    if state.turn == state.attempt_count:  # the slot will close
        prefetch_items(batch.attempts[env_index], 0, state.attempt_count)
        prefetch_items(batch.buckets[env_index], state.slot & (BUCKETS - 1), PAGE)
        prefetch_items(batch.arrivals[env_index], (state.slot + 1) & (TRAFFIC_CHUNK - 1), 1)
        prefetch_items(batch.ues[env_index], 0, state.ues_used)
        prefetch_items(batch.pages[env_index], 0, state.pages_used * PAGE)
        prefetch_items(batch.free_ues[env_index], 0, state.free_ue_count + 1)
        prefetch_items(batch.delays[0, env_index], 0, 16)
        prefetch_items(batch.departures[env_index], state.slot & (BUCKETS - 1), 2)


def write_ue_observation(env: Env, attempt: Attempt, buffers: Buffers, row: int) -> None:
    """Write the observation of the UE of `attempt` to `row` of `buffers`."""
    record = buffers.record[0]
    stage.observe_ue(env, attempt, record)
    if env.config.has_classes:
        for ue_class in range(len(record.ue_class_)):
            record.ue_class_[ue_class] = ue_class == attempt.ue_class
    _copy_row(env.config, buffers, row)


def write_station_observation(batch: Batch, buffers: Buffers, env_index: int) -> None:
    """Write the station's observation to row `env_index` of `buffers`."""
    env, record = get_env(batch, env_index, False), buffers.record[0]
    stage.observe_station(env, record)
    if env.config.reveals_true_state:
        # The next slot's arrivals may not be drawn yet, so this slot's count is used instead.
        state, buckets, pages = env.state, batch.buckets[env_index], batch.pages[env_index]
        record.starting = batch.arrivals[env_index, state.slot & (TRAFFIC_CHUNK - 1)]
        record.starting += count_unscheduled_ues(batch, env_index)
        record.retrying = 0
        bucket_size = read_bucket(state, buckets, pages, state.slot + 1, batch.index_list, False)
        for index in range(bucket_size):
            ue = env.ues[batch.index_list[index]]
            if ue.due_slot == state.slot + 1:
                record.starting += ue.status == POSTPONED
                record.retrying += ue.status == WAITING
    _copy_row(env.config, buffers, env_index)


def count_unscheduled_ues(batch: Batch, env_index: int) -> int:
    """Count the UEs that may start in the next slot, and are not in its bucket; see `parking`."""
    return 0


def _copy_row(config: Config, buffers: Buffers, row: int) -> None:
    entry_count = buffers.observations.shape[1]
    for entry in range(entry_count):
        value = buffers.values[buffers.columns[entry]]
        if not buffers.bounds[entry, 0] <= value <= buffers.bounds[entry, 1]:
            raise OutOfBounds
        buffers.observations[row, entry] = value
    if config.reveals_true_state:
        for entry in range(buffers.truths.shape[1]):
            buffers.truths[row, entry] = buffers.values[buffers.columns[entry_count + entry]]


def _has_nan(actions: np.ndarray) -> bool:
    has_nan = False
    for value in actions.flat:
        has_nan |= math.isnan(value)
    return has_nan


def _is_probability_array(actions: np.ndarray) -> bool:
    valid = True
    for value in actions.flat:
        valid &= (value >= 0) & (value <= 1)
    return valid


def _is_choice_array(actions: np.ndarray) -> bool:
    valid = True
    for row in range(len(actions)):
        value = actions[row, 0]
        valid &= (value >= 0) & (value <= actions.shape[1]) & (value == np.floor(value))
    return valid
