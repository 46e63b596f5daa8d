"""Products and look-ups with quantized weights."""

import ml_dtypes
import numpy as np
import pytest

import oxfuse as ox

SCALE, ZERO = np.float32(0.0131), np.uint8(121)


@pytest.fixture
def codes(draw):
    return lambda *shape, dtype=np.uint8: draw.integers(0, 256, shape).astype(np.uint8).view(dtype)


@pytest.fixture
def cases(draw, codes):
    """Operators with their inputs and attributes. Signed weights are small, or ONNX Runtime may saturate."""
    left, right = (
        [codes(3, 9), SCALE, ZERO],
        [codes(9, 5, dtype=np.int8) // 2, abs(draw(5)), np.int8([0] * 5)],
    )
    result, bias = [np.float32(1.7), ZERO], np.int32(draw(5) * 999)
    kernels = [codes(5, 4, 3, 2, dtype=np.int8) // 2, *right[1:]]
    ids, table = np.int32([[0, 1, 1, 0, 1]]), [codes(2, 8), codes(5, 8), codes(2, 8), codes(8), codes(8)]
    nibbles = {"K": 24, "N": 5, "block_size": 16}
    return {
        "QLinearMatMul": ([*left, *right, *result], {}),
        "QLinearConv": ([codes(2, 4, 5, 6), SCALE, ZERO, *kernels, *result, bias], {"pads": [1] * 4}),
        "DynamicQuantizeLinear": ([draw(3, 9)], {"outputs": 3}),
        "com.microsoft.QLinearConv": (
            [codes(2, 5, 6, 4), SCALE, ZERO, *kernels, *result, bias],
            {"channels_last": 1, "strides": [2, 1]},
        ),
        "com.microsoft.NhwcMaxPool": ([codes(2, 5, 6, 4)], {"kernel_shape": [2, 3], "pads": [1] * 4}),
        "com.microsoft.QGemm": ([*left, right[0].T, *right[1:], bias, *result], {"transB": 1, "alpha": 0.7}),
        "com.microsoft.QGemm to floats": ([left[0].T, *left[1:], *right], {"transA": 1, "alpha": 0.7}),
        "com.microsoft.DynamicQuantizeMatMul": ([draw(2, 3, 9), *right, draw(5)], {}),
        "com.microsoft.MatMulIntegerToFloat": ([left[0], right[0], SCALE, right[1], ZERO, None, draw(5)], {}),
        "com.microsoft.MatMulInteger16": ([codes(3, 8, dtype=np.int16), codes(4, 4, dtype=np.int16)], {}),
        "com.microsoft.QuantizeLinear": ([draw(3, 9), SCALE / 99, np.int16(7)], {}),
        "com.microsoft.DequantizeLinear": (
            [codes(3, 8, dtype=np.uint16), draw(3), np.uint16([1, 2, 3])],
            {"axis": 0},
        ),
        "com.microsoft.MatMulNBits": ([draw(2, 24), codes(5, 2, 8), draw(5, 2)], nibbles),
        "com.microsoft.MatMulNBits with float zero points": (
            [draw(2, 24), codes(5, 2, 8), draw(5, 2), draw(5, 2) + 8],
            nibbles,
        ),
        "com.microsoft.MatMulNBits with groups": (
            [draw(2, 32), codes(5, 2, 8), draw(5, 2), draw(5, 2), np.int32([1, 0] * 16)],
            nibbles | {"K": 32},
        ),
        "com.microsoft.MatMulBnb4": ([draw(2, 24), codes(60), draw(8)], nibbles | {"quant_type": 0}),
        "com.microsoft.MatMulBnb4 of quantiles": (
            [draw(2, 24), codes(60), draw(8)],
            nibbles | {"quant_type": 1},
        ),
        "com.microsoft.GatherBlockQuantized": ([codes(4, 24), ids - 1, draw(4, 3)], {"block_size": 16}),
        "com.microsoft.QEmbedLayerNormalization": (
            [ids, ids, *table, ids * 0 + 1, *[SCALE] * 5, *[ZERO] * 5],
            {"outputs": 2},
        ),
    }


def test_each_operator_agrees_with_onnxruntime_and_keeps_its_bits(node, cases):
    for case, (inputs, settings) in cases.items():
        made = node(case.split()[0], inputs, opset=21, **settings)
        made.check_pinned()
        made.check_against_onnxruntime()


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zero_points", [False, True])
def test_packed_weights_multiply_as_in_onnxruntime(node, draw, codes, bits, with_zero_points):
    zero = codes(5, -(-3 * bits // 8)) if with_zero_points else None
    inputs = [draw(2, 40), codes(5, 3, 2 * bits), draw(5, 3) / 64, zero, None, draw(5)]
    node("com.microsoft.MatMulNBits", inputs, K=40, N=5, bits=bits, block_size=16).check_against_onnxruntime()


def test_large_packed_weights_are_decoded_once(node, draw, codes):
    inputs, sizes = [draw(1, 1024), codes(1100, 32, 8), draw(1100, 32)], {"K": 1024, "N": 1100}
    model = node("com.microsoft.MatMulNBits", inputs, stored=[1, 2], bits=2, block_size=32, **sizes).model
    assert [each.op for each in ox.optimize(model).graph.nodes] == ["matmul"]


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_rows_of_packed_bytes_are_looked_up_as_in_onnxruntime(node, draw, codes, bits):
    inputs = [codes(4, 6 * bits), [[3, -1], [0, 2]], draw(4, 3), codes(4, -(-3 * bits // 8))]
    lookup = node("com.microsoft.GatherBlockQuantized", inputs, stored=[0, 2, 3], bits=bits, block_size=16)
    lookup.check_against_onnxruntime()


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gathered", "blocked"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_nibbles_are_looked_up_on_any_axis_as_in_onnxruntime(node, draw, dtype, gathered, blocked):
    blocks = (20, 3) if blocked else (2, 40)
    data, zero = (draw.integers(0, 16, shape).astype(dtype) for shape in ((20, 40), blocks))
    inputs = [data, [[17, -1], [0, 2]], draw(*blocks), zero]
    settings = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    node(
        "com.microsoft.GatherBlockQuantized", inputs, stored=[0, 2, 3], **settings
    ).check_against_onnxruntime()


@pytest.mark.parametrize(("channels", "group"), [(3, 1), (17, 1), (100, 2)])
def test_a_convolution_of_bytes_is_exact(layer, varied, channels, group):
    rank, dtype = varied.one_of(1, 2), varied.one_of(np.uint8, np.int8)
    x = varied.integers(0, 256, (2, channels, 7, 6)[: 2 + rank]).astype(dtype)
    w = varied.integers(-128, 128, (4, channels // group, 3, varied.one_of(1, 2))[: 2 + rank], np.int8)
    w_zero = varied.integers(-9, 9, 4, np.int8)
    settings = {name: varied.integers(1, 3, rank).tolist() for name in ("strides", "dilations")}
    settings |= {"pads": varied.integers(0, 3, 2 * rank).tolist(), "group": group}
    (found,) = layer("ConvInteger", x, w, dtype(99), w_zero, dynamic=varied.one_of(0, 1), **settings).run()
    (wanted,) = layer("Conv", x - 99.0, (np.float64(w).T - w_zero).T, **settings).run_on("reference")
    np.testing.assert_array_equal(found, wanted.astype(np.int32), strict=True)


@pytest.mark.parametrize("shape", [(0, 1, 16), (3, 0, 16), (0, 0, 0)])
@pytest.mark.parametrize("stored", [(), (1, 2)])
@pytest.mark.parametrize("biased", [False, True])
def test_empty_weights_omit_the_product(node, draw, shape, stored, biased):
    a = np.full((2, 32), np.nan, np.float32)
    inputs = [a, np.zeros(shape, np.uint8), draw(0), None, None, draw(3) if biased else None]
    (y,) = node("com.microsoft.MatMulNBits", inputs, stored=stored, K=32, N=3, block_size=32).run()
    np.testing.assert_array_equal(y, np.tile(inputs[5] if biased else np.float32([0] * 3), (2, 1)))


def test_an_adapter_overrides_its_empty_default(parse):
    text = """(float[1, 16] a, uint8[n, 1, 8] b, float[n, 1] s) => (float y)
        <uint8[0, 1, 8] b = {}, float[0, 1] s = {}>
        { y = com.microsoft.MatMulNBits<K = 16, N = 2, block_size = 16>(a, b, s) }"""
    model, a = ox.compile(parse(text), strict=True), np.ones((1, 16), "f")
    adapter = {"b": np.full((2, 1, 8), 0x99, np.uint8), "s": np.float32([[1], [2]])}
    assert [model.run({"a": a} | feeds)[0].tolist() for feeds in ({}, adapter)] == [[[0, 0]], [[16, 32]]]
