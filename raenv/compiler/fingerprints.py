"""Keys for users' systems and callbacks, which change whenever their results could."""

import annotationlib
import dis
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Iterator, Mapping

import cloudpickle
import numpy as np

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "numba", "llvmlite", "scipy", "torch", "pandas"}
_PACKAGES_KEYED_BY_NAME = {"raenv", "raenv_agents", "raenv_baselines", "pydantic"}  # their classes
_SCALAR_TYPES = (int, float, complex, str, bool, bytes, range, type(None))
_CONTAINERS = (Mapping, list, tuple, set, frozenset, np.ndarray, functools.partial)
_CACHED_FUNCTION = type(functools.cache(len))


def is_library(module: str | None) -> bool:
    """Return whether `module` is a library, whose code is keyed by name only."""
    return module != "__main__" and (module or "").partition(".")[0] in _LIBRARIES


@functools.lru_cache(4096)
def list_used_names(code: types.CodeType) -> tuple[str, ...]:
    """Return the global and attribute names that `code` and its nested functions use."""
    inner = (const for const in code.co_consts if isinstance(const, types.CodeType))
    return (*code.co_names, *(name for const in inner for name in list_used_names(const)))


def compute_fingerprint(value: object) -> str:
    """Return a key for `value` that covers its functions' code and all that they reference."""
    return CodeSerializer(pickles_objects=True).compute_key(value)


def compute_portable_key(value: object) -> str:
    """Return a fingerprint that keys a library's object, such as a file, by its type only."""
    return CodeSerializer(pickles_objects=False).compute_key(value)


def _is_keyed_by_name(cls: type) -> bool:
    return is_library(cls.__module__) or cls.__module__.partition(".")[0] in _PACKAGES_KEYED_BY_NAME


def _is_special_method(name: str, member: object) -> bool:
    is_method = isinstance(member, types.FunctionType | classmethod | staticmethod)
    return is_method and not name.startswith("__annotate")


class CodeSerializer:
    """Converts a value to nested builtins, and visits each function, class and object once."""

    def __init__(self, pickles_objects: bool) -> None:
        self._pickles_objects = pickles_objects
        self._visited: dict[object, int] = {}
        self._retained: list[object] = []  # so that no other object takes an id in `_visited`

    def compute_key(self, value: object) -> str:
        return hashlib.sha256(repr(self._serialize_value(value)).encode()).hexdigest()[:20]

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._visited
        self._visited.setdefault(key, len(self._visited))
        return is_new

    def _serialize_value(self, value: object, names: tuple[str, ...] = ()) -> object:
        """Serialize `value`. If it is a module, include only the attributes in `names`."""
        if type(value) in _SCALAR_TYPES:
            return value
        if isinstance(value, types.ModuleType):
            return self._serialize_module(value, names)
        if isinstance(value, types.FunctionType):
            return self._serialize_function(value)
        if hasattr(value, "py_func"):  # a numba dispatcher
            return self._serialize_value(value.py_func)
        content = self._serialize_content(value)
        if isinstance(value, _CONTAINERS) and not _is_keyed_by_name(type(value)):
            return content, self._serialize_value([type(value), getattr(value, "__dict__", None)])
        return content

    def _serialize_content(self, value: object) -> object:
        match value:
            case types.CodeType():
                return value.co_code, value.co_names, self._serialize_value(value.co_consts)
            case functools.partial():
                return self._serialize_value((value.func, value.args, value.keywords))
            case types.MethodType():
                return self._serialize_value((value.__func__, value.__self__))
            case Mapping():
                return self._serialize_value(list(value.items()))
            case list() | tuple():
                return [getattr(value, "_fields", ()), *map(self._serialize_value, value)]
            case set() | frozenset():
                return sorted(map(repr, value))
            case type():
                return [self._serialize_class(cls) for cls in value.__mro__]
            case BaseException():  # once Dask is imported, its pickle includes the traceback
                return self._serialize_value([type(value), value.args, vars(value)])
            case property():
                return self._serialize_value(value.fget)
            case functools.cached_property():
                return self._serialize_value(value.func)
            case classmethod() | staticmethod() | _CACHED_FUNCTION():
                return self._serialize_value(value.__wrapped__)
            case np.ndarray() | np.generic() if not value.dtype.hasobject:
                return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        return self._serialize_object(value)

    def _serialize_object(self, value: object) -> object:
        if not _is_keyed_by_name(type(value)):
            # Its pickle would hold only the name of its class, and so miss an edit.
            if not self._is_new(id(value)):
                return self._visited[id(value)]
            self._retained.append(value)
            return self._serialize_value([type(value), *self._get_state(value)])
        # A library's wrapper, such as np.vectorize, pickles the user's function by name.
        members = getattr(value, "__dict__", {}).values()
        wrapped = self._serialize_value(
            [each for each in members if isinstance(each, types.FunctionType)]
        )
        if not self._pickles_objects:
            return type(value).__qualname__, wrapped
        pickled = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        return hashlib.sha256(pickled).hexdigest(), wrapped

    def _get_state(self, value: object) -> list[object]:
        try:
            reduction = value.__reduce_ex__(4)
        except TypeError, pickle.PicklingError:
            if self._pickles_objects:
                raise
            return []
        parts = [reduction] if isinstance(reduction, str) else reduction[1:]
        return [list(part) if isinstance(part, Iterator) else part for part in parts]

    def _serialize_class(self, cls: type) -> object:
        """Serialize the name of `cls` and, for a user's class, its fields and members."""
        name = cls.__qualname__, getattr(cls, "_fields", ())
        if _is_keyed_by_name(cls):
            return cls.__module__, name
        if not self._is_new(cls):
            return name
        members = {
            key: member
            for key, member in sorted(vars(cls).items())
            if not key.startswith(("__", "_abc_")) or _is_special_method(key, member)
        }
        # As values, since a class pickled by value has lost the text of its annotations.
        fields = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
        return name, repr(fields), self._serialize_value(members)

    def _serialize_module(self, module: types.ModuleType, names: tuple[str, ...]) -> object:
        if is_library(module.__name__):
            return module.__name__
        # By identity, since two copies of a module can hold different replacements of a step.
        if not self._is_new((module, names)):
            return self._visited[module, names]
        used = [name for name in names if name in dir(module)]
        return [(name, self._serialize_value(getattr(module, name), names)) for name in used]

    def _serialize_function(self, function: types.FunctionType) -> object:
        if is_library(function.__module__) or hasattr(function, "compiled_as"):
            return function.__module__, function.__name__
        if not self._is_new(function):
            return self._visited[function]
        code, namespace = function.__code__, function.__globals__
        used = [namespace[name] for name in list_global_reads(code) if name in namespace]
        used += [cell.cell_contents for cell in function.__closure__ or ()]
        definition = self._serialize_value(
            (code, function.__defaults__, function.__kwdefaults__, vars(function))
        )
        return definition, [self._serialize_value(item, list_used_names(code)) for item in used]


@functools.lru_cache(4096)
def list_global_reads(code: types.CodeType) -> tuple[str, ...]:
    """Return the globals that `code` reads, which are those that cloudpickle stores."""
    names: list[str] = []
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.append(instruction.argval)
        elif isinstance(instruction.argval, types.CodeType):
            names += list_global_reads(instruction.argval)
    return tuple(dict.fromkeys(names))
