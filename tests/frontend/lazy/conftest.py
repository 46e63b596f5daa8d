import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.reference import ReferenceBackend


class Watched(ox.Backend):
    """The reference backend, keeping the graphs that it compiles and the inputs of each run."""

    name = "watched"

    def __init__(self):
        self.graphs, self.runs = [], []

    def supports(self, node):
        return True

    def compile(self, graph, **options):
        self.graphs.append(graph)
        compiled, runs = ReferenceBackend().compile(graph), self.runs

        class Runnable:
            def run(self, inputs):
                runs.append([np.array(x) for x in inputs])
                return compiled.run(inputs)

        return Runnable()


@pytest.fixture
def watched():
    return Watched()


@pytest.fixture
def on(target):
    """The keywords that send `realize` and `prepare` to the target."""
    return {"backend": target.backend, **target.options}


@pytest.fixture
def holds():
    """Asserts that a tensor has been computed, and has these bits."""

    def check(tensor, expected, dtype=np.float32):
        expected = np.asarray(expected, dtype)
        assert tensor.is_realized
        assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
        assert ox.digest(tensor.numpy()) == ox.digest(expected), (tensor, expected)

    return check
