"""`scan`, `while_loop`, `fori_loop` and `cond`."""

from collections import namedtuple

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule, TypeRule, UnsupportedOperator
from oxfuse.frontend import trees

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
State = namedtuple("State", "total count")


@pytest.fixture(params=["cpu", "reference", "lazy"])
def run(request):
    if request.param != "lazy":
        return lambda function, *args: ox.jit(function, backend=request.param)(*args)
    return lambda function, *args: trees.mapped(
        np.asarray, function(*trees.mapped(ox.tensor, args, np.ndarray)), ox.Tensor
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 1, 5])
def test_scan_has_the_bits_of_a_python_loop(run, reverse, length):
    def smooth(xs, rate):
        def step(state, x):
            total = state.total * rate + x["a"] - x["b"][0]
            return State(total, state.count + 1), {"twice": total * 2, "nothing": None, "count": state.count}

        return ox.scan(step, State(ox.zeros(3), 0), {"a": xs, "b": [xs[:, 0]]}, reverse=reverse)

    last, ys = run(smooth, X[:length], np.array(0.5, np.float32))
    total, rows = np.zeros(3, np.float32), np.empty((length, 3), np.float32)
    order = list(range(length))[:: -1 if reverse else 1]
    for i in order:
        total = total * 0.5 + X[i] - X[i, 0]
        rows[i] = total * 2
    assert isinstance(last, State) and last.count == length and ys["nothing"] is None
    assert (ox.digest(last.total), ox.digest(ys["twice"])) == (ox.digest(total), ox.digest(rows))
    assert ys["count"].tolist() == order and ys["twice"].shape == (length, 3)


def test_a_scan_compiles_once_for_any_length():
    sums = ox.jit(lambda xs: ox.scan(lambda c, x: (c + x, c), ox.zeros(xs.shape[1]), xs), ox.Spec(["t", "n"]))
    for xs in (X, X.T, X[:0]):
        assert sums(xs)[1].shape == xs.shape
        np.testing.assert_allclose(sums(xs)[0], xs.sum(0), rtol=1e-5)
    assert sums.cache_info().misses == 1


def test_a_scan_without_xs_takes_a_length(run):
    _, powers = run(lambda x: ox.scan(lambda c, _: (c * x, c), 1, length=4), np.array(3, np.uint8))
    assert (powers.tolist(), powers.dtype) == ([1, 3, 9, 27], np.uint8)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
def test_python_numbers_take_the_type_that_the_body_makes(run, dtype):
    def pairs(xs):
        return ox.fori_loop(0, 5, lambda i, c: (c[1], c[0] + i * xs[i], c[2] + 0.5, 7), (0.0, 0, 0, 1))

    a, b, halves, seven = run(pairs, np.ones(5, dtype))
    assert [x.dtype for x in (a, b, halves, seven)] == [dtype, dtype, np.float32, np.int64]
    assert (a, b, halves, seven) == (4, 6, 2.5, 7)


def test_a_python_number_follows_the_carries_that_it_is_made_from(run):
    def chained(x):
        return ox.fori_loop(0, 2, lambda i, c: (ox.sqrt(c[1]), c[1] + x, c[2] * c[0]), (0, 0.0, 1j))

    found = run(chained, np.array(4.0))
    assert [(y.dtype, y) for y in found] == [(np.float64, 2), (np.float64, 8), (np.complex128, 0)]


