import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oxfuse.errors import ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.sizes import Guard, Sizes

m, n = dims.symbol("m"), dims.symbol("n")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

# Each operation on dimensions, beside the same one on ints.
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.minimum, min),
    (dims.maximum, max),
    (dims.less, operator.lt),
    (dims.differs, operator.ne),
]
POINTS = [{"m": i, "n": j} for i in (0, 1, 2, 3, 7, 64) for j in (0, 1, 2, 5, 33)]


def combine(operation, left, right):
    symbolic, plain = operation
    return symbolic(left[0], right[0]), list(map(plain, left[1], right[1]))


def compound(parts):
    divisors = st.one_of(
        constants.filter(lambda c: c[0] != 0), st.just((n + 1, [p["n"] + 1 for p in POINTS]))
    )
    divisions = st.sampled_from([(operator.floordiv,) * 2, (operator.mod,) * 2])
    return st.one_of(
        st.builds(combine, st.sampled_from(OPERATIONS), parts, parts),
        st.builds(combine, divisions, parts, divisors),
    )


# An expression is a dimension and the value that it must have at each point.
constants = st.integers(-6, 8).map(lambda number: (number, [number] * len(POINTS)))
symbols = st.sampled_from("mn").map(lambda name: (dims.symbol(name), [point[name] for point in POINTS]))
expressions = compound(st.recursive(symbols | constants, compound, max_leaves=4))


@seeded
@given(expressions)
def test_simplifying_keeps_the_value(expression):
    dim, values = expression
    assert [Sizes(point)[dim] for point in POINTS] == values


@seeded
@given(expressions)
def test_bounds_enclose_the_value(expression):
    dim, values = expression
    low, high = dims.bounds(dim)
    assert low <= min(values) <= max(values) <= high


@seeded
@given(expressions, st.sampled_from(["equals", "is at most", "stretches to"]), expressions)
def test_a_decided_guard_is_right_at_every_size(left, relation, right):
    holds = {"equals": operator.eq, "is at most": operator.le, "stretches to": lambda a, b: a in (1, b)}
    truth = list(map(holds[relation], left[1], right[1]))
    guard = Guard(left[0], relation, right[0])
    assert guard.decide() is None or {guard.decide()} == set(truth)
    assert [guard.holds(Sizes(point)) for point in POINTS] == truth


@seeded
@given(expressions, expressions, expressions)
def test_equal_polynomials_have_one_form(first, second, third):
    a, b, c = first[0], second[0], third[0]
    one, other = (a + b) * c, c * b + a * c
    assert (one, hash(one), str(one)) == (other, hash(other), str(other))


@pytest.mark.parametrize(
    ("dim", "simplest"),
    [
        (n - n, 0),
        ((n + 3) - n, 3),
        (m * n * 384 // (m * 12), 32 * n),
        ((n * n - 1) // (n + 1), n - 1),
        ((4 * n + 6) // 2, 2 * n + 3),
        (n // 2 // 3, n // 6),
        (4 * n % 2, 0),
        (n // 0, 0),
        (dims.minimum(n, 2**63 - 1), n),
        (dims.maximum(n, 0), n),
        (dims.minimum(n // 2, n), n // 2),
        (dims.minimum(dims.minimum(m, n), m), dims.minimum(n, m)),
        (dims.broadcast(1, n), n),
        (dims.broadcast(n, 5), 5),
        (dims.broadcast(dims.minimum(n, 512), n), n),
    ],
    ids=str,
)
def test_what_exporters_compute_simplifies(dim, simplest):
    assert (type(dim), dim) == (type(simplest), simplest)


@pytest.mark.parametrize(("left", "right", "size"), [(1, 4, 4), (4, 1, 4), (4, 4, 4), (1, 0, 0), (1, 1, 1)])
def test_two_symbols_broadcast_to_the_one_that_is_not_one(left, right, size):
    assert Sizes({"m": left, "n": right})[dims.broadcast(m, n)] == size


@pytest.mark.parametrize("use", [bool, range, float, lambda dim: dim < 3])
def test_python_cannot_branch_on_a_symbol(use):
    with pytest.raises(ShapeRule, match=r"`n \+ 1` is known only when the graph runs"):
        use(n + 1)


def test_a_symbol_named_like_an_expression_stays_a_symbol():
    lookalike = dims.symbol("n + 1")
    assert lookalike != n + 1
    assert Sizes({"n": 2, "n + 1": 10}).shape([lookalike, n + 1]) == (10, 3)


def test_deep_nesting_keeps_the_text_short():
    dim, size = n, 1000
    for _ in range(25):
        dim, size = dim // (m + 1) + dim // (m + 2), size // 2 + size // 3
    assert len(str(dim)) < 1000
    assert Sizes({"m": 1, "n": 1000})[dim] == size
