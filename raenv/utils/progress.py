"""Progress reporting on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_NOTICE_DELAY_SECONDS = 4
_FIRST_LOG_SECONDS = 5


@contextmanager
def report_if_slow(label: str) -> Iterator[None]:
    """Print `label` if the block runs for longer than `_NOTICE_DELAY_SECONDS`."""
    timer = threading.Timer(
        _NOTICE_DELAY_SECONDS, lambda: print(f"{label}...", file=sys.stderr, flush=True)
    )
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


class ProgressLog:
    """Logs the completed fraction and the estimated remaining time, at growing intervals."""

    def __init__(self, total: float) -> None:
        self._total, self._completed = total, 0.0
        self._start: tuple[float, float] | None = None  # the time, and the amount completed
        self._next_log_seconds: float = _FIRST_LOG_SECONDS

    def advance(self, amount: float) -> None:
        self._completed += amount
        # The rate is measured from the first call, which may have included compilation.
        self._start = self._start or (time.monotonic(), self._completed)
        seconds, measured = time.monotonic() - self._start[0], self._completed - self._start[1]
        if seconds >= self._next_log_seconds and measured > 0 and self._completed < self._total:
            self._next_log_seconds = seconds + max(10, seconds / 2)
            seconds_left = (self._total - self._completed) * seconds / measured
            status = f"{self._completed / self._total:.0%} done, about {seconds_left:.0f} s left"
            print(f"  {status}", file=sys.stderr, flush=True)


@contextmanager
def track_progress(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar `label` towards `total`. A non-terminal gets lines."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        print(f"{label}...", file=sys.stderr, flush=True)
        yield ProgressLog(total).advance
        return
    with Progress(console=console, transient=True, refresh_per_second=2) as progress:
        bar = progress.add_task(label, total=total)
        yield lambda amount: progress.advance(bar, amount)
