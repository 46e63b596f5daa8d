"""Convolution, pooling and scatter, at settings that no ONNX operator reaches too."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.numerics import convolution
from oxfuse.numerics.arithmetic import fma


@pytest.fixture
def assert_cpu_agrees(on_each_isa):
    def check(function, arrays, symbolic):
        x, *others = arrays
        shape = [f"s{i}" if symbolic and i < x.ndim - 1 else n for i, n in enumerate(x.shape)]
        specs = [ox.Spec(shape, x.dtype), *(ox.Spec(y.shape, y.dtype) for y in others)]
        on_each_isa(ox.trace(function, *specs), arrays)

    return check


def random_window(rng):
    rank = rng.integers(1, 4)

    def each(*choices):
        return tuple(rng.choice(choices, rank).tolist())

    settings = {
        "sizes": each(1, 2, 5, 9),
        "starts": each(-2, -1, 0, 0, 1),
        "strides": each(1, 1, 2, 3),
        "dilations": each(-1, 1, 1, 2),
    }
    return (
        (int(rng.choice([0, 1, 1, 1, 2, 2, 3])), *each(1, 4, 7, 20 if rank < 3 else 5)),
        each(1, 2, 3),
        settings,
    )


def test_a_convolution_goes_over_positions_and_then_channels():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 4, 6), np.float32), rng.standard_normal((3, 3, 4), np.float32)
    found = convolution.convolve(x, w, groups=2, sizes=[4], starts=[-1], strides=[1], dilations=[1])
    padded = np.pad(x[0], [(1, 1), (0, 0)])
    for pixel, channel in np.ndindex(4, 4):
        total = np.zeros((), np.float32)
        for tap, i in np.ndindex(3, 3):
            total = fma(padded[pixel + tap, channel // 2 * 3 + i, ...], w[tap, i, channel, ...], total)
        assert found[0, pixel, channel] == total


@pytest.mark.parametrize("seed", range(120))
def test_random_convolutions(assert_cpu_agrees, seed):
    rng = np.random.default_rng(seed)
    pixels, window, settings = random_window(rng)
    dtype = rng.choice(["float32", "float32", "float64", "int32"])
    groups, inputs, outputs = [
        (1, 3, 70),
        (1, 70, 5),
        (2, 4, 17),
        (3, 1, 2),
        (5, 1, 1),
        (83, 1, 1),
        (1, 1, 1),
    ][seed % 7]
    x, w, bias = (
        (rng.standard_normal(shape) * 9).astype(dtype)
        for shape in [
            (*pixels, groups * inputs),
            (*window, inputs, groups * outputs),
            (pixels[0], *[1] * len(window), groups * outputs),
        ]
    )

    def function(x, given, bias):
        y = ops.emit("convolve", x, given if seed % 3 == 0 else ops.asarray(w), groups=groups, **settings)
        return ops.maximum(y + bias, 0) if seed % 2 else y

    assert_cpu_agrees(function, [x, w, bias], symbolic=seed % 5 == 0)


@pytest.mark.parametrize(("window", "channels", "groups"), [(7, 5000, 1), (1, 40000, 1), (17000, 3, 3)])
def test_a_convolution_longer_than_a_chunk(assert_cpu_agrees, window, channels, groups):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, window + 1, channels), np.float32)
    w = rng.standard_normal((window, channels // groups, 3), np.float32)
    settings = {"groups": groups, "sizes": (3,), "starts": (-1,), "strides": (1,), "dilations": (1,)}
    assert_cpu_agrees(lambda x: ops.emit("convolve", x, ops.asarray(w), **settings), [x], symbolic=False)


@pytest.mark.parametrize("seed", range(60))
def test_random_pools(assert_cpu_agrees, seed):
    rng = np.random.default_rng(seed)
    pixels, window, settings = random_window(rng)
    x = rng.standard_normal((*pixels, rng.choice([1, 3, 16, 83, 1100]))).astype(
        "float32" if seed % 3 else "float64"
    )
    special = rng.random(x.shape) < 0.3
    x[special] = rng.choice([0.0, -0.0, -0.0, -np.inf, np.nan], special.sum())
    op = "window_sum" if seed % 2 else "window_max"
    assert_cpu_agrees(lambda x: ops.emit(op, x, window=window, **settings) / 3, [x], symbolic=seed % 5 == 0)


@pytest.mark.parametrize("combine", ["copy", "add", "multiply", "maximum", "minimum"])
@pytest.mark.parametrize("inner", [(), (19,)])
def test_scatter_applies_its_updates_in_order(target, combine, inner):
    rng = np.random.default_rng(0)
    x, updates = rng.standard_normal((5, *inner), np.float32), rng.standard_normal((4, 9, *inner), np.float32)
    indices = rng.integers(-5, 4, (4, 9))
    expected = x.copy()
    for at in np.ndindex(indices.shape):
        expected[indices[at]] = (
            updates[at] if combine == "copy" else getattr(np, combine)(expected[indices[at]], updates[at])
        )
    specs = [ox.Spec(array.shape, array.dtype) for array in (x, indices, updates)]
    model = target.compile(
        ox.trace(lambda *operands: ops.emit("scatter", *operands, combine=combine), *specs)
    )
    assert ox.digest(model.run([x, indices, updates])[0]) == ox.digest(expected)
    with pytest.raises(ox.errors.IndexOutOfRange, match="index 5"):
        model.run([x, np.full_like(indices, 5), updates])
