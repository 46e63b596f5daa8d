"""How `grad`, `value_and_grad` and `vjp` are called, and how they combine."""

from typing import NamedTuple

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import InputCount, InvalidAttribute, ShapeRule, TypeRule, UnsupportedOperator

X = np.array([1, -2, 3], np.float32)


class Line(NamedTuple):
    slope: object
    offset: object


def cubes(x):
    return (x**3).sum()


def test_a_gradient_has_the_form_and_the_types_of_its_argument():
    def loss(weights, x):
        return (weights["line"].slope * x + weights["line"].offset).sum()

    weights = {"line": Line(np.ones(3, np.float16), np.float64(0)), "unused": [X, None]}
    found = ox.grad(loss)(weights, X)
    np.testing.assert_array_equal(found["line"].slope, X.astype(np.float16), strict=True)
    np.testing.assert_array_equal(found["line"].offset, np.float64(3), strict=True)
    assert found["unused"][0].tolist() == [0, 0, 0] and found["unused"][1] is None


def test_argnums_choose_arguments_by_position_however_they_are_passed():
    def product(a, b):
        return a * b * b

    assert ox.grad(product, 1)(2.0, b=3.0) == 12
    assert ox.value_and_grad(product, (1, 0))(2.0, 3.0) == (18, (12, 9))


def test_one_array_in_two_places_is_two_variables():
    twice = ox.jit(lambda x: ox.grad(lambda a, b: (a * b * b).sum(), (0, 1))(x, x))
    assert np.array(twice(X)).tolist() == [[1, 4, 9], [2, 8, 18]]


def test_aux_is_handed_on():
    def both(x):
        return cubes(x), {"best": x.argmax(), "name": "cubes"}

    gradient, aux = ox.grad(both, has_aux=True)(X)
    assert gradient.tolist() == [3, 12, 27] and aux == {"best": 2, "name": "cubes"}
    assert ox.value_and_grad(both, has_aux=True)(X)[0] == (20, aux)
    assert ox.vjp(both, X, has_aux=True)[2] == aux


def test_lazy_arguments_give_lazy_gradients():
    gradient = ox.grad(cubes)(ox.tensor(X))
    assert not gradient.is_realized
    assert gradient.tolist() == [3, 12, 27]


def test_transforms_compose_with_jit_and_with_each_other():
    for first in (ox.jit(ox.grad(cubes)), ox.grad(ox.jit(cubes)), ox.jit(ox.grad(cubes), ox.Spec(["n"]))):
        assert first(X).tolist() == [3, 12, 27]
        assert ox.vjp(first, X)[1](X)[0].tolist() == [6, 24, 54]
    assert ox.grad(ox.grad(ox.jit(ox.grad(cubes))))(5.0) == 6
    _, pullback = ox.vjp(lambda x: x * x, X)
    assert ox.grad(lambda g: pullback(g)[0].sum())(X).tolist() == [2, -4, 6]


def test_an_inner_gradient_does_not_mistake_the_outer_variable_for_its_own():
    assert ox.grad(lambda x: x * ox.grad(lambda y: x + y)(x))(3.0) == 1
    assert ox.grad(lambda x: ox.grad(lambda y: x * x * y)(1.0))(3.0) == 6


def test_a_pullback_serves_many_cotangents_and_keeps_what_the_function_saw():
    x, scale = X.copy(), X.copy()
    result, pullback = ox.vjp(lambda x: {"scaled": x * x * scale, "total": x.sum()}, x)
    x[:] = scale[:] = 0
    assert result["scaled"].tolist() == [1, -8, 27]
    assert pullback({"scaled": np.ones(3), "total": None})[0].tolist() == [2, 8, 18]
    assert pullback({"scaled": None, "total": 2.0})[0].tolist() == [2, 2, 2]
    with pytest.raises(ShapeRule, match=r"cotangent\.scaled"):
        pullback({"scaled": np.ones(2), "total": None})
    with pytest.raises(TypeRule, match="must be a dict"):
        pullback(X)


def test_the_gradients_of_an_arrays_rows_are_joined_once():
    graph = ox.trace(ox.grad(lambda rows: sum(map(cubes, rows))), ox.Spec([50, 3]))
    assert [node.op for node in graph.nodes].count("concatenate") == 1


