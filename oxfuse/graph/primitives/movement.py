"""Primitives that move elements and compute none."""

from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.dtypes import (
    BOOL,
    INT32,
    INT64,
    NUMBERS,
)
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import (
    Kind,
    Require,
    Type,
    check_axes,
    check_sizes,
    primitive,
    shared_dtype,
    with_size,
)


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


# The types that each way of combining an element with its update takes.
_COMBINERS = {
    "copy": None,
    "add": NUMBERS,
    "multiply": NUMBERS,
    "maximum": NUMBERS | {BOOL},
    "minimum": NUMBERS | {BOOL},
}


@primitive(Kind.OTHER, "scatter")
def _scatter(require: Require, x: Value, indices: Value, updates: Value, *, combine: str) -> list[Type]:
    def problem() -> str:
        return f"updates {show(updates.shape)} do not fit indices {show(indices.shape)} into {show(x.shape)}"

    if combine not in _COMBINERS:
        raise InvalidAttribute(f"updates combine by one of {', '.join(_COMBINERS)}, not by {combine!r}")
    shared_dtype([indices], {INT32, INT64})
    check_axes(x, [0])
    wanted = (*indices.shape, *x.shape[1:])
    for have, want in zip((len(updates.shape), *updates.shape), (len(wanted), *wanted)):
        require(have, "equals", want, problem)
    return [(shared_dtype([x, updates], _COMBINERS[combine]), x.shape)]
