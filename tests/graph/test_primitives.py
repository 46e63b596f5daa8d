"""The type rules, through the operators that reach them."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph.dtypes import as_dtype
from oxfuse.graph.model import Value
from oxfuse.graph.primitives import infer
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.spec import as_shape


def apply(builder, op, shapes, attributes):
    inputs = [builder.input(f"x{i}", shape) for i, shape in enumerate(shapes)]
    return builder.finish([builder.node("y", op, inputs, **attributes)])


@pytest.mark.parametrize("size", [0, 1, 5])
@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "expected"),
    [
        ("Relu", [[]], {}, "[]"),
        ("Add", [["n", 1, 3], [4, 1]], {}, "[n, 4, 3]"),
        ("Add", [[0, 1], [1, "n"]], {}, "[0, n]"),
        ("MatMul", [["n", 1, 2, 3], [5, 3, 4]], {}, "[n, 5, 2, 4]"),
        ("MatMul", [[2, "n"], ["n"]], {}, "[2]"),
        ("Transpose", [["n", 2, 3]], {"perm": [2, 0, 1]}, "[3, n, 2]"),
        ("Reshape", [["n", 6]], {"shape": [-1, 2]}, "[3*n, 2]"),
        ("Reshape", [["n", 6]], {"shape": [0, -1, 2]}, "[n, 3, 2]"),
        ("Reshape", [[1, 1]], {"shape": []}, "[]"),
        ("Expand", [["n", 1]], {"shape": [2, 1, 3]}, "[2, n, 3]"),
        ("Concat", [["n", 2], [3, 2], ["n", 2]], {"axis": 0}, "[2*n + 3, 2]"),
        ("Slice", [["n"]], {"starts": [0], "ends": [3]}, "[min(3, n)]"),
        ("Slice", [["n"]], {"starts": [0], "ends": [2**63 - 1], "steps": [2]}, "[floordiv(n + 1, 2)]"),
        ("Gather", [["n", 4, 2]], {"indices": [[0, 1, 2]], "axis": 1}, "[n, 1, 3, 2]"),
        ("ReduceSum", [[2, "n", 3]], {"axes": [1]}, "[2, 1, 3]"),
        ("ReduceMax", [[2, "n", 3]], {"keepdims": 0}, "[]"),
        ("ArgMax", [["n", 3]], {"axis": -1}, "[n, 1]"),
    ],
)
def test_the_inferred_shape_is_the_one_that_a_run_gives(builder, op, shapes, attributes, expected, size):
    graph = apply(builder, op, shapes, attributes)
    (result,), sizes = graph.results, Sizes({"n": size})
    assert str(result) == f"{result.dtype}{expected}"
    feeds = [np.ones(sizes.shape(as_shape(shape)), "f") for shape in shapes]
    (array,) = ox.compile(graph, "reference").run(feeds)
    assert (array.dtype, array.shape) == (result.dtype, sizes.shape(result.shape))


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "error", "problem"),
    [
        ("Add", [[2], [3]], {}, ShapeRule, "cannot broadcast"),
        ("Add", [[0], [3]], {}, ShapeRule, "cannot broadcast"),
        ("MatMul", [[2, 2, 3], [3, 3, 4]], {}, ShapeRule, "cannot broadcast"),
        ("MatMul", [[], [3]], {}, ShapeRule, "scalar"),
        ("Reshape", [[6]], {"shape": [4]}, ShapeRule, "cannot reshape"),
        ("Reshape", [[6]], {"shape": [-1, -1]}, ShapeRule, "any size"),
        ("Reshape", [[6]], {"shape": [-2, -3]}, ShapeRule, "negative"),
        ("Concat", [[2, 3], [2, 4]], {"axis": 0}, ShapeRule, "cannot join"),
        ("Concat", [[2, 3], [3]], {"axis": 0}, ShapeRule, "cannot join"),
        ("ArgMax", [[0]], {}, ShapeRule, "empty"),
        ("Transpose", [[2, 3]], {"perm": [0]}, InvalidAttribute, "not a permutation"),
        ("Transpose", [[2, 3]], {"perm": [0, 0]}, InvalidAttribute, "repeated"),
        ("ReduceSum", [[2]], {"axes": [1]}, InvalidAttribute, "out of range"),
        ("Add", [[2]], {"b": np.ones(2, np.int64)}, TypeRule, "float32 and int64"),
        ("Gather", [[2], [1]], {}, TypeRule, "must be integers"),
        ("Not", [[2]], {}, TypeRule, "float32"),
    ],
)
def test_operands_that_can_never_fit_are_refused_at_once(builder, op, shapes, attributes, error, problem):
    with pytest.raises(error, match=problem):
        apply(builder, op, shapes, attributes)


def test_a_bitcast_needs_the_same_width_in_bits():
    def bitcast(source, target):
        return infer("bitcast", [Value(as_dtype(source), ())], {"dtype": as_dtype(target)}, lambda *_: None)

    assert bitcast("int4", "float4_e2m1fn") == [(as_dtype("float4_e2m1fn"), ())]
    with pytest.raises(TypeRule, match="cannot read the bits of int4 as uint8"):
        bitcast("int4", "uint8")
