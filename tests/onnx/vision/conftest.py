"""One node whose first input is fed, with its other inputs as constants or fed too."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox


class Layer:
    """With `dynamic`, every input is fed and the sizes of the image are symbols."""

    def __init__(self, op, x, *others, opset=22, outputs=1, dynamic=False, **attributes):
        domain, _, op = op.rpartition(".")
        given = {f"c{i}": np.asarray(each) for i, each in enumerate(others) if each is not None}
        self.feeds = {"x": x} | (given if dynamic else {})
        shapes = {name: each.shape for name, each in self.feeds.items()}
        if dynamic:
            shapes["x"] = ["batch", x.shape[1], *(f"size{i}" for i in range(2, x.ndim))]
        names = ["x", *("" if each is None else f"c{i}" for i, each in enumerate(others))]
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            "layer",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), shapes[name])
                for name, each in self.feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [] if dynamic else [numpy_helper.from_array(each, name) for name, each in given.items()],
        )
        opsets = [helper.make_opsetid(domain, 1 if domain else opset)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self, backend="cpu"):
        return list(ox.compile(self.model, backend).run(self.feeds))


@pytest.fixture
def layer():
    return Layer


@pytest.fixture
def like_onnxruntime():
    """Checks a node against ONNX Runtime, and that the backend and what is known early change no bit."""
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def check(*args, **kwargs):
        static, dynamic = Layer(*args, **kwargs), Layer(*args, dynamic=True, **kwargs)
        found = static.run()
        expected = runtime.InferenceSession(dynamic.model.SerializeToString(), options).run(
            None, dynamic.feeds
        )
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, 1e-4, 5e-5, err_msg=str(kwargs), strict=True)
        for others in (static.run("reference"), dynamic.run()):
            assert list(map(ox.digest, others)) == list(map(ox.digest, found)), kwargs

    return check


@pytest.fixture
def floats():
    """Seeded data between -1 and 1, made of integers so that they are the same everywhere."""
    integers = np.random.RandomState(0).randint
    return lambda *shape: np.float32(integers(-999, 1000, shape) / 999)
