"""Seeded numbers, short ways to write a graph down, and files of pinned digests."""

import hashlib
import os

import numpy as np
import onnx.parser
import pytest

import oxfuse as ox


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def builder():
    return ox.GraphBuilder()


@pytest.fixture
def chain():
    """Builds a graph in which the input x passes through steps of (operator, attributes), n0 first."""

    def build(shape, *steps, limits=None):
        builder = ox.GraphBuilder(limits)
        value = builder.input("x", shape)
        for i, (op, attributes) in enumerate(steps):
            value = builder.node(f"n{i}", op, [value], **attributes)
        return builder.finish([value])

    return build


@pytest.fixture
def parse():
    """Makes an ONNX model from the text of a graph, starting at its inputs."""

    def model(graph, opset=20, ir_version=10):
        header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
        return onnx.parser.parse_model(f"{header} model {graph}")

    return model


def spelled(value):
    """The same text wherever the value is the same."""
    if isinstance(value, onnx.TensorProto):
        return spelled(onnx.numpy_helper.to_array(value))
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype.name}{value.shape}{ox.digest(value)}"
    if isinstance(value, dict):
        return spelled(list(value.items()))
    return f"[{','.join(map(spelled, value))}]" if isinstance(value, list | tuple) else str(value)


def short_digest(*values):
    return hashlib.sha256(spelled(values).encode(errors="surrogateescape")).hexdigest()[:8]


class PinnedDigests(dict):
    """Users store these bits, so a line of the file never changes.

    A line holds an operator, a digest of one case and a digest of the results. A case that has no line fails,
    and with OXFUSE_PIN=1 it gets one.
    """

    def __init__(self, path):
        self.path = path
        self.update({(op, case): bits for op, case, bits in map(str.split, path.read_text().splitlines())})

    def key(self, operator, *case):
        return operator, short_digest(*case)

    def check(self, key, results, required=True):
        found = short_digest(results)
        if key not in self and os.environ.get("OXFUSE_PIN"):
            self[key] = found
            self.path.write_text("".join(f"{' '.join(key)} {bits}\n" for key, bits in sorted(self.items())))
        # Neither failure is an AssertionError, which a test may expect.
        if required and key not in self:
            pytest.fail(f"this case of {key[0]} is not in digests.txt; run it once with OXFUSE_PIN=1")
        if self.get(key, found) != found:
            pytest.fail(f"the bits of {key[0]} have changed")


@pytest.fixture(scope="session")
def pinned_digests():
    return PinnedDigests
