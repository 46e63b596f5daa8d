"""Every enclosure holds the exact result, and every rounded one. Case N is always the same one."""

import math
import operator
from fractions import Fraction
from functools import partial, reduce

import mpmath
import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.backends.reference.rules import RULES
from oxfuse.evidence.bounds import (
    ANY_ORDER,
    CONTRACT,
    REAL,
    Arithmetic,
    Enclosure,
    affine,
    enclose,
    forms,
    functions,
    intervals,
    products,
    reductions,
)
from oxfuse.evidence.bounds.intervals import Interval
from oxfuse.graph.dtypes import CASTABLE, COMPLEX, FLOATS
from oxfuse.numerics._types import as_pairs
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.numerics.mode import ieee_mode
from oxfuse.testing.fuzz.recipes import numbered_recipe, random_case

SHAPE = (3, 3)
MP = mpmath.MPContext()
MP.prec = 300

STEPS = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b.T,
    "cancel": lambda a, b: (a + b) - a,
    "multiply": lambda a, b: a * b,
    "square": lambda a, b: a * a - a,
    "divide": lambda a, b: a / b[0],
    "fma": lambda a, b: ox.ops.fma(a, b, -a),
    "remainder": lambda a, b: ox.ops.emit("remainder", a, b),
    "sqrt": lambda a, b: ox.sqrt(abs(a)),
    "relu": lambda a, b: ox.maximum(a, 0) - a / 2,
    "extremes": lambda a, b: ox.maximum(a, b) + ox.minimum(a, -b),
    "whole": lambda a, b: ox.floor(a) + ox.round(b) - ox.ceil(a),
    "where": lambda a, b: ox.where((a < b) | (a == b.T), a, -b),
    "matmul": lambda a, b: a @ b,
    "layer": lambda a, b: ox.maximum(a @ ox.asarray(WEIGHTS, dtype=a.dtype) + b[0], 0),
    "sum": lambda a, b: ox.sum(a, axis=0) - b,
    "mean": lambda a, b: a - ox.mean(a, axis=1, keepdims=True),
    "scan": lambda a, b: ox.cumulative_sum(a, axis=1),
    "prod": lambda a, b: ox.cumulative_prod(a, axis=0) + ox.prod(b, axis=1),
    "max": lambda a, b: a - ox.max(a, axis=1, keepdims=True) + ox.min(b),
    "gather": lambda a, b: ox.take(a, ox.argmax(b, axis=0), axis=0),
    "join": lambda a, b: ox.concat([a[1:], b[:1]]) + a,
    "half": lambda a, b: ox.astype(ox.astype(a, "float16"), a.dtype) - a,
    "integer": lambda a, b: ox.astype(ox.astype(a, "int8") * 3 + ox.astype(b, "int8"), a.dtype),
}
WEIGHTS = np.array([[0.7, -1.3, 0], [1.1, 0.3, -0.9], [-0.6, 0.8, 1.7]])
# Those of float64 are composites, which the exact evaluation below would take apart.
LIBRARY = {name: lambda a, b, name=name: ox.ops.emit(name, a) for name in FUNCTIONS} | {
    "softmax": lambda a, b: ox.nn.softmax(a),
    "sigmoid": lambda a, b: ox.nn.sigmoid(a) - a / 4,
    "gelu": lambda a, b: ox.nn.gelu(a) - a,
}


class Undefined(Exception):
    """No real number is the result."""


def exact_function(name, x):
    if name in ("exp", "expm1", "sinh", "cosh") and abs(x) > 2000:
        raise Undefined
    at = MP.mpf(x.numerator) / x.denominator
    y = MP.log(at, 2) if name == "log2" else getattr(MP, name)(at)
    if not isinstance(y, MP.mpf) or not MP.isfinite(y):
        raise Undefined
    return Fraction(int(y.man)) * Fraction(2) ** y.exp * (-1 if y < 0 else 1)


def exact_cast(x, dtype):
    if dtype in FLOATS:
        return Fraction(x)
    return min(max(math.trunc(x), -128), 127) if isinstance(x, Fraction) else x


def along(operation, x, axes):
    return operation.reduce(x, axes, keepdims=True)


def each(function, count=1):
    return lambda *operands, **more: np.frompyfunc(partial(function, **more), count, 1)(*operands)


