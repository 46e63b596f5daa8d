"""The primitives and their type rules. docs/backends.md says what each one computes.

A rule takes a `Require`, the operands and the attributes, and returns the type of each
result. Building and verifying run the same rule.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.dtypes import (
    BOOL,
    CASTABLE,
    FLOAT32,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    OBJECT,
    WIDE_FLOATS,
    DType,
)
from oxfuse.graph.model import Node, Value
from oxfuse.graph.sizes import Relation
from oxfuse.numerics._types import bit_width
from oxfuse.numerics.functions import FUNCTIONS

Type: TypeAlias = tuple[DType, Shape]
# require(left, relation, right, problem) raises now if it can, and otherwise leaves a guard.
Require: TypeAlias = Callable[[Dim, Relation, Dim, Callable[[], str]], None]
Rule: TypeAlias = Callable[..., Sequence[Type]]


class Kind(Enum):
    ELEMENTWISE = auto()
    REDUCTION = auto()
    SCAN = auto()
    PRODUCT = auto()
    VIEW = auto()
    """Picks elements by strides alone."""
    HOST = auto()
    """No arithmetic, so exact. The core runs it, even with `strict=True`, unless the backend does."""
    OTHER = auto()


@dataclass(frozen=True)
class Primitive:
    kind: Kind
    rule: Rule


PRIMITIVES: dict[str, Primitive] = {}


def primitive(kind: Kind, *names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        PRIMITIVES.update(dict.fromkeys(names, Primitive(kind, rule)))
        return rule

    return register


def kind_of(node: Node) -> Kind:
    return PRIMITIVES[node.op].kind


def stays_on_host(node: Node) -> bool:
    return kind_of(node) is Kind.HOST or any(x.dtype == OBJECT for x in (*node.inputs, *node.outputs))


def multiply_adds(node: Node) -> Dim:
    if kind_of(node) is not Kind.PRODUCT:
        return 0
    return dims.product(node.output.shape) * node.inputs[1].shape[-2]


def shared_dtype(operands: Sequence[Value], allowed: Collection[DType] | None = None) -> DType:
    dtype = operands[0].dtype
    if any(operand.dtype != dtype for operand in operands):
        raise TypeRule(f"operand types differ: {' and '.join(str(operand.dtype) for operand in operands)}")
    if allowed is not None and dtype not in allowed:
        raise TypeRule(f"operands of type {dtype} are not allowed")
    return dtype


def broadcast_shapes(require: Require, *shapes: Shape) -> Shape:
    if all(shape in (shapes[0], ()) for shape in shapes):
        return shapes[0]
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)):
        size: Dim = 1
        for other in sizes:
            size = dims.broadcast(size, other)
        for other in sizes:
            require(
                other, "stretches to", size, lambda: f"cannot broadcast {' with '.join(map(show, shapes))}"
            )
        result.append(size)
    return tuple(result)


def check_axes(x: Value, axes: Sequence[int]) -> None:
    if list(axes) != sorted(set(axes)) or not all(0 <= axis < len(x.shape) for axis in axes):
        raise InvalidAttribute(f"{list(axes)} are not distinct axes of a tensor of rank {len(x.shape)}")


def check_sizes(require: Require, shape: Shape) -> Shape:
    for size in shape:
        require(0, "is at most", size, lambda: f"the shape {show(shape)} has a negative size")
    return shape


def with_size(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _elementwise(
    names: Sequence[str], arity: int, allowed: Collection[DType] | None, gives: DType | None
) -> None:
    @primitive(Kind.ELEMENTWISE, *names)
    def rule(require: Require, *operands: Value) -> list[Type]:
        if len(operands) != arity:
            raise TypeRule(f"takes {arity} operands, not {len(operands)}")
        dtype = shared_dtype(operands, allowed)
        return [(dtype if gives is None else gives, broadcast_shapes(require, *(x.shape for x in operands)))]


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
    if not {x.dtype, dtype} <= CASTABLE:
        raise TypeRule(f"cannot cast {x.dtype} to {dtype}")
    return [(dtype, x.shape)]


@primitive(Kind.ELEMENTWISE, "bitcast")
def _bitcast(require: Require, x: Value, *, dtype: DType) -> list[Type]:
    if not {x.dtype, dtype} <= CASTABLE - {BOOL} or bit_width(x.dtype) != bit_width(dtype):
        raise TypeRule(f"cannot read the bits of {x.dtype} as {dtype}")
    return [(dtype, x.shape)]


def _reduction(names: Sequence[str], allowed: Collection[DType]) -> None:
    @primitive(Kind.REDUCTION, *names)
    def rule(require: Require, x: Value, *, axes: tuple[int, ...]) -> list[Type]:
        check_axes(x, axes)
        return [
            (shared_dtype([x], allowed), tuple(1 if i in axes else size for i, size in enumerate(x.shape)))
        ]


_reduction(["sum", "prod"], NUMBERS)
_reduction(["mean"], WIDE_FLOATS)
_reduction(["max", "min"], NUMBERS | {BOOL})


@primitive(Kind.REDUCTION, "argmax", "argmin")
def _arg_extreme(require: Require, x: Value, *, axis: int) -> list[Type]:
    shared_dtype([x], NUMBERS | {BOOL})
    check_axes(x, [axis])
    require(1, "is at most", x.shape[axis], lambda: f"axis {axis} of {show(x.shape)} is empty")
    return [(INT64, with_size(x.shape, axis, 1))]


@primitive(Kind.SCAN, "cumulative_sum", "cumulative_prod")
def _scan(require: Require, x: Value, *, axis: int) -> list[Type]:
    check_axes(x, [axis])
    return [(shared_dtype([x], NUMBERS), x.shape)]


@primitive(Kind.PRODUCT, "matmul")
def _matmul(require: Require, a: Value, b: Value) -> list[Type]:
    dtype = shared_dtype([a, b], NUMBERS)
    if min(len(a.shape), len(b.shape)) < 2:
        raise ShapeRule(f"operands need at least two axes: {show(a.shape)} x {show(b.shape)}")
    require(
        a.shape[-1],
        "equals",
        b.shape[-2],
        lambda: f"inner dimensions differ: {show(a.shape)} x {show(b.shape)}",
    )
    return [(dtype, (*broadcast_shapes(require, a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))]


@primitive(Kind.VIEW, "reshape")
def _reshape(require: Require, x: Value, *, shape: Shape) -> list[Type]:
    check_sizes(require, shape)
    require(
        dims.product(x.shape),
        "equals",
        dims.product(shape),
        lambda: f"cannot reshape {show(x.shape)} to {show(shape)}",
    )
    return [(x.dtype, shape)]


@primitive(Kind.VIEW, "transpose")
def _transpose(require: Require, x: Value, *, perm: tuple[int, ...]) -> list[Type]:
    if sorted(perm) != list(range(len(x.shape))):
        raise InvalidAttribute(f"{list(perm)} is not a permutation of the axes of {show(x.shape)}")
    return [(x.dtype, tuple(x.shape[axis] for axis in perm))]


@primitive(Kind.VIEW, "broadcast")
def _broadcast(require: Require, x: Value, *, shape: Shape) -> list[Type]:
    def problem() -> str:
        return f"cannot broadcast {show(x.shape)} to {show(shape)}"

    require(len(x.shape), "is at most", len(shape), problem)
    for have, want in zip(reversed(x.shape), reversed(check_sizes(require, shape))):
        require(have, "stretches to", want, problem)
    return [(x.dtype, shape)]


@primitive(Kind.VIEW, "slice")
def _slice(require: Require, x: Value, *, axis: int, start: Dim, step: Dim, size: Dim) -> list[Type]:
    check_axes(x, [axis])
    check_sizes(require, (size,))
    nonempty = dims.minimum(size, 1)
    for position in (start, start + (size - 1) * step):
        for slack in (position, x.shape[axis] - 1 - position):
            if not dims.at_most(0, slack):
                require(
                    0,
                    "is at most",
                    slack * nonempty,
                    lambda: f"a slice leaves axis {axis} of {show(x.shape)}",
                )
    return [(x.dtype, with_size(x.shape, axis, size))]


@primitive(Kind.OTHER, "concatenate")
def _concatenate(require: Require, first: Value, *others: Value, axis: int) -> list[Type]:
    def problem() -> str:
        return f"cannot join {' and '.join(show(x.shape) for x in (first, *others))} along axis {axis}"

    check_axes(first, [axis])
    shape = list(first.shape)
    for other in others:
        require(len(other.shape), "equals", len(shape), problem)
        for i, size in enumerate(other.shape):
            if i == axis:
                shape[i] += size
            else:
                require(size, "equals", shape[i], problem)
                shape[i] = size if isinstance(size, int) else shape[i]
    return [(shared_dtype([first, *others]), tuple(shape))]


@primitive(Kind.OTHER, "take")
def _take(require: Require, x: Value, indices: Value, *, axis: int) -> list[Type]:
    shared_dtype([indices], {INT32, INT64})
    check_axes(x, [axis])
    return [(x.dtype, with_size(x.shape, axis, *indices.shape))]


@primitive(Kind.OTHER, "iota")
def _iota(require: Require, *, size: Dim) -> list[Type]:
    return [(INT64, check_sizes(require, (size,)))]


@primitive(Kind.OTHER, "sizes")
def _sizes(require: Require, *, values: Shape) -> list[Type]:
    return [(INT64, (len(values),))]


@primitive(Kind.HOST, "measure")
def _measure(require: Require, x: Value, *, symbols: tuple[str]) -> list[Type]:
    shared_dtype([x], {INT64})
    require(len(x.shape), "equals", 0, lambda: f"a size must be a scalar, not {show(x.shape)}")
    return [carrier(symbols[0])]


def carrier(symbol: str) -> Type:
    """The type of an array with no elements, whose only use is to bring a symbol's value along."""
    return BOOL, (dims.symbol(symbol), 0)


def infer(
    op: str, inputs: Sequence[Value], attributes: Mapping[str, Any], require: Require
) -> Sequence[Type]:
    return PRIMITIVES[op].rule(require, *inputs, **attributes)
