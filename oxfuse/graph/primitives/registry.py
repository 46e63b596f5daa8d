"""The table of primitives, and what their type rules share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeAlias

from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.dtypes import (
    OBJECT,
    DType,
)
from oxfuse.graph.model import Node, Value
from oxfuse.graph.sizes import Relation

Type: TypeAlias = tuple[DType, Shape]
# require(left, relation, right, problem) raises now if it can, and otherwise leaves a guard.
Require: TypeAlias = Callable[[Dim, Relation, Dim, Callable[[], str]], None]
Rule: TypeAlias = Callable[..., Sequence[Type]]


class Kind(Enum):
    ELEMENTWISE = auto()
    REDUCTION = auto()
    SCAN = auto()
    PRODUCT = auto()
    POOL = auto()
    VIEW = auto()
    """Picks elements by strides alone."""
    HOST = auto()
    """No arithmetic, so exact. The core runs it, even with `strict=True`, unless the backend does."""
    CORE = auto()
    """Control flow and boxes. The core always runs it, and no pass folds or merges it."""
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
    right = node.inputs[1].shape
    return dims.product((*node.output.shape, *(right[:-1] if node.op == "convolve" else right[-2:-1])))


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


def infer(
    op: str, inputs: Sequence[Value], attributes: Mapping[str, Any], require: Require
) -> Sequence[Type]:
    return PRIMITIVES[op].rule(require, *inputs, **attributes)