EXACT = {
    **{op: RULES[op] for op in ("reshape", "transpose", "broadcast", "slice", "concatenate", "where")},
    **{op: getattr(np, op) for op in ("add", "subtract", "multiply", "negative", "abs", "divide", "matmul")},
    **{op: getattr(np, op) for op in ("maximum", "minimum", "less", "equal", "bitwise_or")},
    **{name: each(partial(exact_function, name)) for name in (*FUNCTIONS, "sqrt")},
    "floor": each(lambda x: Fraction(math.floor(x))),
    "ceil": each(lambda x: Fraction(math.ceil(x))),
    "round": each(lambda x: Fraction(round(x))),
    "fma": lambda a, b, c: a * b + c,
    "remainder": each(lambda a, b: a - math.trunc(a / b) * b, 2),
    "cast": each(exact_cast),
    "sum": partial(along, np.add),
    "prod": partial(along, np.multiply),
    "max": partial(along, np.maximum),
    "min": partial(along, np.minimum),
    "mean": lambda x, axes: along(np.add, x, axes) / math.prod(x.shape[axis] for axis in axes),
    "cumulative_sum": np.cumsum,
    "cumulative_prod": np.cumprod,
    "argmax": partial(np.argmax, keepdims=True),
    "take": lambda x, indices, axis: np.take(x, indices.astype(int), axis),
}


def rationals(x):
    return np.array([Fraction(v) if isinstance(v, float) else v for v in x.ravel().tolist()]).reshape(x.shape)


def in_real_numbers(node, operands):
    y = np.asarray(EXACT[node.op](*operands, **node.attributes))
    return (y.astype(int) + 128) % 256 - 128 if node.output.dtype == np.int8 else y


def by_the_contract(node, operands):
    return evaluate(node, operands)[0]


def in_another_order(rng, node, operands):
    """A runtime that shuffles its terms, adds them in their own type, and misses functions by an ulp."""
    x = operands[0]
    if node.op == "matmul":
        return reduce(operator.add, (x[:, [k]] * operands[1][[k]] for k in rng.permutation(x.shape[1])))
    if node.op in ("sum", "mean", "prod"):
        (axis,) = node.attributes["axes"]
        terms = [x.take([k], axis) for k in rng.permutation(x.shape[axis])]
        scale = x.dtype.type(1 / len(terms) if node.op == "mean" else 1)
        return reduce(operator.mul if node.op == "prod" else operator.add, [term * scale for term in terms])
    if node.op == "cumulative_sum":
        return np.cumsum(x, **node.attributes)
    y = by_the_contract(node, operands)
    return np.where(np.isfinite(y), np.nextafter(y, 0 * y), y) if node.op in FUNCTIONS else y


def results(graph, arguments, apply, convert=np.asarray):
    """Those of the outputs, as far as they are defined."""
    live = {x: convert(x.data) for x in graph.constants} | dict(zip(graph.arguments, map(convert, arguments)))
    for node in graph.nodes:
        try:
            live[node.output] = apply(node, [live[x] for x in node.inputs])
        except (Undefined, ZeroDivisionError, KeyError):
            assert node.op in EXACT
    return [live.get(y) for y in graph.results]


def numbers(rng, dtype):
    info = np.finfo(dtype)
    scale = rng.choice(
        [
            1,
            1,
            1,
            1,
            30,
            info.smallest_subnormal * 9,
            np.sqrt(info.tiny) / 3000,
            np.sqrt(info.max),
            info.max / 5,
        ]
    )
    kind = rng.integers(4)
    if kind == 0:
        return (rng.integers(-3, 4, SHAPE) * scale).astype(dtype)
    if kind == 1:  # Nearly equal, so that they cancel.
        return ((1 + rng.integers(-9, 9, SHAPE) * info.eps) * rng.choice([-scale, scale], SHAPE)).astype(
            dtype
        )
    return (rng.uniform(-2 * (kind == 2), 2, SHAPE) * scale).astype(dtype)


def holds_exactly(enclosure, exact):
    ends = zip(enclosure.lo.ravel().tolist(), enclosure.hi.ravel().tolist(), exact.flat)
    return all(math.isnan(lo) or lo <= x <= hi for lo, hi, x in ends)


@ieee_mode()
def check_case(number):
    """Returns how many elements had finite bounds, and how many there were."""
    rng = np.random.default_rng(number)
    dtype = np.float32 if number % 4 else np.float64
    table = STEPS | LIBRARY if number % 2 else STEPS
    recipe = [(rng.choice(list(table)), *rng.integers(i + 2, size=2)) for i in range(rng.integers(1, 6))]

    def function(*values):
        for name, a, b in recipe:
            values += (table[name](values[a if a % 2 else -1], values[b]),)
        return values[2:]

    graph = ox.trace(function, *[ox.Spec(SHAPE, dtype)] * 2)
    width = rng.choice([0, 0, 1e-6, 0.01, 0.5])
    centres = [numbers(rng, dtype) for _ in range(2)]
    boxes = [(x - abs(x) * dtype(width), x + abs(x) * dtype(width)) for x in centres]
    inputs = [Enclosure.between(Interval(*box).map(np.float64), np.dtype(dtype)) for box in boxes]
    arithmetic = (REAL, CONTRACT, ANY_ORDER)[number % 3]
    found = enclose(graph, inputs if width else centres, arithmetic, affine=number % 7 > 0)

    runtimes = {REAL: [], CONTRACT: [by_the_contract]}.get(arithmetic)
    runtimes = [by_the_contract, partial(in_another_order, rng)] if runtimes is None else runtimes
    for sample in range(4 if width else 1):
        at = [np.where(rng.random(SHAPE) < 0.5, *box) for box in boxes] if sample else centres
        for step, y, exact in zip(recipe, found, results(graph, at, in_real_numbers, rationals)):
            assert exact is None or holds_exactly(y, exact), f"case {number}: {step} in real numbers"
        for runtime in runtimes:
            for step, y, rounded in zip(recipe, found, results(graph, at, runtime)):
                assert not y.excludes(rounded).any(), f"case {number}: {step} when rounded"
    return np.array([sum(y.bounded.sum() for y in found), 9 * len(found)])


