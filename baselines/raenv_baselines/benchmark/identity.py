"""Deciding whether stored results come from a user's current training function."""

import inspect
import re
import sys
import types
from collections.abc import Callable
from typing import override

from raenv.compiler.fingerprints import CodeSerializer
from raenv.parallel.local_modules import is_user_module
from raenv.parallel.pickling import PICKLING_ERRORS
from raenv.utils.caching import compute_digest
from raenv_baselines.benchmark.entries import Entry


def compute_training_fingerprint(train: Callable[..., object]) -> str:
    """Return a key for the code of `train`, its bound arguments and the user's code it reads."""
    function = getattr(train, "func", train)
    return _UserCodeSerializer(getattr(function, "__module__", None)).compute_key(train)


def matches_format_1_entry(train: Callable[..., object], entry: Entry) -> bool:
    """Return whether `train` produced `entry`, which records only a digest of the source text.

    That digest identifies only a function that reads no variable or helper outside its source.
    """
    if not inspect.isfunction(train) or train.__closure__:
        return False
    try:
        source = inspect.getsource(train)
    except OSError:
        return False
    if (train.__defaults__ or train.__kwdefaults__) and entry.name != train.__qualname__:
        return False  # a `partial` or an enclosing scope may have set those parameters
    global_names = train.__globals__.keys() & set(re.findall(r"\w+", source)) - {train.__name__}
    values = (train.__globals__[name] for name in global_names)
    has_same_source = all(result.code == compute_digest(source) for result in entry.finished)
    return has_same_source and all(map(_is_installed_code, values))


def _is_installed_module(name: str | None) -> bool:
    return name in sys.modules and not is_user_module(name)


def _is_installed_code(value: object) -> bool:
    if inspect.ismodule(value):
        return _is_installed_module(value.__name__)
    is_code = inspect.isclass(value) or inspect.isroutine(value)
    return is_code and _is_installed_module(getattr(value, "__module__", None))


class _UserCodeSerializer(CodeSerializer):
    """As `fingerprint`, but installed code counts by name, and an unpicklable object by type.

    The globals of raenv and Stable-Baselines3 contain caches and locks. Their contents would make
    the key depend on whatever else has run in the process.

    Args:
        root_module: that of the training function. Its package counts by content in any case.
    """

    def __init__(self, root_module: str | None) -> None:
        super().__init__(pickles_objects=True)
        self._root_package = (root_module or "").partition(".")[0]

    def _is_dependency(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        return _is_installed_module(module) and package != self._root_package

    @override
    def _serialize_module(self, module: types.ModuleType, names: tuple[str, ...]) -> object:
        if self._is_dependency(module.__name__):
            return module.__name__
        return super()._serialize_module(module, names)

    @override
    def _serialize_class(self, cls: type) -> object:
        if self._is_dependency(cls.__module__):
            return cls.__module__, cls.__qualname__
        return super()._serialize_class(cls)

    @override
    def _serialize_function(self, function: types.FunctionType) -> object:
        # A closure, such as a learning-rate schedule, holds the user's arguments.
        if self._is_dependency(function.__module__) and "<locals>" not in function.__qualname__:
            return function.__module__, function.__qualname__
        return super()._serialize_function(function)

    @override
    def _serialize_object(self, value: object) -> object:
        try:
            return super()._serialize_object(value)
        except PICKLING_ERRORS:
            return type(value).__qualname__
