import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors


def run(graph, *feeds):
    return [array.tolist() for array in ox.compile(graph, "reference").run(feeds)]


def test_a_built_graph_has_its_names_and_computes(builder):
    x = builder.input("x", ["batch", 2])
    y = builder.node("y", "MatMul", [x, builder.constant("w", [[1.0, 0.0, 2.0], [0.0, 1.0, 3.0]])])
    z = builder.node("z", "Reshape", [y], shape=[-1])
    graph = builder.finish([z, z])
    assert graph.inputs == (ox.Spec(["batch", 2], "float32", "x"),)
    assert [spec.name for spec in graph.outputs] == ["z", "z"]
    assert run(graph, [[1, 2], [3, 4]]) == [[1, 2, 8, 3, 4, 18]] * 2


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "bool"])
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
def test_every_type_works_as_a_scalar_an_empty_tensor_and_a_matrix(builder, dtype, shape):
    x = builder.input("x", shape, dtype)
    y = builder.node("y", "Or" if dtype == "bool" else "Add", [x, builder.constant("one", 1, dtype)])
    (result,) = ox.compile(builder.finish([y]), "reference").run([np.zeros(shape, dtype)])
    np.testing.assert_array_equal(result, np.ones(shape, dtype), strict=True)


@pytest.mark.parametrize(
    ("data", "dtype"), [(1.5, "float32"), ([1, 2], "int64"), (True, "bool"), (np.zeros(2), "float64")]
)
def test_a_constant_keeps_an_arrays_type_and_makes_python_floats_float32(builder, data, dtype):
    assert builder.constant("c", data).dtype == dtype


def test_constants_defaults_and_keyword_operands_are_copied(builder):
    data = np.ones(2, "f")
    x = builder.input("x", [2], default=data)
    graph = builder.finish([x, builder.constant("c", data), builder.node("y", "Add", [x], b=data)])
    data[:] = 7
    assert run(graph) == [[1, 1], [1, 1], [2, 2]]
    assert run(graph, data) == [[7, 7], [1, 1], [8, 8]]


def test_a_list_of_names_gives_several_results(builder):
    halves = builder.node(["left", "right"], "Split", [builder.input("x", [4])], num_outputs=2)
    assert run(builder.finish(halves), [1, 2, 3, 4]) == [[1, 2], [3, 4]]


def test_none_leaves_an_optional_input_out(builder):
    y = builder.node("y", "Clip", [builder.input("x", [2]), None, builder.constant("high", 1.0)])
    assert run(builder.finish([y]), [-5, 5]) == [[-5, 1]]


@pytest.mark.parametrize(("opset", "share"), [(11, 0.25), (13, 0.5)])
def test_the_opset_chooses_an_operators_meaning(opset, share):
    builder = ox.GraphBuilder(opset=opset)
    y = builder.node("y", "Softmax", [builder.constant("x", np.zeros((1, 2, 2), "f"))], axis=1)
    assert run(builder.finish([y])) == [[[[share] * 2] * 2]]


def test_an_operator_that_returns_its_operand_still_gives_a_new_name(builder):
    x = builder.input("x", [])
    graph = builder.finish([builder.node("y", "Identity", [x]), x])
    assert [spec.name for spec in graph.outputs] == ["y", "x"]


def test_a_values_repr_shows_no_id(builder):
    first, second = builder.input("x", [2]), builder.input("y", [2])
    assert repr(first) == repr(second)
    assert not any(map(str.isdigit, repr(first)))


@pytest.mark.parametrize("stranger", [ox.GraphBuilder().input("x", [2]), np.zeros(2, "f"), "x", 0])
def test_only_the_builders_own_values_can_be_used(builder, stranger):
    x = builder.input("x", [2])
    with pytest.raises(errors.ForeignValue):
        builder.node("y", "Add", [x, stranger])
    with pytest.raises(errors.ForeignValue):
        builder.node("y", "Add", [x, x, stranger])
    with pytest.raises(errors.ForeignValue):
        builder.finish([stranger])


