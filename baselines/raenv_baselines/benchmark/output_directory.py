"""Choosing and locking an output directory, so that it never mixes two algorithms' results."""

import contextlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from raenv.utils.errors import UsageError
from raenv_baselines.benchmark.entries import RESULTS_FILE, Entry
from raenv_baselines.benchmark.trainers import Trainer

_LOCK_FILE = ".lock"


def choose_default_directory(entry: Entry, trainer: Trainer) -> Path:
    """Return the first of results/benchmark-NAME, -NAME-2, ... that `entry` can write to."""
    stem = "benchmark-" + re.sub(r"[^\w.]", "-", entry.name) + ("-quick" if entry.quick else "")
    suffixes = itertools.chain([""], (f"-{index}" for index in itertools.count(2)))
    candidates = (Path("results", stem + suffix) for suffix in suffixes)
    return next(path for path in candidates if not _find_conflict(path, entry, trainer))


@contextlib.contextmanager
def lock_directory(directory: Path, entry: Entry, trainer: Trainer) -> Iterator[None]:
    """Lock `directory` for `entry`. Raise `UsageError` if it contains anything else."""
    _validate_directory(directory, entry, trainer)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / _LOCK_FILE).acquire(timeout=0)
    except Timeout:
        raise UsageError(f"Another benchmark is writing to {directory}.") from None
    with lock:
        _validate_directory(directory, entry, trainer)  # it may have changed before the lock
        yield


def _validate_directory(directory: Path, entry: Entry, trainer: Trainer) -> None:
    if conflict := _find_conflict(directory, entry, trainer):
        raise UsageError(
            f"Output directory {directory} {conflict}. Pass a different out= or --out, or none."
        )


def _find_conflict(directory: Path, entry: Entry, trainer: Trainer) -> str | None:
    """Return the reason why `entry` cannot use `directory`, or None."""
    if directory.is_file():
        return "is a file"
    if (directory / RESULTS_FILE).exists():
        stored_entry = Entry.load(directory / RESULTS_FILE)
        for key in ("name", "suite", "quick"):
            if (actual := getattr(stored_entry, key)) != (expected := getattr(entry, key)):
                return f"contains an entry with {key}={actual!r}; expected {key}={expected!r}"
        if stored_entry.finished and stored_entry.fingerprints:
            if entry.fingerprints[0] not in stored_entry.fingerprints:
                return (
                    "contains results of a training function with different code or arguments "
                    f"(fingerprint {stored_entry.fingerprints[0]}, not {entry.fingerprints[0]})"
                )
        elif stored_entry.finished and not trainer.is_source_of(stored_entry, directory):
            return "contains format 1 results that cannot be attributed to this training function"
    elif any(directory.glob("*")) and not (directory / _LOCK_FILE).exists():
        return f"is not empty and has no {RESULTS_FILE}"
    return trainer.find_checkpoint_conflict(entry, directory)
