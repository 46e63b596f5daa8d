import dataclasses
import pickle

import numpy as np
import pytest

import oxfuse as ox


@pytest.fixture
def graph(chain):
    return chain(["n", 2], ("Add", {"b": [1.0, 2.0]}), ("Reshape", {"shape": [2, 2]}))


def test_values_are_the_arguments_the_constants_and_the_results_of_nodes(graph):
    assert graph.values == (*graph.arguments, *graph.constants, *(node.output for node in graph.nodes))
    assert [node.op for node in graph.nodes] == ["add", "reshape"]


def test_nothing_reached_through_a_graph_can_be_changed(graph):
    for owner, field in [(graph, "nodes"), (graph.nodes[0], "op"), (graph.values[0], "shape")]:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(owner, field, ())
    with pytest.raises(dataclasses.FrozenInstanceError):
        graph.inputs[0].name = "other"
    with pytest.raises(TypeError):
        graph.nodes[1].attributes["shape"] = (4,)
    with pytest.raises(TypeError):
        graph.guards.clear()
    with pytest.raises(ValueError, match="read-only"):
        graph.constants[0].data[0] = 5


def test_a_graph_survives_pickling(graph):
    copy = pickle.loads(pickle.dumps(graph))
    assert str(copy) == str(graph)
    assert ox.compile(copy, "reference").run([np.zeros((2, 2), "f")])[0].tolist() == [[1, 2], [1, 2]]
