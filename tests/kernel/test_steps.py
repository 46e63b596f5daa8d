"""Fused groups, lowered and interpreted, against the reference backend."""

import numpy as np
import pytest

from oxfuse import ops
from oxfuse.graph.dtypes import CASTABLE, NUMBERS
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.kernel import folds, long_rows, rows
from oxfuse.kernel.ssa import walk
from oxfuse.kernel.steps import lower_fused
from oxfuse.numerics import reductions
from oxfuse.numerics.casts import cast
from oxfuse.ops import nn
from oxfuse.ops.convolution import conv
from oxfuse.plan.schedule import schedule
from oxfuse.testing import Target, contract_checks, signatures
from oxfuse.testing.case import case, record
from oxfuse.testing.data import DTYPES, Sampler

CHECKS = contract_checks(examples=15)
ABOUT_GROUPS = [
    *(name for name, check in CHECKS.items() if check.__module__.endswith(("elementwise", "reductions"))),
    "every_transpose",
    "slices_in_both_directions",
    "concatenation_and_repetition",
    "epilogues_of_products",
]
ONCE = [{"optimize": False}]


def only_kernel(function, *shapes):
    (step,) = schedule(record(function, [np.float32(0)] * len(shapes), shapes)).steps
    return lower_fused(step.body).kernel


def count(kernel, op):
    return sum(instruction.op == op for instruction in walk(kernel.body))


@pytest.mark.parametrize("name", ABOUT_GROUPS)
def test_lowered_groups_keep_the_contract(name, on_kernels):
    CHECKS[name](on_kernels)


@pytest.mark.slow
def test_lowered_random_graphs_keep_the_contract(on_kernels):
    target = Target(on_kernels.backend)
    CHECKS["random_graphs"](target)
    # Attention over ranges is a template of CUDA's, which has no SSA.
    assert not {op for op in target.work.left if PRIMITIVES[op].kind is not Kind.HOST} - {"attend"}


@pytest.mark.parametrize("dtype", sorted(NUMBERS - set(DTYPES), key=str), ids=str)
def test_rows_of_the_other_integer_types(dtype, on_kernels):
    def function(x):
        whole = [call(x, axes=(1,)) for call in signatures.over_axes(dtype)]
        return whole + [call(x, axis=1) for call in signatures.along_an_axis(dtype)]

    case(function, [Sampler().bits(3 * 70, dtype).reshape(3, 70) | 1]).check(on_kernels, ONCE)


@pytest.mark.parametrize("dtype", sorted(CASTABLE - NUMBERS, key=str), ids=str)
def test_narrow_types_are_loaded_cast_and_stored(dtype, on_kernels):
    def function(x, y):
        return [ops.astype(x, dtype), ops.sum(ops.astype(y, "float32"), 1), y.mT]

    x = Sampler()(3, 40) * 4
    case(function, [x, cast(x, dtype)]).check(on_kernels, ONCE)


def test_scans_feed_and_follow_reductions_in_one_group(on_kernels):
    def function(x):
        running = ops.cumulative_sum(x - ops.mean(x, 1, keepdims=True), 1)
        scaled = running / ops.max(running, 1, keepdims=True)
        return [ops.cumulative_prod(scaled, 1), ops.argmin(scaled, 1), ops.sum(scaled, 1) * ops.prod(x, 1)]

    runs = [[Sampler()(3, n)] for n in (1, 31, 32, 33, 100)]
    case(function, *runs, shapes=[["a", "b"]]).check(on_kernels, ONCE)


def test_a_transformer_layer(on_kernels):
    sample = Sampler()
    qkv, out, bias = sample(3, 1, 4, 4), sample(4, 3), sample(3)

    def function(x, mask):
        q, k, v = (ops.permute_dims(ops.reshape(x @ w, (2, -1, 2, 2)), (0, 2, 1, 3)) for w in qkv)
        mixed = ops.permute_dims(nn.softmax(q @ k.mT * 0.5 + mask) @ v, (0, 2, 1, 3))
        return nn.gelu(nn.layer_norm(ops.reshape(mixed, (2, -1, 4)) + x) @ out + bias)

    runs = [[sample(2, n, 4), sample(2, 1, 1, n)] for n in (1, 5)]
    case(function, *runs, shapes=[[2, "n", 4], [2, 1, 1, "n"]]).check(on_kernels, ONCE)


def test_a_convolutional_network(on_kernels):
    sample = Sampler()
    dense, bias, grouped, depthwise = sample(4, 2, 3, 2), sample(4), sample(6, 2, 2, 2), sample(6, 1, 3, 3)

    def function(x):
        x = nn.relu(conv(x, dense, bias, strides=[2, 1], pads=[1, 0, 2, 1]))
        x = conv(x, grouped, dilations=[2, 1], groups=2)
        x += conv(x, depthwise, pads=[1] * 4, groups=6)
        return [nn.max_pool(x, 2, padding=1), nn.avg_pool(x, (1, 2))]

    case(function, [sample(2, 2, 7, 4)]).check(on_kernels, ONCE)


