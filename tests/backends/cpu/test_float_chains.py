"""One loop computes a chain of floats, with the bits of its steps."""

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
    "gelu": lambda x: [nn.gelu(x), ops.erf(x / 1.4142) + 1, 1 + ops.erf(x / 2**0.5)],
    "leaky": lambda x: [nn.leaky_relu(x, ops.flip(x)), ops.where(x < 1, x * 0.5, x)],
    "pairs": lambda x: [(x - 3) / ops.flip(x) * x + 7, 0.1 + x * x, x * (x / 3), x * 3 * x, x * (x + 0.3)],
    "pairs that do not commute": lambda x: [3 / (x - 1), ops.square(x - 0.1), 1 - x * 3],
    "pairs of float64": lambda x: nn.leaky_relu((ops.astype(x, "float64") - 0.1) / 3 * 0.7 + 0.2),
    "zero at a place": lambda x: [
        ops.where(ops.astype(x, "int32") == 3, zero, x) for zero in (0.0, -0.0, 1.0)
    ],
    "shared exponential": lambda x: [e := ops.exp(-x), 1 / (1 + e)],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_bits_of_the_steps(on_each_isa, name):
    rng = np.random.default_rng(0)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 87.4, -87.4, -88.7, -88.8, 103.9, 104.1, 1e-45]
    anything = rng.integers(0, 2**32, 3000, np.uint32).view(np.float32)
    x = np.concatenate([np.float32(edges), anything, rng.standard_normal(20001, np.float32) * 30])
    on_each_isa(ox.trace(FUNCTIONS[name], ox.Spec(["n"])), [x])
