"""Converting resolved attempts to rewards, and to each UE's difference credit.

An attempt's outcome is accumulated when it is resolved, and its UE's record is updated when the
slot closes. So a batch of UE turns need not load the UE records in between.
"""

import math
from collections.abc import Sequence

import numpy as np

from raenv.compiler.intrinsics import clear_fields, compute_dot_product, store_fields
from raenv.core import slot as stage
from raenv.core.records import NO_RESOURCE, Attempt, Config, Env, Outcome, Ue, UeClass
from raenv.core.slot import StageError, slots_until
from raenv.engine.memory import Batch, get_env

MAX_WAIT_MS = 1e7


def accumulate_outcomes(env: Env, attempts: Sequence[Attempt], total: Outcome) -> None:
    """Add to `total` the outcomes of the resolved `attempts`, and the waiting that they cause."""
    config, classes = env.config, env.classes
    _set_due_slots(config, env.state.slot, classes, env.ues, attempts)
    _add_outcomes(config, attempts, total)
    if config.has_classes and (config.weighs_classes or config.logs_rewards):
        _add_by_class(config, attempts, classes)


def _set_due_slots(
    config: Config,
    slot: int,
    classes: Sequence[UeClass],
    ues: Sequence[Ue],
    attempts: Sequence[Attempt],
) -> None:
    for attempt in attempts:
        if not 0 <= attempt.feedback_ms <= MAX_WAIT_MS:
            raise StageError("resolve", "set feedback_ms out of range; expected 0 to 10**7")
        if not 0 <= attempt.backoff_ms <= MAX_WAIT_MS:
            raise StageError("resolve", "set backoff_ms out of range; expected 0 to 10**7")
        charge_attempt(config, attempt)
        is_last = attempt.number >= classes[attempt.ue_class].max_attempts
        if config.has_terminals and attempt.lacks_terminal:
            attempt.admitted, is_last = False, True
        finished = attempt.admitted | is_last
        wait_ms = attempt.feedback_ms + (1 - finished) * attempt.backoff_ms
        attempt.finished, attempt.due_after_slots = finished, slots_until(config, wait_ms)
    if config.has_deadline:
        for attempt in attempts:
            deadline_ms = classes[attempt.ue_class].deadline_ms
            if deadline_ms < math.inf:
                age_ms = (slot - ues[attempt.ue].arrival_slot) * config.slot_ms
                enforce_deadline(config, attempt, deadline_ms - age_ms)


def _add_by_class(config: Config, attempts: Sequence[Attempt], classes: Sequence[UeClass]) -> None:
    for index in range(len(attempts)):
        outcome = classes[attempts[index].ue_class].outcome
        _add_outcomes(config, attempts[index : index + 1], outcome)


def _add_outcomes(config: Config, attempts: Sequence[Attempt], total: Outcome) -> None:
    attempt_count = admitted = finished = collided = waited_slots = 0
    waited_ms = energy = excess_mj = 0.0
    for attempt in attempts:
        admitted += int(attempt.admitted)
        finished += attempt.finished
        collided += int(attempt.collided)
        waited_slots += (1 - attempt.finished) * attempt.due_after_slots
        waited_ms += attempt.finished * attempt.feedback_ms
        energy += np.float64(attempt.energy)
        excess_mj += get_excess_mj(attempt)
        attempt_count += attempt.number > 0
    total.admitted += admitted
    total.gave_up += finished - admitted
    total.collided += collided
    waited_ms += waited_slots * config.slot_ms
    total.waited_ms += waited_ms
    total.energy += energy
    total.attempts += attempt_count
    add_energy(config, total, excess_mj, waited_ms)


# `energy` replaces the next three steps.


def charge_attempt(config: Config, attempt: Attempt) -> None:
    """Store the energy of the resolved `attempt`, beyond that of idling for the same time."""


def get_excess_mj(attempt: Attempt) -> float:
    return 0.0


def add_energy(config: Config, total: Outcome, excess_mj: float, waited_ms: float) -> None:
    """Add to `total` the attempts' `excess_mj`, and the energy of idling for `waited_ms`."""


def enforce_deadline(config: Config, attempt: Attempt, remaining_ms: float) -> None:
    """Fail `attempt` at its deadline if its feedback or its retry would come later."""
    last_slot = slots_until(config, remaining_ms)
    is_late = attempt.due_after_slots >= last_slot
    if attempt.feedback_ms > remaining_ms + 1e-9 if attempt.finished else is_late:
        attempt.admitted, attempt.finished = False, 1
        attempt.feedback_ms, attempt.due_after_slots = remaining_ms, last_slot