@pytest.mark.parametrize("length", [31, 128, 129, 300])
def test_a_row_has_the_same_bits_held_in_registers_and_swept(on_kernels, length):
    def function(x):
        return [nn.softmax(x), ops.cumulative_sum(nn.layer_norm(x), 1)]

    for shape in ([2, length], [2, "n"]):
        case(function, [Sampler()(2, length)], shapes=[shape]).check(on_kernels, ONCE)


def test_runs_of_runs_of_runs(on_kernels, monkeypatch):
    for module in (folds, rows, reductions):
        monkeypatch.setattr(module, "CHUNK", 128)
    runs = [[Sampler().cancelling((2, n), [1], "float64")] for n in (128, 129, 128**2, 2 * 128**2 + 200)]
    case(lambda x: ops.sum(x, 1), *runs, shapes=[["a", "b"]]).check(on_kernels, ONCE)


def over_rows(x):
    found = [ops.argmax(x, 1), ops.argmin(x, 1), ops.min(x, 1), ops.sum(ops.astype(x > 0, "int32"), 1)]
    return [*found, ops.sum(x, 1), nn.layer_norm(x), nn.log_softmax(x)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [1025, 4096, 8193, 2 * 16384 + 70])
def test_rows_that_many_warps_share(on_kernels, length, dtype):
    x = Sampler().cancelling((3, length), [1], dtype)
    x[1], x[2, [40, -3, 77]] = -np.inf, np.nan
    case(over_rows, [x]).check(on_kernels, ONCE)


def test_long_columns_of_any_length(on_kernels):
    def function(x):
        centred = x - ops.mean(x, (0, 1), keepdims=True)
        return [ops.sum(centred * centred, (0, 1)), ops.argmax(ops.reshape(x, (-1, 5)), 0)]

    runs = [[Sampler().cancelling((*size, 5), [0, 1], "float32")] for size in [(1, 1), (3, 683), (130, 131)]]
    case(function, *runs, shapes=[["h", "w", 5]]).check(on_kernels, ONCE)


@pytest.fixture
def short_chunks(monkeypatch):
    for module in (folds, long_rows, reductions):
        monkeypatch.setattr(module, "CHUNK", 128)
    monkeypatch.setattr(long_rows, "_FOLDING_LANES", 32)
    monkeypatch.setattr(long_rows, "_MAX_TURNS", 2)


def test_extremes_and_counts_over_many_chunks(on_kernels, short_chunks):
    def function(x):
        return [ops.argmax(x, 1), ops.max(x, 1), ops.argmin(x, 1), ops.sum(ops.astype(x, "int32"), 1)]

    runs = [[np.random.default_rng(0).uniform(-9, -1, (2, 128 * n + 5)).astype("f")] for n in (16, 37)]
    for (x,) in runs:
        x[0, -1], x[1, [700, 2050]] = -0.5, -0.5
    case(function, *runs, shapes=[[2, "n"]]).check(on_kernels, ONCE)


def test_a_long_row_with_more_chunks_than_a_chunk_has_terms(on_kernels, short_chunks):
    case(lambda x: ops.sum(x, 1), [Sampler().cancelling((2, 40_000), [1], "float64")]).check(on_kernels, ONCE)


def test_only_sizes_that_depend_on_symbols_are_arguments():
    assert {str(dim) for dim in only_kernel(nn.softmax, ["a", "b", 48]).extents.values()} == {"a*b"}
    assert not only_kernel(nn.softmax, [5, 48]).extents


def test_dense_operands_need_no_division_and_a_bias_needs_one():
    assert count(only_kernel(lambda x, y: x + y, ["a", "b", 8], ["a", "b", 8]), "divide") == 0
    assert count(only_kernel(lambda x, y: x + y, ["a", "b", 8], [8]), "divide") == 1


def test_a_layer_norm_of_fixed_width_is_loaded_once_by_one_warp():
    kernel = only_kernel(nn.layer_norm, ["a", 384])
    assert (kernel.lanes, count(kernel, "load"), count(kernel, "reduce")) == (32, 384 // 32, 2)


def test_a_models_names_do_not_reach_the_instructions():
    kernel = only_kernel(nn.softmax, ["hostile", "hostile"])
    assert not [line for line in str(kernel).splitlines() if "hostile" in line and "= extent" not in line]
    assert "hostile" not in repr(kernel.body)
