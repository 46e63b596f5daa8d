import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.driver.program import Compiler


@pytest.fixture(params=["cpu", "reference"])
def runner(request, parse):
    """Compiles the text of a graph strictly, into a function from feeds to results as nested lists."""

    def listed(result):
        if isinstance(result, list):
            return [listed(item) for item in result]
        return result.tolist() if isinstance(result, np.ndarray) else result

    def make(text, opset=20):
        model = ox.compile(parse(text, opset), request.param, strict=True)
        return lambda *feeds: listed(list(model.run(feeds)))

    return make


@pytest.fixture
def late_graphs(monkeypatch):
    """The graphs that have been compiled during runs."""
    graphs, compile_late = [], Compiler.late

    def late(compiler, graph):
        graphs.append(graph)
        return compile_late(compiler, graph)

    monkeypatch.setattr(Compiler, "late", late)
    return graphs
