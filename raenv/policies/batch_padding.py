"""Padding of UE batches for JAX, which compiles a function again for each batch size."""

import functools
import sys
import threading
from collections.abc import Callable

import numpy as np

from raenv.policies.policy import Context

_thread_state = threading.local()


def _record_jax_event(event: str, duration_seconds: float, **metadata: str | int) -> None:
    if event.startswith("/jax/core/compile/"):
        _thread_state.has_compiled = True


@functools.cache
def _register_jax_listener() -> None:
    sys.modules["jax"].monitoring.register_event_duration_secs_listener(_record_jax_event)


class BatchPadder:
    """Pads batches to a power of two, from the first call in which the agent makes JAX compile.

    The rows must be independent, as they are for a UE policy without a state.
    """

    def __init__(self, is_enabled: bool = False) -> None:
        self._is_enabled = is_enabled

    def compute_actions(
        self,
        decide: Callable[[np.ndarray, Context], np.ndarray],
        observations: np.ndarray,
        context: Context,
    ) -> np.ndarray:
        """Return `decide(observations, context)`, without the rows of any padding."""
        if self._is_enabled:
            row_count = len(observations)
            padding = 2 ** (row_count - 1).bit_length() - row_count
            return decide(np.pad(observations, ((0, padding), (0, 0)), "edge"), context)[:row_count]
        if "jax" in sys.modules:
            _register_jax_listener()
        _thread_state.has_compiled = False
        actions = decide(observations, context)
        self._is_enabled = _thread_state.has_compiled
        return actions
