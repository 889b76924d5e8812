"""Runtime checks in compiled code, whose errors name the source line."""

import operator
import types
import zlib
from collections.abc import Iterable
from typing import Any

from llvmlite.ir import IRBuilder
from numba import types as numba_types
from numba.core import callconv, compiler_machinery, cpu, ir, lowering, typed_passes
from numba.core.typing.templates import Signature

from raenv.compiler.copying import format_source_line
from raenv.compiler.indexing import find_implementation

_POWER_ADVICE = (
    "an integer power has a negative exponent or exceeds 2**63, so it needs a float. Write the "
    "base as one, as in 2.0 ** -n"
)


class CompiledFault(Exception):
    """Its arguments are the cause, a key of the function's code, and an offset in that code.

    A line number would go stale in the cache, since adding a comment does not recompile.
    """

    def describe_fault(self, functions: Iterable[types.FunctionType]) -> str:
        """Return the cause, with its source line if it is in one of `functions`."""
        cause, key, offset = self.args
        for code in (function.__code__ for function in functions):
            if _compute_code_key(code) == key:
                line = next(line for _, end, line in code.co_lines() if offset < end and line)
                return f"In {code.co_name}, {cause}.\n{format_source_line(code.co_filename, line)}"
        return cause


def _compute_code_key(code: types.CodeType) -> int:
    return zlib.crc32(code.co_name.encode() + code.co_code)


def _is_power_out_of_range(base: int, exponent: int) -> bool:
    return exponent < 0 or abs(float(base)) ** exponent >= 2.0**63


class _LocatingCallConv(callconv.CPUCallConv):
    """Adds the source location to numba's IndexError."""

    def return_user_exc(
        self, builder: IRBuilder, exc: type, *arguments: object, **options: object
    ) -> None:
        lowerer = self.context.lowerer
        if exc is IndexError and len(arguments) == 1 and not options and builder is lowerer.builder:
            exc, arguments = CompiledFault, (("an index is out of bounds", *lowerer.location),)
        super().return_user_exc(builder, exc, *arguments, **options)


class _LocatingContext(cpu.CPUContext):
    @property
    def call_conv(self) -> _LocatingCallConv:
        return _LocatingCallConv(self)

    def get_function(self, fn: object, sig: Signature, _firstcall: bool = True) -> Any:
        return find_implementation(self, fn, sig) or super().get_function(fn, sig, _firstcall)


class _GuardedLower(lowering.Lower):
    def init(self) -> None:
        super().init()
        self._code = code = self.func_ir.func_id.code
        self._offsets = {line: start for start, _, line in reversed(list(code.co_lines()))}
        self.location = _compute_code_key(code), 0
        self.context.__class__ = _LocatingContext  # each function has its own copy of the context
        self.context.lowerer = self

    def lower_inst(self, inst: Any) -> None:
        # The lines of a function that numba inlines are attributed to its call site.
        if inst.loc.filename == self._code.co_filename and inst.loc.line in self._offsets:
            self.location = self.location[0], self._offsets[inst.loc.line]
        match inst:
            case ir.Assign(value=ir.Expr(op="binop" | "inplace_binop") as operation):
                if operation.fn in (operator.pow, operator.ipow):
                    self._insert_power_check(operation.lhs.name, operation.rhs.name)
        super().lower_inst(inst)

    def _insert_power_check(self, *names: str) -> None:
        if not all(isinstance(self.typeof(name), numba_types.Integer) for name in names):
            return
        integer_type = numba_types.int64
        values = [
            self.context.cast(self.builder, self.loadvar(name), self.typeof(name), integer_type)
            for name in names
        ]
        signature = numba_types.boolean(integer_type, integer_type)
        overflows = self.context.compile_internal(
            self.builder, _is_power_out_of_range, signature, values
        )
        with self.builder.if_then(overflows, likely=False):
            self.return_exception(CompiledFault, (_POWER_ADVICE, *self.location))


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class GuardedLowering(typed_passes.NativeLowering):
    _name = "guarded_lowering"

    @property
    def lowering_class(self) -> type:
        return _GuardedLower
