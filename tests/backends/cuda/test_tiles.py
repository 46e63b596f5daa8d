"""Each tile, forced in turn, gives the cpu backend's bits. Small products would otherwise reach only one."""

import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cuda import tiles
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.convolution import conv
from oxfuse.testing.case import Case, record
from oxfuse.testing.data import Sampler


def check(target, function, *runs, shapes=None):
    graph = record(function, runs[0], shapes)
    Case(graph, runs, ox.compile(graph).run_many(runs)).check(target, [{}])


@pytest.fixture(params=range(len(tiles.FLOAT32_TILES)))
def one_tile(request, monkeypatch):
    monkeypatch.setattr(tiles, "FLOAT32_TILES", [tiles.FLOAT32_TILES[request.param]])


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
