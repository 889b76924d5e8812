"""Markers that choose how a test's slots run, since each mix of options takes seconds to compile.

- Without a marker, the kernels of each id's default settings are compiled and shared. Any other
  kernel runs as Python, on the same memory.
- `slow` leaves a test out of the default run.
- `compiled` compiles every kernel of a test, and implies `slow`.
- `probed` keeps the probe runs of a comparison with an explicit `warmup`. Their only effect is on
  `steady` and `recovers`, so other tests skip them.
"""

import functools

import pytest

import raenv
from raenv.compiler import kernels
from raenv.compiler.compiling import is_builtin
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.core.lookup import make_task
from raenv.engine import binding
from raenv.engine.base_simulator import BaseSimulator
from raenv.evaluation.scoring import MeasurementWindow
from raenv.evaluation.warmup import Transient

BUILTIN_IDS = tuple(raenv.TASKS)
make_probe_job = MeasurementWindow.make_probe_job


def compute_key(simulator):
    kernel = binding.make_kernel(simulator.task, simulator.batch, simulator.by_slot, as_python=True)
    return kernels.compute_kernel_key(kernel.driver, kernel.steps, simulator.batch)


@functools.cache
def compute_shared_keys():
    return {
        compute_key(BaseSimulator(make_task(env_id, {}), 1, by_slot=by_slot, as_python=True))
        for env_id in BUILTIN_IDS
        for by_slot in (False, True)
    }


def make_shared_or_python_kernel(driver, steps, batch, system_name, as_python):
    as_python = as_python or (
        kernels.compute_kernel_key(driver, steps, batch) not in compute_shared_keys()
    )
    return kernels.Kernel(driver, steps, batch, system_name, as_python)


@functools.cache
def compute_builtin_fingerprint(driver, steps):
    return compute_fingerprint([driver, list(steps)])


def compute_cached_fingerprint(driver_and_steps):
    """Cache the fingerprint of raenv's own functions, which changes only under `monkeypatch`."""
    driver, steps = driver_and_steps
    functions = [driver, *(replacement for _, replacement in steps)]
    if all(is_builtin(function) and not function.__closure__ for function in functions):
        return compute_builtin_fingerprint(driver, tuple(steps))
    return compute_fingerprint(driver_and_steps)


def make_probe_job_unless_warmup_is_set(window, policy):
    return make_probe_job(window, policy) if window.is_automatic else Transient


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("compiled"):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Apply the markers around the test's fixtures too, whatever their scope."""
    compute_shared_keys()  # before a test patches a step or a setting
    with pytest.MonkeyPatch.context() as patch:
        if not (item.config.getoption("compile_all") or item.get_closest_marker("compiled")):
            patch.setattr(binding, "Kernel", make_shared_or_python_kernel)
        if "monkeypatch" not in item.fixturenames:
            patch.setattr(kernels, "compute_fingerprint", compute_cached_fingerprint)
        if not item.get_closest_marker("probed"):
            patch.setattr(MeasurementWindow, "make_probe_job", make_probe_job_unless_warmup_is_set)
        return (yield)


def pytest_addoption(parser):
    parser.addoption("--compile-all", action="store_true", help="compile every test's kernels")
