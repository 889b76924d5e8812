"""`count_steps` counts through every adapter, also in worker processes."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import CHANNEL, LEO

import raenv
from raenv.envs.step_counter import count_steps

NODE_COUNT = 3


def run_steps(env, call_count):
    env.reset()
    for _ in range(call_count):
        env.step(env.action_space.sample())


@pytest.mark.parametrize(
    ("make_env", "steps_per_call"),
    [
        (lambda: gym.make(LEO), 1),
        (lambda: gym.make_vec(LEO, 2), 2),
        (lambda: gym.make_vec(LEO, 2, vectorization_mode="sync"), 2),
        (lambda: raenv.batched_env(CHANNEL, 2, nodes=NODE_COUNT), 2 * NODE_COUNT),
    ],
)
def test_counts_gymnasium_steps_only_inside_the_context(make_env, steps_per_call):
    env = make_env()
    run_steps(env, 1)
    for call_count in (5, 2):
        with count_steps() as get_step_count:
            run_steps(env, call_count)
            assert get_step_count() == call_count * steps_per_call


@pytest.mark.parametrize("per_terminal", [False, True])
def test_counts_sb3_rows(per_terminal):
    env = raenv.make_sb3_env(CHANNEL, 2, per_terminal=per_terminal, nodes=NODE_COUNT)
    with count_steps() as get_step_count:
        env.reset()
        env.step(np.zeros(env.num_envs, int))
        assert get_step_count() == (2 * NODE_COUNT if per_terminal else 2)


def test_counts_pettingzoo_terminals():
    env = raenv.parallel_env(CHANNEL, nodes=NODE_COUNT)
    with count_steps() as get_step_count:
        env.reset()
        env.step(dict.fromkeys(env.agents, 0))
        assert get_step_count() == NODE_COUNT


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_counts_steps_in_worker_processes(start_method):
    options = {"vectorization_mode": "async", "vector_kwargs": {"context": start_method}}
    with count_steps() as get_step_count:
        env = gym.make_vec(LEO, 2, **options)
        run_steps(env, 5)
        env.close(terminate=True)
        assert get_step_count() == 10
