"""The rules of views, gathers and scatters, whose indices may be uncertain."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oxfuse.backends.reference.rules import RULES as REFERENCE
from oxfuse.evidence.bounds import intervals
from oxfuse.evidence.bounds.arithmetic import Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.intervals import Interval
from oxfuse.evidence.bounds.reductions import summed
from oxfuse.graph.dtypes import INT64, Data

VIEWS = ("reshape", "transpose", "broadcast", "slice", "concatenate")
# An index with more possible values than this stands for its whole axis.
_MAX_CHOICES = 16


def _moved(op: str, arithmetic: Arithmetic, *operands: Enclosure, **attributes: Any) -> Enclosure:
    ends = (REFERENCE[op](*same_side, **attributes) for same_side in zip(*(x.ends for x in operands)))
    return Enclosure.between(Interval(*ends), operands[0].dtype)


def _across(x: Interval, axes: tuple[int, ...]) -> Interval:
    return Interval(x.lo.min(axes), x.hi.max(axes))


def _take(arithmetic: Arithmetic, x: Enclosure, indices: Enclosure, *, axis: int) -> Enclosure:
    """An index out of range gives no result, so there is none to enclose."""

    def at(positions: Data) -> Interval:
        return x.ends.map(lambda end: REFERENCE["take"](end, positions, axis=axis))

    if indices.exact is not None:
        return Enclosure.between(at(indices.exact), x.dtype)
    first, last = indices.ends.map(lambda end: np.clip(end, -x.shape[axis], x.shape[axis] - 1).astype(INT64))
    found, many = at(first), np.asarray(last - first >= _MAX_CHOICES)
    for step in range(1, int(np.max(last - first, initial=0, where=~many)) + 1):
        found = intervals.hull(found, at(np.asarray(np.minimum(first + step, last))))
    if many.any():
        spread = tuple(range(axis, axis + many.ndim))
        whole = _across(x.ends, (axis,)).map(lambda end: np.expand_dims(end, spread))
        found = intervals.chosen(many.reshape(many.shape + (1,) * (len(x.shape) - axis - 1)), whole, found)
    return Enclosure.between(found, x.dtype)


def _scatter(
    arithmetic: Arithmetic, x: Enclosure, indices: Enclosure, updates: Enclosure, *, combine: str
) -> Enclosure:
    rows, count = indices.exact, x.shape[0]
    if combine == "multiply" or (rows is None and combine == "add"):
        return Enclosure.unknown(x.shape, x.dtype)
    if rows is None:
        any_update = _across(updates.ends, tuple(range(len(indices.shape))))
        return Enclosure.between(intervals.hull(x.ends, any_update), x.dtype)

    def scattered(both: Data) -> Data:
        return np.asarray(REFERENCE["scatter"](both[:count], rows, both[count:], combine=combine))

    flat = updates.ends.map(lambda end: end.reshape(rows.size, *x.shape[1:]))
    joined = Interval(*map(np.concatenate, zip(x.ends, flat)))
    if combine != "add":
        return Enclosure.between(joined.map(scattered), x.dtype)
    terms = 1 + int(np.bincount(rows.ravel() % count).max(initial=0))
    return arithmetic.result(summed(scattered, terms, joined, arithmetic.format(x.dtype))[0], x.dtype)


RULES: dict[str, Callable[..., Enclosure]] = {
    **{op: partial(_moved, op) for op in VIEWS},
    "take": _take,
    "scatter": _scatter,
}
