"""Driver steps for UEs that decide before Step 1.

All of a slot's UEs decide before any outcome is known, so each turn gets an estimated reward.
"""

from collections.abc import MutableSequence

from raenv.core import slot as stage
from raenv.core.records import NO_RESOURCE, Attempt, Env
from raenv.core.slot import Option, StageError, assign_attempt_ranges
from raenv.engine import drivers, retries, rewards
from raenv.engine.memory import Batch, get_env

_RESIDUAL_EMA_SLOTS = 4


def count_turns(env: Env) -> None:
    env.state.has_sent, env.state.turns = False, 0
    for attempt in env.attempts:
        env.state.turns += attempt.decides


def send_if_all_decided(batch: Batch, env_index: int) -> bool:
    state = batch.states[env_index]
    if not state.has_sent:
        state.contention_end = state.attempt_count
        if state.turn < state.attempt_count:
            return False
        env = get_env(batch, env_index, state.measuring)
        stage.send(env, env.attempts)
        _sort_by_resource(batch, env)
        stage.respond(env, env.attempts)
        state.has_sent = True
    return True


def _sort_by_resource(batch: Batch, env: Env) -> None:
    """Sort the attempts by resource, with those that have `NO_RESOURCE` last."""
    resources, ranks, attempts = env.resources, env.indices, batch.attempts[env.env_index]
    for resource in resources:
        resource.contenders = 0
    for index, attempt in enumerate(env.attempts):
        batch.saved_attempts[index] = attempt
        if attempt.resource != NO_RESOURCE:
            if not 0 <= attempt.resource < len(resources):
                raise StageError("send", "gave a UE a resource that does not exist")
            ranks[index] = resources[attempt.resource].contenders
            resources[attempt.resource].contenders += 1
    next_unsent = assign_attempt_ranges(env)
    for index in range(len(env.attempts)):
        attempt = batch.saved_attempts[index]
        if attempt.resource == NO_RESOURCE:
            attempts[next_unsent] = attempt
            next_unsent += 1
        else:
            attempts[resources[attempt.resource].first + ranks[index]] = attempt


def assign_estimated_reward(batch: Batch, env_index: int, attempt: Attempt) -> None:
    """Assign the system's estimate, plus an equal share of the moving average of its residual.

    The share reduces the variance of the slot's last turn, which receives the actual residual.
    """
    state = batch.states[env_index]
    estimate = stage.advance(get_env(batch, env_index, False), attempt)
    reward = estimate + state.mean_reward_remainder / state.turns
    batch.rewards[env_index] += reward
    state.advanced_reward += reward


def assign_residual_reward(batch: Batch, env_index: int) -> float:
    reward, state = retries.assign_remaining_reward(batch, env_index), batch.states[env_index]
    batch.rewards[env_index] -= state.advanced_reward
    state.mean_reward_remainder += (
        (reward - state.advanced_reward) / _RESIDUAL_EMA_SLOTS * (state.turns > 0)
    )
    state.advanced_reward = 0
    return reward


def is_sender(attempt: Attempt) -> bool:
    """Return whether the UE decided. It has a resource even if its action is 0."""
    return attempt.decides


def resolve_without(
    batch: Batch, env: Env, attempts: MutableSequence[Attempt], silent: int
) -> None:
    """Resolve a contention without the UE at index `silent`, which waits for one slot."""
    last = len(attempts) - 1
    attempts[silent], attempts[last] = batch.saved_attempts[last], batch.saved_attempts[silent]
    env.resources[attempts[last].resource].contenders = last
    attempts[last].number = attempts[last].energy = 0
    if last:
        stage.resolve(env, attempts[:last])


PRE_TRANSMISSION = Option(
    {
        drivers.prepare_decisions: count_turns,
        drivers.can_resolve: send_if_all_decided,
        drivers.on_turn_end: assign_estimated_reward,
        retries.assign_remaining_reward: assign_residual_reward,
    }
)
ABSENCE = Option({rewards.is_sender: is_sender, rewards.resolve_without: resolve_without})
