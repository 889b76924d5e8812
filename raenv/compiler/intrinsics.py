"""Small operations with a Python implementation and an LLVM one, and hints for the compiler."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing.context import BaseContext as TypingContext
from numba.core.typing.templates import Signature
from numba.extending import intrinsic

from raenv.compiler.python_records import with_attributes

# An intrinsic's signature, and the function that generates its IR.
type Lowering = tuple[
    Signature, Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]
]

_CACHE_LINE_BYTES, _MAX_PREFETCH_BYTES = 64, 32_768


def compiled_as[Function: Callable[..., Any]](
    replacement: Callable[..., object],
) -> Callable[[Function], Function]:
    """Have compiled code call `replacement`, a numba intrinsic, in place of the function."""

    def attach_intrinsic(function: Function) -> Function:
        function.compiled_as = replacement  # type: ignore[attr-defined]
        return function

    return attach_intrinsic


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Inline `function` before type inference, which it needs to return a slice or an `Env`."""
    function.inlined = True  # type: ignore[attr-defined]
    return function


def out_of_line[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile one shared copy of a large function that has several callers."""
    function.out_of_line = True  # type: ignore[attr-defined]
    return function


@intrinsic
def _emit_prefetch(
    typing_context: TypingContext, array: types.Array, start: types.Integer, count: types.Integer
) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array.dtype)))
        first, length = (builder.mul(value, size) for value in arguments[1:])
        max_bytes = cgutils.intp_t(_MAX_PREFETCH_BYTES)
        length = builder.select(builder.icmp_signed("<", length, max_bytes), length, max_bytes)
        data = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [first])
        value_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], value_type)
        for_reading_data = list(map(cgutils.int32_t, (0, 3, 1)))
        line = cgutils.intp_t(_CACHE_LINE_BYTES)
        with cgutils.for_range_slice(builder, cgutils.intp_t(0), length, line) as (offset, _):
            builder.call(hint, [builder.gep(data, [offset]), *for_reading_data])
        # The items need not be aligned to a cache line.
        last = builder.sub(length, cgutils.intp_t(1))
        builder.call(hint, [builder.gep(data, [last]), *for_reading_data])

    return types.void(array, types.intp, types.intp), generate_ir


@compiled_as(_emit_prefetch)
def prefetch_items(array: Sequence[object] | np.ndarray, start: int, count: int) -> None:
    """Prefetch `count` items of `array` from `start`. They may extend past its end."""


@intrinsic
def _emit_select(
    typing_context: TypingContext, condition: types.Type, if_true: types.Type, if_false: types.Type
) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        choice = builder.select(*arguments)
        choice.set_metadata("unpredictable", builder.module.add_metadata([]))
        return choice

    value_type = typing_context.unify_types(types.unliteral(if_true), types.unliteral(if_false))
    return value_type(types.boolean, value_type, value_type), generate_ir


@compiled_as(_emit_select)
def select_branchless[Value](condition: bool, if_true: Value, if_false: Value) -> Value:
    """Select a value without a branch, for an unpredictable `condition`."""
    return if_true if condition else if_false


def _get_field_pointers(
    context: BaseContext, builder: ir.IRBuilder, value_type: types.Record, record: ir.Value
) -> list[ir.Value]:
    """Return pointers to the fields of a record that holds only floats."""
    start = builder.bitcast(record, ir.DoubleType().as_pointer())
    return [
        builder.gep(start, [cgutils.intp_t(field_index)])
        for field_index in range(len(value_type.fields))
    ]


@intrinsic
def _emit_store_fields(
    typing_context: TypingContext, total: types.Record, accumulate: types.Type, source: types.Record
) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> None:
        totals, parts = (_get_field_pointers(context, builder, total, arguments[n]) for n in (0, 2))
        zero = ir.DoubleType()(0)
        values = [builder.load(pointer) for pointer in parts]
        previous_values = [
            builder.select(arguments[1], builder.load(pointer), zero) for pointer in totals
        ]
        for pointer, previous, value in zip(totals, previous_values, values, strict=True):
            builder.store(builder.fadd(previous, value), pointer)

    return types.void(total, types.boolean, source), generate_ir


@compiled_as(_emit_store_fields)
def store_fields(total: Any, accumulate: bool, source: Any) -> None:
    """Copy each float field of `source` to `total`, or add it if `accumulate`."""
    for name in total.dtype.names:
        total[name] = (total[name] if accumulate else 0) + source[name]


@intrinsic
def _emit_clear_fields(typing_context: TypingContext, record: types.Record) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> None:
        for pointer in _get_field_pointers(context, builder, record, arguments[0]):
            builder.store(ir.DoubleType()(0), pointer)

    return types.void(record), generate_ir


@compiled_as(_emit_clear_fields)
def clear_fields(record: Any) -> None:
    """Set each float field of `record` to zero."""
    for name in record.dtype.names:
        record[name] = 0


@intrinsic
def _emit_dot_product(
    typing_context: TypingContext, left: types.Record, right: types.Record
) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        total = ir.DoubleType()(0)
        for pair in zip(
            *(_get_field_pointers(context, builder, left, side) for side in arguments), strict=True
        ):
            total = builder.fadd(total, builder.fmul(*map(builder.load, pair)))
        return total

    return types.float64(left, right), generate_ir


@compiled_as(_emit_dot_product)
def compute_dot_product(left: Any, right: Any) -> float:
    """Return the dot product of the float fields of `left` and `right`."""
    total = 0.0
    for name in left.dtype.names:
        total += left[name] * right[name]
    return total


@intrinsic
def _emit_copy_byte(
    typing_context: TypingContext, target: types.Record, source: types.Record, offset: types.Integer
) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> None:
        to_byte, from_byte = (
            builder.gep(builder.bitcast(record, cgutils.voidptr_t), [arguments[2]])
            for record in arguments[:2]
        )
        builder.store(builder.load(from_byte), to_byte)

    return types.void(target, target, types.intp), generate_ir


@compiled_as(_emit_copy_byte)
def copy_byte(target: Any, source: Any, offset: int) -> None:
    """Copy the byte at `offset` of the record `source` to the record `target`."""
    ctypes.memmove(ctypes.byref(target, offset), ctypes.byref(source, offset), 1)


@intrinsic
def _emit_call(
    typing_context: TypingContext,
    address: types.Integer,
    first: types.Type,
    second: types.Type,
    third: types.Type,
    values: types.Array | types.NoneType,
) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        double = ir.DoubleType()
        value_type = ir.FunctionType(double, [double, double, double, double.as_pointer()])
        data = double.as_pointer()(None)
        if isinstance(values, types.Array):
            array = context.make_array(values)(context, builder, arguments[4])
            data = builder.bitcast(array.data, double.as_pointer())
        target = builder.inttoptr(arguments[0], value_type.as_pointer())
        return builder.call(target, [*arguments[1:4], data])

    return types.float64(types.int64, *[types.float64] * 3, values), generate_ir


CALLBACK = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4, ctypes.POINTER(ctypes.c_double))


@compiled_as(_emit_call)
def call_address(address: int, first: float, second: float, third: float, values: Any) -> float:
    """Call the `CALLBACK` at `address` with three numbers, and an array or None."""
    data = None if values is None else values.ctypes.data_as(CALLBACK._argtypes_[-1])
    return np.float64(CALLBACK(int(address))(first, second, third, data))


def make_record_reader(dtype: np.dtype) -> Callable[[Any], Any]:
    """Return a function that casts a `CALLBACK`'s pointer to a record of `dtype`."""
    value_type = from_dtype(dtype)

    @intrinsic
    def cast_pointer(typing_context: TypingContext, pointer: types.CPointer) -> Lowering:
        def generate_ir(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            return builder.bitcast(arguments[0], context.get_value_type(value_type))

        return value_type(pointer), generate_ir

    @compiled_as(cast_pointer)
    def read_record(pointer: Any) -> Any:
        return with_attributes(np.frombuffer(ctypes.string_at(pointer, dtype.itemsize), dtype))[0]

    read_record.__name__ += str(dtype)  # a fingerprint keys an intrinsic by its name
    return read_record
