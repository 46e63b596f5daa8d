"""Primitives that treat each element alone."""

from collections.abc import Collection, Sequence

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import (
    BOOL,
    CASTABLE,
    FLOAT32,
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    DType,
)
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, broadcast_shapes, primitive, shared_dtype
from oxfuse.numerics._types import bit_width
from oxfuse.numerics.functions import FUNCTIONS


def _elementwise(
    names: Sequence[str], arity: int, allowed: Collection[DType] | None, gives: DType | None
) -> None:
    @primitive(Kind.ELEMENTWISE, *names)
    def rule(require: Require, *operands: Value) -> list[Type]:
        if len(operands) != arity:
            raise TypeRule(f"takes {arity} operands, not {len(operands)}")
        dtype = shared_dtype(operands, allowed)
        return [(dtype if gives is None else gives, broadcast_shapes(require, *[x.shape for x in operands]))]


_elementwise(["negative", "abs"], 1, NUMBERS, None)
_elementwise(["sqrt", "floor", "ceil", "round"], 1, WIDE_FLOATS, None)
_elementwise(FUNCTIONS, 1, {FLOAT32}, None)
_elementwise(["add", "subtract", "multiply", "divide", "remainder"], 2, NUMBERS, None)
_elementwise(["maximum", "minimum"], 2, NUMBERS | {BOOL}, None)
_elementwise(["bitwise_and", "bitwise_or", "bitwise_xor"], 2, INTEGERS | {BOOL}, None)
_elementwise(["shift_left", "shift_right"], 2, INTEGERS, None)
_elementwise(["equal"], 2, None, BOOL)
_elementwise(["less", "less_equal"], 2, NUMBERS | {BOOL}, BOOL)
_elementwise(["fma"], 3, WIDE_FLOATS, None)


@primitive(Kind.ELEMENTWISE, "where")
def _where(require: Require, condition: Value, yes: Value, no: Value) -> list[Type]:
    shared_dtype([condition], {BOOL})
    return [(shared_dtype([yes, no]), broadcast_shapes(require, condition.shape, yes.shape, no.shape))]


@primitive(Kind.ELEMENTWISE, "cast")
def _cast(require: Require, x: Value, *, dtype: DType) -> list[Type]:
    if x.dtype not in CASTABLE or dtype not in CASTABLE:
        raise TypeRule(f"cannot cast {x.dtype} to {dtype}")
    return [(dtype, x.shape)]


@primitive(Kind.ELEMENTWISE, "bitcast")
def _bitcast(require: Require, x: Value, *, dtype: DType) -> list[Type]:
    if not {x.dtype, dtype} <= CASTABLE - {BOOL} or bit_width(x.dtype) != bit_width(dtype):
        raise TypeRule(f"cannot read the bits of {x.dtype} as {dtype}")
    return [(dtype, x.shape)]