def assign_reward(batch: Batch, env_index: int, terminal: int, outcome: Outcome) -> float:
    """Convert `outcome` to the reward of `terminal`, or of `NO_INDEX`, and clear it."""
    config, state = batch.config[0], batch.states[env_index]
    counters = batch.counters[int(state.measuring), env_index]
    counters.successes += outcome.admitted
    store_fields(batch.outcomes[env_index], True, outcome)
    reward = flush_outcome(batch, env_index, terminal, outcome, True)
    counters.reward += reward
    batch.rewards[env_index] += reward / config.resources_per_reward
    return reward


def flush_outcome(
    batch: Batch, env_index: int, terminal: int, outcome: Outcome, is_real: bool
) -> float:
    """Return the reward for `outcome`, and log and clear it with each class's share."""
    config, logs = batch.config[0], batch.logs
    reward = compute_dot_product(config.reward_weights, outcome)
    if config.has_classes:
        for class_index in range(config.class_count):
            ue_class = batch.classes[env_index, class_index]
            reward += (ue_class.weight - 1) * compute_dot_product(
                config.reward_weights, ue_class.outcome
            )
            if config.logs_rewards:
                share = logs.class_outcomes[logs.rewards_used[0], class_index]
                store_fields(share, False, ue_class.outcome)
            clear_fields(ue_class.outcome)
    if config.logs_rewards:
        row = logs.rewards[logs.rewards_used[0]]
        logs.rewards_used[0] += 1
        row.env_index, row.ue, row.is_real, row.reward = env_index, terminal, is_real, reward
        row.measured = batch.states[env_index].measuring
        store_fields(row.outcome, False, outcome)
    clear_fields(outcome)
    return reward


def reset_step_reward(batch: Batch, env_index: int) -> None:
    state = batch.states[env_index]
    # The reward from before an episode's first decision is included in its first step.
    if state.has_acted:
        batch.rewards[env_index] = 0
        clear_fields(batch.outcomes[env_index])
    state.has_acted = True


def log_contenders(batch: Batch, env_index: int, attempts: Sequence[Attempt]) -> None:
    """Log the UEs of a contention before it is resolved.

    For the difference credit, each row has the reward if that UE had stayed silent. The contention
    is resolved without it, with the same random numbers, and then restored.
    """
    config, state, env = batch.config[0], batch.states[env_index], get_env(batch, env_index, False)
    if not config.logs_contenders:
        return
    if not config.credits_difference:
        for attempt in attempts:
            flush_outcome(batch, env_index, int(attempt.terminal), batch.outcomes[-1], False)
    elif attempts[0].resource != NO_RESOURCE and len(attempts) <= config.max_credited_ues:
        _save_contention(batch, env, attempts)
        for index in range(len(attempts)):
            if is_sender(attempts[index]):
                terminal = int(attempts[index].terminal)
                resolve_without(batch, env, attempts, index)
                accumulate_outcomes(env, attempts, state.outcome)
                flush_outcome(batch, env_index, terminal, state.outcome, False)
                _restore_contention(batch, env_index, len(attempts))


def is_sender(attempt: Attempt) -> bool:
    return attempt.decides and attempt.action != 0


def resolve_without(batch: Batch, env: Env, attempts: Sequence[Attempt], silent: int) -> None:
    """Resolve a contention in which the UE at index `silent` stays silent."""
    attempts[silent].action = 0
    stage.resolve(env, attempts)


def _save_contention(batch: Batch, env: Env, attempts: Sequence[Attempt]) -> None:
    resource = env.resources[attempts[0].resource]
    batch.saved_state[0], batch.saved_resource[0] = env.state, resource
    batch.saved_pool[0] = env.pools[resource.pool]
    for index, attempt in enumerate(attempts):
        batch.saved_attempts[index], batch.saved_ues[index] = attempt, env.ues[attempt.ue]


def _restore_contention(batch: Batch, env_index: int, count: int) -> None:
    batch.states[env_index], resource = batch.saved_state[0], batch.saved_resource[0]
    batch.resources[env_index, batch.saved_attempts[0].resource] = resource
    batch.pools[env_index, resource.pool] = batch.saved_pool[0]
    for index in range(count):
        batch.attempts[env_index, resource.first + index] = attempt = batch.saved_attempts[index]
        batch.ues[env_index, attempt.ue] = batch.saved_ues[index]
