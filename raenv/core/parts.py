"""Parts: steps of a protocol that a user replaces with a plain function, passed as a setting.

A user's part is compiled alone, and a slot reaches it through an address in its config. So the
slot's machine code is independent of the parts, and no cached kernel can hold a stale one.
"""

import annotationlib
import ctypes
import dis
import functools
import inspect
import math
import reprlib
import traceback
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from raenv.compiler import compiling
from raenv.compiler.copying import Function, copy_function, describe_location, list_called_functions
from raenv.compiler.fingerprints import compute_fingerprint
from raenv.compiler.guards import CompiledFault
from raenv.compiler.intrinsics import CALLBACK, call_address, make_record_reader
from raenv.compiler.python_records import with_attributes
from raenv.core.records import NO_INDEX, Config
from raenv.core.setting_values import describe_value
from raenv.parallel.pickling import PickledByValue
from raenv.utils.errors import UsageError

_COMPILED: dict[str, Any] = {}


class PartError(Exception):
    """Raised by compiled code, which stores the failed call in `config.failed_call`."""


def call(config: Config, address: int, first: float, second: float = 0, third: float = 0) -> float:
    """Call the user's part at `address`, a field of `config`, with up to three numbers.

    Args:
        first: the part's first argument; `second` and `third` follow it.
    """
    return _call_or_raise(config, address, first, second, third, NO_INDEX, None)


def call_for_ue(
    env: Any, ue: int, address: int, first: float, second: float, third: float
) -> float:
    """Call a user's part that may also take a UE's record.

    Args:
        env: the slot's environment.
        ue: that record's index in `env.ues`.
        address: the field of `env.config` that has the part's name.
        first: the part's first argument; `second` and `third` follow it, or are 0.
    """
    return _call_or_raise(
        env.config, address, first, second, third, env.env_index * len(env.ues) + ue, env.ues[ue:]
    )


def _call_or_raise(
    config: Config,
    address: int,
    first: float,
    second: float,
    third: float,
    ue_index: int,
    array: object,
) -> float:
    result = call_address(address, first, second, third, array)
    if math.isnan(result):
        failed = config.failed_call
        failed[0], failed[1], failed[2], failed[3] = address, first, second, third
        failed[4] = ue_index
        raise PartError
    return result


def call_on_triple(
    config: Config, address: int, first: float, second: float, third: float, results: np.ndarray
) -> None:
    """Call a user's part that maps three numbers to three, and write those to `results`.

    Args:
        address: the field of `config` that has the part's name.
        first: the part's first argument; `second` and `third` follow it.
    """
    _call_or_raise(config, address, first, second, third, NO_INDEX, results)


def call_on_array(config: Config, address: int, values: np.ndarray) -> None:
    """Call a user's part on `values`, a slice of `env.scratch`, which its result overwrites.

    Args:
        address: the field of `config` that has the part's name.
    """
    if math.isnan(call_address(address, len(values), 0, 0, values)):
        config.failed_call[0], config.failed_call[1] = address, len(values)
        raise PartError


def in_python(config: Config, env_index: int) -> None:
    """Run the system's `in_python` for the environment `env_index`, for what cannot be compiled.

    Args:
        config: the environment's config record.
    """
    call(config, config.in_python, env_index)


class Part(NamedTuple):
    """The signature of a part, and the validation of its result.

    Attributes:
        arguments: the name and type of each, which is int or float; or one `np.ndarray`, for a
            part that returns True or False for each of its values.
        returns: in words, for errors.
        is_valid: takes the result and the three arguments, as floats.
        offers_ue: whether the slot calls it with `call_for_ue`, so that it may also take `ue`.
        gives_three: whether it calls it with `call_on_triple`. `is_valid` then takes the results.
    """

    arguments: dict[str, type]
    returns: str
    is_valid: Callable[[float, float, float, float], bool] = lambda *_: True
    offers_ue: bool = False
    gives_three: bool = False


