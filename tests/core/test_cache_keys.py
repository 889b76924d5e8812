"""Cache keys change with everything that affects a result."""

import pickle

import cloudpickle
import pytest

from raenv.compiler.fingerprints import compute_fingerprint, compute_portable_key

HEADER = "import dataclasses, functools, typing, numpy as np\n"
# Each defines `weight`, a callable whose result depends on the placeholder VALUE.
DEFINITIONS = {
    "named tuple call": """
class Weight(typing.NamedTuple):
    scale: float
    def __call__(self, x): return VALUE * x
weight = Weight(1.0)""",
    "getitem": """
class Table:
    def __getitem__(self, x): return VALUE * x
table = Table()
def weight(x): return table[x]""",
    "operator": """
@dataclasses.dataclass
class Factor:
    scale: float
    def __mul__(self, x): return VALUE * x
factor = Factor(1.0)
def weight(x): return factor * x""",
    "dict subclass": """
class Table(dict):
    def __missing__(self, x): return VALUE * x
table = Table()
def weight(x): return table[x]""",
    "function attribute": """
def weight(x): return weight.scale * x
weight.scale = VALUE""",
    "library wrapper": """
@np.vectorize
def weight(x): return VALUE * x""",
}


def make_reward_fn(definition, value):
    namespace = {"__name__": "__main__"}
    source = HEADER + definition.replace("VALUE", str(value))
    exec(source + "\ndef reward_fn(outcomes): return weight(outcomes.admitted)", namespace)
    return namespace["reward_fn"]


@pytest.mark.parametrize("compute_key", [compute_fingerprint, compute_portable_key])
@pytest.mark.parametrize("name", DEFINITIONS)
def test_edit_changes_key_and_redefinition_keeps_it(name, compute_key):
    first, repeated, edited = (compute_key(make_reward_fn(DEFINITIONS[name], v)) for v in (2, 2, 3))
    assert first == repeated != edited


@pytest.mark.parametrize("name", DEFINITIONS)
def test_portable_key_survives_pickling_by_value(name):
    reward_fn = make_reward_fn(DEFINITIONS[name], 2)
    assert compute_portable_key(pickle.loads(cloudpickle.dumps(reward_fn))) == compute_portable_key(
        reward_fn
    )


@pytest.mark.slow
def test_numba_configuration_is_in_kernel_key_but_thread_count_is_not(python):
    code = "from raenv.compiler import kernels; print(kernels._describe_toolchain())"
    default = python("-c", code).stdout
    assert python("-c", code, NUMBA_BOUNDSCHECK="0").stdout != default
    assert python("-c", code, NUMBA_NUM_THREADS="1").stdout == default


@pytest.mark.slow
def test_threads_load_a_cached_kernel_under_the_compiler_lock(python):
    code = """
from concurrent.futures import ThreadPoolExecutor
import gymnasium as gym
from numba.core.compiler_lock import global_compiler_lock
from raenv.compiler import kernels

def load_cached_arrays(*arguments, load=kernels.load_or_compute_arrays):
    assert global_compiler_lock.is_locked()
    return load(*arguments)

def run_step(index):
    env = gym.make("LeoRach-v0")
    env.reset(seed=0)
    return env.step(env.action_space.high)[1]

kernels.load_or_compute_arrays = load_cached_arrays
print(len(set(ThreadPoolExecutor(4).map(run_step, range(4)))))
"""
    assert python("-c", code).stdout == "1\n"
