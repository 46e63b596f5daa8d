import math

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.graph import dims
from oxfuse.graph.sizes import Sizes
from oxfuse.testing.expect import expect_bits


def distinct_feeds(graph):
    """No two elements are alike, so one in a wrong place shows."""
    names = sorted(dims.symbols(dim for value in graph.arguments for dim in value.shape))
    sizes = Sizes({name: 5 + i for i, name in enumerate(names)})
    shapes = [sizes.shape(value.shape) for value in graph.arguments]
    ramps = [(np.arange(math.prod(shape)) / 3 - 2).reshape(shape) for shape in shapes]
    return [ramp.astype(spec.dtype) for ramp, spec in zip(ramps, graph.inputs)]


@pytest.fixture
def optimized():
    """Optimizes a graph, and checks on every backend that no bit of its outputs has changed."""

    def optimize(source, skip=()):
        graph = ox.load(source)
        result, feeds = ox.optimize(graph, skip=skip).graph, distinct_feeds(graph)
        expected = ox.compile(graph, "reference", optimize=False).run(feeds)
        for backend in ox.available_backends():
            outputs = ox.compile(result, backend, optimize=False).run(feeds)
            for name, found, wanted in zip(outputs.names, outputs, expected, strict=True):
                expect_bits(found, wanted, f"`{name}` on {backend}")
        return result

    return optimize


@pytest.fixture
def ops_after(optimized):
    """The primitives that are left in such a graph."""
    return lambda source, skip=(): [node.op for node in optimized(source, skip).nodes]
