"""Pickling the user's code by value, so that a worker runs the current version.

A worker that imported the user's module would run the version on disk, or one from an earlier job.
Only unpicklable code is sent by reference, and the worker then verifies its fingerprint.
"""

import annotationlib
import contextlib
import dis
import functools
import importlib
import io
import pickle
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any, Self

import cloudpickle

from raenv.compiler.fingerprints import compute_portable_key, list_used_names
from raenv.parallel.local_modules import is_user_module, list_user_modules
from raenv.utils.errors import UsageError

type Code = types.FunctionType | types.ModuleType | type
# A module, the names that are read from it, and their fingerprint.
type Check = tuple[str, tuple[str, ...], str]

PICKLING_ERRORS = (pickle.PicklingError, TypeError, AttributeError, ValueError, RuntimeError)

_LOCK = threading.RLock()  # cloudpickle has one list of by-value modules for all threads
_LOCAL_CLASSES: weakref.WeakSet[type] = weakref.WeakSet()
_RECEIVED_CLASSES: weakref.WeakSet[type] = weakref.WeakSet()


class PickledByValue[T]:
    """A wrapper whose `value` is serialized by this module's `dumps`, under any pickler."""

    def __init__(self, value: T) -> None:
        self.value = value

    def __getstate__(self) -> bytes:
        return dumps(self.value)

    def __setstate__(self, pickled: bytes) -> None:
        self.value = pickle.loads(pickled)

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that collects the user's functions, classes and modules in `code`."""

    def __init__(self, file: io.BytesIO, by_value: bool) -> None:
        super().__init__(file)
        self.by_value = by_value
        self.code: list[Code] = []

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, PickledByValue):
            return PickledByValue, (value.value,)
        if isinstance(value, types.ModuleType) and is_user_module(value.__name__):
            self.code.append(value)
            if self.by_value:
                # As state, the contents may refer back to the module.
                contents = {k: v for k, v in vars(value).items() if not k.startswith("__")}
                return _create_module, (value.__name__,), contents
        elif isinstance(value, types.FunctionType | type) and is_user_module(value.__module__):
            self.code.append(value)
        elif isinstance(value, _CACHED_FUNCTION) and is_user_module(value.__module__):
            self.code.append(value)
            return _restore_cached_function, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, types.FunctionType):
            try:
                _ = value.__annotations__
            except NameError:  # imported under TYPE_CHECKING; cloudpickle would fail on them
                string_format = annotationlib.Format.STRING
                value.__annotations__ = annotationlib.get_annotations(value, format=string_format)
        return super().reducer_override(value)


_CACHED_FUNCTION: Any = type(functools.cache(len))