def make_resource_part(resources: str) -> Part:
    """Declare a part that picks a resource. `resources` names the argument with their count."""
    return Part(
        {"attempt": int, resources: int, "draw": float},
        f"an integer from 0 to {resources} - 1",
        lambda result, attempt, count, draw: 0 <= result < count and result == np.floor(result),
        offers_ue=True,
    )


def _make_adapter(part: Part, function: Function, ue_type: np.dtype | None) -> Callable[..., float]:
    """Adapt `function` to the `CALLBACK` signature, with NaN for an invalid result."""
    is_valid, argument_types = part.is_valid, list(part.arguments.values())
    if argument_types == [np.ndarray]:

        def adapt_array(count: float, _: float, __: float, pointer: Any) -> float:
            values = numba.carray(pointer, int(count))
            mask = np.asarray(function(values.copy()))
            if mask.shape != values.shape or not ((mask == 0) | (mask == 1)).all():
                return math.nan
            for index in range(len(values)):
                values[index] = mask[index]
            return 0.0

        return adapt_array
    if part.gives_three:

        def adapt_triple(first: float, second: float, third: float, pointer: Any) -> float:
            results = numba.carray(pointer, 3)
            results[0], results[1], results[2] = function(first, second, third)
            return 0.0 if is_valid(results[0], results[1], results[2], 0.0) else math.nan

        return adapt_triple
    names = ("first", "second", "third")
    argument_list = ", ".join(
        f"{cls.__name__}({name})" for cls, name in zip(argument_types, names, strict=False)
    )
    scope = {"__name__": __name__, "function": function, "is_valid": is_valid, "math": math}
    if ue_type is not None:
        argument_list += ", ue=record_at(pointer)"
        scope["record_at"] = make_record_reader(ue_type)
    exec(  # numba cannot vary the number of arguments in one function
        "def adapt_scalars(first, second, third, pointer):\n"
        f"    result = function({argument_list}) * 1.0\n"
        "    return result if is_valid(result, first, second, third) else math.nan",
        scope,
    )
    return scope["adapt_scalars"]  # type: ignore[return-value]


def _takes_ue(name: str, callback: Function, part: Part) -> bool:
    """Validate the signature of `callback`, and return whether it takes the UE's record."""
    signature = inspect.signature(callback, annotation_format=annotationlib.Format.STRING)
    extra_parameters = list(signature.parameters)[len(part.arguments) :]
    ue_keyword = {"ue": None} if part.offers_ue and "ue" in extra_parameters else {}
    try:
        signature.bind(*part.arguments, **ue_keyword)
    except TypeError:
        hint = ", and may take ue after those" * part.offers_ue
        raise UsageError(
            f"{name}={describe_value(callback)} must take ({', '.join(part.arguments)}){hint}."
        ) from None
    return bool(ue_keyword)


def _freeze_function(name: str, callback: Function, arguments: list[str]) -> Function:
    """Return a plain copy of `callback`, with a snapshot of the values that it refers to."""
    function: Any = getattr(callback, "py_func", callback)
    bound = {}
    if isinstance(function, functools.partial) and not function.args:
        bound, function = function.keywords, function.func
    if not isinstance(function, types.FunctionType):
        raise UsageError(
            f"{name}={describe_value(callback)} must be a plain function, or a partial of one."
        )
    if bound:
        scope = {"__name__": function.__module__, "function": function}
        scope |= {f"given_{key}": value for key, value in bound.items()}
        keywords = ", ".join(f"{key}=given_{key}" for key in bound)
        argument_list = ", ".join("ue=ue" if name == "ue" else name for name in arguments)
        function = eval(
            f"lambda {', '.join(arguments)}: function({argument_list}, {keywords})", scope
        )
    return copy_function(function)


def _validate_read_only(label: str, function: Function) -> None:
    """Raise if `function` assigns an attribute: the difference credit may call it repeatedly."""
    for callee in list_called_functions(function):
        if any(op.opname == "STORE_ATTR" for op in dis.get_instructions(callee)):
            raise UsageError(f"{label} may only read its UE's record. To write, replace a step.")


