"""The operators that ONNX Runtime's static quantizer writes."""

import numpy as np
import pytest
from onnx import helper

from oxfuse.errors import InvalidAttribute, TypeRule, WrongArity

IMAGE = (2, 4, 5, 6)
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
# The operator, the shapes of its operands, and its attributes.
CASES = [
    ("Add", [IMAGE, (5, 1)], {}),
    ("Mul", [IMAGE, IMAGE], {}),
    ("Sigmoid", [IMAGE], {}),
    ("LeakyRelu", [IMAGE], {"alpha": 0.3}),
    ("Softmax", [IMAGE], {"axis": 2, "opset": 13}),
    ("Softmax", [IMAGE], {"axis": 2, "opset": 11}),
    ("Concat", [IMAGE, (2, 3, 5, 6), IMAGE], {"axis": 1}),
    ("Where", [IMAGE, IMAGE], {}),
    ("GlobalAveragePool", [IMAGE], {"channels_last": 0}),
    ("GlobalAveragePool", [IMAGE], {"channels_last": 1}),
    ("AveragePool", [IMAGE], POOL),
    ("AveragePool", [IMAGE], {**POOL, "channels_last": 1, "count_include_pad": 1}),
]


@pytest.fixture
def qlinear(node, draw):
    def build(op, shapes, attributes, dtype):
        low = np.iinfo(dtype).min
        operands = []
        for i, shape in enumerate(shapes):
            codes = dtype(draw.integers(0, 256, shape) + low)
            operands += [codes, np.float32(0.0131 * (i + 1)), dtype(low + 120 + i)]
        fraction = op in ("Softmax", "Sigmoid")
        result = [np.float32(1 / 256), dtype(low)] if fraction else [np.float32(0.0173), dtype(low + 99)]
        inputs = [*result, *operands] if op == "Concat" else [*operands, *result]
        condition = draw(*IMAGE) > 0
        made = node(f"com.microsoft.QLinear{op}", [condition, *inputs] if op == "Where" else inputs)
        made.model.graph.node[0].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return made

    return build


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("op", "shapes", "attributes"), CASES)
def test_codes_agree_with_onnxruntime(qlinear, op, shapes, attributes, dtype):
    qlinear(op, shapes, attributes, dtype).check_against_onnxruntime()


@pytest.mark.parametrize(("op", "shapes", "attributes"), CASES)
def test_codes_keep_their_bits(qlinear, op, shapes, attributes):
    qlinear(op, shapes, attributes, np.uint8).check_pinned()


def test_an_absent_zero_point_is_zero(node):
    half = np.float32(0.5)
    inputs = [np.int8([-100, 3, 100]), half, None, np.int8([-100, 2, 100]), half, None, half]
    assert node("com.microsoft.QLinearAdd", inputs).run()[0].tolist() == [-128, 5, 127]


@pytest.mark.parametrize(
    ("inputs", "error"),
    [
        ([np.uint8([1]), np.float32(1), None], WrongArity),
        ([np.uint8([1]), None, None, np.float32(1)], InvalidAttribute),
        ([np.uint8([1]), np.float32(1), np.int8(0), np.float32(1)], TypeRule),
    ],
)
def test_incomplete_or_mixed_operands_are_refused(node, inputs, error):
    with pytest.raises(error):
        node("com.microsoft.QLinearSigmoid", inputs).run()
