import numpy as np
import pytest
from onnx import helper, numpy_helper

from oxfuse.errors import BackendError, InputCount
from oxfuse.onnx import backend

X = np.array([[1, -2], [3, 4]], np.float32)


@pytest.fixture
def model(parse):
    return parse("(float[n, 2] x) => (float[n, 2] y) { y = Relu(x) }")


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}, [numpy_helper.from_array(X)]])
def test_inputs_come_alone_in_order_or_by_name(model, inputs):
    outputs = backend.run_model(model, inputs)
    assert outputs[0].tolist() == outputs["y"].tolist() == [[1, 0], [3, 4]]


def test_only_the_cpu_is_a_device(model):
    assert [backend.supports_device(name) for name in ("CPU", "CPU:0", "CUDA")] == [True, True, False]
    with pytest.raises(BackendError, match="CUDA"):
        backend.prepare(model, "CUDA")


def test_a_model_with_an_unknown_operator_is_not_compatible(model):
    assert backend.is_compatible(model)
    model.graph.node[0].op_type = "Unheard"
    assert not backend.is_compatible(model)


def test_a_node_may_omit_and_repeat_inputs():
    clip, square = helper.make_node("Clip", ["x", "", "top"], ["y"]), helper.make_node("Mul", "xx", "y")
    assert backend.run_node(clip, [X, np.float32(2)])[0].tolist() == [[1, -2], [2, 2]]
    assert backend.run_node(square, [X, X])[0].tolist() == [[1, 4], [9, 16]]
    with pytest.raises(InputCount):
        backend.run_node(clip, [X])


def test_a_node_runs_in_the_opset_asked_for():
    node, zeros = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 2), "f")
    assert backend.run_node(node, [zeros])[0].max() == 0.5
    assert backend.run_node(node, [zeros], opset_version=11)[0].max() == 0.25
