import pytest

import oxfuse as ox
from oxfuse.testing import targets


@pytest.fixture
def on_each_isa():
    """Holds a graph to `expected`, by default the reference backend's results. Returns the last model."""

    def check(graph, arrays, expected=None):
        expected = ox.compile(graph, "reference").run(arrays) if expected is None else expected
        wanted = [(y.dtype, y.shape, ox.digest(y)) for y in expected]
        for target in targets("cpu", strict=True):
            for threads in 1, 3:
                model = target.compile(graph, threads=threads)
                assert [(y.dtype, y.shape, ox.digest(y)) for y in model.run(arrays)] == wanted, (
                    target,
                    threads,
                )
        return model

    return check
