"""Primitives that find positions. Their results are indices, for `take` to follow."""

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, show
from oxfuse.graph.dtypes import BOOL, FLOAT32, INT64, NUMBERS, OBJECT
from oxfuse.graph.model import Value
from oxfuse.graph.primitives.registry import Kind, Require, Type, check_sizes, primitive, shared_dtype

_ORDERED = NUMBERS | {BOOL, OBJECT}


def check_rank(require: Require, x: Value, rank: int, what: str) -> None:
    require(len(x.shape), "equals", rank, lambda: f"{what} must have rank {rank}, not shape {show(x.shape)}")


@primitive(Kind.HOST, "argsort")
def _argsort(require: Require, keys: Value, *, count: Dim, descending: bool) -> list[Type]:
    shared_dtype([keys], _ORDERED)
    check_rank(require, keys, 3, "the keys")
    lines, size, _ = keys.shape
    require(count, "is at most", size, lambda: f"cannot take the first {count} of {size} elements")
    return [(INT64, check_sizes(require, (lines, count)))]


@primitive(Kind.HOST, "searchsorted")
def _searchsorted(require: Require, table: Value, x: Value, *, right: bool) -> list[Type]:
    shared_dtype([table, x], _ORDERED)
    check_rank(require, table, 1, "the sorted array")
    return [(INT64, x.shape)]


@primitive(Kind.HOST, "lookup")
def _lookup(require: Require, x: Value, keys: Value) -> list[Type]:
    shared_dtype([x, keys], _ORDERED)
    check_rank(require, keys, 1, "the keys")
    return [(INT64, x.shape)]


@primitive(Kind.HOST, "nonzero")
def _nonzero(require: Require, mask: Value, *, symbols: tuple[str]) -> list[Type]:
    shared_dtype([mask], {BOOL})
    check_rank(require, mask, 1, "the mask")
    return [(INT64, (dims.symbol(symbols[0]),))]


@primitive(Kind.HOST, "suppress")
def _suppress(
    require: Require,
    boxes: Value,
    scores: Value,
    eligible: Value,
    overlap: Value,
    most: Value,
    *,
    symbols: tuple[str],
) -> list[Type]:
    def problem() -> str:
        return f"boxes {show(boxes.shape)} do not fit scores {show(scores.shape)}"

    shared_dtype([boxes, scores, overlap], {FLOAT32})
    shared_dtype([eligible], {BOOL})
    shared_dtype([most], {INT64})
    for x, rank in ((boxes, 3), (scores, 3), (eligible, 3), (overlap, 0), (most, 0)):
        check_rank(require, x, rank, "an operand")
    images, _, count = scores.shape
    for have, want in zip((*boxes.shape, *eligible.shape), (images, count, 4, *scores.shape)):
        require(have, "equals", want, problem)
    return [(INT64, (dims.symbol(symbols[0]), 3))]