def test_while_loop_runs_until_its_test_fails(run):
    def collatz(n):
        def step(state):
            n = state["n"]
            return {"steps": state["steps"] + 1, "n": ox.cond(n % 2, lambda: 3 * n + 1, lambda: n // 2)}

        return ox.while_loop(lambda state: state["n"] != 1, step, {"n": n, "steps": 0})["steps"]

    assert [run(collatz, np.array(n, np.int32)) for n in (27, 1)] == [111, 0]


def test_the_bounds_of_a_loop_may_be_arguments():
    total = ox.jit(lambda x, lower, upper: ox.fori_loop(lower, upper, lambda i, t: t + x[i] * i, 0.0))
    assert [total(np.ones(9, np.float32), *ends) for ends in ((2, 5), (0, 9), (4, 1))] == [9, 36, 0]
    assert total.cache_info().misses == 1


def test_only_the_chosen_branch_runs(run):
    def guarded(x, i):
        return ox.cond(
            i < 5, lambda p: {"y": 0, "z": p[0][p[1]]}, lambda p: {"z": p[0][0], "y": x[0, 0]}, (x, i)
        )

    assert run(guarded, X, np.array(3))["z"].tolist() == X[3].tolist()
    found = run(guarded, X, np.array(9))
    assert found["y"] == X[0, 0] and found["y"].dtype == np.float32


def test_branches_may_give_sizes_from_data():
    pick = ox.jit(lambda x, p: ox.cond(p, lambda: x[x > 0], lambda: x))
    assert [pick(np.float32([1, -1]), np.array(p)).tolist() for p in (True, False)] == [[1], [1, -1]]


def test_new_numbers_in_a_lazy_loop_compile_nothing():
    def decayed(rate):
        weights = X[0] * rate
        return ox.scan(lambda c, x: (c * rate + x * weights, None), X[0], X)[0]

    assert ox.prepare(decayed(0.5)).model is ox.prepare(decayed(0.25)).model
    assert ox.digest(decayed(0.75)) == ox.digest(ox.jit(lambda: decayed(0.75))())


def test_a_jitted_loop_sees_that_a_captured_array_has_changed():
    table = X.copy()
    total = ox.jit(lambda x, h: ox.fori_loop(0, 2, lambda i, t: t + ox.take(table, i, 0) * np.exp(h), x))
    total(X[0], 0.0)
    table[:] = 1
    assert total(np.zeros(3), 0.0).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ox.scan(lambda c, x: (c + x, x), 0.0, X), ShapeRule, r"float32\[\], but .* float32\[3\]"),
        (lambda: ox.scan(lambda c, x: (x, x), np.zeros(3), X), TypeRule, "enters the loop as float64"),
        (lambda: ox.scan(lambda c, x: ({"b": x}, x), {"a": X[0]}, X), TypeRule, "`carry` must be a dict"),
        (
            lambda: ox.scan(lambda c, x: ((x, None), x), (X[0], X[0]), X),
            TypeRule,
            "`carry.1` must be an array",
        ),
        (lambda: ox.scan(lambda c, x: c, 0.0, X), TypeRule, "a pair"),
        (lambda: ox.scan(lambda c, x: (c, x), 0.0, (X, X.T)), ShapeRule, "lengths differ"),
        (lambda: ox.scan(lambda c, x: (c, x), 0.0, X, length=4), ShapeRule, "lengths differ"),
        (lambda: ox.scan(lambda c, x: (c, x), 0.0, length=-1), ShapeRule, "-1 steps"),
        (lambda: ox.scan(lambda c, x: (c, x), 0.0, [1, 2]), ShapeRule, "no axis"),
        (lambda: ox.scan(lambda c, x: (c, x), 0.0), InvalidAttribute, "needs a `length`"),
        (lambda: ox.scan(None, 0.0, X), InvalidAttribute, "only a function"),
        (lambda: ox.while_loop(lambda x: x > 0, lambda x: x, X), ShapeRule, "one value"),
        (lambda: ox.while_loop(lambda x: x, lambda x: x, 1), TypeRule, "a bool"),
        (lambda: ox.fori_loop(0, 2.0, lambda i, x: x, 1), TypeRule, "integers"),
        (lambda: ox.fori_loop(0, 2, lambda i, x: x if i else -x, 1), TypeRule, "cannot decide a branch"),
        (lambda: ox.cond(X[0] > 0, lambda: 1, lambda: 2), ShapeRule, "one value"),
        (lambda: ox.cond(True, lambda: X, lambda: X.T), ShapeRule, "in one branch"),
        (lambda: ox.cond(True, lambda: X, lambda: X > 0), TypeRule, "in one branch"),
        (lambda: ox.cond(True, lambda: X, lambda: (X, X)), TypeRule, "must be an array"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_an_error_in_a_body_names_its_line():
    def body(i, x):
        return x + x[i]

    for function, error in (body, IndexOutOfRange), (lambda i, x: body(0.5, x), TypeRule):
        with pytest.raises(error) as caught:
            ox.jit(lambda x: ox.fori_loop(0, 9, function, x))(X)  # noqa: B023
        assert caught.value.node == f"{__file__}:{body.__code__.co_firstlineno + 1}"


def root(a):
    return ox.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)


def test_a_while_loop_has_forward_mode_only():
    assert ox.jvp(root, (np.float64(4),), (1.0,)) == pytest.approx((2, 0.25))
    with pytest.raises(UnsupportedOperator, match="runs while a condition holds"):
        ox.grad(root)(np.float64(4))
    assert ox.grad(lambda a: a * root(ox.stop_gradient(a)))(np.float64(4)) == pytest.approx(2)


def test_a_loop_keeps_the_rules_inside_it():
    def total(x):
        return ox.fori_loop(0, 2, lambda i, t: t + ox.nn.relu(x) + ox.stop_gradient(x) + ox.exp(x), 0.0)

    assert ox.grad(total)(np.float64(0)) == 2


def test_the_gradient_of_a_scan_has_fixed_bits(run):
    def loss(w, xs):
        return ox.scan(lambda h, x: (ox.tanh(h @ w + x), (h * h).sum()), xs[0], xs)[1].sum()

    gradients = run(ox.grad(loss, (0, 1)), X[:3], X)
    assert [ox.digest(g)[:16] for g in gradients] == ["0c91d39e47f81cec", "ffd9594fc3dc72af"]
