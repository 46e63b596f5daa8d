"""Runs one operator on both built-in backends, and beside ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import oxfuse as ox


def declared(name, feed):
    if isinstance(feed, dict):
        key, value = (helper.np_dtype_to_tensor_dtype(np.asarray(x).dtype) for x in next(iter(feed.items())))
        return helper.make_value_info(
            name, helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
        )
    shape = [f"{name}_rows"] * (feed.ndim > 1) + list(feed.shape[feed.ndim > 1 :])
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(feed.dtype), shape)


def model_of(op, inputs, outputs=1, opset=20, ml_opset=3, **attributes):
    """The model and its feeds. The first size of a matrix is a symbol."""
    domain, _, op = op.rpartition(".")
    feeds = {f"x{i}": x if isinstance(x, dict) else np.asarray(x) for i, x in enumerate(inputs)}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, feeds, results, domain=domain, **attributes)
    infos = [declared(*item) for item in feeds.items()]
    graph = helper.make_graph([node], op, infos, list(map(helper.make_empty_tensor_value_info, results)))
    versions = {"": opset, "ai.onnx.ml": ml_opset, "com.microsoft": 1}
    opsets = [helper.make_opsetid(*item) for item in versions.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString(), feeds


@pytest.fixture
def run():
    def results(op, *inputs, **settings):
        model, feeds = model_of(op, inputs, **settings)
        cpu, reference = (
            list(ox.compile(model, name, strict=True).run(feeds)) for name in ("cpu", "reference")
        )
        np.testing.assert_equal(cpu, reference)
        return cpu

    return results


@pytest.fixture
def like_onnxruntime(run):
    runtime = pytest.importorskip("onnxruntime")

    def check(op, *inputs, **settings):
        model, feeds = model_of(op, inputs, **settings)
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        expected = runtime.InferenceSession(model, options).run(None, feeds)
        for found, wanted in zip(run(op, *inputs, **settings), expected, strict=True):
            if isinstance(wanted, list):
                assert found == wanted
            elif wanted.dtype.kind == "f":
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)
            else:
                np.testing.assert_array_equal(found, wanted, strict=True)

    return check


@pytest.fixture
def sample():
    """Seeded floats between -1 and 1, made of integers so that they are the same everywhere."""
    integers = np.random.RandomState(0).randint
    return lambda *shape: np.float32(integers(-999, 1000, shape) / 1000)
