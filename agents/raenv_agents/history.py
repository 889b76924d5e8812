"""A run's `history.csv`, which another program such as Excel may have locked."""

import contextlib
from pathlib import Path
from typing import Any

import pandas as pd

from raenv.policies.run_directories import HISTORY
from raenv.utils.caching import replace_atomically

# It has all rows while `HISTORY` cannot be replaced, and is deleted once it can.
PENDING_HISTORY = "history.pending.csv"


def load_history(run_directory: Path) -> list[Any]:
    """Return the rows of the run's latest history, or none if it is missing or corrupt."""
    for name in (PENDING_HISTORY, HISTORY):
        with contextlib.suppress(FileNotFoundError, ValueError):
            return pd.read_csv(run_directory / name).to_dict("records")
    return []


def save_history(run_directory: Path, rows: list[dict[str, float]]) -> None:
    """Write `rows` to `HISTORY`, or to `PENDING_HISTORY` if that fails."""
    try:
        _write_csv(run_directory / HISTORY, rows)
        (run_directory / PENDING_HISTORY).unlink(missing_ok=True)
    except OSError:
        with contextlib.suppress(OSError):  # the next checkpoint writes all rows again
            _write_csv(run_directory / PENDING_HISTORY, rows)


def _write_csv(path: Path, rows: list[dict[str, float]]) -> None:
    with replace_atomically(path) as temporary_path:
        pd.DataFrame(rows).to_csv(temporary_path, index=False)
