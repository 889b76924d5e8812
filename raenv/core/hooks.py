"""Calling the user's reward and features, and checking what they return."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from raenv.utils.errors import UsageError, make_lookup_error

FEATURE_BOUND = 1e6

type Hook = Callable[[Columns], object]


class Columns:
    """Named arrays with one entry per row of a batch, read as `x.name` or `x["name"]`."""

    def __init__(self, names: Sequence[str], values: np.ndarray) -> None:
        self.names = names
        self._values = values

    def __getattr__(self, name: str) -> np.ndarray:
        if name.startswith("_") or name == "names":
            raise AttributeError(name)
        if name not in self.names:
            derived = [key for key in dir(type(self)) if not key.startswith("_")]
            raise make_lookup_error("quantity", name, [*self.names, *derived])
        return self._values[:, self.names.index(name)]

    def __getitem__(self, name: str) -> np.ndarray:
        return getattr(self, name)

    def __len__(self) -> int:
        return len(self._values)


def call_hook(label: str, hook: Hook, columns: Columns, bound: float) -> np.ndarray:
    """Return `hook(columns)`, of shape (rows,) and within ±`bound`, or raise naming `label`."""
    try:
        values = np.asarray(hook(columns))
    except UsageError as error:
        raise UsageError(f"{label}: {error}") from error
    if values.shape != (len(columns),) or values.dtype.kind not in "biuf":
        raise UsageError(
            f"{label} returned {values.dtype} of shape {values.shape}; it must return one number "
            f"for each row, in shape ({len(columns)},)."
        )
    if not np.abs(values).max() <= bound:
        raise UsageError(f"{label} returned NaN or a value beyond ±{bound:g}.")
    return values


class Features:
    """The user's additions to an observation.

    Args:
        hooks: each feature's function, by name.
        base_names: the system's observation entries, which precede the features.
        has_idle_rows: whether a row that starts with -1 has no decider.
    """

    def __init__(
        self, hooks: Mapping[str, Hook], base_names: Sequence[str], has_idle_rows: bool
    ) -> None:
        for name in hooks.keys() & set(base_names):
            raise UsageError(f"The feature {name!r} has the name of an entry of the observation.")
        self._hooks, self._has_idle_rows, self._is_validated = hooks, has_idle_rows, False

    def append_columns(
        self, observations: np.ndarray, to_columns: Callable[..., Columns]
    ) -> np.ndarray:
        """Return `observations`, of shape (rows, entries), with a column for each feature."""
        base_width = observations.shape[1]
        extended = np.zeros((len(observations), base_width + len(self._hooks)), np.float32)
        extended[:, :base_width] = observations
        deciding: slice | np.ndarray = slice(None)
        if self._has_idle_rows and observations[:, 0].min(initial=1) < 0:
            deciding = observations[:, 0] > 0
        active_rows = observations[deciding].copy()
        active_rows.flags.writeable = False
        if len(active_rows):
            for column, name in enumerate(self._hooks, base_width):
                extended[deciding, column] = self._compute_feature(name, to_columns(active_rows))
            if not self._is_validated and (active_rows != active_rows[0]).any():
                self._validate_row_independence(
                    [to_columns(row[None]) for row in active_rows[:64]],
                    extended[deciding, base_width:],
                )
        return extended

    def _compute_feature(self, name: str, columns: Columns) -> np.ndarray:
        return call_hook(f"The feature {name!r}", self._hooks[name], columns, FEATURE_BOUND)

    def _validate_row_independence(self, rows: list[Columns], features: np.ndarray) -> None:
        """Raise if a feature's value for one row depends on other deciders' rows."""
        for column, name in enumerate(self._hooks):
            unbatched = [self._compute_feature(name, row)[0] for row in rows]
            if not np.allclose(unbatched, features[: len(rows), column], rtol=1e-4, atol=1e-5):
                raise UsageError(
                    f"The feature {name!r} gives a row another value in a batch than alone. "
                    "It may use only that row: the others are what its decider cannot know."
                )
        self._is_validated = len(rows) >= 8
