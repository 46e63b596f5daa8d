from types import SimpleNamespace

import numpy as np
import pytest

import oxfuse as ox


class Faulty(ox.Backend):
    """Takes every tanh, and lets `spoil` change its right results."""

    name = "faulty"

    def __init__(self, spoil=lambda y, threads: np.nextafter(y, np.float32(2))):
        self.spoil = spoil

    def supports(self, node):
        return node.op == "tanh"

    def compile(self, graph, threads):
        right = ox.available_backends()["reference"].compile(graph)
        return SimpleNamespace(run=lambda inputs: [self.spoil(y, threads) for y in right.run(inputs)])


@pytest.fixture
def faulty():
    return Faulty
