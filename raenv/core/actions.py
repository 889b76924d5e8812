"""The representations of an action: in its space, for the slot, and for a search.

A search works on *units*, which are the values of one action, normalized to [0, 1].
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from raenv.utils.errors import UsageError, validate_integer

MAX_CHOICES = 10_000

# Returns uniform random numbers of shape (rows, values), as `Context.uniform` does.
type UniformSampler = Callable[[int, int], np.ndarray]


class Actions:
    """A station's action.

    Args:
        sizes: the number of levels of each value. The slot then gets integers.
        values: in place of `sizes`, how many values from -1 to 1 it has.
    """

    # Whether the middle of the action means equal pools; see `Controls`.
    centres_partition = False
    # Whether a policy may return probabilities, from which the simulator samples.
    accepts_probabilities = False
    # Whether `compute_masks` depends on the observation.
    has_masks = False

    def __init__(self, *sizes: int, values: int = 0) -> None:
        self.sizes, self.values = sizes or None, len(sizes) or values
        self.shape = () if len(sizes) == 1 else (self.values,)
        self.slot_values = self.values
        # Each control's slice of the units.
        self.columns = {"action": slice(0, self.values)}
        self._max_levels = np.array(sizes) - 1
        self.is_quantized = bool(sizes)  # whether `from_units` rounds
        self.output_range = -np.inf, np.inf  # of the values that a policy may return

    def for_slot(self, actions: np.ndarray) -> np.ndarray:
        """Convert `actions` of the space to the slot's representation."""
        if not self.sizes:
            return actions
        levels = actions.reshape(-1, self.values)
        is_integer = levels.dtype.kind != "f" or not (levels % 1).any()
        if not (is_integer and levels.min() >= 0 and (levels <= self._max_levels).all()):
            raise UsageError(
                f"An action must be integers from 0 to {self._max_levels}, "
                f"not {np.array2string(actions, threshold=8)}."
            )
        return levels

    def from_policy(self, answers: np.ndarray) -> np.ndarray:
        """Convert a `Policy`'s outputs, `answers`, to slot values of shape (rows, slot_values)."""
        values = self.for_slot(answers)
        return values if values.ndim == 2 else values.reshape(len(answers), -1)

    def check(self, values: np.ndarray) -> None:
        """Raise for slot `values` that the driver would reject."""
        if np.isnan(values).any():
            raise self.make_range_error()

    def make_range_error(self) -> UsageError:
        return UsageError("Each value of an action must be a number, not NaN.")

    def compute_masks(self, observations: np.ndarray) -> np.ndarray:
        """Return whether each level is available, for `observations` of shape (..., entries)."""
        if self.sizes is None:
            raise UsageError("action_masks() needs a discrete action; this one is continuous.")
        return np.ones((*observations.shape[:-1], sum(self.sizes)), bool)

    def default_units(self) -> np.ndarray:
        """Return the units at which a search starts, and of controls that a rule does not set."""
        return np.full(self.slot_values, 0.5)

    def from_units(self, units: np.ndarray) -> np.ndarray:
        """Convert `units`, of shape (..., slot_values), to a policy's outputs."""
        if self.sizes is None:
            return (2 * units - 1).astype(np.float32)
        levels = np.rint(units * self._max_levels).astype(np.int64)
        return levels[..., 0] if self.values == 1 else levels

    def describe(self, units: np.ndarray) -> dict[str, Any]:
        """Convert one row of `units` to named values."""
        values = np.atleast_1d(self.from_units(units)).astype(float).round(3).tolist()
        return {next(iter(self.columns)): tuple(values) if len(values) > 1 else values[0]}

    def physical_rows(self, values: np.ndarray) -> dict[str, tuple[list[str], np.ndarray]]:
        """Return each control's column names and physical values, for rows of slot `values`."""
        names = [f"value {n}" for n in range(self.values)] if self.values > 1 else [""]
        return {"action": (names, values if self.sizes else values.clip(-1, 1))}

    def encode(self, values: dict[str, Any]) -> np.ndarray:
        """Return the action that encodes the physical `values`."""
        raise UsageError(f"This environment has no controls, so it cannot encode {values}.")

    def decode(self, actions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the physical values that `actions` encode, by the keywords of `encode`."""
        raise UsageError(f"This environment has no controls, so it cannot decode action={actions}.")

    def sample_actions(self, outputs: np.ndarray, uniform: UniformSampler) -> np.ndarray:
        """Convert a policy's `outputs` to actions of the space."""
        return outputs

    def encode_probabilities(
        self, probabilities: np.ndarray, uniform: UniformSampler
    ) -> np.ndarray:
        """Return a policy's outputs for `probabilities` of shape (rows, levels)."""
        thresholds = probabilities.cumsum(axis=1)[:, :-1]
        return (thresholds < uniform(len(probabilities), 1)).sum(axis=1)

    def create_uniform_outputs(self, row_count: int, uniform: UniformSampler) -> np.ndarray:
        """Return the outputs of a policy that is uniform over the action space."""
        draws = uniform(row_count, self.values)
        if self.sizes is None:
            return (2 * draws - 1).astype(np.float32)
        return (draws * self.sizes).astype(np.int64).reshape(row_count, *self.shape)

    def extract_samples(
        self, observations: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `observations` that are decisions, and their imitation targets.

        The targets have shape (rows, slot_values), and hold the units of a policy's `outputs`.
        """
        if self.sizes:
            return observations, outputs.reshape(len(outputs), -1) / self._max_levels.clip(1)
        return observations, (self.from_policy(outputs).clip(-1, 1) + 1) / 2

    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        """Return the policy outputs that the `targets` of `extract_samples` encode."""
        return self.from_units(targets)


class UeChoices(Actions):
    """A UE picks one of `count` choices.

    A policy returns its choices, or a probability for each. With two choices, the probability of
    choice 1 is sufficient.
    """

    accepts_probabilities = True

    def __init__(self, count: int = 2) -> None:
        super().__init__(validate_integer("The number of a UE's choices", count, 2, MAX_CHOICES))
        self.count, self.slot_values = count, count - 1
        self.columns = {"probability": slice(0, count - 1)}
        self.is_quantized, self.output_range = False, (0, count - 1)

    def for_slot(self, actions: np.ndarray) -> np.ndarray:
        return actions

    def from_policy(self, answers: np.ndarray) -> np.ndarray:
        """Return the probabilities of the choices from 1 on, in shape (rows, count - 1)."""
        if answers.ndim == 2:
            return answers[:, 1:]
        if self.count == 2:
            return answers[:, None]
        self.check(answers)
        return answers[:, None] == np.arange(1, self.count)

    def check(self, values: np.ndarray) -> None:
        if values.size and not (values.min() >= 0 and values.max() < self.count):
            raise self.make_range_error()
        if values.dtype.kind == "f" and (values != np.floor(values)).any():
            raise self.make_range_error()

    def make_range_error(self) -> UsageError:
        choices = "0 or 1" if self.count == 2 else f"an integer from 0 to {self.count - 1}"
        return UsageError(f"Each value of an action must be {choices}.")

    def default_units(self) -> np.ndarray:
        return 1 / np.arange(self.count, 1, -1)

    def from_units(self, units: np.ndarray) -> np.ndarray:
        """Each unit is the probability of its choice, given that no earlier one was taken."""
        if self.count == 2:
            return units[..., 0]
        remaining = np.cumprod(np.insert(1 - units, 0, 1, axis=-1), axis=-1)
        return np.concatenate([remaining[..., -1:], remaining[..., :-1] * units], axis=-1)

    def sample_actions(self, outputs: np.ndarray, uniform: UniformSampler) -> np.ndarray:
        thresholds = self.from_policy(np.asarray(outputs)).cumsum(axis=1)
        is_below = uniform(len(thresholds), 1) < thresholds
        return (is_below.argmax(axis=1) + 1) * is_below[:, -1]

    def encode_probabilities(
        self, probabilities: np.ndarray, uniform: UniformSampler
    ) -> np.ndarray:
        return probabilities

    def create_uniform_outputs(self, row_count: int, uniform: UniformSampler) -> np.ndarray:
        return np.broadcast_to(1 / self.count, (row_count, self.count))

    def extract_samples(
        self, observations: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Skip idle terminals. The targets are the probabilities of the choices from 1 on."""
        is_active = observations[:, 0] >= 0
        return observations[is_active], self.from_policy(outputs[is_active]).astype(float)

    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return np.c_[1 - targets.sum(axis=1), targets].astype(np.float32)
