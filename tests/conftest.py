import gc
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import settings

import raenv

pytest_plugins = ["tiers", "reduced_evaluation"]

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
# pytest already uses every core. So a test gets workers only if it asks for a number of them.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # xdist's workers inherit it; idle BLAS threads busy-wait


def pytest_collection_finish():
    gc.freeze()  # the libraries' millions of objects would slow each garbage collection


@pytest.fixture
def python(tmp_path):
    """Run Python in a new process, in an empty directory."""

    def run(*arguments, status=0, typed=None, **environment):
        process = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            input=typed,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process

    return run


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in this process, in an empty directory."""
    from raenv.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["raenv", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        output = capsys.readouterr()
        assert (exit_info.value.code or 0) == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture(autouse=True)
def forget_registered_names():
    """Remove the ids, agents and scenarios that a test registers."""
    registries = raenv.TASKS, raenv.AGENTS, raenv.SCENARIOS
    initial_names = [set(registry) for registry in registries]
    yield
    for registry, names in zip(registries, initial_names, strict=True):
        for name in registry.keys() - names:
            del registry[name]
