import numpy as np
import pytest

from oxfuse import errors
from oxfuse.kernel import ProgramBuilder, launch
from oxfuse.numerics.reductions import cumulative_sum, reduce_mean, reduce_sum
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits


@pytest.mark.parametrize("groups", [None, 1, 50])
@pytest.mark.parametrize(("m", "n"), [(0, 3), (1, 1), (7, 100)])
def test_one_kernel_serves_every_size_and_grid(m, n, groups):
    p = ProgramBuilder()
    x, bias = p.load(p.buffer("x"), ["m", "n"], strides=[1, "m"]), p.load(p.buffer("bias"), ["n"], offset=2)
    p.store(p.buffer("y"), p.apply("where", x > 0, x * p.scalar("scale"), 0) + bias)
    x, bias, y = Sampler()(n, m), Sampler(1)(n + 2), np.ones((m, n), np.float32)
    launch(p.lower(), x, bias, y, 0.1, sizes={"m": m, "n": n}, groups=groups)
    expect_bits(y, np.where(x.T > 0, x.T * 0.1, 0) + bias[2:], "y")


def test_a_store_has_a_layout_too():
    p = ProgramBuilder()
    p.store(p.buffer("y", "int64"), p.load(p.buffer("x", "int64"), [3]), strides=[-2], offset=4)
    y = np.zeros(5, np.int64)
    launch(p.lower(), y, np.int64([1, 2, 3]))
    assert y.tolist() == [3, 0, 2, 0, 1]


@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_rows_may_lie_along_any_axis(axis, groups):
    x = Sampler()(34, 3, 35)
    p = ProgramBuilder()
    tile = p.load(p.buffer("x"), x.shape)
    p.store(p.buffer("running"), p.reduce("cumulative_sum", tile, axis))
    p.store(p.buffer("total"), p.reduce("sum", tile, axis))
    expected = cumulative_sum(x, axis % 3), reduce_sum(x, (axis % 3,))
    found = [np.zeros(each.shape, np.float32) for each in expected]
    launch(p.lower(), x, *found, groups=groups)
    for have, want in zip(found, expected):
        expect_bits(have, want, "a result")


def test_every_load_sees_what_was_there_before_the_launch():
    p = ProgramBuilder()
    rows, scales = p.buffer("x"), p.buffer("scales")
    x = p.load(rows, [3, 70]) * p.load(scales, [3, 1])
    p.store(rows, p.reduce("cumulative_sum", x))
    p.store(scales, p.reduce("sum", x - p.reduce("mean", x)))
    x, scales = Sampler()(3, 70), Sampler(1)(3, 1)
    scaled = x * scales
    launch(p.lower(), x, scales)
    expect_bits(x, cumulative_sum(scaled, 1), "x")
    expect_bits(scales, reduce_sum(scaled - reduce_mean(scaled, (1,)), (1,)), "scales")


def test_a_layout_that_leaves_its_array_is_reported():
    p = ProgramBuilder()
    buffer = p.buffer("x")
    p.store(buffer, -p.load(buffer, ["n"]))
    with pytest.raises(errors.IndexOutOfRange):
        launch(p.lower(), np.zeros(3, np.float32), sizes={"n": 4})


@pytest.mark.parametrize(
    ("mistake", "error", "problem"),
    [
        (lambda p, b, x: x + p.load(b, [2]), errors.ShapeRule, "cannot broadcast"),
        (lambda p, b, x: x + p.load(b, ["n"]), errors.ShapeRule, "cannot broadcast"),
        (lambda p, b, x: p.load(b, [2], [1, 1]), errors.ShapeRule, "strides"),
        (lambda p, b, x: p.store(b, p.load(b, [3])), errors.ShapeRule, "cannot store"),
        (lambda p, b, x: p.store(b, p.reduce("sum", p.load(b, [2, 1]))), errors.ShapeRule, "rows of 1"),
        (lambda p, b, x: p.store(b, x > 0), errors.TypeRule, "cannot store bool"),
        (lambda p, b, x: p.apply("where", x > 0), errors.TypeRule, "cannot take 1 operands"),
        (lambda p, b, x: p.reduce("add", x), errors.InvalidAttribute, "not a reduction"),
        (lambda p, b, x: p.reduce("sum", x, 2), errors.InvalidAttribute, "no axis 2"),
        (lambda p, b, x: p.reduce("sum", p.reduce("max", x), 0), errors.InvalidAttribute, "already"),
        (lambda p, b, x: (p.store(b, x), p.load(b, [])), errors.InvalidAttribute, "its last use"),
        (lambda p, b, x: p.scalar("b"), errors.DuplicateName, "`b`"),
        (lambda p, b, x: x + ProgramBuilder().constant(1.0), errors.ForeignValue, "another program"),
        (lambda p, b, x: ProgramBuilder().load(b, []), errors.ForeignValue, "buffer of this program"),
        (lambda p, b, x: None, errors.NoOutputs, "stores nothing"),
    ],
)
def test_a_mistake_is_refused(mistake, error, problem):
    p = ProgramBuilder()
    buffer = p.buffer("b")
    with pytest.raises(error, match=problem):
        mistake(p, buffer, p.load(buffer, [2, 3]))
        p.lower()
