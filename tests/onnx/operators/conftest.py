"""Runs one operator on both built-in backends, and beside ONNX Runtime."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox


def outer_sizes(name, shape):
    """Each size other than 1 is a symbol, unless it is the last."""
    return [*(1 if size == 1 else f"{name}_{axis}" for axis, size in enumerate(shape[:-1])), *shape[-1:]]


def rows(name, shape):
    return [f"{name}_rows", *shape[1:]] if len(shape) > 1 else shape


def image_sizes(name, shape):
    return ["batch", shape[1], *(f"size{i}" for i in range(2, len(shape)))] if name == "x0" else shape


def no_sizes(name, shape):
    return shape


def type_code(x):
    return helper.np_dtype_to_tensor_dtype(np.asarray(x).dtype)


def declared(name, feed, symbolic):
    if isinstance(feed, dict):
        key, value = map(type_code, next(iter(feed.items())))
        kind = helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))
        return helper.make_value_info(name, kind)
    return helper.make_tensor_value_info(name, type_code(feed), symbolic(name, feed.shape))


def fingerprint(results):
    return [ox.digest(x) if isinstance(x, np.ndarray) else x for x in results]


class Node:
    """A model of one node. Its inputs are arrays, maps or None; those that `stored` lists are weights."""

    def __init__(
        self,
        pins,
        compare,
        op,
        inputs,
        outputs=1,
        opset=24,
        ml_opset=3,
        symbolic=outer_sizes,
        stored=(),
        **given,
    ):
        self._pins, self._compare = pins, compare
        domain, _, op = op.rpartition(".")
        names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
        self.feeds = {
            name: x if isinstance(x, dict) else np.asarray(x) for name, x in zip(names, inputs) if name
        }
        weights = [numpy_helper.from_array(self.feeds.pop(names[i]), names[i]) for i in stored if names[i]]
        results = [f"y{i}" for i in range(outputs)]
        graph = helper.make_graph(
            [helper.make_node(op, names, results, domain=domain, **given)],
            op,
            [declared(name, feed, symbolic) for name, feed in self.feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in results],
            weights,
        )
        versions = {domain: 1, "": opset, "ai.onnx.ml": ml_opset}
        opsets = [helper.make_opsetid(*item) for item in versions.items()]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run_on(self, backend):
        return list(ox.compile(self.model, backend, strict=True).run(self.feeds))

    def run(self):
        """The results, which both backends must give to the bit."""
        results = self.run_on("cpu")
        np.testing.assert_equal(fingerprint(results), fingerprint(self.run_on("reference")))
        return results

    def check_pinned(self):
        results = self.run()
        self._pins.check(self.model, self.feeds, results)
        return results

    def check_against_onnxruntime(self, tolerance=2e-5):
        results = self.run()
        self._compare(self.model, self.feeds, results, tolerance)
        self._pins.check(self.model, self.feeds, results)  # Last, so that no wrong result gets a line.
        return results


def compare_with_onnxruntime(model, feeds, results, tolerance):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    for found, wanted in zip(results, expected, strict=True):
        if isinstance(wanted, list):
            assert found == wanted
        elif wanted.dtype.kind == "f":
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=tolerance, strict=True)
        else:
            np.testing.assert_array_equal(found, wanted, strict=True)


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
def node(pins):
    """Without ONNX Runtime a test still runs to its end, and only its comparisons count as skipped."""
    omitted = []
    compare = compare_with_onnxruntime if find_spec("onnxruntime") else lambda *case: omitted.append(case)
    yield partial(Node, pins, compare)
    if omitted:
        pytest.skip("the comparison with ONNX Runtime, which is not installed")


@pytest.fixture
def run(node):
    return lambda op, *inputs, opset=20, **given: node(op, inputs, opset=opset, symbolic=rows, **given).run()


@pytest.fixture
def like_onnxruntime(node):
    def check(op, *inputs, opset=20, **given):
        node(op, inputs, opset=opset, symbolic=rows, **given).check_against_onnxruntime(1e-5)

    return check


@pytest.fixture
def layer(node):
    """A node on an image of fixed size, with weights. With `dynamic`, both come with each run."""

    def make(op, *inputs, opset=22, dynamic=False, **given):
        symbolic, stored = (image_sizes, ()) if dynamic else (no_sizes, range(1, len(inputs)))
        return node(op, inputs, opset=opset, symbolic=symbolic, stored=stored, **given)

    return make


@pytest.fixture
def check_layer(layer):
    """Checks a layer against ONNX Runtime, and that what is known early changes no bit."""

    def check(*args, **given):
        found = layer(*args, dynamic=True, **given).check_against_onnxruntime(5e-5)
        assert fingerprint(layer(*args, **given).run_on("cpu")) == fingerprint(found), given

    return check


@pytest.fixture
def draw():
    return Draws(0)


@pytest.fixture(params=range(10))
def varied(request):
    return Draws(request.param)


@pytest.fixture
def floats(draw):
    """Seeded data between -1 and 1."""
    return lambda *shape: np.float32(draw.integers(-999, 1000, shape) / 999)
