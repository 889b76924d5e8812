"""Counting the steps of every environment in this process and in its child processes.

Each process counts in a memory-mapped file, since a worker of a `SubprocVecEnv` or an
`AsyncVectorEnv` may be killed without a chance to report. The files are in a directory that is
named after the counting process, so a worker finds it with any start method.
"""

import contextlib
import mmap
import multiprocessing
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_COUNTER_BYTES = 8

_counter: memoryview | None = None
_counter_path: Path | None = None


def add_steps(step_count: int) -> None:
    """Add `step_count` to this process's counter, if it has one."""
    if _counter is not None:
        _counter[0] += step_count


def attach_to_parent_counter() -> None:
    """Open a counter in this process if its parent process is inside `count_steps`."""
    if (parent := multiprocessing.parent_process()) is None:
        return
    directory = _get_counter_directory(parent.pid)
    has_counter = _counter_path is not None and _counter_path.exists()
    if not has_counter and directory.is_dir():
        with contextlib.suppress(OSError):  # the parent has just stopped counting
            _open_counter(directory)


@contextlib.contextmanager
def count_steps() -> Iterator[Callable[[], int]]:
    """Yield a function that returns the steps since entry. A process has one count at a time.

    A step is one action of a station, one turn of a UE, or one slot of one terminal.
    """
    directory = _get_counter_directory(os.getpid())
    directory.mkdir(mode=0o700, exist_ok=True)

    def sum_counters() -> int:
        return sum(int.from_bytes(path.read_bytes(), sys.byteorder) for path in directory.iterdir())

    try:
        _open_counter(directory)
        initial_count = sum_counters()  # a killed process with the same pid may have left files
        yield lambda: sum_counters() - initial_count
    finally:
        _close_counter()
        shutil.rmtree(directory, ignore_errors=True)


def _get_counter_directory(pid: int | None) -> Path:
    return Path(tempfile.gettempdir(), f"raenv-step-counters-{pid}")


def _open_counter(directory: Path) -> None:
    global _counter, _counter_path
    descriptor, name = tempfile.mkstemp(dir=directory)
    with os.fdopen(descriptor, "r+b") as file:
        file.truncate(_COUNTER_BYTES)
        _counter = memoryview(mmap.mmap(descriptor, _COUNTER_BYTES)).cast("q")
    _counter_path = Path(name)


def _close_counter() -> None:
    global _counter, _counter_path
    _counter = _counter_path = None


if hasattr(os, "register_at_fork"):  # two processes must not increment the same counter
    os.register_at_fork(after_in_child=_close_counter)
