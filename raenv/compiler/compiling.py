"""Compiling undecorated Python functions with numba.

A function is copied with all the Python functions that it calls, and the copies are compiled.
With `NUMBA_DISABLE_JIT=1` they run in the interpreter.
"""

import contextlib
import gc
import itertools
import re
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core import ir

from raenv.compiler.copying import Function, Replacements, copy_function, format_source_line
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.compiler.pipeline import InnerCompiler, OuterCompiler, UserCompiler
from raenv.utils.caching import compute_digest
from raenv.utils.errors import UsageError

_OPTIONS = {"error_model": "numpy", "boundscheck": True, "no_cfunc_wrapper": True}

# Each function is typed once in a process, whichever kernel calls it. This also keeps alive
# the large arrays whose addresses are in the machine code.
_DISPATCHERS: dict[tuple[str, bool, bool], Any] = {}


def is_enabled() -> bool:
    """Return False under `NUMBA_DISABLE_JIT=1`."""
    return not numba.config.DISABLE_JIT  # type: ignore[attr-defined]


def is_builtin(function: Function) -> bool:
    return function.__module__.startswith("raenv.")


def make_jit_function(
    function: Function, replacements: Replacements = (), allocating: bool = False, key: str = ""
) -> Any:
    """Return a numba dispatcher for `function` with `replacements` applied.

    Args:
        allocating: compile raenv's functions with reference counting, like a user's. Without it
            a slot is several times as fast, but cannot allocate arrays.
        key: identifies the argument types, since numba matches a record with one it extends.
    """
    outermost = copy_function(function, replacements=replacements)

    def convert_function(copy: types.FunctionType, original: types.FunctionType) -> Any:
        if hasattr(copy, "compiled_as"):
            return copy.compiled_as
        is_inner, allocates = original is not outermost, allocating or not is_builtin(original)
        identity = compute_digest(compute_fingerprint(original), key), is_inner, allocates
        if identity not in _DISPATCHERS:
            # A process that loads the code imports this module, and may not have the user's.
            copy.__module__ = copy.__globals__["__name__"] = __name__
            copy.__qualname__ = f"{copy.__name__}_{identity[0]}"
            _DISPATCHERS[identity] = _make_dispatcher(copy, is_inner, allocates)
        return _DISPATCHERS[identity]

    return copy_function(outermost, convert_function)


def _make_dispatcher(function: Function, is_inner: bool, allocates: bool) -> Any:
    builtin_compiler = InnerCompiler if is_inner else OuterCompiler
    return numba.njit(  # type: ignore[call-overload]
        function,
        _nrt=allocates,
        pipeline_class=UserCompiler if allocates else builtin_compiler,
        inline="always" if hasattr(function, "inlined") else "never",
        forceinline=is_inner and not hasattr(function, "out_of_line"),
        no_cpython_wrapper=is_inner,
        nogil=not is_inner,  # a fit runs several batches in threads
        **_OPTIONS,
    )


@contextlib.contextmanager
def convert_compile_errors(description: str) -> Iterator[None]:
    """Convert numba's errors to a short `UsageError` about the code that `description` names."""
    was_gc_enabled = gc.isenabled()
    gc.disable()  # numba creates millions of objects, and few are garbage
    try:
        yield
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"{description} cannot be compiled: {_extract_reason(error)}\n"
            f"{_find_error_location(error)}To debug it as Python, set NUMBA_DISABLE_JIT=1."
        ) from None
    finally:
        if was_gc_enabled:
            gc.enable()


def _extract_reason(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"no record has a field {error}"
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip() and "Failed in" not in line]
    terminators = ("File ", "During:", "There are")
    summary = itertools.takewhile(lambda line: not line.startswith(terminators), lines[:4])
    return " ".join(summary)[:300]


def _find_error_location(error: Exception) -> str:
    """Return the user's failing source line, from numba's message or its traceback."""
    matches = re.findall(r"at (\S.*?) \((\d+)\)|File \"(.*?)\", line (\d+)", str(error))
    locations = [(a or c, int(b or d)) for a, b, c, d in matches]
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        if isinstance(at := getattr(frame.f_locals.get("self"), "loc", None), ir.Loc):
            locations.append((at.filename, at.line))
    lines = (
        format_source_line(file, line) + "\n" for file, line in locations if _is_user_file(file)
    )
    return next(lines, "")


def _is_user_file(file: str) -> bool:
    library_directories = Path(__file__).parents[1], Path(numba.__file__).parent
    path = Path(file).resolve()
    is_library_file = any(path.is_relative_to(root.resolve()) for root in library_directories)
    return not is_library_file and not file.startswith("<string>")
