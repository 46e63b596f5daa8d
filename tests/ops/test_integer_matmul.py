import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.ops.integer_matmul import integer_conv, integer_matmul


@pytest.mark.parametrize("seed", range(32))
def test_bytes_multiply_exactly_whatever_their_signs_and_zero_points(target, seed):
    rng = np.random.default_rng(seed)
    m, k, n = (rng.choice(sizes) for sizes in ([1, 2, 5, 13], [0, 3, 8, 2101], [1, 16, 41, 130]))

    def extremes(dtype, *shape):
        info = np.iinfo(dtype)
        return rng.choice([info.min, info.max, info.max, 1, 77], shape).astype(dtype)

    a, b = extremes(["uint8", "int8"][seed % 2], 2, m, k), extremes(["uint8", "int8"][seed // 2 % 2], k, n)
    b = b // 2 + 1 if seed & 4 else b
    a_zero, b_zero = extremes(a.dtype, *[(), (m, 1)][seed % 3 == 0]), extremes(b.dtype, n) * (seed % 5 > 0)

    def product(a, fed, a_zero):
        return integer_matmul(a, ops.asarray(b) if seed < 20 else fed, a_zero, ops.asarray(b_zero))

    graph = ox.trace(product, *(ox.Spec(x.shape, x.dtype) for x in (a, b, a_zero)))
    expected = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(target.compile(graph).run([a, b, a_zero])[0], expected, strict=True)


# The channels of the image and of the result, and the groups.
CHANNELS = [(3, 8, 1), (1, 5, 1), (20, 72, 1), (16, 24, 2), (6, 4, 2), (88, 88, 88), (35, 35, 35), (4, 8, 4)]


@pytest.mark.parametrize("seed", range(32))
def test_bytes_convolve_exactly_whatever_their_signs_zero_points_and_groups(target, seed):
    rng = np.random.default_rng(seed)
    (channels, width, groups), window = CHANNELS[seed % 8], [(3, 3), (1, 1), (2, 3), (4,)][rng.integers(4)]

    def codes(dtype, *shape):
        return rng.integers(0, 256, shape).astype(dtype)

    x = codes(["uint8", "int8"][seed // 8 % 2], 2, channels, *(7, 9)[: len(window)])
    w = codes(["int8", "uint8"][seed // 16], width, channels // groups, *window)
    x_zero, bias = codes(x.dtype), rng.integers(-9999, 9999, (width, *[1] * len(window)), np.int32)
    w_zero = codes(w.dtype, width) if rng.random() < 0.5 else np.array([128 * (seed // 16)], w.dtype)
    strides, dilations, pads = (
        rng.integers(low, 3, n * len(window)).tolist() for low, n in [(1, 1), (1, 1), (0, 2)]
    )
    geometry, zero_is_fed = {"strides": strides, "dilations": dilations, "pads": pads}, rng.random() < 0.3

    def layer(x, fed):
        zeros = fed if zero_is_fed else ops.asarray(x_zero), ops.asarray(w_zero)
        sums = integer_conv(x, ops.asarray(w), *zeros, groups=groups, **geometry)
        return sums, ops.astype(sums + bias, "float32") * 0.25

    def in_int32(x, w):
        return ops.convolution.conv(x, w, groups=groups, **geometry)

    wide = [x.astype(np.int32) - x_zero, w.astype(np.int32) - w_zero.reshape(-1, 1, *[1] * len(window))]
    plain = ox.compile(ox.trace(in_int32, *(ox.Spec(a.shape, a.dtype) for a in wide)), "reference")
    graph = ox.trace(layer, ox.Spec(["batch", *x.shape[1:]], x.dtype), ox.Spec((), x.dtype))
    (expected,), (sums, scaled) = plain.run(wide), target.compile(graph).run([x, x_zero])
    np.testing.assert_array_equal(sums, expected, strict=True)
    np.testing.assert_array_equal(scaled, (expected + bias).astype(np.float32) * 0.25, strict=True)


@pytest.mark.parametrize("channels", [0, 3])
def test_a_convolution_of_bytes_stores_no_long_padding(target, channels):
    far, w, zero = 10**6, np.full((2, channels, 1, 1), 5, np.int8), np.uint8(1)
    geometry = {"strides": [far] * 2, "pads": [far] * 4, "dilations": None, "groups": 1}
    x = np.full((1, channels, 1, 1), 8, np.uint8)
    graph = ox.trace(
        lambda x: integer_conv(x, ops.asarray(w), ops.asarray(zero), None, **geometry),
        ox.Spec(x.shape, x.dtype),
    )
    expected = np.zeros((1, 2, 3, 3), np.int32)
    expected[..., 1, 1] = 35 * channels
    np.testing.assert_array_equal(target.compile(graph).run([x])[0], expected, strict=True)
