"""The rules of sums, products and extremes along axes, of pools and of sorts."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oxfuse.evidence.bounds import intervals, kernels
from oxfuse.evidence.bounds.arithmetic import Arithmetic, Format
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.intervals import UNIT, Interval, padded, point
from oxfuse.graph.dtypes import FLOATS, INT64, Data
from oxfuse.numerics import reductions


def summed(total: Callable[[Data], Data], terms: int, x: Interval, adder: Format) -> tuple[Interval, Data]:
    """Sums of so many terms, in any order, and the most that `adder` rounds them by.

    `total` computes them in float64. The error is at most `(terms - 1) * unit * sum(abs(x))` (Jeannerod and
    Rump, 2013). `x - share * abs(x)` never decreases, so each end needs only the magnitudes on its own side.
    """
    # A term may be an unrounded product, which counts as one more rounding.
    share = terms * adder.unit + (terms - 1) * UNIT
    sums, sizes = x.map(total), x.map(lambda end: total(np.abs(end)))
    underflow = terms * adder.tiny
    below, above = (np.where(size == 0, 0, padded(size * share + underflow, terms)) for size in sizes)
    lo, hi = (
        intervals.subtract(point(sums.lo), point(below)).lo,
        intervals.add(point(sums.hi), point(above)).hi,
    )
    lo = np.where(sums.lo == sizes.lo, np.maximum(lo, 0), lo)  # Underflow changes no sign.
    lo = np.where(sizes.lo + below >= adder.largest, -np.inf, lo)
    hi = np.where(sizes.hi + above >= adder.largest, np.inf, hi)
    unknown = ((lo == -np.inf) & (hi == np.inf)) | (share >= 1)
    largest = sizes.lo if x.lo is x.hi else total(x.magnitude)
    return Interval(lo, hi).unless(unknown), padded(largest * (terms * adder.unit) + underflow, terms)


def _sum(arithmetic: Arithmetic, x: Enclosure, *, axes: tuple[int, ...]) -> Enclosure:
    total, terms = partial(reductions.reduce_sum, axes=axes), math.prod(x.shape[axis] for axis in axes)
    sums, rounding = summed(total, terms, x.ends, arithmetic.accumulator(x.dtype))
    return arithmetic.result(sums, x.dtype, rounding)


def _mean(arithmetic: Arithmetic, x: Enclosure, *, axes: tuple[int, ...]) -> Enclosure:
    """The division, or a reciprocal and its product, count as two more terms."""
    total, terms = partial(reductions.reduce_sum, axes=axes), math.prod(x.shape[axis] for axis in axes)
    adder = arithmetic.accumulator(x.dtype)
    sums, rounding = summed(total, terms + 2, x.ends, adder)
    means = intervals.divide(sums, point(terms))
    # Terms that are divided first may each underflow, which changes no sign.
    underflow = np.asarray(terms * adder.tiny if arithmetic.any_order else 0.0)
    lo, hi = intervals.widened(means, underflow)
    lo = np.where((x.lo >= 0).all(axes, keepdims=True), np.maximum(lo, 0), lo)
    return arithmetic.result(Interval(lo, hi), x.dtype, padded(rounding / terms + underflow))


def _cumulative_sum(arithmetic: Arithmetic, x: Enclosure, *, axis: int) -> Enclosure:
    total = partial(reductions.cumulative_sum, axis=axis)
    sums, rounding = summed(total, x.shape[axis], x.ends, arithmetic.accumulator(x.dtype))
    return arithmetic.result(sums, x.dtype, rounding)


def _window_sum(arithmetic: Arithmetic, x: Enclosure, **settings: Any) -> Enclosure:
    total = partial(kernels.primitive, "window_sum", **settings)
    sums, rounding = summed(total, math.prod(settings["window"]), x.ends, arithmetic.format(x.dtype))
    return arithmetic.result(sums, x.dtype, rounding)


def _running_products(arithmetic: Arithmetic, x: Enclosure, factors: Interval) -> Interval:
    """Along the first axis, by doubling. No partial product, in any order, is larger than `growth`."""
    products, count, step = factors.map(np.array), len(factors.lo), 1
    products = Interval(products.lo, products.hi.copy())
    while step < count:
        later, earlier = (Interval(products.lo[s], products.hi[s]) for s in (np.s_[step:], np.s_[:-step]))
        products.lo[step:], products.hi[step:] = intervals.multiply(later, earlier)
        step *= 2
    unit, tiny, largest = arithmetic.accumulator(x.dtype)
    if not unit:
        return products
    # (1 + unit) ** count is below 1 + 2 * count * unit while that is below 2.
    growth = 2 * padded(reductions.cumulative_prod(np.maximum(factors.magnitude, 1), 0), count)
    error = padded(products.magnitude * (2 * count * unit) + growth * (count * tiny))
    return intervals.widened(products, error).unless(~(growth < largest) | (2 * count * unit >= 1))


def _cumulative_prod(arithmetic: Arithmetic, x: Enclosure, *, axis: int) -> Enclosure:
    products = _running_products(arithmetic, x, x.ends.map(lambda end: np.moveaxis(end, axis, 0)))
    return arithmetic.result(products.map(lambda end: np.moveaxis(end, 0, axis)), x.dtype)


def _prod(arithmetic: Arithmetic, x: Enclosure, *, axes: tuple[int, ...]) -> Enclosure:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    factors = x.ends.map(lambda end: np.moveaxis(end, axes, range(len(axes))).reshape(-1, *shape))
    return arithmetic.result(_running_products(arithmetic, x, factors).map(lambda end: end[-1]), x.dtype)


def _extreme(pick: Callable[..., Data], arithmetic: Arithmetic, x: Enclosure, **settings: Any) -> Enclosure:
    return Enclosure.between(x.ends.map(partial(pick, **settings)), x.dtype)


def _first_largest(x: Interval, axis: int, is_float: bool) -> Enclosure:
    """From the first to the last element that may win. Ends do not tell the zeros apart."""
    lo, hi = x.map(lambda end: np.moveaxis(end, axis, -1))
    known = np.where(np.isnan(lo), -np.inf, lo)
    floor, positions = known.max(-1, keepdims=True), np.arange(lo.shape[-1])
    wins_a_tie = (positions <= known.argmax(-1, keepdims=True)) | ((floor == 0) & is_float)
    may_win = np.isnan(hi) | (hi > floor) | ((hi == floor) & wins_a_tie)
    first, last = may_win.argmax(-1), positions[-1] - may_win[..., ::-1].argmax(-1)
    return Enclosure.between(Interval(first, last).map(lambda i: np.expand_dims(i * 1.0, axis)), INT64)


def _argsort(arithmetic: Arithmetic, keys: Enclosure, *, count: int, descending: bool) -> Enclosure:
    """A position is certain where its first key lies apart from those of all the others."""
    lines, size, width = keys.shape
    if not (count and width):
        return Enclosure.unknown((lines, count), INT64)
    lo, hi = (intervals.negative(keys.ends) if descending else keys.ends).map(lambda end: end[..., 0])
    order = np.argsort(lo, axis=1, kind="stable")
    lo, hi = np.take_along_axis(lo, order, 1), np.take_along_axis(hi, order, 1)
    apart = np.pad(np.maximum.accumulate(hi, 1)[:, :-1] < lo[:, 1:], [(0, 0), (1, 1)], constant_values=True)
    certain = (apart[:, :-1] & apart[:, 1:] & ~np.isnan(lo).any(1, keepdims=True))[:, :count]
    ends = intervals.chosen(certain, point(order[:, :count]), Interval(np.zeros(()), np.array(size - 1.0)))
    return Enclosure.between(ends, INT64)


RULES: dict[str, Callable[..., Enclosure]] = {
    "sum": _sum,
    "mean": _mean,
    "cumulative_sum": _cumulative_sum,
    "window_sum": _window_sum,
    "prod": _prod,
    "cumulative_prod": _cumulative_prod,
    "max": partial(_extreme, reductions.reduce_max),
    "min": partial(_extreme, reductions.reduce_min),
    "window_max": partial(_extreme, partial(kernels.primitive, "window_max")),
    "argsort": _argsort,
    "argmax": lambda arithmetic, x, axis: _first_largest(x.ends, axis, x.dtype in FLOATS),
    "argmin": lambda arithmetic, x, axis: _first_largest(intervals.negative(x.ends), axis, x.dtype in FLOATS),
}
