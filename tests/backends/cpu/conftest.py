import pytest

import oxfuse as ox
from oxfuse.testing import assert_same_bits, targets


@pytest.fixture
def on_each_isa():
    """Holds a graph to `expected`, by default the reference backend's results. Returns the last model."""

    def check(graph, arrays, expected=None):
        expected = ox.compile(graph, "reference").run(arrays) if expected is None else expected
        for target in targets("cpu", strict=True):
            for threads in 1, 3:
                model = target.compile(graph, threads=threads)
                print(target, threads)  # Shown with a failure.
                assert_same_bits(list(model.run(arrays)), list(expected))
        return model

    return check
