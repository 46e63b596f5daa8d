"""One loop computes a sigmoid, with the bits of its steps."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import nn, ops

FUNCTIONS = {
    "sigmoid": nn.sigmoid,
    "silu": nn.silu,
    "gate first": lambda x: nn.sigmoid(x) * x,
    "another gate": lambda x: (x + 1) * nn.sigmoid(x),
    "both": lambda x: [gate := nn.sigmoid(x), x * gate],
    "other numbers": lambda x: [2 / (1 + ops.exp(-x)), 1 / (2 + ops.exp(-x)), x / (1 + ops.exp(-x))],
    "shared exponential": lambda x: [e := ops.exp(-x), 1 / (1 + e)],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bits_of_the_steps(name):
    rng = np.random.default_rng(0)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 87.4, -87.4, -88.7, -88.8, 103.9, 104.1, 1e-45]
    anything = rng.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    x = np.concatenate([np.float32(edges), anything, rng.standard_normal(20001, np.float32) * 30])
    graph = ox.trace(FUNCTIONS[name], ox.Spec(["n"]))
    expected = [ox.digest(y) for y in ox.compile(graph, "reference").run([x])]
    for isa in ox.available_backends()["cpu"].isas:
        assert [ox.digest(y) for y in ox.compile(graph, isa=isa).run([x])] == expected, isa
