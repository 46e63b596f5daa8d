"""An operand whose length is a symbol acts as it would with that length declared."""

import numpy as np
import pytest

import oxfuse as ox

CODES, REALS = np.uint8([[1, 2, 3], [4, 5, 6]]), np.float32([[1, 2, 3], [4, 5, 6]])
SCALE, ZERO = np.float32([0.5]), np.uint8([1])
CODED, IMAGE = [CODES, SCALE, ZERO], [CODES[None], SCALE, ZERO]
NODES = [
    ("DequantizeLinear", CODED, {}),
    ("DequantizeLinear", [CODES[0], SCALE, ZERO], {}),
    ("DequantizeLinear", [CODES[0, 0], SCALE, ZERO], {}),
    ("DequantizeLinear", CODED, {"block_size": 2}),
    ("DequantizeLinear", [CODES[0], SCALE, ZERO], {"block_size": 2, "axis": 0}),
    ("DequantizeLinear", [CODES[0], SCALE, ZERO], {"block_size": 2}),
    ("QuantizeLinear", [REALS[0], SCALE, ZERO], {}),
    ("com.microsoft.DequantizeLinear", CODED, {}),
    ("com.microsoft.QuantizeLinear", [REALS[0], SCALE, ZERO], {}),
    ("com.microsoft.QLinearAdd", [*CODED, *CODED, SCALE, ZERO], {}),
    ("MatMulInteger", [CODES, CODES.T, ZERO, ZERO], {}),
    ("MatMulInteger", [CODES[0], CODES.T, ZERO, ZERO], {}),
    ("MatMulInteger", [CODES, CODES[0], ZERO, ZERO], {}),
    ("QLinearMatMul", [*CODED, CODES.T, SCALE, ZERO, SCALE, ZERO], {}),
    ("QLinearMatMul", [CODES[0], SCALE, ZERO, CODES.T, SCALE, ZERO, SCALE, ZERO], {}),
    ("QLinearMatMul", [*CODED, CODES[0], SCALE, ZERO, SCALE, ZERO], {}),
    ("QLinearMatMul", [CODES[0], SCALE, ZERO, CODES[0], SCALE, ZERO, SCALE, ZERO], {}),
    ("QLinearConv", [*IMAGE, *IMAGE, SCALE, ZERO], {}),
    ("Resize", [REALS, None, SCALE[:0], [4, 5]], {}),
    ("Resize", [REALS, None, np.float32([1, 2]), np.int64([])], {}),
    ("Pad", [REALS, [0, 1, 0, 1], SCALE[:0]], {}),
    ("Pad", [REALS, [0, 1, 0, 1], SCALE], {}),
]


@pytest.mark.parametrize(("op", "inputs", "attributes"), NODES, ids=[op for op, *_ in NODES])
def test_a_vector_of_symbolic_length(node, op, inputs, attributes):
    def lengths(name, shape):
        return [f"{name}_length"] if len(shape) == 1 else shape

    (found,) = node(op, inputs, symbolic=lengths, **attributes).run()
    (wanted,) = node(op, inputs, symbolic=lambda name, shape: shape, **attributes).run()
    np.testing.assert_array_equal(found, wanted, strict=True)


def test_many_scales_are_refused_where_only_one_fits(node):
    case = node("DequantizeLinear", [CODES[0], REALS[0]], symbolic=lambda name, shape: [name])
    with pytest.raises(ox.errors.ShapeRule, match="must have one element"):
        case.run()


def test_each_row_keeps_its_scale_in_a_product_with_a_vector(run):
    rows = np.float32([1, 2]), np.uint8([0, 0])
    (y,) = run("QLinearMatMul", CODES, *rows, CODES[0], SCALE, ZERO, SCALE, ZERO)
    assert y.tolist() == [9, 35]
