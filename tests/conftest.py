"""Seeded numbers, and short ways to write a graph down."""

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
