"""What `tidy_loops` drops and reorders."""

import numpy as np

import oxfuse as ox
from oxfuse.graph.verify import verify
from oxfuse.passes.loops import tidy_loops

X = np.arange(600, dtype=np.float32).reshape(300, 2)


def tidied(function, *specs):
    """The loops of the graph, which still gives the same results."""
    graph = ox.trace(function, *specs)
    verify(after := tidy_loops(ox.optimize(graph).graph))
    before, now = (ox.compile(each, "reference", optimize=False).run([X]) for each in (graph, after))
    assert list(map(ox.digest, before)) == list(map(ox.digest, now))
    return [node for node in after.nodes if node.op == "loop"]


def test_a_loop_keeps_only_what_its_results_need():
    def function(xs):
        def step(carry, x):
            needed, helper, unused = carry
            return (needed + helper, helper + xs.shape[0], unused + x), (unused, helper)

        (last, _, _), (_, helpers) = ox.scan(step, (0, 1, xs[0]), xs)
        return last, helpers

    (loop,) = tidied(function, ox.Spec(["n", 2]))
    assert (len(loop.outputs), loop.attributes["captures"]) == (3, 0)
    assert "take" not in [node.op for node in loop.bodies[0].nodes]


def test_the_gradient_of_updates_neither_saves_nor_copies_the_array():
    def loss(x):
        def swap(i, y):
            return y.at[i, 0].set(y[i - 1, 1] ** 2 * 1e-6 + x[i, 1]).at[i - 1, 1].set(y[i, 0])

        return ox.fori_loop(0, 300, swap, x).sum()

    loops = tidied(ox.value_and_grad(loss), ox.Spec([300, 2]))
    assert len(loops) == 2
    for loop in loops:
        assert all(y.shape in ((300, 2), (300,)) for y in loop.outputs)
        whole = [node for node in loop.bodies[0].nodes if np.prod(node.output.shape) >= 300]
        assert {node.op for node in whole} == {"reshape", "scatter"}
    steps = [node.op for node in loops[0].bodies[0].nodes if node.op in ("take", "scatter")]
    assert steps == sorted(steps, reverse=True)
