"""Checking operands, and reading those that hold sizes, axes and other settings."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, show
from oxfuse.graph.dtypes import FLOAT32, INT64, INTEGERS, Data
from oxfuse.graph.limits import check_rank
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.questions import ask
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis

Choice = TypeVar("Choice")


def same_type(*operands: Array | None) -> None:
    """ONNX never promotes."""
    shared_dtype([x.value for x in operands if x is not None])


def fixed(x: Array, what: str) -> Data:
    """The contents of an operand that decides the structure of the graph, such as a rank.

    If they are known only at run time, each new value compiles the rest of the model again.
    """
    numbers = ops.known_numbers(x)
    return ask(x, what) if numbers is None else numbers


def fixed_ints(x: Array, what: str) -> list[int]:
    """One number, or one for each axis."""
    _check_integers(x, what)
    if isinstance(x.size, int) and x.size > 1:
        axis_count(x, what)
    return [] if x.size == 0 else [int(number) for number in fixed(x, what).flat]


def fixed_axes(x: Array | None, rank: int) -> tuple[int, ...]:
    """A set of axes, counted from the front. One may be listed twice."""
    listed = [] if x is None else fixed_ints(x, "axes")
    return tuple(dict.fromkeys(normal_axis(axis, rank) for axis in listed))


def fixed_size(size: Dim, what: str) -> int:
    return size if isinstance(size, int) else fixed_ints(ops.asarray([size]), what)[0]


def axis_count(x: Array, what: str) -> int:
    """The length of an operand that has an element for each axis."""
    count = fixed_size(x.size, f"the length of {what}")
    check_rank(ops.recorder().builder.limits, count)
    return count


def sizes(x: Array, what: str, signed: bool = False, count: int | None = None) -> list[Dim]:
    """The elements of an integer operand as dimensions. Those that depend on data become new symbols.

    Give their `count` unless there is one for each axis.
    """
    _check_integers(x, what)
    if (known := ops.known_dims(x)) is not None:
        return known
    count = axis_count(x, what) if count is None else count
    flat = ops.reshape(ops.astype(x, INT64), count)
    elements = [ops.reshape(ops.window(flat, 0, i, 1), ()) for i in range(count)]
    if not signed:
        return [ops.measure(element) for element in elements]
    # A symbol is never negative, so a signed number is the difference of two.
    clipped = [ops.clip(element, -dims.MAX_SIZE, dims.MAX_SIZE) for element in elements]
    halves = [(ops.maximum(element, 0), ops.maximum(-element, 0)) for element in clipped]
    return [ops.measure(above) - ops.measure(below) for above, below in halves]


def _check_integers(x: Array, what: str) -> None:
    if x.dtype not in INTEGERS:
        raise TypeRule(f"{what} must be integers, not {x.dtype}")


def chosen(choices: Mapping[str, Choice], name: str, what: str) -> Choice:
    if name not in choices:
        raise InvalidAttribute(f"{what} is one of {', '.join(choices)}, not {name!r}")
    return choices[name]


def check_shape(x: Array, what: str, *shapes: Sequence[Dim | None]) -> None:
    """x must have the one of these shapes that has its rank. None stands for any size."""
    wanted = " or ".join(show("?" if size is None else size for size in shape) for shape in shapes)
    problem = f"{what} must have the shape {wanted}, not {show(x.shape)}"
    shape = next((shape for shape in shapes if len(shape) == x.ndim), None)
    if shape is None:
        raise ShapeRule(problem)
    for have, want in zip(x.shape, shape):
        if want is not None:
            ops.require(have, "equals", want, lambda: problem)


def wide(x: Array) -> Array:
    """A narrow float as float32 (rule 10), for an operator that rounds several results itself."""
    return ops.astype(x, ops.result_type(x, FLOAT32))
