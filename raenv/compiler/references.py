"""Named tuples that compiled code passes by reference.

numba passes a tuple by value, which for a batch is about 500 scalars in every call.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing import templates
from numba.core.typing.context import BaseContext as TypingContext
from numba.core.typing.templates import Signature
from numba.extending import intrinsic, models, register_model

from raenv.compiler.intrinsics import Lowering, compiled_as
from raenv.utils.caching import compute_digest


class TupleReference(types.Type):
    """The numba type of a pointer to a named tuple, whose members read as attributes."""

    def __init__(self, tuple_type: types.NamedTuple, is_constant: bool) -> None:
        self.tuple_type, self.is_constant = tuple_type, is_constant
        # A short name, since numba puts it into the symbol of every function that takes one.
        super().__init__(f"{tuple_type.instance_class.__name__}_{compute_digest(tuple_type.name)}")

    @property
    def key(self) -> tuple[Any, bool]:
        return self.tuple_type, self.is_constant


@register_model(TupleReference)
class _ReferenceModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, reference: TupleReference) -> None:
        pointer = manager.lookup(reference.tuple_type).get_value_type().as_pointer()
        super().__init__(manager, reference, pointer)


@templates.infer_getattr
class _ReferenceAttributes(templates.AttributeTemplate):
    key = TupleReference

    def generic_resolve(self, reference: TupleReference, name: str) -> Any:  # type: ignore[override]
        members = reference.tuple_type
        return dict(zip(members.fields, members, strict=True)).get(name)


@imputils.lower_getattr_generic(TupleReference)
def _load_member(
    context: BaseContext,
    builder: ir.IRBuilder,
    reference: TupleReference,
    pointer: ir.Value,
    name: str,
) -> ir.Value:
    index = reference.tuple_type.fields.index(name)
    member = builder.load(cgutils.gep_inbounds(builder, pointer, 0, index))
    if reference.is_constant:  # lets LLVM hoist the load out of loops that write to the arrays
        member.set_metadata("invariant.load", builder.module.add_metadata([]))
    return imputils.impl_ret_borrowed(context, builder, reference.tuple_type[index], member)


@intrinsic
def _store_on_stack(typing_context: TypingContext, tuple_type: types.NamedTuple) -> Lowering:
    def generate_ir(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        arguments: Sequence[ir.Value],
    ) -> ir.Value:
        return cgutils.alloca_once_value(builder, arguments[0])

    return TupleReference(tuple_type, is_constant=False)(tuple_type), generate_ir


@compiled_as(_store_on_stack)
def make_reference[Value](value: Value) -> Value:
    """Return a reference to the named tuple `value`, valid until the calling function returns."""
    return value


def serialize_tuple(value: tuple[object, ...]) -> np.ndarray:
    """Return numba's memory layout of a nested named tuple of arrays and None."""
    return np.fromiter(_iterate_words(value), np.int64)


def _iterate_words(value: Any) -> Iterator[int]:
    if isinstance(value, tuple):
        for item in value:
            yield from _iterate_words(item)
    elif value is None:
        yield 0
    else:  # null meminfo and parent pointers, since the array is not reference-counted
        yield from (0, 0, value.size, value.itemsize, value.ctypes.data)
        yield from (*value.shape, *value.strides)


def make_address_cast(tuple_type: types.NamedTuple) -> Any:
    """Return an intrinsic that casts the address of a serialized tuple to a reference."""
    reference = TupleReference(tuple_type, is_constant=True)

    @intrinsic
    def cast_address(typing_context: TypingContext, address: types.Integer) -> Lowering:
        def generate_ir(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            arguments: Sequence[ir.Value],
        ) -> ir.Value:
            return builder.inttoptr(arguments[0], context.get_value_type(reference))

        return reference(types.int64), generate_ir

    return cast_address