@pytest.fixture
def cases(pytestconfig):
    return range(pytestconfig.getoption("bounds_cases"))


def test_enclosures_hold_the_exact_and_the_rounded_results(cases):
    bounded, total = sum(map(check_case, cases))
    assert bounded > 0.7 * total


def halved(function):
    return lambda *arguments: function(*arguments) / 2


def without(field):
    def weaken(function):
        return lambda self, dtype: function(self, dtype)._replace(**{field: 0 if field == "tiny" else np.inf})

    return weaken


WEAKENED = {
    "no result is rounded": (Arithmetic, "rounded", lambda _: lambda self, x, dtype: x),
    "nothing underflows": (Arithmetic, "format", without("tiny")),
    "nothing overflows": (Arithmetic, "format", without("largest")),
    "functions are exact": (Arithmetic, "allowance", lambda _: lambda *_: None),
    "a form is rounded less": (Arithmetic, "half_ulp", halved),
    "ends are added to nearest": (intervals, "_sum", lambda _: lambda a, b, toward: a + b),
    "ends are multiplied to nearest": (intervals, "_around", lambda _: lambda x, exact: Interval(x, x)),
    "float64 functions are exact": (functions, "_ERROR", lambda _: 0),
    "a dot product is rounded less": (products, "_rounding", halved),
    "sums are in float64": (reductions, "summed", lambda f: lambda *a: f(*a[:3], REAL.format(None))),
    "a kink is straight": (affine, "_kink", lambda f: lambda d: (f(d)[0], intervals.point(0))),
    "symbols are smaller": (forms, "_norm", lambda f: lambda x: f(x) * 0.999),
}
# These take the search a while, so it starts near the case that finds them.
FIRST_CASE = {"nothing underflows": 185, "nothing overflows": 120, "a dot product is rounded less": 370}


@pytest.mark.parametrize("fault", WEAKENED)
def test_the_search_finds_a_weakened_rule(fault, monkeypatch):
    owner, name, weaken = WEAKENED[fault]
    monkeypatch.setattr(owner, name, weaken(getattr(owner, name)))
    with pytest.raises(AssertionError, match=r"case \d+"):
        for number in range(FIRST_CASE.get(fault, 0), 400):
            check_case(number)


def test_condensed_forms_still_hold(cases, monkeypatch):
    monkeypatch.setattr(affine, "MAX_COEFFICIENTS", 9 * 12)
    for number in cases[1::8]:
        check_case(number)


def loosened(x):
    """A box with `x` at one of its ends."""
    if x.dtype not in CASTABLE or (x.dtype not in FLOATS and x.size < 4):
        return as_pairs(x) if x.dtype in COMPLEX else x
    lo, hi = Enclosure.of(x).ends
    step = (
        np.nan_to_num(abs(lo) / 64, posinf=0) if x.dtype in FLOATS else np.arange(x.size).reshape(x.shape) % 2
    )
    return Enclosure.between(Interval(lo, hi + step), x.dtype)


@ieee_mode()
def check_graph(number):
    case = random_case(number, numbered_recipe(number))
    feeds = [np.asarray(x) for x in case.runs[0]]
    try:
        outputs = ox.compile(case.graph, "reference", optimize=False).run(feeds)
    except ox.errors.IndexOutOfRange:
        return
    inputs = [loosened(x) if number % 2 or x.dtype in COMPLEX else x for x in feeds]
    for y, value in zip(enclose(case.graph, inputs, CONTRACT, affine=True), outputs):
        if y is not None and y.dtype in CASTABLE:
            value = as_pairs(value) if value.dtype in COMPLEX else value
            assert y.shape == value.shape and y.dtype == value.dtype, f"graph {number}"
            assert not y.excludes(value).any(), f"graph {number}"


def test_enclosures_hold_for_graphs_of_every_primitive(cases, monkeypatch):
    monkeypatch.setattr(affine, "MAX_COEFFICIENTS", 1 << 14)
    for number in cases[: len(cases) // 6]:
        check_graph(number)
