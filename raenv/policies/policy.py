"""The interface between the evaluator and an agent."""

import contextlib
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from raenv.core.system import System
from raenv.utils.errors import UsageError

_PREFETCH_DRAW_COUNT = 256


class Context:
    """The inputs of a policy other than the observations.

    Args:
        rngs: a generator for each environment.
        environments: returns the environment index of each observation, in ascending order. By
            default each environment has one observation.
    """

    def __init__(
        self,
        rngs: Sequence[np.random.Generator] = (),
        environments: Callable[[], np.ndarray] | None = None,
    ) -> None:
        self.state: Any = None  # the policy's recurrent state
        self.episode_start: Any = None
        self.truths: Any = None  # for oracles
        self.step = 0
        self.environments = environments or functools.partial(np.arange, len(rngs))
        self._rngs, self._is_grouped = rngs, environments is not None
        self._prefetched: list[np.ndarray] = []

    def uniform(self, rows: int, values: int) -> np.ndarray:
        """Return uniform random numbers of shape (rows, values), one row for each observation.

        Each row comes from its own environment's generator, so no result depends on the batch.
        """
        if self._is_grouped and len(env_indices := self.environments()) == rows:
            row_counts = np.bincount(env_indices, minlength=len(self._rngs)).tolist()
            pairs = zip(self._rngs, row_counts, strict=True)
            return np.concatenate([rng.random((row_count, values)) for rng, row_count in pairs])
        if rows != len(self._rngs):
            if len(self._rngs) == 1:
                return self._rngs[0].random((rows, values))
            raise UsageError(
                f"context.uniform got rows={rows}, but expected {len(self.environments())}, one "
                "for each observation. Draw for all observations, then select the rows to use."
            )
        if not self._prefetched or self._prefetched[0].shape[1] != values:
            draws = [rng.random((_PREFETCH_DRAW_COUNT, values)) for rng in self._rngs]
            self._prefetched = list(np.stack(draws, axis=1))
        return self._prefetched.pop()


class Policy(ABC):
    """An agent for one `task`. Add a subclass to `raenv.AGENTS` to give it a name.

    A scheme is a policy and its settings: write `decide`, and `scheme_settings` if it needs any.
    """

    # The ids that it runs on; None for all.
    ids: ClassVar[tuple[str, ...] | None] = None
    oracle: ClassVar[bool] = False
    # Whether it draws from a generator other than the environment's, and so cannot be batched.
    runs_alone = False
    # Whether a UE policy is stateful. It then gets every terminal in every slot, idle or not.
    per_terminal = False
    # The minimum warm-up in `compare`, for a policy that learns online.
    learning_slots = 0
    # Whether its task has the default number of terminals, which blocks no request.
    uses_default_terminals = False
    # The station's policy, where one acts beside the UEs'.
    station: Policy | None = None
    # The argument of `make_agent`, from which `compare` rebuilds it for each row's settings.
    source: Any = None
    # The settings under which it was trained that differ from the task's.
    trained_with: dict[str, Any] = {}
    # Short warnings that are reported with its score.
    caveats: tuple[str, ...] = ()
    # The values that were fitted for it, by name.
    fitted: dict[str, Any] = {}

    def __init__(self, task: System) -> None:
        self.task = task
        self._view: Any = None
        self._rng = np.random.default_rng()

    @property
    def is_stateless(self) -> bool:
        """Whether each call's rows are unrelated UEs, so that no state may carry over."""
        return self.task.ues_decide and not self.per_terminal

    @classmethod
    def scheme_settings(cls, task: Any) -> dict[str, Any]:
        """Return the scheme's settings on `task`. The user's settings override them."""
        return {}

    @abstractmethod
    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """Return the station's action, or the UE's transmit probability, for each observation.

        A UE with more than two choices gets a choice, or a row with the probability of each.
        `context` has the policy's state, random numbers, and the true state for oracles.
        """

    def running(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        """Return a context manager that is active during an evaluation with `seed`."""
        return contextlib.nullcontext()

    def attach_env(self, view: Any, seed: int | None) -> None:
        self._view, self._rng = view, np.random.default_rng(seed)

    def predict(
        self,
        observation: np.ndarray,
        state: object = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, Any]:
        """Return actions for one observation or a batch, as in Stable-Baselines3.

        Args:
            observation: one, or a batch, or a batch of terminals.
            state, episode_start: the state that the last call returned, and the rows to reset.
            deterministic: ignored; a scheme that is defined by a probability always samples.
        """
        observation = np.asarray(observation, np.float32)
        if observation.ndim not in (1, 2, 3) or observation.shape[-1] != len(self.task.bounds):
            raise UsageError(
                f"Observations must have shape ({len(self.task.bounds)},), or a batch of those, "
                f"not {observation.shape}."
            )
        batch = observation.reshape(-1, observation.shape[-1])
        context = Context([self._rng])
        context.state = state
        context.episode_start = np.full(len(batch), state is None)
        if episode_start is not None:
            episode_starts = np.asarray(episode_start, bool).ravel()
            context.episode_start |= episode_starts.repeat(len(batch) // len(episode_starts))
        if self.oracle:
            context.truths = self._view.truths().reshape(-1, len(self.task.truth_names))
            if len(context.truths) != len(batch):
                raise UsageError(
                    "An oracle needs all of its environment's latest observations: got "
                    f"{len(batch)} rows, expected {len(context.truths)}."
                )
        outputs = self.decide(batch, context)
        actions = self.task.actions.sample_actions(outputs, lambda *shape: self._rng.random(shape))
        actions = np.reshape(actions, (*observation.shape[:-1], *np.shape(actions)[1:]))
        return actions[()], context.state


class TwoSidedPolicy(Policy):
    """A scheme that runs either in a system's UEs or in its station."""

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        if self.task.ues_decide:
            return self.compute_ue_actions(observations, context)
        return self.compute_station_actions(observations, context)

    @abstractmethod
    def compute_ue_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """Implement `decide` for a task on which the UEs decide."""

    @abstractmethod
    def compute_station_actions(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """Implement `decide` for a task on which the station decides."""


class PolicyPair(Policy):
    """A UE policy and a station policy, each bound to its own side of the task."""

    station: Policy

    def __init__(self, task: System, ues: Policy, station: Policy) -> None:
        super().__init__(task)
        self.station, self._ues = station, ues
        self.oracle = ues.oracle or station.oracle  # type: ignore[misc]
        self.per_terminal, self.runs_alone = ues.per_terminal, ues.runs_alone or station.runs_alone
        self.caveats = ues.caveats + station.caveats
        self.trained_with = ues.trained_with | station.trained_with
        self.fitted = ues.fitted | {f"station_{k}": value for k, value in station.fitted.items()}

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        return self._ues.decide(observations, context)

    @contextlib.contextmanager
    def running(self, seed: int) -> Iterator[None]:
        with self._ues.running(seed), self.station.running(seed + 1):
            yield
