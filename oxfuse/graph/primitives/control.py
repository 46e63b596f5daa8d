"""The primitives that the core runs itself. No backend is offered one.

Each states the `types` of its results, in which the sizes that data decides are new `symbols`.
A body is a graph that stands alone. Its arguments are its own parameters, then the node's last
`captures` operands, then a carrier for each outer symbol in `sizes`.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

from oxfuse.errors import TypeRule
from oxfuse.graph.boxes import Form as Form
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import BOOL, INT64, Data, DType
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, primitive


class Region(Protocol):
    """A part of a model that can be built only once something is known of its operands."""

    def __call__(self, answer: Data | None, forms: Sequence[Form], /) -> Graph:
        """Its body, given the contents of the operand in question and the form of each box."""


def _check_scalar(x: Value, dtype: DType) -> None:
    if (x.dtype, x.shape) != (dtype, ()):
        raise TypeRule(f"expected a scalar of {dtype}, not {x}")


def _check_fit(given: Sequence[Value], taken: Sequence[Value]) -> None:
    if [(x.dtype, len(x.shape)) for x in given] != [(x.dtype, len(x.shape)) for x in taken]:
        raise TypeRule(f"a body that takes {list(taken)} is given {list(given)}")


@primitive(Kind.CORE, "branch")
def _branch(
    require: Require,
    condition: Value,
    *operands: Value,
    bodies: tuple[Graph, Graph],
    captures: int,
    sizes: Shape,
    types: tuple[Type, ...],
    symbols: tuple[str, ...],
) -> Sequence[Type]:
    _check_scalar(condition, BOOL)
    for body in bodies:
        _check_fit(operands, body.arguments[:captures])
        _check_fit(body.results, [Value(*each) for each in types])
    return types


@primitive(Kind.CORE, "loop")
def _loop(
    require: Require,
    count: Value,
    condition: Value,
    *operands: Value,
    bodies: tuple[Graph],
    captures: int,
    sizes: Shape,
    types: tuple[Type, ...],
    symbols: tuple[str, ...],
) -> Sequence[Type]:
    (body,) = bodies
    _check_scalar(count, INT64)
    _check_scalar(condition, BOOL)
    _check_fit([count, *operands], body.arguments[: len(body.arguments) - len(sizes)])
    carried = [condition, *operands[: len(operands) - captures]]
    _check_fit(body.results[: len(carried)], carried)
    return types


@primitive(Kind.CORE, "deferred")
def _deferred(
    require: Require, *operands: Value, region: Region, asks: bool, sizes: Shape, types: tuple[Type, ...]
) -> Sequence[Type]:
    return types


@primitive(Kind.CORE, "host")
def _host(
    require: Require,
    *operands: Value,
    function: Callable[..., Any],
    settings: tuple[Hashable, ...],
    types: tuple[Type],
    symbols: tuple[str, ...],
) -> Sequence[Type]:
    return types


@primitive(Kind.CORE, "random_key")
def _random_key(require: Require, *, position: tuple[int, ...], seed: float | None) -> Sequence[Type]:
    return [(INT64, ())]
