"""Small, whole kernels in both languages."""

from pathlib import Path

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.kernel import KernelBuilder, ProgramBuilder, launch
from oxfuse.testing.data import Sampler, float32


def test_an_int32_vector_add_in_ssa():
    k = KernelBuilder("add")
    out, a, b = (k.buffer(name, "int32") for name in ("out", "a", "b"))
    with k.range(k.scalar("n")) as i:
        out[i] = a[i] + b[i]
    result = np.zeros(3, np.int32)
    launch(k.finish(), result, np.int32([7, -2, 2**31 - 1]), np.int32([5, 1, 1]), 3)
    assert result.tolist() == [12, -1, -(2**31)]


def test_a_float32_dot_product_in_ssa():
    k = KernelBuilder("dot")
    out, a, b = (k.buffer(name) for name in ("out", "a", "b"))
    total = k.accumulator(0.0)
    with k.range(3) as i:
        total.value += a[i] * b[i]
    out[0] = total.value
    result = np.zeros(1, np.float32)
    launch(k.finish(), result, float32([1.5, 2, -4]), float32([2, 8, 0.25]))
    assert result.tolist() == [18]


def test_an_add_lowered_from_the_upper_language():
    p = ProgramBuilder("add")
    a, b, out = (p.buffer(name) for name in ("a", "b", "out"))
    p.store(out, p.load(a, [2]) + p.load(b, [2]))
    result = np.zeros(2, np.float32)
    launch(p.lower(), float32([0.5, 8]), float32([2, -1]), result)
    assert result.tolist() == [2.5, 7]


def test_an_affine_map_in_place():
    p = ProgramBuilder("affine")
    buffer = p.buffer("x")
    p.store(buffer, (p.load(buffer, [4]) - 0.5) * 3)
    x = float32([0, 0.5, 2, -3])
    launch(p.lower(), x)
    assert x.tolist() == [-1.5, 0, 4.5, -10.5]


def lowered_softmax(cols):
    p = ProgramBuilder("softmax")
    x = p.load(p.buffer("x"), ["rows", cols])
    e = p.apply("exp", x - p.reduce("max", x))
    p.store(p.buffer("y"), e / p.reduce("sum", e))
    return p.lower()


def softmax_with_a_lane_per_column(cols, reduce):
    k = KernelBuilder("softmax", lanes=cols)
    x, y, i = k.buffer("x"), k.buffer("y"), k.group * cols + k.lane
    e = k.apply("exp", x[i] - reduce(k, "max", x[i]))
    y[i] = e / reduce(k, "sum", e)
    return k.finish()


def through_local_memory(k, op, x):
    """Rule 4 spelled out: 32 float64 lanes, then a tree."""
    combine, neutral = ("add", 0.0) if op == "sum" else ("maximum", -np.inf)
    terms, tree = k.local(k.lanes), k.local(32, "float64")
    terms[k.lane] = x
    k.barrier()
    with k.range(k.lane, 32, k.lanes) as slot:
        tree[slot] = neutral
        with k.range(slot, k.lanes, 32) as i:
            tree[slot] = k.apply(combine, tree[slot], terms[i].astype("float64"))
    for half in (16, 8, 4, 2, 1):
        k.barrier()
        with k.range(k.lane, half, k.lanes) as slot:
            tree[slot] = k.apply(combine, tree[slot], tree[slot + half])
    k.barrier()
    return tree[0].astype("float32")


SOFTMAXES = {
    "lowered": lowered_softmax,
    "local memory": lambda cols: softmax_with_a_lane_per_column(cols, through_local_memory),
    "lane reduction": lambda cols: softmax_with_a_lane_per_column(cols, KernelBuilder.reduce),
}


@pytest.mark.parametrize("way", SOFTMAXES)
def test_softmax_one_group_at_a_time_gives_the_known_bits(way):
    with np.load(Path(__file__).parent.parent / "cases/exact/softmax_known.npz") as known:
        x, expected = known["x"], known["expected_y"]
    kernel, y = SOFTMAXES[way](4), np.zeros_like(x)
    for row in range(2):
        assert not y[row].any()
        launch(kernel, x, y, groups=2, group=row, sizes={"rows": 2})
    assert ox.digest(y) == ox.digest(expected)


@pytest.mark.parametrize("cols", [1, 5, 32, 33, 200])
@pytest.mark.parametrize("way", SOFTMAXES)
def test_softmax_on_a_grid_gives_the_references_bits(way, cols, chain):
    x = Sampler(cols)(9, cols, edges=0.002) * np.float32(0.75)
    y = np.zeros_like(x)
    launch(SOFTMAXES[way](cols), x, y, groups=9, sizes={"rows": 9})
    (expected,) = ox.compile(chain(x.shape, ("Softmax", {})), "reference").run([x])
    assert ox.digest(y) == ox.digest(expected)
