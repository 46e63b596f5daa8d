"""The affine rule of each primitive that has one. Its result narrows that of the interval rule."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oxfuse.backends.reference.rules import RULES as REFERENCE
from oxfuse.evidence.bounds import functions, intervals, kernels
from oxfuse.evidence.bounds.arithmetic import Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.forms import Form, combined, symbols_of
from oxfuse.evidence.bounds.intervals import UNIT, Interval, add, divide, multiply, padded, point, subtract
from oxfuse.evidence.bounds.movement import VIEWS
from oxfuse.evidence.bounds.products import depth_of
from oxfuse.graph.dtypes import FLOATS, Data
from oxfuse.numerics import reductions

# The most coefficients of one tensor, and of all the tensors of a graph. Intervals go on alone after that.
MAX_COEFFICIENTS = 1 << 22
MAX_WORK = 1 << 27
# What the calls of one rule cost, however small its tensors are.
_MIN_WORK = 1 << 14
# So many multiply-adds take about as long as the work on one coefficient.
_MULTIPLY_ADDS = 256
_ZERO, _ONE = point(0), point(1)


class Operand(NamedTuple):
    ends: Interval
    form: Form
    exact: Data | None


class Step(NamedTuple):
    """A node, as its interval rule has left it."""

    arithmetic: Arithmetic
    result: Enclosure

    def rounded(self, form: Form) -> Form:
        return form.widened(self.arithmetic.half_ulp(self.result.ends.magnitude, self.result.dtype))

    def approximated(self, form: Form) -> Form:
        allowance = self.arithmetic.allowance(self.result.ends.magnitude, self.result.dtype)
        return self.rounded(form if allowance is None else form.widened(allowance))


def _linear(slopes: Sequence[float], step: Step, *operands: Operand) -> Form:
    form = combined(slopes, [x.form for x in operands], _ZERO)
    return step.rounded(form) if len(operands) > 1 else form


def _cast(step: Step, x: Operand, **_: Any) -> Form:
    return step.rounded(x.form)


def _multiply(step: Step, a: Operand, b: Operand) -> Form:
    """`a * b` is `q * a + p * b - p * q + (a - p) * (b - q)`, for any p and q."""
    (p, _), (q, _) = a.ends.centred(), b.ends.centred()
    left, right = subtract(a.ends, point(p)), subtract(b.ends, point(q))
    offset = subtract(
        intervals.square(left) if a is b else multiply(left, right), multiply(point(p), point(q))
    )
    return step.rounded(combined([q, p], [a.form, b.form], offset))


def _divide(step: Step, a: Operand, b: Operand) -> Form | None:
    """`a / b` is `s * a - t * b + q + (1 / b - s) * (a - q * b) + (t - s * q) * b`, for any q, s and t."""
    if step.arithmetic.reciprocals:
        return None
    s = point(1 / b.ends.centred()[0])
    q = point(a.ends.centred()[0] * s.lo)
    t = point(s.lo * q.lo)
    curve = multiply(subtract(divide(_ONE, b.ends), s), subtract(a.ends, multiply(q, b.ends)))
    offset = add(q, add(curve, multiply(subtract(t, multiply(s, q)), b.ends)))
    return step.rounded(combined([s.lo, -t.lo], [a.form, b.form], offset))


def _kink(d: Interval) -> tuple[Data, Interval]:
    """A slope, such that `1 - slope` is exact too, and what `max(d, 0)` has beyond `slope * d`."""
    slope = np.where(d.lo >= 0, 1, np.where(d.hi <= 0, 0, np.rint(d.hi / (d.hi - d.lo) * 2**30) / 2**30))
    gap = np.maximum(np.maximum(-slope * d.lo, (1 - slope) * d.hi), 0)
    return slope, Interval(np.zeros(()), padded(gap))


def _extreme(is_maximum: bool, step: Step, a: Operand, b: Operand) -> Form:
    difference = subtract(a.ends, b.ends)
    if len(a.form.symbols) and len(b.form.symbols):
        difference = intervals.narrowed(difference, combined([1, -1], [a.form, b.form], _ZERO).ends)
    slope, gap = _kink(difference)
    if is_maximum:
        return combined([slope, 1 - slope], [a.form, b.form], gap)
    return combined([1 - slope, slope], [a.form, b.form], intervals.negative(gap))


def _abs(step: Step, x: Operand) -> Form:
    slope, gap = _kink(x.ends)
    return combined([2 * slope - 1], [x.form], add(gap, gap))


def _where(step: Step, condition: Operand, a: Operand, b: Operand) -> Form:
    first = condition.ends.lo
    return _picked(lambda x, y: np.asarray(np.where(first, x, y)), a, b).widened(
        np.where(first == condition.ends.hi, 0, np.nan)
    )


_TWO_OVER_ROOT_PI = Interval(np.array(1.128379167095512), np.array(1.128379167095513))
# Each function's derivative, from the ranges of its argument and of its value.
_DERIVATIVES: dict[str, Callable[[Interval, Interval], Interval]] = {
    "sqrt": lambda x, y: divide(point(0.5), y),
    "exp": lambda x, y: y,
    "expm1": lambda x, y: add(y, _ONE),
    "log": lambda x, y: divide(_ONE, x),
    "log1p": lambda x, y: divide(_ONE, add(x, _ONE)),
    "sin": lambda x, y: functions.RANGES["cos"](x),
    "cos": lambda x, y: intervals.negative(functions.RANGES["sin"](x)),
    "atan": lambda x, y: divide(_ONE, add(intervals.square(x), _ONE)),
    "tanh": lambda x, y: subtract(_ONE, intervals.square(y)),
    "erf": lambda x, y: multiply(
        _TWO_OVER_ROOT_PI, functions.RANGES["exp"](intervals.negative(intervals.square(x)))
    ),
}


def _function(name: str, step: Step, x: Operand) -> Form:
    """By the mean value theorem, around the middle of the argument's range."""
    derivative, middle = _DERIVATIVES[name](x.ends, step.result.ends), point(x.ends.centred()[0])
    slope = point(derivative.centred()[0])
    value = intervals.sqrt(middle) if name == "sqrt" else functions.RANGES[name](middle)
    curve = multiply(subtract(derivative, slope), subtract(x.ends, middle))
    form = combined([slope.lo], [x.form], add(subtract(value, multiply(slope, middle)), curve))
    return step.rounded(form) if name == "sqrt" else step.approximated(form)


