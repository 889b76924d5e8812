"""Compiling a driver with a system's steps, and caching the machine code on disk.

The cache key covers the code of every function and the values that they reference.
"""

import functools
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import compiler, registry, serialize
from numba.core.compiler_lock import global_compiler_lock

from raenv.compiler.compiling import convert_compile_errors, is_enabled, make_jit_function
from raenv.compiler.copying import Replacements, copy_function
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.compiler.python_records import with_attributes
from raenv.compiler.references import make_address_cast, serialize_tuple
from raenv.utils.caching import (
    Arrays,
    compute_digest,
    compute_source_digest,
    load_or_compute_arrays,
)

type Driver = Callable[[Any, bool], int]
type Run = Callable[[bool], int]

# A fingerprint does not cover intrinsics. Read at import, since the files may be edited later.
_COMPILER_DIGEST = compute_source_digest(Path(__file__).parent)
_SIGNATURE = (numba.int64, numba.boolean)
_ENTRY_POINTS: dict[str, Callable[[int, bool], int]] = {}
_TYPES: dict[Any, tuple[Any, str]] = {}  # by layout, since numba is slow to type records


class Kernel:
    """`driver(batch, acting)`, for batches of the types of `batch`.

    Args:
        system_name: for messages.
        as_python: run the functions in the interpreter.
    """

    def __init__(
        self,
        driver: Driver,
        steps: Replacements,
        batch: tuple[object, ...],
        system_name: str,
        as_python: bool = False,
    ) -> None:
        self.driver, self.steps, self.key = driver, steps, ""
        if as_python or not is_enabled():
            self._python_driver = np.errstate(all="ignore")(
                copy_function(driver, replacements=steps)
            )
            return
        with global_compiler_lock:  # loading code is no more thread-safe than compiling it
            self._load_or_compile(batch, system_name)

    def _load_or_compile(self, batch: tuple[object, ...], system_name: str) -> None:
        self.key = compute_kernel_key(self.driver, self.steps, batch)
        if self.key not in _ENTRY_POINTS:
            # Its checksum matters here, since damaged machine code would end the process.
            stored = load_or_compute_arrays(
                "compiled", self.key, lambda: self._compile_driver(batch, system_name)
            )
            if self.key not in _ENTRY_POINTS:
                _ENTRY_POINTS[self.key] = _load_entry_point(stored["code"])

    def _compile_driver(self, batch: tuple[object, ...], system_name: str) -> Arrays:
        batch_type, type_key = _get_batch_type(batch)
        print(f"raenv: compiling {system_name}, on first use only...", file=sys.stderr, flush=True)
        entry_point = _make_entry_point(self.driver, make_address_cast(batch_type))
        dispatcher = make_jit_function(entry_point, self.steps, key=type_key)
        with convert_compile_errors(system_name):
            _ENTRY_POINTS[self.key] = dispatcher.compile(_SIGNATURE)
        result = dispatcher.overloads[_SIGNATURE]
        if result.library.has_dynamic_globals:  # the address of a large array, in this process
            return {}
        return {"code": np.frombuffer(serialize.dumps(result._reduce()), np.uint8)}

    def bind_batch(self, batch: tuple[object, ...]) -> Run:
        """Return the driver, bound to the memory of `batch`."""
        if not self.key:
            return functools.partial(self._python_driver, with_attributes(batch))
        table = serialize_tuple(batch)
        run: Any = functools.partial(_ENTRY_POINTS[self.key], table.ctypes.data)
        run.keeps_alive = table, batch
        return run


def compute_kernel_key(driver: Driver, steps: Replacements, batch: tuple[object, ...]) -> str:
    """Return the cache key of `driver` with `steps`, for batches of the type of `batch`."""
    _, type_key = _get_batch_type(batch)
    return compute_digest(
        _describe_toolchain(), _COMPILER_DIGEST, compute_fingerprint([driver, steps]), type_key
    )


def _get_batch_type(batch: tuple[object, ...]) -> tuple[Any, str]:
    """Return the numba type of `batch`, and a key for it."""
    if (layout := _describe_layout(batch)) not in _TYPES:
        numba_type = numba.typeof(batch)
        _TYPES[layout] = numba_type, compute_digest(numba_type.name, _list_field_names(batch))
    return _TYPES[layout]


def _make_entry_point(
    driver: Driver, cast_address: Callable[[int], Any]
) -> Callable[[int, bool], int]:
    def run(address: int, acting: bool) -> int:
        return driver(cast_address(address), acting)

    return run


def _load_entry_point(code: np.ndarray) -> Callable[[int, bool], int]:
    (context := registry.cpu_target.target_context).refresh()
    return compiler.CompileResult._rebuild(context, *pickle.loads(code.tobytes())).entry_point


@functools.cache
def _describe_toolchain() -> str:
    """Return the versions, processor and numba configuration that machine code depends on."""
    # Workers get their own thread counts, which do not affect a kernel.
    configuration = {
        name: repr(value)
        for name, value in vars(numba.config).items()
        if name.isupper() and "THREAD" not in name and isinstance(value, int | None)
    }
    processor = registry.cpu_target.target_context.codegen().magic_tuple()
    return repr((numba.__version__, np.__version__, sys.version, processor, configuration))


def _list_field_names(value: object) -> Any:
    """Return the nested field names, which numba's name for a named tuple omits."""
    return (
        [getattr(value, "_fields", ()), *map(_list_field_names, value)]
        if isinstance(value, tuple)
        else 0
    )


def _describe_layout(value: object) -> Any:
    """Return all that numba's type of `value` depends on."""
    if isinstance(value, tuple):
        return type(value), tuple(map(_describe_layout, value))
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return numba.typeof(value)
