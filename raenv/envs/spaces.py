"""A task's Gymnasium spaces. Each carries the task's metadata, which a model saves with it."""

import multiprocessing
from typing import Any

import numpy as np
from gymnasium import spaces

from raenv.core.system import System
from raenv.envs.training_metadata import attach_metadata, describe_task


def _attach_task[S: spaces.Space[Any]](space: S, task: System) -> S:
    metadata = describe_task(task)
    if multiprocessing.current_process().daemon:  # a worker cannot see the model or its wrappers
        metadata = metadata | {"in_worker": True}
    return attach_metadata(space, metadata)


def make_observation_space(task: System) -> spaces.Box:
    """Return the space of one observation of `task`."""
    low, high = np.array(list(task.bounds.values()), np.float32).T
    return _attach_task(spaces.Box(low.copy(), high.copy()), task)


def make_state_space(task: System, hidden_count: int) -> spaces.Box:
    """Return the space of each terminal's observation followed by its hidden fractions."""
    space, terminal_count = make_observation_space(task), task.settings.terminal_count
    low = np.append(space.low, np.zeros(hidden_count, np.float32))
    high = np.append(space.high, np.ones(hidden_count, np.float32))
    return spaces.Box(np.tile(low, terminal_count), np.tile(high, terminal_count))


def make_action_space(task: System) -> spaces.Space[Any]:
    """Return the space of one action of `task`."""
    space: spaces.Space[Any]
    if task.actions.sizes is None:
        space = spaces.Box(-1, 1, task.actions.shape, np.float32)
    elif task.actions.shape:
        space = spaces.MultiDiscrete(list(task.actions.sizes))
    else:
        space = spaces.Discrete(task.actions.sizes[0])
    return _attach_task(space, task)
