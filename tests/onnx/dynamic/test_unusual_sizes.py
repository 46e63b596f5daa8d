"""Sizes that a model's first plan specializes not to meet."""

import numpy as np
import pytest

import oxfuse as ox

LIKE = """(float[a, b] x, float[c, d] like) => (float[] y) <int64[1] one = {1}> {
    sizes = Shape(like)
    shape = Sub(sizes, one)
    %s
}"""
PLACES = {
    "graph": "y = Reshape(x, shape)",
    "branch": """
        count = Size(x)
        full = Cast<to = 9>(count)
        y = If(full) <
            then_branch = then () => (float[] reshaped) { reshaped = Reshape(x, shape) },
            else_branch = else () => (float[] same) { same = Identity(x) }
        >""",
    "deferred": """
        least = ReduceMin<keepdims = 0>(x)
        axis = Cast<to = 7>(least)
        summed = CumSum(x, axis)
        back = Min(x, summed)
        y = Reshape(back, shape)""",
}
JOIN = "(float[a, b] x, float[c, d] y) => (float[] z) { z = Concat<axis = 0>(x, y) }"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize("place", PLACES)
def test_a_computed_0_copies_a_size_and_a_computed_minus_1_takes_the_rest(runner, place):
    run = runner(LIKE % PLACES[place])
    for shape, meant in [((3, 2), (3, 2)), ((0, 3), (2, 3)), ((-1, 2), (3, 2)), ((0, -1), (2, 3))]:
        assert run(X, zeros(*np.add(shape, 1))) == [X.reshape(meant).tolist()]
    with pytest.raises(ox.errors.ShapeRule, match="cannot reshape"):
        run(X, zeros(1, 3))


def test_only_an_unusual_size_compiles_again_and_only_once(runner, late_graphs):
    run = runner(LIKE % PLACES["graph"])
    run(X, zeros(4, 3))
    with pytest.raises(ox.errors.ShapeRule):
        run(X, zeros(4, 4))
    assert not late_graphs
    assert run(X, zeros(1, 4)) == run(X, zeros(3, 0))
    assert len(late_graphs) == 1


def test_with_allowzero_a_computed_0_is_a_size(runner):
    run = runner(LIKE % "y = Reshape<allowzero = 1>(x, shape)")
    assert run(zeros(0, 3), zeros(3, 1)) == [[[], []]]
    assert run(X, zeros(0, 7)) == [[X.ravel().tolist()]]
    with pytest.raises(ox.errors.ShapeRule):
        run(X, zeros(1, 4))


@pytest.mark.parametrize("sizes", ["c, d", "c, b", "0, 5", "c, 5"])
def test_concat_ignores_the_other_sizes_of_a_part_with_no_length(runner, sizes):
    assert runner(JOIN.replace("c, d", sizes))(X, zeros(0, 5)) == [X.tolist()]


def test_concat_takes_the_other_sizes_from_the_first_part_with_a_length(parse):
    model = ox.compile(parse(JOIN))
    assert model.run([zeros(0, 5), X])["z"].tolist() == X.tolist()
    assert model.run([zeros(0, 5), zeros(0, 2)])["z"].shape == (0, 5)
    for misfit in (zeros(1, 5), zeros(1, 0)):
        with pytest.raises(ox.errors.ShapeRule, match="cannot join"):
            model.run([X, misfit])


@pytest.mark.parametrize("op", ["Hardmax", "LogSoftmax", "Softmax"])
@pytest.mark.parametrize("opset", [11, 20])
def test_a_symbolic_axis_may_be_empty(runner, op, opset):
    assert runner(f"(float[a, b] x) => (float[] y) {{ y = {op}(x) }}", opset)(zeros(2, 0)) == [[[], []]]


def test_squeeze_and_reductions_take_their_axes_as_a_set(runner):
    text = "(float[1, 2, 1] x, int64[n] axes) => (float[] y) { y = %s(x, axes) }"
    x = np.float32([[[1], [2]]])
    assert runner(text % "Squeeze")(x, [0, -3]) == [[[1], [2]]]
    assert runner(text % "Squeeze")(x, np.int64([])) == [[1, 2]]
    assert runner(text % "ReduceSum")(x, [1, 1]) == [[[[3]]]]


def test_many_unusual_sizes_in_a_row_stay_simple(runner):
    layers = " ".join(
        f"s{i} = Shape(x{i}) t{i} = Mul(s{i}, ones) x{i + 1} = Reshape(x{i}, t{i})" for i in range(12)
    )
    body = f"x0 = Identity(x) ones = Min(shape, one) {layers} y = Identity(x12)"
    assert runner(LIKE % body)(X, zeros(1, 2)) == [X.tolist()]
