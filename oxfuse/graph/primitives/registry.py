"""The table of primitives, and what their type rules share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache, reduce
from typing import Any, TypeAlias

from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.dtypes import OBJECT, DType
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
    COMPLEX = auto()
    """Joins or parts complex numbers, element by element. A pass removes it, so no backend is offered one."""
    FACTORIZATION = auto()
    """Of matrices. A backend that lacks one gets the loops that define it."""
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
    return kind_of(node) is Kind.HOST or OBJECT in [x.dtype for x in node.inputs + node.outputs]


def multiply_adds(node: Node) -> Dim:
    if kind_of(node) is not Kind.PRODUCT:
        return 0
    right = node.inputs[1].shape
    if node.op == "attend":
        return dims.product((*node.output.shape[:-1], right[-2])) * (right[-1] + node.output.shape[-1])
    return dims.product((*node.output.shape, *(right[:-1] if "groups" in node.attributes else right[-2:-1])))


def work_of(node: Node) -> Dim:
    """The operations of a node whose time the sizes of its tensors do not bound."""
    if kind_of(node) is Kind.POOL:
        return dims.product((*node.output.shape, *node.attributes["window"]))
    if kind_of(node) is Kind.FACTORIZATION:
        return dims.product((*node.inputs[0].shape, dims.minimum(*node.inputs[0].shape[2:])))
    if node.op == "tree_votes":
        return dims.product((node.output.shape[0], len(node.attributes["forest"].roots)))
    return multiply_adds(node)


def can_precompute(node: Node) -> bool:
    """Not the core's, nor one that can take any time or memory on a few elements."""
    unbounded = "string_concat", "string_match", "count_ngrams", "tree_votes"
    return kind_of(node) not in (Kind.CORE, Kind.POOL, Kind.FACTORIZATION) and node.op not in unbounded


def shared_dtype(operands: Sequence[Value], allowed: Collection[DType] | None = None) -> DType:
    dtype = operands[0].dtype
    for operand in operands:
        if operand.dtype != dtype:
            raise TypeRule(f"operand types differ: {' and '.join(str(x.dtype) for x in operands)}")
    if allowed is not None and dtype not in allowed:
        raise TypeRule(f"operands of type {dtype} are not allowed")
    return dtype


def broadcast_shapes(require: Require, *shapes: Shape) -> Shape:
    result, doubts = _broadcast(shapes)
    for size, whole in doubts:
        require(size, "stretches to", whole, lambda: f"cannot broadcast {' with '.join(map(show, shapes))}")
    return result


@lru_cache(maxsize=4096)
def _broadcast(shapes: tuple[Shape, ...]) -> tuple[Shape, tuple[tuple[Dim, Dim], ...]]:
    """The common shape, and each size that is not plainly 1 or the common one."""
    rank = max(map(len, shapes))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    result = tuple(reduce(dims.broadcast, sizes) for sizes in axes)
    pairs = ((size, whole) for sizes, whole in zip(axes, result) for size in sizes)
    return result, tuple((size, whole) for size, whole in pairs if size not in (1, whole))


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
