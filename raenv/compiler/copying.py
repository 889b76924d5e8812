"""Copying Python functions together with the current values of their globals and closures."""

import builtins
import dis
import linecache
import random
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raenv.compiler.fingerprints import is_library, list_global_reads, list_used_names
from raenv.utils.errors import UsageError

type Function = Callable[..., Any]
# Pairs of a function and its replacement. A later pair overrides an earlier one.
type Replacements = Sequence[tuple[Function, Function]]

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


def copy_function(
    function: Function,
    convert: Callable[[Any, Any], Any] = lambda copy, original: copy,
    replacements: Replacements = (),
) -> Any:
    """Return a copy of `function` that calls copies of its Python callees.

    Args:
        convert: maps each copy and its original to the object that callers should call.
        replacements: applied at every call site. As with `super()`, a replacement that calls
            the function which it replaces reaches the previous implementation.
    """
    copies: dict[Any, Any] = {}

    def copy_value(value: object, active: Replacements, names: tuple[str, ...] = ()) -> Any:
        value = getattr(value, "py_func", value)
        if isinstance(value, np.ndarray):
            return value.copy()
        if isinstance(value, types.ModuleType) and not is_library(value.__name__):
            module = types.ModuleType(value.__name__)
            used = (name for name in names if name in dir(value))
            vars(module).update({name: copy_value(getattr(value, name), active) for name in used})
            return module
        if not isinstance(value, types.FunctionType) or is_library(value.__module__):
            return value
        if pair := next((pair for pair in reversed(active) if pair[0] is value), None):
            return copy_value(pair[1], [other for other in active if other is not pair])
        if value not in copies:
            _validate_global_names(value)
            _reject_global_randomness(value)
            copy = _copy_without_globals(value)
            copies[value] = convert(copy, value)
            if not hasattr(value, "compiled_as") or copies[value] is copy:
                inner_names, namespace = list_used_names(value.__code__), value.__globals__
                for name in filter(namespace.__contains__, inner_names):
                    copy.__globals__[name] = copy_value(namespace[name], active, inner_names)
                for cell, original_cell in zip(
                    copy.__closure__ or (), value.__closure__ or (), strict=True
                ):
                    cell.cell_contents = copy_value(
                        original_cell.cell_contents, active, inner_names
                    )
        return copies[value]

    return copy_value(function, replacements)


def list_called_functions(
    function: Function, replacements: Replacements = ()
) -> list[types.FunctionType]:
    """Return `function` and all the Python functions that it calls."""
    originals = []

    def record_original(copy: Function, original: types.FunctionType) -> Function:
        originals.append(original)
        return copy

    copy_function(function, record_original, replacements)
    return originals


def _copy_without_globals(function: types.FunctionType) -> types.FunctionType:
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    scope = {"__name__": function.__module__, "__builtins__": builtins}
    copy = types.FunctionType(function.__code__, scope, None, function.__defaults__, cells)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    vars(copy).update(vars(function))
    return copy


def _validate_global_names(function: types.FunctionType) -> None:
    """Raise for an undefined global, with the source line that numba's error omits."""
    for name in list_global_reads(function.__code__):
        if name not in function.__globals__ and not hasattr(builtins, name):
            line = _find_line_of_read(function.__code__, name)
            source_location = format_source_line(function.__code__.co_filename, line)
            raise UsageError(f"In {function.__name__}, {name} is not defined.\n{source_location}")


def _find_line_of_read(code: types.CodeType, name: str) -> int:
    """Return the first line of `code` that reads the global `name`, or 0."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval == name:
            return instruction.line_number or 0
        if isinstance(instruction.argval, types.CodeType) and name in list_global_reads(
            instruction.argval
        ):
            return _find_line_of_read(instruction.argval, name)
    return 0


def _reject_global_randomness(function: types.FunctionType) -> None:
    names = list_used_names(function.__code__)
    values = [function.__globals__.get(name) for name in names]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    values += [vars(module).get(name) for module in modules for name in names]
    if "random" in names and any(module is np for module in modules):
        values.append(np.random)  # NumPy imports it on first use
    if any(map(_is_global_randomness, values)):
        raise UsageError(
            f"{describe_location(function)} uses a global random generator, which cannot be "
            "seeded. Use its `draw` argument, or one of the environment's streams."
        )


def _is_global_randomness(value: object) -> bool:
    if isinstance(value, types.ModuleType):
        return value.__name__ in ("random", "numpy.random")
    module_name = getattr(value, "__module__", None) or ""
    owner = getattr(value, "__self__", value)
    return isinstance(owner, _GENERATORS) or module_name.startswith("numpy.random")


def format_source_line(file: str, line: int) -> str:
    return f"  {file}, line {line}: {linecache.getline(file, line).strip()}"


def describe_location(function: Function) -> str:
    """Return the name, file and first line of a function."""
    code = getattr(function, "py_func", function).__code__
    return f"{code.co_name} ({code.co_filename}, line {code.co_firstlineno})"
