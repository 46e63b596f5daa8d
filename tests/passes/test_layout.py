from itertools import permutations, product

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import ShapeRule


def transposes(*perms):
    return [("Transpose", {"perm": perm}) for perm in perms]


def reshapes(*shapes):
    return [("Reshape", {"shape": shape}) for shape in shapes]


@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 3, 3)], ids=str)
@pytest.mark.parametrize(("first", "second"), list(product(permutations(range(3)), repeat=2)), ids=str)
def test_every_pair_of_transposes_becomes_at_most_one(chain, optimized, shape, first, second):
    graph = chain(shape, *transposes(first, second))
    cancel = list(second) == list(np.argsort(first))
    assert len(optimized(graph).values) == len(graph.values) - (2 if cancel else 1)


def test_a_chain_of_four_transposes_becomes_one(chain, ops_after):
    steps = transposes([3, 0, 1, 2], [0, 2, 1, 3], [1, 0, 3, 2], [2, 1, 0, 3])
    assert ops_after(chain([2, "n", 3, 4], *steps)) == ["transpose"]


@pytest.mark.parametrize(
    ("shape", "steps", "left"),
    [
        ([3, 2, 5], reshapes([30], [5, 6], [10, 3]), ["reshape"]),
        ([3, 2, 5], reshapes([6, 5], [30], [3, 2, 5]), []),
        ([3, 2, 5], reshapes([6, 5], [30], [3, 2, 5], [15, 2]), ["reshape"]),
        (["n", 6], reshapes([-1], [-1, 2, 3], [-1, 6]), []),
        ([], reshapes([1, 1], []), []),
        ([0, 3], reshapes([-1], [1, -1]), ["reshape"]),
        ([2, 3], transposes([1, 0]) + reshapes([6], [3, 2]) + transposes([1, 0]), []),
        ([2, 3], reshapes([3, 2]) + transposes([1, 0], [1, 0]) + reshapes([2, 3]), []),
        ([2, 3], transposes([1, 0]) + reshapes([2, 3]), ["transpose", "reshape"]),
    ],
)
def test_reshapes_merge_and_round_trips_go(chain, ops_after, shape, steps, left):
    assert ops_after(chain(shape, *steps)) == left


def test_a_transpose_that_is_also_an_output_stays_and_its_inverse_goes(builder, optimized):
    x = builder.input("x", [4, 3])
    t = builder.node("t", "Transpose", [x])
    u = builder.node("u", "Transpose", [t])
    y = builder.node(
        "y", "MatMul", [u, builder.constant("w", np.linspace(-1, 2, 15, dtype="f").reshape(3, 5))]
    )
    graph = builder.finish([y, t])
    result = optimized(graph)
    assert len(result.values) == len(graph.values) - 1
    assert [(node.op, node.inputs[0]) for node in result.nodes] == [
        ("transpose", x.value),
        ("matmul", x.value),
    ]


def test_a_dropped_round_trip_still_refuses_sizes_that_it_could_not_take(chain):
    graph = ox.optimize(chain(["n"], *reshapes([-1, 4], ["n"]))).graph
    assert graph.nodes == ()
    with pytest.raises(ShapeRule, match="node `n0`"):
        ox.compile(graph, "reference").run([np.zeros(6, "f")])