def test_a_keyword_operand_from_another_builder_is_foreign_too(builder):
    with pytest.raises(errors.ForeignValue):
        builder.node("y", "Identity", [], input=ox.GraphBuilder().input("x", [2]))


def test_a_call_that_fails_leaves_no_trace(builder):
    x, scale = builder.input("x", ["n", 3]), builder.input("scale", [4])
    before = str(builder.finish([x]))
    with pytest.raises(errors.ShapeRule):
        builder.node("y", "LayerNormalization", [x, scale])  # Only its last primitive fails.
    assert str(builder.finish([x])) == before
    assert builder.node("y", "Neg", [x]).shape == x.shape


def test_building_on_does_not_change_a_finished_graph(builder):
    x = builder.input("x", [2])
    graph = builder.finish([x])
    builder.node("y", "Add", [x, builder.input("z", ["n"])])
    assert (len(graph.inputs), graph.nodes, graph.guards) == (1, (), {})


@pytest.mark.parametrize(
    ("call", "error", "facts"),
    [
        (lambda b, x: b.input("x", []), errors.DuplicateName, {"name": "x"}),
        (lambda b, x: b.constant("x", 1), errors.DuplicateName, {"name": "x"}),
        (lambda b, x: b.node(["y", "y"], "Split", [x]), errors.DuplicateName, {"name": "y"}),
        (lambda b, x: b.input("", []), errors.InvalidAttribute, {}),
        (lambda b, x: b.node([], "Neg", [x]), errors.InvalidAttribute, {}),
        (lambda b, x: b.input("y", [-1]), errors.InvalidShape, {"node": "y"}),
        (lambda b, x: b.constant("y", [[1], []]), errors.TypeRule, {"node": "y"}),
        (lambda b, x: b.node("y", "Neg", x), errors.InvalidAttribute, {"node": "y"}),
        (lambda b, x: b.node("y", "Blur", [x]), errors.UnsupportedOperator, {"operators": ("Blur",)}),
        (lambda b, x: b.node("y", "Add", [x]), errors.WrongArity, {"expected": "2", "found": 1}),
        (lambda b, x: b.node("y", "Neg", [x, x]), errors.WrongArity, {"expected": "1", "found": 2}),
        (lambda b, x: b.node("y", "Sum", []), errors.WrongArity, {"expected": "1 or more", "found": 0}),
        (lambda b, x: b.node(["y", "z"], "Neg", [x]), errors.WrongArity, {"found": 2}),
        (lambda b, x: b.node("y", "Reshape", [x]), errors.MissingAttribute, {"attribute": "shape"}),
        (lambda b, x: b.node("y", "Cast", [x]), errors.MissingAttribute, {"attribute": "to"}),
        (lambda b, x: b.node("y", "Neg", [x], axis=0), errors.UnexpectedAttribute, {"attribute": "axis"}),
        (lambda b, x: b.node("y", "Add", [x, x], b=1.0), errors.UnexpectedAttribute, {"attribute": "b"}),
        (lambda b, x: b.node("y", "Sum", [x], others=1), errors.UnexpectedAttribute, {"attribute": "others"}),
        (lambda b, x: b.node("y", "Transpose", [x], perm=3), errors.InvalidAttribute, {"node": "y"}),
        (lambda b, x: b.finish([]), errors.NoOutputs, {}),
        (lambda b, x: b.finish(x), errors.InvalidAttribute, {}),
        (lambda b, x: ox.GraphBuilder(opset="23"), errors.InvalidAttribute, {}),
    ],
)
def test_a_bad_call_raises_an_error_with_its_facts(builder, call, error, facts):
    x = builder.input("x", [2])
    with pytest.raises(error) as caught:
        call(builder, x)
    assert {name: getattr(caught.value, name) for name in facts} == facts
