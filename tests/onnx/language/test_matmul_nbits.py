import pytest


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zero_points", [False, True])
def test_packed_weights_multiply_as_in_onnxruntime(node, draw, bits, with_zero_points):
    codes = draw.integers(0, 256, (5, 3, 2 * bits)).astype("uint8")
    zero = draw.integers(0, 256, (5, -(-3 * bits // 8))).astype("uint8") if with_zero_points else None
    inputs = [draw(2, 40), codes, draw(5, 3) / 64, zero, None, draw(5)]
    node("com.microsoft.MatMulNBits", inputs, K=40, N=5, bits=bits, block_size=16).check_against_onnxruntime()