def _restore_cached_function(function: types.FunctionType, parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _create_module(name: str) -> types.ModuleType:
    return types.ModuleType(name)


class _Envelope:
    """An envelope that unpickles as its payload, after the `checks` pass."""

    def __init__(self, pickled: bytes, checks: list[Check], publish_indices: list[int]) -> None:
        self._arguments = pickled, checks, publish_indices

    def __reduce__(self) -> tuple[object, ...]:
        return _unpack_payload, self._arguments


def dumps(value: object, publish: bool = False) -> bytes:
    """Pickle a value with the user's code that it refers to. `pickle.loads` reads the result.

    With `publish`, the receiver also installs that code in its modules, so that it applies to
    objects that another library pickles by reference.
    """
    with _LOCK:
        try:
            with _register_user_modules_by_value():
                pickled, code = _pickle_with_code(value, by_value=True)
            references = []
        except PICKLING_ERRORS:  # such as an open file among a module's globals
            pickled, code = _pickle_with_code(value, by_value=False)
            references, publish = list(filter(None, map(_get_import_reference, code))), False
        _LOCAL_CLASSES.update(
            item for item in code if isinstance(item, type) and item not in _RECEIVED_CLASSES
        )
    for function in code:
        if isinstance(function, types.FunctionType):
            references += _iter_runtime_imports(function.__code__)
    checks = [
        (module, names, _compute_module_key(module, names))
        for module, names in dict.fromkeys(references)
    ]
    publish_indices = [index for index, item in enumerate(code) if publish and _is_importable(item)]
    return pickle.dumps(_Envelope(pickled, checks, publish_indices))


def _is_importable(code: Code) -> bool:
    """Return whether the name of `code` resolves to it, which a decorator may prevent."""
    if isinstance(code, types.ModuleType):
        return True
    return getattr(sys.modules[code.__module__], code.__qualname__, None) is code


def _pickle_with_code(value: object, by_value: bool) -> tuple[bytes, list[Code]]:
    """Return the concatenated pickles of `value` and of the user's code in it, and that code."""
    with io.BytesIO() as file:
        pickler = _Pickler(file, by_value)
        pickler.dump(value)
        pickler.dump(code := list(pickler.code))
        return file.getvalue(), code


@contextlib.contextmanager
def _register_user_modules_by_value() -> Iterator[None]:
    registered = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for module in list_user_modules():
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _get_import_reference(code: Code) -> tuple[str, tuple[str, ...]] | None:
    """Return the module and names by which a worker can import `code`, or None."""
    if isinstance(code, types.ModuleType):
        return code.__name__, tuple(name for name in vars(code) if not name.startswith("__"))
    name, module = code.__qualname__.partition(".")[0], sys.modules.get(code.__module__)
    if code.__module__ == "__main__" or "<" in code.__qualname__ or not hasattr(module, name):
        return None
    return code.__module__, (name,)


def _iter_runtime_imports(code: types.CodeType) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each user module that `code` imports at run time, with the names that it uses."""
    for op in dis.get_instructions(code):
        if isinstance(op.argval, types.CodeType):
            yield from _iter_runtime_imports(op.argval)
        elif op.opname == "IMPORT_NAME" and op.argval != "__main__" and is_user_module(op.argval):
            yield op.argval, list_used_names(code)


def _compute_module_key(module: str, names: tuple[str, ...]) -> str:
    contents = vars(importlib.import_module(module))
    return compute_portable_key({name: contents[name] for name in names if name in contents})


def _unpack_payload(pickled: bytes, checks: list[Check], publish_indices: list[int]) -> object:
    for module, names, key in checks:
        if _compute_module_key(module, names) != key:
            raise UsageError(
                f"The module {module} is not the same in a worker as in the process that started "
                "it. It cannot be sent there, since a function imports it as it runs, or since it "
                "holds something that cannot be pickled. Save your changes to its file and "
                "restart Python, or use one process (n_jobs=1)."
            )
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    with _LOCK, _preserve_local_classes():
        value, code = unpickler.load(), unpickler.load()
        _RECEIVED_CLASSES.update(
            item for item in code if isinstance(item, type) and item not in _LOCAL_CLASSES
        )
    _publish_code([code[index] for index in publish_indices])
    return value


@contextlib.contextmanager
def _preserve_local_classes() -> Iterator[None]:
    """Restore local classes' members, which cloudpickle overwrites with copies on unpickling."""
    snapshots = {cls: dict(vars(cls)) for cls in _LOCAL_CLASSES}
    try:
        yield
    finally:
        for cls, members in snapshots.items():
            for name, member in members.items():
                if vars(cls).get(name) is not member:
                    setattr(cls, name, member)


def _publish_code(code: list[Code]) -> None:
    for item in code:
        name = item.__name__ if isinstance(item, types.ModuleType) else item.__module__
        if name == "__main__":
            continue
        try:
            module = importlib.import_module(name)
        except ImportError:  # then nothing can refer to it by name either
            continue
        if isinstance(item, types.ModuleType):
            vars(module).update({k: v for k, v in vars(item).items() if not k.startswith("__")})
        else:
            setattr(module, item.__qualname__, item)
