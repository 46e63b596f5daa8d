"""One node of a language model, run with symbolic sizes."""

import numpy as np
import pytest
from onnx import helper

import oxfuse as ox


class Node:
    """Inputs are arrays or None. Each size other than 1 is a symbol, unless it is the last of its input."""

    def __init__(self, op, inputs, outputs=1, opset=24, **attributes):
        domain, _, op = op.rpartition(".")
        self.feeds = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **attributes)],
            "node",
            [self._declared(name, x) for name, x in self.feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in results],
        )
        opsets = [helper.make_opsetid("", opset), *[helper.make_opsetid(domain, 1)] * bool(domain)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    @staticmethod
    def _declared(name, x):
        shape = [1 if size == 1 else f"{name}_{axis}" for axis, size in enumerate(x.shape[:-1])]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [*shape, *x.shape[-1:]]
        )

    def run(self):
        """The results, which both backends must give to the bit."""
        cpu, reference = (list(ox.compile(self.model, name).run(self.feeds)) for name in ("cpu", "reference"))
        assert list(map(ox.digest, cpu)) == list(map(ox.digest, reference))
        return cpu

    def check_against_onnxruntime(self):
        runtime = pytest.importorskip("onnxruntime")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        expected = runtime.InferenceSession(self.model.SerializeToString(), options).run(None, self.feeds)
        for found, wanted in zip(self.run(), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-5, strict=True)


class Draws:
    """Seeded data and choices. The data are made of integers, so that they are the same everywhere."""

    def __init__(self, seed):
        self.integers = np.random.RandomState(seed).randint

    def __call__(self, *shape):
        return np.float32(self.integers(-1000, 1000, shape) / 777)

    def one_of(self, *choices):
        return choices[self.integers(len(choices))]

    def maybe(self, value):
        return self.one_of(value, None)


@pytest.fixture
def node():
    return Node


@pytest.fixture
def draw():
    return Draws(0)


@pytest.fixture(params=range(10))
def varied(request):
    return Draws(request.param)
