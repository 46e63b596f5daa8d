"""The operators that ONNX Runtime's static quantizer writes."""

import numpy as np
import pytest
from onnx import helper

import oxfuse as ox
from oxfuse.errors import InvalidAttribute, TypeRule, WrongArity

IMAGE = (2, 4, 5, 6)
POOL = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]}
# The operator, the shapes of its operands, its attributes, and the digest of its result in uint8.
CASES = [
    ("Add", [IMAGE, (5, 1)], {}, "c143a59280c944b0"),
    ("Mul", [IMAGE, IMAGE], {}, "d6ec9a876d9c3882"),
    ("Sigmoid", [IMAGE], {}, "8b909597866648b5"),
    ("LeakyRelu", [IMAGE], {"alpha": 0.3}, "a6b42152e1b8e116"),
    ("Softmax", [IMAGE], {"axis": 2, "opset": 13}, "964a12264222c04c"),
    ("Softmax", [IMAGE], {"axis": 2, "opset": 11}, "6788e606e621c359"),
    ("Concat", [IMAGE, (2, 3, 5, 6), IMAGE], {"axis": 1}, "f9e1028a78f06d36"),
    ("Where", [IMAGE, IMAGE], {}, "e9ebf7861ad864ad"),
    ("GlobalAveragePool", [IMAGE], {"channels_last": 0}, "91df4d5132b9357c"),
    ("GlobalAveragePool", [IMAGE], {"channels_last": 1}, "cae35f2346f11a40"),
    ("AveragePool", [IMAGE], POOL, "7398aab0272ef71b"),
    ("AveragePool", [IMAGE], {**POOL, "channels_last": 1, "count_include_pad": 1}, "4a4a29a0be684f88"),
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
        made = node(f"com.microsoft.QLinear{op}", [draw(*IMAGE) > 0] * (op == "Where") + inputs)
        made.model.graph.node[0].attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return made

    return build


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("op", "shapes", "attributes"), [case[:3] for case in CASES])
def test_codes_agree_with_onnxruntime(qlinear, op, shapes, attributes, dtype):
    qlinear(op, shapes, attributes, dtype).check_against_onnxruntime()


@pytest.mark.parametrize(("op", "shapes", "attributes", "digest"), CASES)
def test_codes_keep_their_bits(qlinear, op, shapes, attributes, digest):
    (y,) = qlinear(op, shapes, attributes, np.uint8).run()
    assert ox.digest(y)[:16] == digest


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
