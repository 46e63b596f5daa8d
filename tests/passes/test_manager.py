from dataclasses import astuple, replace

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import ShapeRule, UnknownPass, VerifierFailure
from oxfuse.passes.manager import run_passes

PASSES = ["fold", "layout", "cse", "dce"]


@pytest.fixture
def graph(builder):
    """Each pass has one node of its own to remove."""
    x = builder.input("x", [2, 3])
    folded = builder.node("fold", "Neg", [builder.constant("c", 3.0)])
    same = builder.node("layout", "Transpose", [x], perm=[0, 1])
    builder.node("dce", "Abs", [x])
    return builder.finish([builder.node(name, "Div", [same, folded]) for name in ("kept", "cse")])


def test_the_report_has_a_row_for_each_pass(graph):
    report = ox.optimize(graph).report
    assert list(map(astuple, report)) == [
        ("fold", False, 1, 5, 4, 7, 7),
        ("layout", False, 1, 4, 3, 7, 6),
        ("cse", False, 1, 3, 2, 6, 5),
        ("dce", False, 2, 2, 1, 5, 3),
    ]
    assert str(report[-1]) == "dce: 2 changes, 2 -> 1 nodes, 5 -> 3 values"


@pytest.mark.parametrize("name", PASSES)
def test_a_skipped_pass_leaves_its_work_undone(graph, optimized, name):
    assert {node.origin.name for node in optimized(graph, [name]).nodes} == {"kept", name}
    assert [str(row) for row in ox.optimize(graph, skip=name).report if row.skipped] == [f"{name}: skipped"]


def test_an_unknown_pass_is_refused(graph):
    with pytest.raises(UnknownPass, match=", ".join(PASSES)) as caught:
        ox.optimize(graph, skip=["cse", "fuse"])
    assert caught.value.name == "fuse"


def test_the_source_is_untouched_and_a_second_round_finds_nothing(graph):
    text = str(graph)
    again = ox.optimize(ox.optimize(graph).graph)
    assert str(graph) == text
    assert [row.changes for row in again.report] == [0] * len(PASSES)


@pytest.mark.parametrize(
    "damage",
    [lambda g: replace(g, nodes=()), lambda g: replace(g, outputs=g.outputs[:1], results=g.results[:1])],
)
def test_a_pass_that_breaks_the_graph_is_named(graph, damage):
    with pytest.raises(VerifierFailure, match="after the pass `faulty`"):
        run_passes(graph, {"sound": lambda g: (g, 0), "faulty": lambda g: (damage(g), 1)})


def test_an_unused_input_stays_in_the_interface(parse, optimized):
    graph = optimized(parse("(float x, float unused) => (float x) {}"))
    assert [spec.name for spec in graph.inputs] == ["x", "unused"]


def test_dead_code_keeps_what_a_guard_needs(builder):
    x = builder.input("x", [6])
    builder.node("unused", "Reshape", [x, builder.input("shape", [1], "int64")])
    model = ox.compile(builder.finish([x]), "reference")
    assert model.run([np.ones(6, "f"), [6]])[0].shape == (6,)
    with pytest.raises(ShapeRule, match="node `unused`"):
        model.run([np.ones(6, "f"), [5]])


@pytest.mark.parametrize(
    "steps",
    [
        [("Add", {"b": 0.0})],  # Turns -0 into +0.
        [("Mul", {"b": 0.0})],
        [("Div", {"b": 3.0})],
        [("Mul", {"b": 0.1}), ("Mul", {"b": 10.0})],
        [("Add", {"b": 1e8}), ("Sub", {"b": 1e8})],
        [("Cast", {"to": "int32"}), ("Cast", {"to": "float32"})],
    ],
)
def test_algebra_that_is_true_only_of_real_numbers_is_not_used(chain, optimized, steps):
    graph = chain([40], ("Neg", {}), *steps)
    assert len(optimized(graph).nodes) == len(graph.nodes)
