"""Torch helpers that preserve the user's thread count, random state and tensor defaults."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import nn

from raenv.utils.caching import Arrays

_BATCH_SIZE = 2048

_generator_lock = threading.RLock()
_thread_count_lock = threading.Lock()
_thread_counts: dict[int, int] = {}  # by the id of each thread inside `use_one_thread`


@contextmanager
def use_one_thread() -> Iterator[None]:
    """Limit torch to one thread, which is fastest for small networks and is deterministic."""
    thread_id = threading.get_ident()
    if thread_id in _thread_counts:
        yield
        return
    with _thread_count_lock:
        # A new thread inherits the last count that any thread set, which may be the 1 set here.
        _thread_counts[thread_id] = next(iter(_thread_counts.values()), torch.get_num_threads())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _thread_count_lock:
            torch.set_num_threads(_thread_counts.pop(thread_id))


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch's generators with `seed` under a lock, and restore their state on exit."""
    # Seeding a GPU that is not in use would initialize it, or replace its pending seed.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with _generator_lock, torch.random.fork_rng(gpus, device_type="cuda"), use_one_thread():
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield


def use_cpu_default() -> AbstractContextManager[object]:
    """Create this thread's tensors on the CPU, whatever `torch.set_default_device` has set."""
    # A device context slows every torch call, so it is entered only where it has an effect.
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


@contextmanager
def use_float32_cpu_defaults() -> Iterator[None]:
    """Create tensors as float32 on the CPU, and then restore the user's defaults."""
    with _generator_lock, use_cpu_default():  # the default dtype is shared by all threads
        user_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(user_dtype)


def unwrap_compiled[T](module: T) -> T:
    """Return the module that `torch.compile` was called on, or else the argument itself."""
    return getattr(module, "_orig_mod", module) if isinstance(module, nn.Module) else module


def has_finite_weights(network: nn.Module) -> bool:
    """Return whether `network` has no NaN or infinite weight."""
    return all(weights.isfinite().all() for weights in network.parameters())


def load_network(build: Callable[[], nn.Module], weights: Arrays) -> nn.Module:
    """Return the network from `build`, with `weights` loaded, in evaluation mode."""
    with use_seed(0), use_float32_cpu_defaults():
        network = build()
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    return network.eval()


def run_network(network: Callable[[torch.Tensor], torch.Tensor], inputs: np.ndarray) -> np.ndarray:
    """Return the outputs of `network` for `inputs` of shape (rows, ...), without gradients."""
    inputs = np.ascontiguousarray(inputs)
    batches = [inputs[n : n + _BATCH_SIZE] for n in range(0, len(inputs) or 1, _BATCH_SIZE)]
    tensors = [torch.from_numpy(batch) for batch in batches]
    if isinstance(network, nn.Module):  # a user's module may have any floating-point dtype
        dtype = next(network.parameters(), tensors[0]).dtype
        tensors = [tensor.to(dtype) for tensor in tensors]
    with use_one_thread(), use_cpu_default(), torch.no_grad():
        return np.concatenate([network(tensor).numpy() for tensor in tensors])