def test_stop_gradient_makes_a_constant():
    assert ox.grad(lambda x: (x * ox.stop_gradient(x)).sum())(X).tolist() == X.tolist()


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: ox.nn.relu(x) + abs(x), [0], [0]),
        (lambda x: ox.maximum(x, 1), [0, 1, 2], [0, 0.5, 1]),
        (ox.max, [2, 1, 2], [0.5, 0, 0.5]),
        (lambda x: ox.nn.max_pool(x[None, None], 3), [2, 1, 2], [1, 0, 0]),
        (lambda x: ox.where(x > 0, ox.sqrt(x), 0), [-1, 0, 4], [0, 0, 0.25]),
        (lambda x: x**0.0 + 0.0**x, [0, 2], [0, 0]),
        (ox.prod, [0, 2, 0], [0, 0, 0]),
        (ox.nn.softplus, [-1000, 0, 1000], [0, 0.5, 1]),
        (ox.nn.sigmoid, [-1000, 0, 1000], [0, 0.25, 0]),
        (lambda x: ox.nn.log_softmax(x)[1], [-np.inf, 1, 1], [0, 0.5, -0.5]),
        (lambda x: ox.nn.attention(*[x[:, None]] * 3, np.zeros((2, 2), bool)), [1, 2], [0, 0]),
    ],
)
def test_kinks_ties_and_unused_branches_have_the_documented_gradients(function, x, expected):
    assert ox.grad(lambda x: function(x).sum())(np.array(x, np.float32)).tolist() == expected


def test_gradients_have_the_same_bits_on_every_target(target):
    def loss(table, kernel, tokens):
        x = ox.nn.layer_norm(ox.nn.embedding(tokens, table))
        x = ox.nn.gelu(ox.nn.attention(x, x, x, causal=True))
        x = ox.nn.avg_pool(ox.nn.max_pool(ox.nn.conv(x.mT, kernel, padding=1), 2), 2)
        return ox.nn.log_softmax(x, 1)[:, 0].mean()

    random = np.random.RandomState(0)
    feeds = [random.uniform(-1, 1, shape).astype(np.float32) for shape in ((7, 8), (5, 8, 3))]
    specs = *(ox.Spec(x.shape) for x in feeds), ox.Spec(["batch", "length"], "int64")
    model = target.compile(ox.trace(ox.grad(loss, (0, 1)), *specs))
    gradients = model.run([*feeds, random.randint(7, size=(3, 9))])
    assert ox.digest(np.concatenate(list(gradients), axis=None))[:16] == "def851adbeb1dcec"


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: ox.nextafter(x, 9).sum(), "nextafter"),
        (lambda x: x.argmax() * 1.0, "argmax"),
        (lambda x: x.astype("int32").sum() / 2, "cast"),
    ],
)
def test_what_has_no_gradient_is_named_with_its_line(function, name):
    with pytest.raises(UnsupportedOperator, match=f"`{name}` has no gradient") as caught:
        ox.grad(function)(X)
    assert f"{__file__}:{function.__code__.co_firstlineno}" in str(caught.value)


def test_a_shape_error_names_its_line_without_jit_too():
    def mismatched(x):
        return x @ x[1:]

    with pytest.raises(ShapeRule) as caught:
        ox.grad(mismatched)(X)
    assert caught.value.node == f"{__file__}:{mismatched.__code__.co_firstlineno + 1}"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ox.grad(X), InvalidAttribute, "only a function"),
        (lambda: ox.grad(cubes, (0, 0)), InvalidAttribute, "distinct"),
        (lambda: ox.grad(cubes, 1)(X), InputCount, "1 positional"),
        (lambda: ox.grad(cubes)(np.arange(3)), TypeRule, "`x` is int64"),
        (lambda: ox.grad(lambda x: x)(X), ShapeRule, "take its sum"),
        (lambda: ox.grad(lambda x: (cubes(x), x))(X), TypeRule, "has_aux"),
        (lambda: ox.grad(cubes, has_aux=True)(X), TypeRule, "a pair"),
    ],
)
def test_a_wrong_call_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
