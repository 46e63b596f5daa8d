"""The rule of matrix products and convolutions. It holds in any order, with or without fma."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oxfuse.evidence.bounds import intervals, kernels
from oxfuse.evidence.bounds.arithmetic import Arithmetic, Format
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.intervals import TINY, UNIT, padded, point
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT32, Data


def depth_of(op: str, right: tuple[int, ...]) -> int:
    """The number of terms in each result, from the shape of the second operand."""
    return right[-2] if op == "matmul" else math.prod(right[:-1])


def _centred(x: Enclosure) -> tuple[Data, Data | None]:
    if x.lo is x.hi and np.isfinite(x.lo).all():
        return x.lo, None
    return x.ends.centred()


def _rounding(size: Data, total: Data, terms: Data, adder: Format) -> Data:
    """The error of a dot product of so many terms but zeros, whose magnitudes add up to `size`.

    Each product is rounded at most once, and so is each of the partial sums. None of those is beyond the
    sum of the terms of one sign, and the errors so far.
    """
    unit, tiny, largest = adder
    plain = padded(terms * unit * size + terms * tiny)  # Twice this is enough while the terms are few.
    peak = padded((size + np.minimum(total, size)) / 2 + 2 * plain)
    half_ulp = intervals.leading_power(peak) * unit
    fine = padded(unit * size + (terms - 1) * half_ulp + terms * tiny)
    return np.where((peak < largest) & (terms * unit < 0.25), fine, np.nan)


def _product(op: str, arithmetic: Arithmetic, a: Enclosure, b: Enclosure, **attributes: Any) -> Enclosure:
    times, depth = partial(kernels.primitive, op, **attributes), depth_of(op, b.shape)
    (left, left_radius), (right, right_radius) = _centred(a), _centred(b)
    left_size, right_size = np.abs(left), np.abs(right)
    middle, size = times(left, right), times(left_size, right_size)
    spread = np.zeros(())
    if right_radius is not None:
        spread = times(left_size, right_radius)
        right_size = right_size + right_radius
    if left_radius is not None:
        spread = spread + times(left_radius, right_size)
        left_size = left_size + left_radius
    counter = FLOAT32 if depth < 2**24 else FLOAT64
    terms = times((left_size != 0).astype(counter), (right_size != 0).astype(counter)).astype(FLOAT64)
    radius = padded(spread + size * (terms * UNIT) + 2 * terms * TINY, depth + 4)
    rounding = np.zeros(())
    if (adder := arithmetic.format(a.dtype)).unit:
        rounding = _rounding(padded(size + spread, 3 * depth + 4), np.abs(middle) + radius, terms, adder)
    ends = intervals.widened(point(middle), np.where(terms == 0, 0, intervals.up(radius + rounding)))
    return Enclosure.between(ends.unless(~np.isfinite(ends.magnitude)), a.dtype, rounding)


def _less(x: Enclosure, zero: Enclosure | None = None) -> Enclosure:
    return Enclosure.between(intervals.subtract(x.ends, zero.ends) if zero else x.ends, INT32)


def _convolve_bytes(
    arithmetic: Arithmetic, x: Enclosure, w: Enclosure, *zeros: Enclosure, pads: Any, **settings: Any
) -> Enclosure:
    axes = zip(
        x.shape[1:-1], w.shape, settings["strides"], settings["dilations"], pads, pads[len(pads) // 2 :]
    )
    sizes = tuple((n + a + b - (taps - 1) * gap - 1) // stride + 1 for n, taps, stride, gap, a, b in axes)
    starts = tuple(-pad for pad in pads[: len(sizes)])
    operands = map(_less, (x, w), zeros)
    return _product("convolve", arithmetic, *operands, sizes=sizes, starts=starts, **settings)


RULES: dict[str, Callable[..., Enclosure]] = {
    **{op: partial(_product, op) for op in ("matmul", "convolve", "convolve_transposed")},
    "matmul_bytes": lambda arithmetic, a, b: _product("matmul", arithmetic, _less(a), _less(b)),
    "convolve_bytes": _convolve_bytes,
}
