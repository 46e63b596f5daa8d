"""A user's own gradient rule, and forward mode's arguments."""

from functools import partial

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import ForeignValue, InvalidAttribute, ShapeRule, TypeRule, UnsupportedOperator

X = np.float32([1, -2, 3])


@ox.custom_vjp
def clipped(limit, x):
    return x


clipped.defvjp(lambda limit, x: (x, limit), lambda limit, g: (None, ox.clip(g, -limit, limit)))


def with_rule(function, bwd, **options):
    custom = ox.custom_vjp(function, **options)
    custom.defvjp(lambda *args: (function(*args), args), bwd)
    return custom


def test_the_rule_holds_under_every_transform():
    def loss(x, limit):
        return (clipped(limit, x) ** 2).sum()

    def looped(x, limits):
        return ox.scan(lambda c, limit: (c + loss(x, limit * 2), None), 0.0, limits)[0]

    limits = np.float32([1, 5])
    assert clipped(1, X) is X
    assert ox.grad(loss)(X, 3.0).tolist() == ox.jit(ox.grad(loss))(X, 3.0).tolist() == [2, -3, 3]
    assert ox.vmap(ox.grad(loss), (None, 0))(X, limits).tolist() == [[1, -1, 1], [2, -4, 5]]
    assert ox.grad(lambda x: ox.vmap(loss, (None, 0))(x, limits).sum())(X).tolist() == [3, -5, 6]
    assert ox.grad(looped)(X, limits).tolist() == [4, -6, 8]
    assert ox.vjp(partial(clipped, x=X, limit=1.0))[0].tolist() == X.tolist()
    assert ox.vjp(partial(clipped, 2.0), X)[1](X)[0].tolist() == [1, -2, 2]


def test_a_rule_differentiates_a_while_loop():
    @partial(ox.custom_vjp, nondiff_argnums=(0,))
    def fixed_point(step, a):
        return ox.while_loop(lambda x: abs(step(a, x) - x) > 1e-14, partial(step, a), a)

    def backward(step, saved, g):
        by_a, by_x = ox.grad(step, (0, 1))(*saved)
        return (g * by_a / (1 - by_x),)

    fixed_point.defvjp(lambda step, a: (x := fixed_point(step, a), (a, x)), backward)
    root, a = partial(fixed_point, lambda a, x: (x + a / x) / 2), np.float64([4, 16])
    assert ox.vmap(ox.grad(root))(a) == pytest.approx([1 / 4, 1 / 8])
    assert ox.grad(lambda a: ox.vmap(root)(a).sum())(a) == pytest.approx([1 / 4, 1 / 8])
    assert ox.grad(ox.grad(root))(a[0]) == pytest.approx(-1 / 32)
    assert ox.jvp(root, (a[0],), (2.0,))[1] == pytest.approx(1 / 2)


def test_arguments_and_results_nest():
    function = with_rule(
        lambda p, n: {"y": p["a"] * n, "n": n, "unused": p["b"]},
        lambda args, g: ({"b": None, "a": g["y"] * 10 + g["unused"]}, None),
    )
    found = ox.grad(lambda p: function(p, ox.asarray(2, "int8"))["y"].sum())({"a": X, "b": X})
    assert (found["a"].tolist(), found["b"].tolist()) == ([10] * 3, [0] * 3)


def test_jit_sees_that_what_a_rule_captures_has_changed():
    scale = np.float32([2])
    gradient = ox.jit(ox.grad(with_rule(lambda x: x, lambda _, g: (g * scale[0],))))
    assert gradient(X[0]) == 2
    scale[0] = 3
    assert gradient(X[0]) == 3


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (ox.custom_vjp(ox.sum), InvalidAttribute, "needs `defvjp"),
        (with_rule(lambda x: x.sum(), lambda _, g: g), TypeRule, "a tuple of 1"),
        (with_rule(lambda x: x.sum(), lambda _, g: (g,)), ShapeRule, "the shape of `gradient.0`"),
        (lambda w: with_rule(lambda x: x @ w, lambda _, g: (None,))(w * 2), UnsupportedOperator, "captures"),
        (
            lambda w: ox.vmap(lambda v: with_rule(lambda x: x, lambda _, g: (g * v,))(v))(w).sum(),
            ForeignValue,
            "pass it as an argument",
        ),
    ],
)
def test_a_wrong_rule_is_explained(function, error, words):
    with pytest.raises(error, match=words):
        ox.grad(function)(X)


def test_jvp_takes_trees_integers_and_aux():
    def function(p, n):
        return ({"y": p[0] * p[1] ** 2, "count": n + 1}, "aux")

    y, t, aux = ox.jvp(function, ((X, X), 2), ((None, np.ones(3)), None), has_aux=True)
    assert (y["count"], t["count"], aux) == (3, 0, "aux") and t["y"].tolist() == [2, 8, 18]
    assert ox.jvp(ox.exp, (np.complex64(0),), (1j,))[1] == 1j
    assert ox.jvp(ox.square, (np.float16(3),), (1.0,))[1].dtype == np.float16
    with pytest.raises(ShapeRule, match=r"tangents\.0"):
        ox.jvp(ox.exp, (X,), (X[:2],))
    with pytest.raises(TypeRule, match="are tuples"):
        ox.jvp(ox.exp, X, X)