def _picked(move: Callable[..., Data], *operands: Operand) -> Form:
    """`move` only picks elements, so it is shown their numbers."""
    forms = [x.form for x in operands]
    starts = np.cumsum([0, *(form.centre.size for form in forms)])
    numbers = [start + np.arange(f.centre.size).reshape(f.centre.shape) for start, f in zip(starts, forms)]
    places, symbols = move(*numbers), symbols_of(forms)
    centre, rest = (np.concatenate(parts, None) for parts in zip(*((f.centre, f.rest) for f in forms)))
    coefficients = np.concatenate([form.on(symbols).reshape(-1, len(symbols)) for form in forms])
    return Form(np.asarray(centre[places]), np.asarray(rest[places]), coefficients[places], symbols)


def _view(op: str, step: Step, /, *operands: Operand, **attributes: Any) -> Form:
    return _picked(partial(REFERENCE[op], **attributes), *operands)


def _take(step: Step, x: Operand, indices: Operand, *, axis: int) -> Form | None:
    if indices.exact is None:
        return None
    return _picked(lambda numbers: REFERENCE["take"](numbers, indices.exact, axis=axis), x)


def _scatter(step: Step, x: Operand, indices: Operand, updates: Operand, *, combine: str) -> Form | None:
    if indices.exact is None or combine != "copy":
        return None
    return _picked(
        lambda old, new: REFERENCE["scatter"](old, indices.exact, new, combine=combine), x, updates
    )


def _extreme_along(is_maximum: bool, step: Step, x: Operand, *, axes: tuple[int, ...]) -> Form:
    """The element with the best worst case, and the most by which another may beat it."""

    def rows(array: Data) -> Data:
        return np.moveaxis(array, axes, range(-len(axes), 0)).reshape(*step.result.shape, -1)

    lo, hi = (x.ends if is_maximum else intervals.negative(x.ends)).map(rows)
    best = lo.argmax(-1, keepdims=True)
    rival = np.where(np.arange(lo.shape[-1]) == best, -np.inf, hi).max(-1)
    gap = Interval(np.zeros(()), padded(np.maximum(rival - lo.max(-1), 0)))
    winner = _picked(lambda numbers: np.take_along_axis(rows(numbers), best, -1)[..., 0], x)
    return combined([1], [winner], gap if is_maximum else intervals.negative(gap))


def _totals(total: Callable[[Data], Data], terms: int, step: Step, x: Operand, coefficients: Data) -> Form:
    """Of a sum, given those of its coefficients."""
    form = x.form
    rest = total(padded(form.rest + form.magnitude * ((terms + 2) * UNIT)))
    summed = Form(total(form.centre), padded(rest, terms + len(form.symbols)), coefficients, form.symbols)
    assert step.result.rounding is not None
    return step.rounded(summed.widened(step.result.rounding))


def _reduced(reduction: Callable[..., Data], step: Step, x: Operand, **where: Any) -> Form:
    total, axes = partial(reduction, **where), where.get("axes", [where.get("axis")])
    terms = math.prod(x.form.centre.shape[axis] for axis in axes)
    return _totals(total, terms, step, x, total(x.form.coefficients))


def _each_symbol(linear: Callable[[Data], Data], images: Form) -> Data:
    """Symbols go through a convolution or a pool as more images."""
    stacked = np.moveaxis(images.coefficients, -1, 0)
    results = linear(stacked.reshape(-1, *stacked.shape[2:]))
    return np.moveaxis(results.reshape(*stacked.shape[:2], *results.shape[1:]), 0, -1)


def _window_sum(step: Step, x: Operand, **settings: Any) -> Form:
    total = partial(kernels.primitive, "window_sum", **settings)
    return _totals(total, math.prod(settings["window"]), step, x, _each_symbol(total, x.form))


