"""A transposed convolution skips its zeros, and keeps the bits of multiplying them."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.numerics.convolution import convolve_transposed
from oxfuse.numerics.mode import ieee_mode


def compiled(x, w, constant=True, **settings):
    def function(x, given):
        return ops.emit("convolve_transposed", x, ops.asarray(w) if constant else given, **settings)

    image = ox.Spec(["batch", "length", *x.shape[2:]], x.dtype)
    model = ox.compile(ox.trace(function, image, ox.Spec(w.shape, w.dtype)), threads=2, strict=True)
    with ieee_mode(), np.errstate(all="ignore"):
        ox.testing.assert_same_bits(model.run([x, w])[0], convolve_transposed(x, w, **settings))
    return model


def flops(model, *feeds):
    return sum(step.flops for step in model.profile(list(feeds)))


@pytest.mark.parametrize("seed", range(40))
def test_random_settings(seed):
    rng = np.random.default_rng(seed)
    rank, groups, dtype = rng.integers(1, 3), [1, 1, 3][seed % 3], rng.choice(["f4", "f4", "f8", "i4"])

    def each(*choices):
        return tuple(rng.choice(choices, rank).tolist())

    depth, width = rng.choice([1, 2, 5], 2).tolist()
    x = (rng.standard_normal((2, *each(1, 3, 4), groups * depth)) * 9).astype(dtype)
    w = (rng.standard_normal((*each(1, 2, 4, 5, 7), depth, groups * width)) * 9).astype(dtype)
    if dtype != "i4" and seed % 4 == 0:
        w.flat[rng.integers(w.size)], x.flat[rng.integers(x.size)] = np.inf, -np.inf
    settings = {"sizes": each(1, 6, 13), "starts": each(-1, 0, 1, 3), "dilations": each(1, 1, 2, 3)}
    compiled(x, w, seed % 8 < 5, groups=groups, strides=each(1, 2, 3, 6, 20), **settings)


@pytest.mark.parametrize(
    ("window", "strides", "depth", "groups"),
    [((64,), (16,), 1026, 1), ((16,), (4,), 1100, 2), ((3, 3), (2, 2), 2100, 1), ((3,), (2,), 20000, 1)],
)
def test_skipped_terms_still_count_towards_chunks(window, strides, depth, groups):
    rng, ones = np.random.default_rng(0), (1,) * len(window)
    x = rng.standard_normal((1, *[2] * len(window), groups * depth), np.float32)
    w = rng.standard_normal((*window, depth, groups), np.float32)
    sizes = tuple(taps + stride - 2 for taps, stride in zip(window, strides))
    model = compiled(x, w, groups=groups, sizes=sizes, starts=ones, strides=strides, dilations=ones)
    assert flops(model, x, w) == 2 * w.size * np.prod(np.ceil(np.divide(sizes, strides)))


@pytest.mark.parametrize("constant", [True, False])
def test_many_phases_are_one_convolution(constant):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 3, 2), np.float32), rng.standard_normal((1024, 2, 1), np.float32)
    model = compiled(x, w, constant, groups=1, sizes=(2048,), starts=(0,), strides=(512,), dilations=(1,))
    assert str(model.plan).count("convolve") == 1
    assert flops(model, x, w) == 2 * 2048 * 2 * 2


def test_a_long_window_with_few_phases_gets_no_im2col_buffer():
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((1, 3, 65), np.float32), rng.standard_normal((256, 65, 1), np.float32)
    model = compiled(x, w, groups=1, sizes=(260,), starts=(0,), strides=(2,), dilations=(1,))
    assert "matmul" not in str(model.plan)