class UserPart:
    """A user's function for the part `name`, as it was when the environment was made."""

    def __init__(self, name: str, part: Part, callback: Function) -> None:
        self._part, self.takes_ue = part, _takes_ue(name, callback, part)
        self.function = _freeze_function(name, callback, [*part.arguments, *["ue"] * self.takes_ue])
        self._label = f"{name}={describe_location(getattr(callback, 'func', callback))}"
        if self.takes_ue:
            _validate_read_only(self._label, self.function)

    def __getstate__(self) -> PickledByValue[dict[str, Any]]:
        return PickledByValue(vars(self))

    def __setstate__(self, state: PickledByValue[dict[str, Any]]) -> None:
        vars(self).update(state.value)

    @functools.cached_property
    def key(self) -> str:
        return compute_fingerprint([self.function, self._part.is_valid, list(self._part.arguments)])

    def create_callback(self, ue_type: np.dtype, as_python: bool) -> Callback:
        """Return the part as a C callback, for UE records of dtype `ue_type`."""
        adapter = _make_adapter(self._part, self.function, ue_type if self.takes_ue else None)
        if as_python or not compiling.is_enabled():
            return Callback(adapter)
        key = self.key + compute_fingerprint(str(ue_type)) * self.takes_ue
        if key not in _COMPILED:
            with compiling.convert_compile_errors(self._label):
                _COMPILED[key] = _compile_callback(adapter, key)
        return _COMPILED[key]

    def diagnose_failure(
        self, failed_call: list[float], scratch: np.ndarray, ues: np.ndarray
    ) -> UsageError:
        """Return the error for `failed_call`, diagnosed by repeating the call in Python."""
        *numbers, ue_index = failed_call
        values = [
            scratch[: int(number)].copy() if cls is np.ndarray else cls(number)
            for cls, number in zip(self._part.arguments.values(), numbers, strict=False)
        ]
        named = zip(self._part.arguments, values, strict=True)
        call_text = ", ".join(f"{name}={reprlib.repr(value)}" for name, value in named)
        ue = {"ue": with_attributes(ues.ravel())[int(ue_index)]} if self.takes_ue else {}
        try:
            result = self.function(*values, **ue)
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            return UsageError(
                f"{self._label} raised {error!r} for {call_text}\n"
                f"  {frame.filename}, line {frame.lineno}: {frame.line}"
            )
        compiled = compiling.make_jit_function(self.function, allocating=True, key=str(ues.dtype))
        try:
            compiled(*values, **{name: ues.ravel()[int(ue_index)] for name in ue})
        except CompiledFault as fault:
            return UsageError(fault.describe_fault(list_called_functions(self.function)))
        return UsageError(
            f"{self._label} returned {reprlib.repr(result)} for {call_text}; it must return "
            f"{self._part.returns}."
        )


def _compile_callback(adapter: Function, key: str) -> Any:
    def call_guarded(first: float, second: float, third: float, pointer: object) -> float:
        try:
            return adapter(first, second, third, pointer)
        except Exception:
            return math.nan

    double = numba.float64
    signature = double(double, double, double, numba.types.CPointer(double))
    return numba.cfunc(signature)(
        compiling.make_jit_function(call_guarded, allocating=True, key=key).py_func
    )


class Callback:
    """A Python function as a C callback. An exception is stored in `errors`, and yields NaN."""

    def __init__(self, function: Callable[..., Any]) -> None:
        errors: list[BaseException] = []

        def call_guarded(*arguments: object) -> float:
            try:
                return float(function(*arguments) or 0)
            except BaseException as error:  # it cannot pass through compiled code
                errors[:] = [error]
                return math.nan

        self.errors, self._pointer = errors, CALLBACK(call_guarded)
        self.address = ctypes.cast(self._pointer, ctypes.c_void_p).value
