"""The rules of arithmetic, comparisons and casts."""

from collections.abc import Callable
from functools import partial

import numpy as np

from oxfuse.evidence.bounds import intervals
from oxfuse.evidence.bounds.arithmetic import Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure, limits_of
from oxfuse.evidence.bounds.intervals import Interval, point
from oxfuse.graph.dtypes import BOOL, FLOATS, SIGNED, WIDE_FLOATS, Data, DType
from oxfuse.numerics.casts import cast
from oxfuse.numerics.tables import ELEMENTWISE


def _basic(operation: Callable[..., Interval], arithmetic: Arithmetic, *operands: Enclosure) -> Enclosure:
    return arithmetic.result(operation(*(x.ends for x in operands)), operands[0].dtype)


def _product(a: Enclosure, b: Enclosure) -> Interval:
    return intervals.square(a.ends) if a is b else intervals.multiply(a.ends, b.ends)


def _multiply(arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    return arithmetic.result(_product(a, b), a.dtype)


def _fma(arithmetic: Arithmetic, a: Enclosure, b: Enclosure, c: Enclosure) -> Enclosure:
    product = arithmetic.rounded(_product(a, b), a.dtype) if arithmetic.any_order else _product(a, b)
    return arithmetic.result(intervals.add(product, c.ends), a.dtype)


def _divide(arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    quotient = intervals.divide(a.ends, b.ends)
    if a.dtype not in FLOATS:
        no_larger = Interval(np.where((a.lo < 0) | (b.lo < 0), -a.ends.magnitude, 0), a.ends.magnitude)
        quotient = intervals.chosen(b.ends.has_zero, no_larger, quotient.map(np.trunc))
    elif arithmetic.reciprocals:
        reciprocal = arithmetic.rounded(intervals.divide(point(1), b.ends), a.dtype)
        quotient = intervals.hull(quotient, intervals.multiply(a.ends, reciprocal))
    return arithmetic.result(quotient, a.dtype)


def _remainder(arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    times, limit = intervals.divide(a.ends, b.ends).map(np.trunc), b.ends.magnitude
    limit = limit if a.dtype in FLOATS else np.maximum(limit - (limit < 2**53), 0)
    rough = Interval(np.clip(a.lo, -limit, 0), np.clip(a.hi, 0, limit))
    fine = intervals.subtract(a.ends, intervals.multiply(times, b.ends))
    rest = intervals.chosen(times.lo == times.hi, fine, rough)
    if a.dtype in FLOATS:
        rest = rest.unless(b.ends.has_zero | np.isinf(a.ends.magnitude))
    return arithmetic.result(rest, a.dtype)


def _endwise(operation: Callable[..., Data], arithmetic: Arithmetic, *operands: Enclosure) -> Enclosure:
    """Of an exact operation that never decreases in any operand."""
    ends = (operation(*same_side) for same_side in zip(*(x.ends for x in operands)))
    return Enclosure.between(Interval(*ends), operands[0].dtype)


def _truth(surely: Data, surely_not: Data) -> Enclosure:
    return Enclosure.between(Interval(surely * 1.0, ~surely_not * 1.0), BOOL)


def _less(arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    return _truth(a.hi < b.lo, a.lo >= b.hi)


def _less_equal(arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    return _truth(a.hi <= b.lo, a.lo > b.hi)


def _equal(arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    same = ~np.isnan(a.lo) if a is b else (a.hi == b.lo) & (a.lo == b.hi)
    return _truth(same, (a.hi < b.lo) | (a.lo > b.hi))


def _where(arithmetic: Arithmetic, condition: Enclosure, a: Enclosure, b: Enclosure) -> Enclosure:
    otherwise = intervals.chosen(condition.hi == 0, b.ends, intervals.hull(a.ends, b.ends))
    return Enclosure.between(intervals.chosen(condition.lo == 1, a.ends, otherwise), a.dtype)


def _bitwise(name: str, arithmetic: Arithmetic, a: Enclosure, b: Enclosure) -> Enclosure:
    """Elements that are both known give a known one."""
    known = Enclosure.of(np.asarray(ELEMENTWISE[name](cast(a.lo, a.dtype), cast(b.lo, a.dtype))))
    rough = point(np.nan)
    if name == "bitwise_and":  # It only clears bits of an operand that is not negative.
        most = np.fmin(np.where(a.lo < 0, np.nan, a.hi), np.where(b.lo < 0, np.nan, b.hi))
        rough = Interval(0 * most, most)
    elif name == "bitwise_or" and a.dtype == BOOL:
        rough = Interval(np.maximum(a.lo, b.lo), np.maximum(a.hi, b.hi))
    return Enclosure.between(intervals.chosen((a.lo == a.hi) & (b.lo == b.hi), known.ends, rough), a.dtype)


def _cast(arithmetic: Arithmetic, x: Enclosure, *, dtype: DType) -> Enclosure:
    """In real numbers, a cast to a float changes nothing."""
    if dtype == BOOL:
        return _truth((x.lo > 0) | (x.hi < 0), x.ends.magnitude == 0)
    if dtype in FLOATS:
        if x.exact is not None and x.lo is x.hi:
            known = Enclosure.of(cast(x.exact, dtype))
            if np.array_equal(known.lo, x.lo, equal_nan=True):
                return Enclosure.of(cast(x.exact, dtype))
        return arithmetic.result(x.ends, dtype)
    if x.dtype in FLOATS:
        least, most = limits_of(dtype)
        return Enclosure.between(x.ends.map(lambda end: np.clip(np.trunc(end), least, float(most))), dtype)
    return Enclosure.between(x.ends, dtype)


def _bitcast(arithmetic: Arithmetic, x: Enclosure, *, dtype: DType) -> Enclosure:
    """A real number has no bits but its sign."""
    if x.dtype not in WIDE_FLOATS or dtype not in SIGNED:
        return Enclosure.unknown(x.shape, dtype)
    least, most = limits_of(dtype)
    lo = np.where(x.lo > 0, 0, np.where(x.hi < 0, float(least), np.nan))
    return Enclosure.between(
        Interval(lo, np.where(x.lo > 0, intervals.down(np.array(most + 1.0)), -1)), dtype
    )


RULES: dict[str, Callable[..., Enclosure]] = {
    **{name: partial(_basic, getattr(intervals, name)) for name in ("negative", "add", "subtract", "sqrt")},
    "abs": partial(_basic, intervals.absolute),
    "multiply": _multiply,
    "fma": _fma,
    "divide": _divide,
    "remainder": _remainder,
    **{name: partial(_endwise, ELEMENTWISE[name]) for name in ("floor", "ceil", "round")},
    "maximum": partial(_endwise, np.maximum),
    "minimum": partial(_endwise, np.minimum),
    "less": _less,
    "less_equal": _less_equal,
    "equal": _equal,
    "where": _where,
    **{
        name: partial(_bitwise, name)
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right")
    },
    "cast": _cast,
    "bitcast": _bitcast,
}
