"""`vmap`'s arguments, and rows that take different paths. test_finite_differences.py maps every rule."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule, TypeRule

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3, 5)).astype(np.float32)
INDICES = np.array([[0, -1], [2, 2], [1, -3], [-2, 0]])


def check_rows(function, *arguments, axes=0):
    places = axes if isinstance(axes, tuple) else (axes,) * len(arguments)
    alone = ox.jit(function)
    rows = [alone(*(x if axis is None else x[i] for x, axis in zip(arguments, places))) for i in range(4)]
    for backend in ("cpu", "reference"):
        found = ox.jit(ox.vmap(function, axes), backend=backend)(*arguments)
        assert (found.shape, ox.digest(found)) == (np.shape(rows), ox.digest(np.stack(rows)))


def test_axes_nest_as_the_arguments_and_results_do():
    def function(pair, table, label, *, scale):
        assert label == "shared"
        return {"sum": (pair[0] + pair[1] * table["a"]) * scale, "shared": (table["b"] * 2, None, 1)}

    axes = ((1, None), {"b": None, "a": -1}, None), {"sum": 1, "shared": (None, 0, 0)}
    arguments = (X[0].T, X[1, 0]), {"a": X[2].T, "b": X[3]}, "shared"
    found = ox.vmap(function, *axes)(*arguments, scale=X[0, :, 0])
    assert np.array_equal(found["sum"], ((X[0] + X[1, 0] * X[2]) * X[0, :, :1]).T)
    assert np.array_equal(found["shared"][0], X[3] * 2) and found["shared"][2].tolist() == [1, 1, 1]
    assert ox.vmap(lambda: 2, axis_size=3)().tolist() == [2, 2, 2]


def test_maps_nest_and_read_each_others_rows():
    table = ox.vmap(lambda a: ox.vmap(lambda b: ((a - b) ** 2).sum())(X[1]))
    expected = ox.sum((ox.tensor(X[0])[:, None] - X[1]) ** 2, -1)
    assert isinstance(table(X[0]), np.ndarray) and isinstance(table(ox.tensor(X[0])), ox.Tensor)
    assert ox.digest(table(X[0])) == ox.digest(table(ox.tensor(X[0]))) == ox.digest(expected)


def test_one_compilation_serves_every_batch():
    def function(x, i):
        return ox.while_loop(lambda y: abs(y).sum() < 9, lambda y: y * 2 + x[i[0]], ox.sort(x).at[i].add(1))

    mapped = ox.jit(ox.vmap(function), ox.Spec(["batch", "n", 5]), ox.Spec(["rows", 2], "int64"))
    whole = mapped(X, INDICES)
    for count in (0, 1, 3):
        assert np.array_equal(mapped(X[:count], INDICES[:count]), whole[:count])
    assert ox.digest(whole[2]) == ox.digest(function(ox.tensor(X[2]), ox.tensor(INDICES[2])))
    with pytest.raises(ShapeRule, match="differ in size"):
        mapped(X, INDICES[:1])


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[i],
        lambda x, i: x[:, i],
        lambda x, i: x[i[0], i[1]],
        lambda x, i: x.at[:, i].max(i[0]),
        lambda x, i: ox.searchsorted(ox.sort(x[0]), i.astype("float32")),
        lambda x, i: x.argmax(1) + i[0],
        lambda x, i: ox.real(ox.exp(x * 1j + i[0])),
        lambda x, i: ops.attention.attend(x[:2], x, x, 0, abs(i)),
        lambda x, i: x[x > i[0]].sum(),
        lambda x, i: ox.fori_loop(0, i[0] + 2, lambda k, y: y * 0.5 + x[k % 3], x[0]),
        lambda x, i: ox.scan(lambda c, row: ((c[1], row + i[0].astype("float32")), c[0]), (X[0, 0],) * 2, x)[
            1
        ],
    ],
)
def test_a_row_has_the_bits_of_the_unmapped_call(function, axes):
    check_rows(function, *(x if axis == 0 else x[0] for x, axis in zip((X, INDICES), axes)), axes=axes)


def test_an_index_is_checked_against_its_own_row():
    with pytest.raises(IndexOutOfRange):
        ox.vmap(lambda x, i: x[i])(X, np.array([3, 0, 0, 0]))


def test_rows_that_a_condition_keeps_out_cause_no_error():
    def search(x, start):
        def more(i):
            return ox.cond(i < 5, lambda: x[0, i] < 0.5, lambda: False)

        return ox.while_loop(more, lambda i: i + 1 + (x[1, i] > 9), start)

    check_rows(search, X, np.array([0, 3, 5, 70]))
    check_rows(search, X[0], np.array([0, 3, 5, 70]), axes=(None, 0))

    def halvings(n):
        # The loop would never end for a negative number.
        return ox.cond(n > 0, lambda: ox.while_loop(lambda k: n >> k != 0, lambda k: k + 1, 0), lambda: -1)

    check_rows(halvings, np.array([9, -4, 1, 0]))


def test_a_branch_that_a_row_does_not_take_spoils_no_gradient():
    def function(w, x):
        return ox.cond(x[0] > 0, lambda: ox.sqrt(x) @ w, lambda: x @ w)

    x, w = np.float32([[4, 9], [-1, -2]]), np.float32([1, 1])
    for_w, for_x = ox.grad(lambda w, x: ox.vmap(function, (None, 0))(w, x).sum(), (0, 1))(w, x)
    assert for_w.tolist() == [1, 1] and np.allclose(for_x, [[1 / 4, 1 / 6], [1, 1]])


def test_jacobians_by_either_mode_agree():
    def function(x):
        return ox.scan(lambda c, v: (ox.sin(c) * v, c), 1.0, x)[1]

    x, basis = X[0, 0].astype(np.float64), np.eye(5)
    backward = ox.vmap(ox.vjp(function, x)[1])(basis)[0]
    forward = ox.vmap(lambda t: ox.jvp(function, (x,), (t,))[1], out_axes=1)(basis)
    np.testing.assert_allclose(forward, backward, rtol=1e-12)
    assert np.count_nonzero(forward) == 10


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: ox.vmap(ox.add)(X, X[0]), ShapeRule, r"differ in size: \[4, 3\]"),
        (lambda: ox.vmap(ox.add)(X, 2.0), ShapeRule, "has None in `in_axes`"),
        (lambda: ox.vmap(ox.add, (0,))(X, X), TypeRule, "`in_axes` has the entries"),
        (lambda: ox.vmap(ox.exp, None)(X), InvalidAttribute, "an argument to map"),
        (lambda: ox.vmap(ox.exp, 0, None)(X), ShapeRule, "differs between the rows"),
        (lambda: ox.vmap(ox.exp, "rows"), InvalidAttribute, "an integer or None"),
        (lambda: ox.vmap(lambda x: x[x > 0])(X), ShapeRule, "cannot stack"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
