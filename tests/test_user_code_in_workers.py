"""A user's code gives the same results in this process and in workers, also after an edit."""

import copy
import functools
import importlib
import json
import pickle
import re
import shlex
import sys
from pathlib import Path

import pytest

import raenv
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.core.lookup import make_task
from raenv.parallel import pickling
from raenv.parallel.jobs import run_jobs

pytestmark = pytest.mark.slow

# One UE arrives in each slot, and is admitted if it sends. Each constant is a factor of the
# reward, and none is in a stage, so one kernel serves every edit.
USER_SOURCE = """
import functools
import numpy as np
import raenv
from raenv.protocol import Config, Part, call, transmit

SYSTEM = PART = REWARD = FEATURE = POLICY = TRAFFIC = 1


def begin(env, due):
    transmit(env, due)


def resolve(env, attempts):
    for attempt in attempts:
        attempt.admitted = attempt.action == 1
        energy = call(env.config, env.config.energy_fn, attempt.number)
        attempt.energy = attempt.action * energy * env.config.factor


def observe_ue(env, attempt, seen):
    seen.one = 1


class MineSettings(raenv.Settings):
    energy_fn: object = raenv.setting(None, "The energy of an attempt.")


class MineConfig(Config):
    energy_fn: int
    factor: float


class Mine(raenv.System):
    settings_class = MineSettings
    slot = raenv.Slot(begin, resolve, observe_ue=observe_ue)
    records = raenv.Records(config=MineConfig)
    parts = {"energy_fn": Part({"attempt": int}, "a number", lambda result, a, b, c: True)}
    helpers = {"functions": {"begin": begin}, "records": {"config": MineConfig}}
    resources = 1

    def observation_bounds(self):
        return {"one": (0, 1)}

    def config_values(self):
        return {"factor": SYSTEM}


def energy(attempt):
    return PART


def scaled(function):
    return functools.wraps(function)(lambda outcomes: REWARD * function(outcomes))


@scaled
def reward(outcomes):
    return outcomes.energy


def feature(seen):
    return FEATURE * seen.one


def traffic(time_ms):
    return TRAFFIC


class Sends(raenv.Policy):
    def decide(self, observations, context):
        return (observations[:, -1] == POLICY).astype(int)


raenv.register("Mine-v0", Mine)
raenv.AGENTS["sends"] = Sends
raenv.SCENARIOS["steady"] = "Mine-v0", {"traffic": "fixed", "max_attempts": 1}
"""
MEASURE_SOURCE = """
import json
import gymnasium as gym
import numpy as np
import raenv


def measure(mine, env_id):
    hooks = {"energy_fn": mine.energy, "reward_fn": mine.reward, "features": [mine.feature]}
    sweep = {"traffic": ["fixed", mine.traffic]}
    found = {}
    for n_jobs in (1, 2):
        options = {"scenario": "steady", "seeds": 2, "slots": 20, "warmup": 0, "n_jobs": n_jobs}
        table = raenv.compare(env_id, "sends", sweep=sweep, **options, **hooks)
        found[n_jobs] = list(table["reward"])
    for mode in ("sync", "async"):
        envs = gym.make_vec(env_id, 1, mode, scenario="steady", **hooks)
        seen, _ = envs.reset(seed=0)
        found[mode] = [seen.item(-1), envs.step(np.ones(1, int))[1].item()]
        envs.close()
    print(json.dumps(found))
"""
EDIT = "SYSTEM, PART, REWARD, FEATURE, POLICY, TRAFFIC = 2, 3, 5, 7, 7, 4"
SCRIPT = f"""{USER_SOURCE}{MEASURE_SOURCE}
if __name__ == "__main__":
    import __main__ as mine
    measure(mine, "Mine-v0")
    {EDIT}
    measure(mine, "Mine-v0")
"""
MODULE = f"""{MEASURE_SOURCE}
import importlib, pathlib, mine
measure(mine, "mine:Mine-v0")
file = pathlib.Path(mine.__file__)
file.write_text(file.read_text().replace("REWARD * fun", "5 * REWARD * fun"))
importlib.reload(mine)
mine.SYSTEM, mine.PART, mine.FEATURE, mine.POLICY, mine.TRAFFIC = 2, 3, 7, 7, 4
measure(mine, "mine:Mine-v0")
"""
# As in a notebook, `__main__` has no file, and an edit is a cell that runs again.
NOTEBOOK = f"""{MEASURE_SOURCE}
import __main__ as mine
for cell in {USER_SOURCE!r}, {re.sub("SYSTEM = PART.*", EDIT, USER_SOURCE)!r}:
    exec(cell)
    measure(mine, "Mine-v0")
"""


