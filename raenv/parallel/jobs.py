"""Execution of independent jobs on local cores or a Dask cluster."""

import contextlib
import functools
import pickle
import time
import warnings
from collections.abc import Callable, Iterator, Sequence

from raenv.parallel import pickling
from raenv.parallel.workers import WorkerSetup
from raenv.utils.errors import UsageError, validate_integer

# Workers take a few seconds to start.
_MIN_PARALLEL_SECONDS = 6


def run_jobs[Result](
    jobs: Sequence[Callable[[], Result]],
    n_jobs: int | None = 1,
    scheduler: str | None = None,
    in_order: bool = True,
) -> Iterator[Result]:
    """Yield the result of each of `jobs`.

    Args:
        n_jobs: local workers. -1 is every core, and None the same if the jobs turn out long.
        scheduler: the address of a Dask scheduler to use instead.
        in_order: False yields the results in order of completion.
    """
    if n_jobs is None:
        completed_count, start_time, n_jobs = 0, time.monotonic(), -1
        while scheduler is None and completed_count < len(jobs):
            job_seconds = (time.monotonic() - start_time) / max(completed_count, 1)
            if job_seconds * (len(jobs) - completed_count) > _MIN_PARALLEL_SECONDS:
                break
            yield jobs[completed_count]()
            completed_count += 1
        jobs = jobs[completed_count:]
    if validate_integer("n_jobs", n_jobs, -1, 4096) == 0:
        raise UsageError("n_jobs=0 would run nothing; expected a worker count, or -1 for all.")
    if scheduler is None and (n_jobs == 1 or len(jobs) < 2):
        yield from (job() for job in jobs)
        return
    import joblib

    setup = WorkerSetup.capture_process()
    pickled_jobs = [functools.partial(_run_in_worker, setup, pickling.dumps(job)) for job in jobs]
    # joblib restarts a worker whose memory has grown, between two jobs, and nothing is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs")
    with contextlib.ExitStack() as stack:
        if scheduler is not None:
            stack.enter_context(_connect_client(scheduler))
            stack.enter_context(joblib.parallel_config("dask", wait_for_workers_timeout=3600))
            n_jobs = -1
        # A job has no arguments: Dask would keep those on one worker, and lose them with it.
        return_mode = "generator" if in_order else "generator_unordered"
        parallel = joblib.Parallel(n_jobs, batch_size=1, pre_dispatch="all", return_as=return_mode)
        yield from map(pickle.loads, parallel(joblib.delayed(job)() for job in pickled_jobs))


def _run_in_worker(setup: WorkerSetup, pickled_job: bytes) -> bytes:
    """Install the user's modules and registrations from `setup`, then unpickle and run the job."""
    setup.install()
    return pickling.dumps(pickle.loads(pickled_job)())


def _connect_client(scheduler: str) -> contextlib.AbstractContextManager[object]:
    try:
        from distributed import Client
    except ImportError:
        raise UsageError(
            f"scheduler={scheduler!r} needs Dask: install raenv with its 'cluster' extra."
        ) from None
    try:
        return Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise UsageError(f"There is no Dask scheduler at {scheduler!r}: {error}") from None
