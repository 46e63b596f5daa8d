from dataclasses import replace

import pytest

import oxfuse as ox
from oxfuse.errors import VerifierFailure
from oxfuse.graph import dims
from oxfuse.graph.model import GuardMessage, Origin, Value
from oxfuse.graph.sizes import Guard
from oxfuse.graph.verify import verify


@pytest.fixture
def graph(chain):
    return chain([2, 3], ("Relu", {}), ("Transpose", {"perm": [1, 0]}))


def last_node(graph, **changes):
    return replace(graph, nodes=(graph.nodes[0], replace(graph.nodes[1], **changes)))


def without_data(graph):
    return replace(graph, constants=tuple(Value(value.dtype, value.shape) for value in graph.constants))


UNBOUND = dims.symbol("unbound")
DAMAGE = {
    "used before it is computed": lambda g: replace(g, nodes=g.nodes[::-1]),
    "never computed": lambda g: replace(g, nodes=g.nodes[:1]),
    "defined twice": lambda g: replace(g, nodes=g.nodes * 2),
    "do not match their values": lambda g: replace(g, outputs=(ox.Spec([2, 3], name="n1"),)),
    "lacks data": without_data,
    "no such primitive": lambda g: last_node(g, op="rotate"),
    "against the type rule": lambda g: last_node(g, attributes={"perm": (0, 1)}),
    "not a permutation": lambda g: last_node(g, attributes={"perm": (0, 0)}),
    "perm": lambda g: last_node(g, attributes={}),
    "cannot reshape": lambda g: last_node(g, op="reshape", attributes={"shape": (7,)}),
    "nothing gives a size to": lambda g: last_node(g, op="reshape", attributes={"shape": (UNBOUND,)}),
    "a guard uses": lambda g: replace(g, guards={Guard(UNBOUND, "equals", 1): GuardMessage("", Origin())}),
}


@pytest.mark.parametrize("problem", DAMAGE)
@pytest.mark.parametrize("check", [verify, ox.optimize, lambda graph: ox.compile(graph, "reference")])
def test_a_damaged_graph_is_refused(graph, check, problem):
    check(graph)
    with pytest.raises(VerifierFailure, match=problem):
        check(DAMAGE[problem](graph))


def test_the_failure_names_the_node(graph):
    with pytest.raises(VerifierFailure) as caught:
        verify(last_node(graph, op="rotate"))
    assert (caught.value.node, caught.value.operator) == ("n1", "Transpose")
