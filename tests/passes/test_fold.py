import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange
from oxfuse.passes.fold import fold_constants

ADDS_A_CONSTANT = """(float[2] x) => (float y) <float[2, 2] w = {0.1, -0.7, 0.3, 0.9}> {
    p = MatMul(w, w)
    s = Softmax(p)
    y = Add(x, s)
}"""


def test_what_depends_on_no_input_becomes_one_constant(parse, optimized):
    graph = optimized(parse(ADDS_A_CONSTANT))
    assert ([node.op for node in graph.nodes], len(graph.constants)) == (["add"], 1)


def test_folding_uses_the_evaluator_that_it_is_given(parse):
    graph = ox.load(parse("() => (float y) <float c = {1}> { y = Neg(c) }"))
    folded, changes = fold_constants(graph, lambda node, operands: [np.array(7, "f")])
    assert (changes, folded.results[0].data) == (1, 7)


def test_an_input_with_a_default_is_not_a_constant(builder, ops_after):
    y = builder.node("y", "Neg", [builder.input("x", [], default=1)])
    assert ops_after(builder.finish([y])) == ["negative"]


def test_what_depends_on_a_symbol_is_left(parse, ops_after):
    assert "broadcast" in ops_after(
        parse("(float[n] x) => (float y) { s = Shape(x)  y = ConstantOfShape(s) }")
    )


def test_a_small_model_does_not_fold_into_a_large_one(builder, optimized):
    y = builder.node("y", "Expand", [builder.constant("c", 1.0)], shape=[1024, 1024])
    assert [value.shape for value in optimized(builder.finish([y])).constants] == [()]


def stored_elements(graph):
    return sum(value.data.size for value in graph.constants)


def test_growing_in_small_steps_does_not_make_a_large_model(builder):
    value = builder.constant("c", np.ones(1, np.uint8))
    for i in range(30):
        value = builder.node(f"n{i}", "Concat", [value, value], axis=0)
    assert stored_elements(ox.optimize(builder.finish([value])).graph) <= 2**23


def test_many_moderate_results_do_not_make_a_large_model(builder):
    row, column = (builder.constant(f"c{n}", np.ones((n, 1000 // n), np.uint8)) for n in (1, 1000))
    values = [builder.node("sum", "Add", [row, column])]
    for i in range(40):
        values.append(builder.node(f"n{i}", "BitwiseNot", values[-1:]))
    assert stored_elements(ox.optimize(builder.finish(values)).graph) <= 2**24


def test_the_steps_towards_a_large_result_are_not_kept(builder):
    value = builder.constant("w", np.ones(5000, "f"))
    for i in range(10):
        value = builder.node(f"n{i}", "Neg", [value])
    graph = ox.optimize(builder.finish([value]), skip=["cse", "dce"]).graph
    assert (graph.nodes, stored_elements(graph)) == ((), 2 * 5000)


def test_a_large_weight_folds_into_one_of_its_own_size(builder, ops_after):
    y = builder.node("y", "Transpose", [builder.constant("w", np.eye(600, 500, 1, dtype="f"))])
    assert ops_after(builder.finish([y])) == []


def test_a_node_that_fails_is_left_to_fail_when_it_runs(builder):
    y = builder.node("y", "Gather", [builder.constant("c", [1.0, 2.0])], indices=[2])
    model = ox.compile(builder.finish([y]), "reference")
    with pytest.raises(IndexOutOfRange, match="node `y`"):
        model.run()


def test_a_fast_backend_folds_a_product_that_is_too_large_for_numpy():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 420, 420), np.float32)
    graph = ox.trace(lambda x: x + ox.asarray(a) @ ox.asarray(b), ox.Spec([]))
    folded, plain = ox.compile(graph), ox.compile(graph, optimize=False)
    assert "matmul" in str(plain.plan)
    assert "matmul" not in str(folded.plan)
    assert ox.digest(folded.run([np.float32(1)])[0]) == ox.digest(plain.run([np.float32(1)])[0])
