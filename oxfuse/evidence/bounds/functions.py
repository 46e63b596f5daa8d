"""The rules of exp, sin and the like, and of powers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from oxfuse.evidence.bounds import intervals, kernels
from oxfuse.evidence.bounds.arithmetic import Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.intervals import TINY, UNIT, Interval, point
from oxfuse.graph.dtypes import Data

_LARGEST = np.finfo(np.float64).max
# Twice the 2 ulp of rule 7, so that adding it may round.
_ERROR = 8 * UNIT
# The values of those that are limited.
_RANGES = {
    "exp": (0, math.inf),
    "expm1": (-1, math.inf),
    "cosh": (1, math.inf),
    **dict.fromkeys(["acos", "acosh"], (0, math.inf)),
    **dict.fromkeys(["sin", "cos", "tanh", "erf"], (-1, 1)),
}


def _at(name: str, x: Data) -> Interval:
    y = kernels.function(name, x)
    # Such as exp(0), log(1) and tanh(inf).
    exact = ((x == 0) | (np.abs(x) == 1) | np.isinf(x)) & ((y == 0) | (np.abs(y) == 1) | np.isinf(y))
    error = np.where(exact, 0, np.minimum(np.abs(y), _LARGEST) * _ERROR + 4 * TINY)
    finite = np.where(exact, y, np.clip(y, -_LARGEST, _LARGEST))
    least, most = _RANGES.get(name, (-math.inf, math.inf))
    return Interval(np.maximum(finite - error, least), np.minimum(finite + error, most))


def _at_ends(name: str, x: Interval) -> tuple[Interval, Interval]:
    first = _at(name, x.lo)
    return first, first if x.lo is x.hi else _at(name, x.hi)


def _monotonic(name: str, x: Interval) -> Interval:
    """Each domain is an interval, so an argument that leaves it does so at an end, which gives NaN."""
    return intervals.hull(*_at_ends(name, x))


def _crossings(name: str, x: Interval) -> tuple[Data, Data]:
    """Where sin or cos may fall through zero, and where it may rise. Its zeros are more than 3 apart."""
    first, last = _at_ends(name, x)
    wide, moves = ~(x.hi - x.lo < 3), x.lo != x.hi
    falls, rises = (first.hi >= 0) & (last.lo <= 0), (first.lo <= 0) & (last.hi >= 0)
    return wide | (moves & falls), wide | (moves & rises)


def _wave(name: str, x: Interval) -> Interval:
    if name == "sin":
        peak, trough = _crossings("cos", x)
    else:
        trough, peak = _crossings("sin", x)
    lo, hi = _monotonic(name, x)
    return Interval(np.where(trough, -1.0, lo), np.where(peak, 1.0, hi)).unless(~np.isfinite(x.magnitude))


def _tan(x: Interval) -> Interval:
    return _monotonic("tan", x).unless(np.logical_or(*_crossings("cos", x)))


_MONOTONIC = "exp expm1 log log1p log2 asin acos atan sinh tanh asinh acosh atanh erf"
RANGES: dict[str, Callable[[Interval], Interval]] = {
    **{name: partial(_monotonic, name) for name in _MONOTONIC.split()},
    "sin": partial(_wave, "sin"),
    "cos": partial(_wave, "cos"),
    "tan": _tan,
    "cosh": lambda x: _monotonic("cosh", intervals.absolute(x)),
}


def _with_allowance(arithmetic: Arithmetic, y: Interval, like: Enclosure, least: Data | float) -> Enclosure:
    """The true values `y` of a function, as a library may compute them."""
    below, above = (arithmetic.allowance(np.abs(end), like.dtype) for end in y)
    if below is not None and above is not None:
        lo, hi = intervals.widened(point(y.lo), below).lo, intervals.widened(point(y.hi), above).hi
        largest = arithmetic.format(like.dtype).largest
        lo, hi = np.minimum(np.maximum(lo, least), largest), np.maximum(hi, -largest)
        y = Interval(np.where(lo < -largest, -np.inf, lo), np.where(hi > largest, np.inf, hi))
    return arithmetic.result(y, like.dtype)


def _rule(name: str, arithmetic: Arithmetic, x: Enclosure) -> Enclosure:
    never_negative = name in _RANGES and _RANGES[name][0] >= 0
    return _with_allowance(arithmetic, RANGES[name](x.ends), x, 0 if never_negative else -np.inf)


def _pow(arithmetic: Arithmetic, base: Enclosure, exponent: Enclosure) -> Enclosure:
    """A base that may be negative needs an exponent that is known, and whole."""
    x, y = base.ends, exponent.ends
    size = RANGES["exp"](intervals.multiply(y, RANGES["log"](intervals.absolute(x))))
    size = intervals.chosen(y.magnitude == 0, point(1), size)
    if arithmetic.rounds:  # Rule 8 computes it in float64 first.
        size = Interval(np.maximum(size.lo * (1 - _ERROR) - 4 * TINY, 0), intervals.padded(size.hi))
    is_whole = (y.lo == y.hi) & (np.floor(y.lo) == y.lo) & np.isfinite(y.lo)
    flipped = intervals.negative(size)
    odd = intervals.chosen(x.hi < 0, flipped, intervals.hull(size, flipped))
    power = intervals.chosen((x.lo < 0) & (np.floor(y.lo / 2) != y.lo / 2), odd, size)
    power = power.unless(((x.lo < 0) & ~is_whole) | (x.has_zero & (y.lo < 0)))
    return _with_allowance(arithmetic, power, base, np.where(power.lo >= 0, 0, -np.inf))


def _sigmoid(arithmetic: Arithmetic, x: Enclosure, steps: Enclosure) -> Enclosure:
    """What the steps of its definition give, or a library's function."""
    if not (arithmetic.rounds and arithmetic.function_ulps):
        return steps
    true = intervals.divide(point(1), intervals.add(point(1), RANGES["exp"](intervals.negative(x.ends))))
    lo, hi = _with_allowance(arithmetic, true, x, 0).ends
    return Enclosure.between(intervals.hull(Interval(lo, np.minimum(hi, 1)), steps.ends), x.dtype)


RULES: dict[str, Callable[..., Enclosure]] = {
    **{name: partial(_rule, name) for name in RANGES},
    "pow": _pow,
    "sigmoid": _sigmoid,
}
