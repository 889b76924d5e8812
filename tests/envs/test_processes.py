"""Behaviour in new processes, and the disk cache."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import raenv
from raenv.leo import detection
from raenv.utils import caching

pytestmark = pytest.mark.slow

WORKERS_SCRIPT = """
import functools, sys
import gymnasium as gym

if __name__ == "__main__":
    from stable_baselines3.common.vec_env import SubprocVecEnv

    ids = "raenv:LeoRach-v0", "raenv:LeoRachUe-v0", "raenv:CrowdedMimo-v0"
    for env_id in ids:
        make = functools.partial(gym.make, env_id)
        env = gym.vector.AsyncVectorEnv([make] * 2, context=sys.argv[1])
        env.reset(seed=0)
        assert env.step(env.action_space.sample())[0].shape[0] == 2
        env.close()
        env = SubprocVecEnv([make], sys.argv[1])
        env.reset()
        assert env.step([env.action_space.sample()])[0].shape[0] == 1
        env.close()
        print("stepped")
"""
FIRST_STEP_SCRIPT = """
import sys, gymnasium as gym
for env_id in sys.argv[1:]:
    env = gym.make("raenv:" + env_id, render_mode="rgb_array")
    env.reset(seed=0), env.step(env.action_space.sample())
print(sorted({"torch", "pandas", "matplotlib"} & sys.modules.keys()))
"""


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_environments_step_in_worker_processes(python, tmp_path, method):
    (tmp_path / "workers.py").write_text(WORKERS_SCRIPT)
    assert python("workers.py", method).stdout.count("stepped") == 3


def test_stepping_imports_no_heavy_library(python):
    ids = "LeoRach-v0", "LeoRachUe-v0", "CrowdedMimo-v0"
    assert python("-c", FIRST_STEP_SCRIPT, *ids).stdout == "[]\n"


def test_kernel_compiles_once_and_again_when_corrupted(python, tmp_path, monkeypatch):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path / "cache"))
    command = [sys.executable, "-c", FIRST_STEP_SCRIPT, "CrowdedMimo-v0"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    assert sum(process.communicate()[1].count("compiling") for process in processes) == 1
    assert [process.returncode for process in processes] == [0, 0]
    (file,) = (tmp_path / "cache" / "compiled").glob("*.safetensors")
    code = bytearray(file.read_bytes())
    code[8192:12_288] = bytes(4096)
    file.write_bytes(code)
    assert "compiling" in python(*command[1:]).stderr
    python(*command[1:], NUMBA_DISABLE_JIT="1")
    assert "compiling" not in python(*command[1:]).stderr


def test_unwritable_cache_is_tolerated(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path / "file" / "cache"))
    assert (
        caching.load_or_compute_arrays("tables", "key", lambda: {"a": np.ones(2)})["a"].sum() == 2
    )


def test_corrupted_arrays_are_recomputed(tmp_path, monkeypatch):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))

    def read_cached(value):
        return caching.load_or_compute_arrays("tables", "hurt", lambda: {"a": np.full(4, value)})[
            "a"
        ][-1]

    assert (read_cached(1), read_cached(2)) == (1, 1)
    file = tmp_path / "tables" / "hurt.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\x01")
    assert read_cached(3) == 3


def test_source_edit_changes_digest(tmp_path):
    (tmp_path / "callee.py").write_text("x = 1")
    before = caching.compute_source_digest(tmp_path)
    (tmp_path / "callee.py").write_text("x = 2")
    assert caching.compute_source_digest(tmp_path) != before


@pytest.mark.parametrize("fault", [errno.ENOSPC, errno.EROFS])
def test_full_or_read_only_cache_is_still_read(fault, tmp_path, monkeypatch):
    monkeypatch.setenv("RAENV_CACHE", str(tmp_path))
    write_bytes = Path.write_bytes

    def read_cached(key, value):
        return caching.load_or_compute_arrays(
            "tables", f"{key}{fault}", lambda: {"a": np.full(1, value)}
        )["a"]

    def fail_cache_write(path, data):
        if path.is_relative_to(tmp_path):
            raise OSError(fault, os.strerror(fault))
        return write_bytes(path, data)

    assert read_cached("warm", 1) == 1
    monkeypatch.setattr(Path, "write_bytes", fail_cache_write)
    if fault == errno.EROFS:
        monkeypatch.setattr(caching, "FileLock", lambda path: fail_cache_write(path, b""))
    assert [read_cached("warm", 2), read_cached("cold", 3), read_cached("cold", 4)] == [1, 3, 3]


def test_unbounded_runs_are_rejected():
    with pytest.raises(raenv.UsageError, match="No UE has had a decision"):
        env = gym.make("CrowdedMimo-v0", inactive_ues=0, episode_slots=10**9)
        env.reset()
    with pytest.raises(raenv.UsageError, match="terminals"):
        raenv.parallel_env("CrowdedMimo-v0", inactive_ues=10**8)


def test_waveform_fallback_is_reported(capsys):
    detection._report_waveform_once.cache_clear()
    gym.make("LeoRach-v0", residual_doppler_hz=250, detector="threshold")
    assert "the waveform runs in every slot" in capsys.readouterr().err
