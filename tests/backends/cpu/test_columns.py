"""Reductions and scans down columns, which go without transposing, and products with a few columns."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import nn, ops


@pytest.fixture
def checked(on_each_isa):
    """Returns the steps of the plan."""

    def check(function, *arrays, symbolic=False):
        specs = [ox.Spec([f"n{n}" if symbolic and n != 1 else n for n in x.shape], x.dtype) for x in arrays]
        return str(on_each_isa(ox.trace(function, *specs), arrays).plan).splitlines()[1:]

    return check


def sample(shape, dtype="f4"):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind != "f":
        return rng.integers(-100, 100, shape).astype(dtype)
    # Magnitudes so far apart make the order of a sum show, even in float64.
    return (rng.standard_normal(shape) * 2.0 ** rng.integers(-30, 30, shape)).astype(dtype)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "u8"])
@pytest.mark.parametrize("shape", [(2, 0, 40), (2, 3, 1100), (3, 33, 35), (1, 200, 300), (1, 33000, 3)])
def test_each_fold(checked, shape, dtype):
    def function(x):
        folds = [ops.sum, ops.prod, ops.cumulative_sum, ops.cumulative_prod]
        folds += [ops.mean] * (dtype[0] == "f") + [ops.max, ops.min] * (0 not in shape)
        return [fold(x, axis=1) for fold in folds]

    checked(function, sample(shape, dtype), symbolic=dtype in ("f8", "i1"))


@pytest.mark.parametrize("rows", [2, 5, 17, 32, 47, 256])
def test_a_few_rows_are_folded_in_registers(checked, rows):
    x = sample((rows, 139))
    checked(
        lambda x, y: [f(z, axis=0) for z in (x, y) for f in (ops.mean, ops.max, ops.min)], x, np.float64(x)
    )


def test_zeros_keep_their_signs(checked):
    x = np.zeros((40, 64), np.float32)
    x[:, ::2], x[7, ::4], x[9, 5] = -0.0, 0.0, np.nan
    checked(lambda x: [f(x, axis=0) for f in (ops.sum, ops.max, ops.min, ops.cumulative_sum)], x)


@pytest.mark.parametrize("symbolic", [False, True])
def test_work_before_and_after_a_sum_is_not_stored(checked, symbolic):
    x, y = sample((70, 50)), sample((1, 50))
    steps = checked(lambda x, y: ops.sqrt(ops.sum(abs(x * y), 0)), x, y, symbolic=symbolic)
    assert len(steps) == 1


def test_a_scan_writes_its_results_in_place(checked):
    steps = checked(lambda x: ops.cumulative_sum(x, axis=0) * 2, sample((70, 50)))
    assert len(steps) == 1


@pytest.mark.parametrize("side", [9, 260])
def test_instance_norm_between_convolutions_stays_channels_last(checked, side):
    weights = sample((16, 16, 1, 1))
    steps = checked(
        lambda x: nn.conv(nn.instance_norm(nn.conv(x, weights)), weights), sample((1, 16, side, side))
    )
    whole = [step for step in steps if f"{side}, {side}" in step]
    assert [step.split()[0] for step in whole] == ["copy", "matmul", "subtract", "matmul"]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("cols", [1, 2, 3, 4])
@pytest.mark.parametrize(("rows", "depth"), [(1, 9), (37, 30), (18, 1027)])
def test_a_product_with_few_columns(checked, rows, depth, cols, dtype):
    right = sample((depth, cols), dtype)
    checked(lambda a, b: [a @ b, a @ right + 1], sample((rows, depth), dtype), right)


def test_a_narrow_product_ends_its_chain_after_a_chunk(checked):
    checked(ops.matmul, sample((3, 16390)), sample((16390, 2)))


def test_a_narrow_product_that_underflows_is_plus_zero(checked):
    checked(ops.matmul, np.full((20, 9), -1e-30, np.float32), np.full((9, 1), 1e-30, np.float32))


def test_a_gather_between_convolutions_stays_channels_last(checked):
    weights, rows = sample((40, 40, 1, 1)), np.array([1, 0, 1, 2, 1])
    steps = checked(
        lambda x: nn.conv(ops.take(nn.conv(x, weights), rows, axis=2), weights), sample((1, 40, 3, 4))
    )
    assert [step.split()[0] for step in steps] == ["copy", "matmul", "take", "matmul"]


@pytest.mark.parametrize("cols", [2, 16, 24, 64])
def test_a_sum_goes_round_its_lanes_several_times_in_a_tile(checked, cols):
    def function(x, shift):
        return [ops.sum(x, axis=0), ops.mean(x[:, 1:], axis=0), ops.mean(ops.square(x - shift), axis=0)]

    checked(function, sample((4500, cols)), sample((cols,)))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("cols", [4, 8, 16, 32, 48, 64])
def test_short_rows_meet_a_number_for_each_column(checked, dtype, cols):
    def function(x, numbers):
        many = x
        for row in range(9):
            many = abs(many) - numbers[row]
        return [nn.leaky_relu((x - numbers[0]) / numbers[1] * numbers[2] + x[:, :1]), many]

    x, numbers = sample((512, cols), dtype), sample((9, cols), dtype)
    checked(function, x, numbers)
    checked(lambda x, numbers: nn.leaky_relu((x - numbers[0]) / numbers[1] * numbers[2] + 1), x, numbers)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("cols", [2, 16, 17, 512, 1100])
def test_an_arg_max_beside_its_maximum(checked, dtype, cols, rng):
    x = rng.integers(-99, 1, (40, cols)).astype(dtype)
    x[1], x[2], x[3, -1], x[4, cols // 2 :], x[5, -1] = -0.0, -np.inf, 1, np.nan, np.inf
    x[1, -1] = 0

    def function(x):
        return [nn.log_softmax(x), x - ops.min(x, -1, keepdims=True) + ops.argmin(x, -1, keepdims=True)]

    checked(function, x)