@pytest.mark.parametrize("home", ["script", "module", "notebook"])
def test_serial_parallel_and_async_results_match_before_and_after_edit(home, python, tmp_path):
    (tmp_path / "mine.py").write_text(USER_SOURCE)
    (tmp_path / "script.py").write_text(SCRIPT)
    commands = {"script": ["script.py"], "module": ["-c", MODULE], "notebook": ["-c", NOTEBOOK]}
    process = python(*commands[home])
    before, after = map(json.loads, process.stdout.splitlines())
    assert (before["1"][0], before["async"]) == (1, [1, 1])
    assert (after["1"][0], after["async"]) == (2 * 3 * 5, [7, 2 * 3 * 5])
    assert after["1"][1] == pytest.approx(4 * 30, rel=0.25)
    for results in (before, after):
        assert (results["2"], results["async"]) == (results["1"], results["sync"])
    # One for `compare`, and one for Gymnasium: the workers' keys are those of this process.
    assert process.stderr.count("raenv: compiling") <= 2


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Return a function that writes a user module and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def import_source(name, text):
        (tmp_path / f"{name}.py").write_text(text)
        importlib.invalidate_caches()
        names.append(name)
        return importlib.import_module(name)

    yield import_source
    for name in names:
        del sys.modules[name]


def run_in_workers(job):
    return list(run_jobs([job, job], n_jobs=2))


def test_registry_entries_propagate_to_workers(write_module, monkeypatch):
    user_module = write_module(
        "named", "LIMIT = 1\nclass Own:\n    def limit(self):\n        return LIMIT"
    )
    monkeypatch.setitem(raenv.AGENTS, "own", "named:Own")
    monkeypatch.setitem(raenv.DETECTORS, "own", user_module.Own)

    def job():
        limits = [registry.load("own")().limit() for registry in (raenv.AGENTS, raenv.DETECTORS)]
        return [*limits, make_task("LeoRach-v0", {"scenario": "own"}).settings.arrivals]

    for limit in (2, 3):
        user_module.LIMIT = limit
        raenv.SCENARIOS["own"] = "LeoRach-v0", {"arrivals": limit}
        assert run_in_workers(job) == [[limit] * 3] * 2


def test_module_and_cached_function_are_pickled_by_value(write_module):
    text = "import functools\nLIMIT = 1\n@functools.cache\ndef limit():\n    return LIMIT"
    limits = write_module("limits", text)
    limits.LIMIT = 3
    assert run_in_workers(lambda: (limits.LIMIT, limits.limit())) == [(3, 3)] * 2


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("locked", "with LOCK: return LIMIT"),
        ("late", "import late; return late.LIMIT"),
    ],
)
def test_code_pickled_by_reference_is_rejected_after_edit(write_module, name, body):
    text = f"import threading\nLOCK, LIMIT = threading.Lock(), 1\ndef limit():\n    {body}"
    user_module = write_module(name, text)
    pickled = pickling.dumps(user_module.limit)
    assert pickle.loads(pickled)() == 1
    user_module.LIMIT = 3  # simulate a worker that has imported a different version
    with pytest.raises(raenv.UsageError, match=f"{name} is not the same in a worker"):
        pickle.loads(pickled)


def test_system_fingerprint_matches_in_worker_and_copies_track_edits(write_module):
    user_module = write_module("mine", USER_SOURCE)
    task = make_task("Mine-v0", {"energy_fn": user_module.energy})
    key, returned_task = run_in_workers(lambda: (compute_fingerprint(type(task)), task))[0]
    assert key == compute_fingerprint(type(task))
    copies = [returned_task, copy.deepcopy(task), pickle.loads(pickle.dumps(task))]
    user_module.SYSTEM = 2
    assert [task_copy.config_values()["factor"] for task_copy in (task, *copies)] == [2] * 4
    assert key != compute_fingerprint(type(task))


def test_hook_fingerprint_covers_class_and_nested_modules(write_module):
    inner = write_module("inner", "LIMIT = 1")
    text = "import inner\nclass Hook:\n    def __call__(self):\n        return inner.LIMIT"
    outer = write_module("outer", text)
    hooks = outer.Hook(), functools.partial(outer.Hook.__call__), lambda: outer.inner.LIMIT
    before = list(map(compute_fingerprint, hooks))
    assert before == list(map(compute_fingerprint, hooks))
    inner.LIMIT = 3
    assert set(before).isdisjoint(map(compute_fingerprint, hooks))


def test_printed_command_resumes_run_of_user_system(cli, python, tmp_path, monkeypatch):
    from raenv.cli import training

    example = Path(__file__).parents[1] / "examples" / "slotted_aloha.py"
    (tmp_path / "resumed.py").write_text(example.read_text())
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(
        training, "_train_and_compare", lambda *_: sys.exit()
    )  # exit before training
    output = cli("train", "resumed:Aloha-v0", "--out", "my run")
    command = shlex.split(output.partition("If it is stopped: raenv ")[2])
    patch_source = "training._train_and_compare = lambda task, *_: sys.exit(print(task.id))"
    program = f"import sys; from raenv.cli import main, training; {patch_source}; main()"
    assert python("-P", "-c", program, *command).stdout == "Aloha-v0\n"