def _product(op: str, step: Step, a: Operand, b: Operand, **attributes: Any) -> Form:
    times, depth = partial(kernels.primitive, op, **attributes), depth_of(op, b.form.centre.shape)
    left, right = a.form, b.form if op == "matmul" else Form.of(b.ends)
    centre, symbols = times(left.centre, right.centre), symbols_of([left, right])
    coefficients = np.zeros((*centre.shape, len(symbols)))
    if len(left.symbols):
        if op == "matmul":
            found = times(right.centre.swapaxes(-1, -2)[..., None, :, :], left.coefficients)
        else:
            found = _each_symbol(lambda images: times(images, right.centre), left)
        coefficients[..., np.searchsorted(symbols, left.symbols)] = found
    if len(right.symbols):
        found = times(left.centre, right.coefficients.reshape(*right.centre.shape[:-1], -1))
        coefficients[..., np.searchsorted(symbols, right.symbols)] += found.reshape(*centre.shape, -1)
    # The share of each number by which the products above have been rounded.
    share = (depth + 2) * UNIT
    rest = times(padded(left.rest + left.magnitude * share), np.abs(right.centre))
    if b.exact is None:
        rest = rest + times(np.abs(left.centre), padded(right.rest + right.magnitude * share))
        rest = rest + times(left.radius, right.radius)
    assert step.result.rounding is not None
    rest = padded(rest + step.result.rounding, 2 * (depth + 1) * (len(symbols) + 4))
    return Form(centre, rest, coefficients, symbols)


_PRODUCTS = ("matmul", "convolve", "convolve_transposed")
# In these, several results or terms share an element's error.
_MIXING = {*_PRODUCTS, "take", "cumulative_sum", "window_sum"}
RULES: dict[str, Callable[..., Form | None]] = {
    "add": partial(_linear, (1, 1)),
    "subtract": partial(_linear, (1, -1)),
    "negative": partial(_linear, (-1,)),
    "cast": _cast,
    "multiply": _multiply,
    "divide": _divide,
    "maximum": partial(_extreme, True),
    "minimum": partial(_extreme, False),
    "abs": _abs,
    "where": _where,
    **{name: partial(_function, name) for name in _DERIVATIVES},
    "sigmoid": lambda step, x, steps: step.approximated(steps.form),
    **{op: partial(_view, op) for op in VIEWS},
    "take": _take,
    "scatter": _scatter,
    "max": partial(_extreme_along, True),
    "min": partial(_extreme_along, False),
    "sum": partial(_reduced, reductions.reduce_sum),
    "mean": partial(_reduced, reductions.reduce_mean),
    "cumulative_sum": partial(_reduced, reductions.cumulative_sum),
    "window_sum": _window_sum,
    **{op: partial(_product, op) for op in _PRODUCTS},
}


class Affine:
    """Hands out the symbols of one graph, and keeps its work within the limits."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self._arithmetic, self._next_symbol, self._work = arithmetic, 0, MAX_WORK

    def narrowed(
        self,
        result: Enclosure,
        op: str,
        operands: Sequence[Enclosure],
        attributes: Mapping[str, Any],
        shared: Collection[Enclosure],
    ) -> Enclosure:
        """`shared` are the operands that something else reads too."""
        if op not in RULES or result.dtype not in FLOATS or result.exact is not None or self._work <= 0:
            return result
        size = math.prod(result.shape)
        uncertain = [x for x in dict.fromkeys(operands) if x.exact is None and x.dtype in FLOATS]
        # A product leaves an exact operand without coefficients.
        sizes = [size, *(math.prod(x.shape) for x in (uncertain if op in _PRODUCTS else operands))]
        if not uncertain or 0 in sizes or not (room := MAX_COEFFICIENTS // (max(sizes) * len(uncertain))):
            return result
        for x in uncertain:
            if op in _MIXING or x in shared or math.prod(x.shape) < size:
                self._name_rest(x, room)
        if not any(x.form for x in uncertain):
            return result
        made = {
            x: Operand(x.ends, x.form.condensed(room) if x.form else Form.of(x.ends), x.exact)
            for x in operands
        }
        form = RULES[op](Step(self._arithmetic, result), *map(made.get, operands), **attributes)
        if form is None or not len(form.symbols):
            return result
        depth = depth_of(op, operands[1].shape) if op in _PRODUCTS else 0
        self._work -= _MIN_WORK + len(form.symbols) * (max(sizes) + size * depth // _MULTIPLY_ADDS)
        # A form knows nothing of overflow, so it holds only where the interval is finite.
        ends = intervals.chosen(result.bounded, intervals.narrowed(result.ends, form.ends), result.ends)
        narrower = Enclosure.between(ends, result.dtype)
        narrower.form = form.or_else(ends)
        return narrower

    def _name_rest(self, x: Enclosure, room: int) -> None:
        """Gives symbols to the errors that have none, unless far too few of them could have one."""
        form = x.form or Form.of(x.ends)
        if 0 < np.count_nonzero(form.rest > 0) <= 2 * room:
            x.form = form.condensed(room).named(self._next_symbol, room).condensed(room)
            self._next_symbol += room
