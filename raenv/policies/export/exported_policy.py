"""An exported file as a `Policy`."""

import functools
from pathlib import Path

import numpy as np

from raenv.core.system import System
from raenv.policies.export.description import (
    FORMAT_VERSION,
    Column,
    Description,
    describe_outputs,
)
from raenv.policies.export.formats import FORMATS, Runner
from raenv.policies.policy import Context, Policy
from raenv.policies.sb3.compatibility import diff_settings
from raenv.utils.errors import UsageError


@functools.lru_cache(maxsize=16)
def _load_runner(suffix: str, content: bytes) -> Runner:
    """A runner cannot be pickled, so each process loads its own."""
    return FORMATS[suffix].load_runner(content)


class ExportedPolicy(Policy):
    """The file that `export_policy` wrote to `path`, on a task with the same spaces.

    Args:
        deterministic: if None, a stochastic UE policy is sampled and any other is greedy.
    """

    def __init__(self, task: System, path: Path, deterministic: bool | None) -> None:
        super().__init__(task)
        self._path, self._suffix = path, path.suffix.lower()
        self._content, self._description = self._read_file()
        self.trained_with = diff_settings(self._description["training"], task, path.name)
        self._validate_action_space()
        self.caveats = tuple(self._description["caveats"])
        self.per_terminal = task.ues_decide and self._description["state_size"] > 0
        if deterministic is False and not self._description["is_stochastic"]:
            raise UsageError(
                f"deterministic=False needs a distribution, but {path} has only the greedy action. "
                "Pass the run directory or the model instead."
            )
        self._deterministic = bool(deterministic)

    def _read_file(self) -> tuple[bytes, Description]:
        file_format = FORMATS[self._suffix]
        file_format.check_dependencies(is_writing=False)
        try:
            content = self._path.read_bytes()
            description = file_format.read_description(content)
            if (version := description["format"]) <= FORMAT_VERSION:
                _load_runner(self._suffix, content)
                return content, description
        except Exception as error:  # the libraries raise their own types for a damaged file
            raise UsageError(
                f"{self._path} cannot be loaded ({error!r}); expected an intact file from "
                f"raenv.export_policy.{file_format.safety_note}"
            ) from None
        raise UsageError(
            f"{self._path} was written by a newer raenv, in format {version}; expected at most "
            f"{FORMAT_VERSION}. Upgrade to open it."
        )

    def _validate_action_space(self) -> None:
        def get_ranges(outputs: dict[str, list[Column]]) -> list[tuple[float, float]]:
            return [(column["low"], column["high"]) for column in outputs["action"]]

        ranges = get_ranges(self._description["outputs"])
        expected_ranges = get_ranges(describe_outputs(self.task, has_state=False))
        if ranges != expected_ranges:
            raise UsageError(
                f"Agent {self._path.name!r} has actions in the ranges {ranges}, but {self.task.id} "
                f"with these settings takes {expected_ranges}."
            )

    def predict(
        self,
        observation: np.ndarray,
        state: object = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool | None = None,
    ) -> tuple[np.ndarray, object]:
        """With `deterministic=True`, a stochastic UE policy takes its most likely choice."""
        self._deterministic = bool(deterministic)
        return super().predict(observation, state, episode_start)

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        inputs = [np.ascontiguousarray(observations, np.float32)]
        if state_size := self._description["state_size"]:
            state = np.zeros((len(observations), state_size), np.float32)
            if context.state is not None:
                state = np.where(context.episode_start[:, None], state, context.state)
            inputs.append(state)
        arrays = _load_runner(self._suffix, self._content)(inputs)
        outputs = dict(zip(self._description["outputs"], arrays, strict=True))
        context.state = outputs.get("next_state")
        if not self.task.actions.accepts_probabilities:
            return outputs["action"]
        if self._deterministic:
            return np.eye(self.task.actions.slot_values + 1)[outputs["action"]]
        return outputs["probabilities"]
