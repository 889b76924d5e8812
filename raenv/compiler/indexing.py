"""Indexing, slicing and iterating over contiguous arrays, in fewer instructions than numba's.

numba wraps every index around, compares it twice, and reads each stride from memory, which takes a
quarter of a slot's time. The semantics here are the same.
"""

import operator
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
from numba.core.typing.templates import Signature
from numba.np.arrayobj import load_item, store_item

type Implementation = Callable[[ir.IRBuilder, Sequence[ir.Value]], ir.Value]

_MEMINFO, _PARENT, _DATA, _SHAPE = 0, 1, 4, 5  # members of numba's array structure


def find_implementation(
    context: CPUContext, function: object, signature: Signature
) -> Implementation | None:
    """Return the lowering of `function` with `signature`, or None to use numba's."""
    if context.enable_nrt:  # these lowerings count no references
        return None
    match getattr(function, "typing_key", function), signature.args:
        case "iternext", [types.ArrayIterator(array_type=types.Array(layout="C", ndim=1))]:
            return lambda builder, values: _emit_next(context, builder, signature, values[0])
        case operator.getitem, [types.Array(layout="C"), index_type]:
            *leading, last = _list_index_types(index_type) or [types.none]
            if all(map(_is_signed, leading)) and (_is_signed(last) or last == types.slice2_type):
                return lambda builder, values: _emit_get(context, builder, signature, values)
        case operator.setitem, [types.Array(layout="C", ndim=axis_count), index_type, _]:
            index_types = _list_index_types(index_type)
            if all(map(_is_signed, index_types)) and len(index_types) == axis_count:
                return lambda builder, values: _emit_set(context, builder, signature, values)
    return None


def _list_index_types(index_type: types.Type) -> list[types.Type]:
    return [*index_type] if isinstance(index_type, types.Tuple | types.UniTuple) else [index_type]


def _is_signed(value_type: types.Type) -> bool:
    return isinstance(value_type, types.Integer) and value_type.minval < 0


def _emit_get(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array_type = signature.args[0]
    pointer, shape = _locate_item(context, builder, signature, values)
    if not shape:
        return load_item(context, builder, array_type, pointer)
    counts = [cgutils.intp_t(1)]
    for length in reversed(shape):
        counts.insert(0, builder.mul(counts[0], length))
    item_size = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    strides = [builder.mul(count, item_size) for count in counts[1:]]
    owners = [builder.extract_value(values[0], member) for member in (_MEMINFO, _PARENT)]
    axes = [cgutils.pack_array(builder, entries) for entries in (shape, strides)]
    return cgutils.make_anonymous_struct(builder, [*owners, counts[0], item_size, pointer, *axes])


def _emit_set(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    array_type, _, value_type = signature.args
    pointer, _ = _locate_item(context, builder, signature, values)
    value = context.cast(builder, values[2], value_type, array_type.dtype)
    store_item(context, builder, array_type, value, pointer)
    return context.get_dummy_value()


def _emit_next(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, iterator: ir.Value
) -> ir.Value:
    position, array = cgutils.unpack_tuple(builder, iterator, 2)
    index = builder.load(position)
    result = context.make_helper(builder, signature.return_type)
    result.second = is_valid = builder.icmp_signed(
        "<", index, builder.extract_value(array, [_SHAPE, 0])
    )
    with builder.if_then(is_valid):
        pointer = builder.gep(builder.extract_value(array, _DATA), [index])
        result.first = load_item(context, builder, signature.args[0].array_type, pointer)
        builder.store(cgutils.increment_index(builder, index), position)
    return result._getvalue()


def _locate_item(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> tuple[ir.Value, list[ir.Value]]:
    """Return the address and the shape of `array[index]`, for `values` of `array` and `index`."""
    (array, index), index_type = values[:2], signature.args[1]
    index_types = _list_index_types(index_type)
    is_tuple = index_types != [index_type]
    indices = cgutils.unpack_tuple(builder, index, len(index_types)) if is_tuple else [index]
    offset, shape = cgutils.intp_t(0), []
    for axis, length in enumerate(
        cgutils.unpack_tuple(builder, builder.extract_value(array, _SHAPE))
    ):
        if axis >= len(indices):
            start = cgutils.intp_t(0)
            shape.append(length)
        elif isinstance(index_types[axis], types.Integer):
            start = context.cast(builder, indices[axis], index_types[axis], types.intp)
            start = _check_index(context, builder, start, length)
        else:
            start, stop = (
                _clip_bound(builder, builder.extract_value(indices[axis], member), length)
                for member in range(2)
            )
            is_empty = builder.icmp_signed("<", stop, start)
            shape.append(builder.select(is_empty, cgutils.intp_t(0), builder.sub(stop, start)))
        offset = builder.add(builder.mul(offset, length), start) if axis else start
    return builder.gep(builder.extract_value(array, _DATA), [offset]), shape


def _check_index(
    context: CPUContext, builder: ir.IRBuilder, index: ir.Value, length: ir.Value
) -> ir.Value:
    """Return `index`, counted from the end if it is negative. Raise if it is out of bounds."""
    start_block = builder.block
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, length)):
        wrapped = builder.add(index, length)
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", wrapped, length)):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
        wrapping_block = builder.block
    checked = builder.phi(index.type)
    checked.add_incoming(index, start_block)
    checked.add_incoming(wrapped, wrapping_block)
    return checked


def _clip_bound(builder: ir.IRBuilder, bound: ir.Value, length: ir.Value) -> ir.Value:
    """Return the bound of a slice as an index from 0 to `length`."""
    zero = cgutils.intp_t(0)
    wrapped = builder.add(bound, length)
    from_end = builder.select(builder.icmp_signed("<", wrapped, zero), zero, wrapped)
    from_start = builder.select(builder.icmp_signed(">", bound, length), length, bound)
    return builder.select(builder.icmp_signed("<", bound, zero), from_end, from_start)
