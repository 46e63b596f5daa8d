import numpy as np
import pytest

import oxfuse as ox
from oxfuse.runtime.driver import Compiler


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
    graphs, compile_graph, running = [], Compiler.compile, []
    run = ox.Model.run

    def noting_run(model, *arguments, **keywords):
        running.append(model)
        try:
            return run(model, *arguments, **keywords)
        finally:
            running.pop()

    def noting_compile(compiler, graph):
        if running:
            graphs.append(graph)
        return compile_graph(compiler, graph)

    monkeypatch.setattr(ox.Model, "run", noting_run)
    monkeypatch.setattr(Compiler, "compile", noting_compile)
    return graphs
