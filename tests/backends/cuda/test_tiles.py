"""Each tile, forced in turn, gives the cpu backend's bits. Small products would otherwise reach only one."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cuda import gemm, tiles
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.attention import attend
from oxfuse.ops.convolution import conv
from oxfuse.ops.integer_matmul import integer_conv, integer_matmul
from oxfuse.testing.case import Case, record
from oxfuse.testing.data import Sampler
from oxfuse.weights.encoded import widened
from oxfuse.weights.ggml import BLOCKS, ggml_weight
from oxfuse.weights.store import Weight


def check(target, function, *runs, shapes=None):
    graph = record(function, runs[0], shapes)
    Case(graph, runs, ox.compile(graph).run_many(runs)).check(target, [{}])


@pytest.fixture(params=[*tiles.FLOAT32_TILES, *tiles.NARROW_TILES], ids=str)
def one_tile(request, monkeypatch):
    monkeypatch.setattr(tiles, "product_tiles", lambda *_: [request.param])


def test_products_of_any_size_and_layout(cuda, one_tile):
    sample = Sampler()
    runs = [[sample(m, k), sample(k, n), sample(n, k)] for m, k, n in [(1, 1, 1), (133, 70, 197), (3, 0, 2)]]
    runs += [[sample(2, k), sample(k, 3), sample(3, k)] for k in (CHUNK - 1, CHUNK + 1, 2 * CHUNK)]
    check(cuda, lambda a, b, c: [a @ b, a @ c.mT], *runs, shapes=[["m", "k"], ["k", "n"], ["n", "k"]])


def test_aligned_products_with_an_epilogue(cuda, one_tile):
    sample = Sampler()
    weights, bias = sample(36, 201), sample(201)
    check(cuda, lambda x, y: ops.nn.relu(x @ weights + bias) + y, [sample(2, 70, 36), sample(2, 70, 201)])


def test_padded_strided_and_grouped_convolutions(cuda, one_tile):
    sample = Sampler()
    first, second = sample(24, 3, 3, 2), sample(20, 12, 3, 3)

    def function(x):
        x = conv(x, first, strides=[1, 2], pads=[1, 0, 2, 1])
        return conv(x, second, pads=[2] * 4, dilations=[2, 1], groups=2)

    check(cuda, function, [sample(2, 3, 9, 15)])


@pytest.mark.parametrize("tile", tiles.BYTE_TILES, ids=str)
@pytest.mark.parametrize("depth", [4, 70, 272, 70_000])
def test_products_of_bytes_on_tensor_cores(cuda, tile, depth, monkeypatch):
    monkeypatch.setattr(tiles, "BYTE_TILES", [tile])
    rng, rows, cols = np.random.default_rng(0), *((2, 3) if depth > CHUNK else (75, 70))
    x, weights = (
        rng.integers(0, 256, (rows, depth), np.uint8),
        rng.integers(-128, 128, (2, depth, cols), np.int8),
    )
    x[0], weights[..., 0] = 255, -128  # The longest sum wraps.
    check(cuda, lambda x: integer_matmul(x, ops.asarray(weights)), [x], [x[:1]], shapes=[["rows", depth]])


@pytest.mark.parametrize("tile", tiles.BYTE_TILES, ids=str)
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (16, 1), (24, 2), (24, 24)])
def test_convolutions_of_bytes_pad_with_their_zero_point(cuda, tile, channels, groups, monkeypatch):
    monkeypatch.setattr(tiles, "BYTE_TILES", [tile])
    rng = np.random.default_rng(0)
    weights = rng.integers(-128, 128, (24, channels // groups, 3, 3), np.int8)

    def function(x):
        settings = {"strides": [1, 2], "pads": [1, 2, 0, 1], "dilations": [2, 1], "groups": groups}
        return integer_conv(x, ops.asarray(weights), ops.asarray(np.uint8(201)), None, **settings)

    check(cuda, function, [rng.integers(0, 256, (2, channels, 9, 11), np.uint8)])


@pytest.mark.parametrize("name", ["Q4_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q6_K", "float16"])
@pytest.mark.parametrize("rows", gemm._FEW_ROWS_COSTS)
def test_a_few_rows_with_packed_weights(cuda, rows, name, monkeypatch):
    monkeypatch.setattr(gemm, "_FEW_ROWS_COSTS", {rows: 1})
    rng, sample = np.random.default_rng(0), Sampler()
    if name == "float16":
        weight = widened(Weight.of(sample(70, CHUNK + 41).astype(name)))
    else:
        elements, size = BLOCKS[name]
        # With one bit clear in each byte, every scale is finite.
        weight = ggml_weight(name, rng.integers(0, 256, (70, 768 // elements * size), np.uint8) & 0xFB)
    x = sample(6, weight.shape[1])
    check(cuda, lambda x: x @ ops.constant(weight).mT + x[:, :70], [x])


@pytest.mark.parametrize("width", [6, 64, 300])
def test_attention_over_ranges_that_cross_slabs_and_leave_shared_memory(cuda, width):
    sample, keys = Sampler(), CHUNK + 100 if width == 6 else 3300
    starts, ends = np.array([[0, 63, 70, 5, 130, 9], [1, 65, 300, keys, keys, 9]])
    feeds = [sample(6, 8), sample(keys, 8), sample(keys, width), starts, ends]
    check(cuda, attend, feeds)


@pytest.mark.parametrize("width", [24, 72])
@pytest.mark.parametrize("choice", range(len(tiles.attention_tiles(1))))
def test_attention_at_any_length(cuda, choice, width, monkeypatch):
    pair = tiles.attention_tiles(width)[choice]
    monkeypatch.setattr(tiles, "attention_tiles", lambda _: [pair])
    sample = Sampler()
    runs = [
        [sample(2, m, width), sample(2, n, width), sample(2, n, width), sample(n)]
        for m, n in [(1, 1), (70, 131), (5, 300)]
    ]
    shapes = [[2, "m", width], [2, "n", width], [2, "n", width], ["n"]]
    check(cuda, lambda q, k, v, mask: ops.nn.softmax(q @ k.mT * 0.1 + mask) @ v, *runs, shapes=shapes)
