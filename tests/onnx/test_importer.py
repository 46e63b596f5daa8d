import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors

WITH_INITIALIZER = "(float[1] x, float[1] w) => (float[1] y) <float[1] w = {10}> { y = Add(x, w) }"


def test_inputs_and_outputs_become_specs_whatever_shapes_the_outputs_declare(parse):
    graph = ox.load(parse("(int32[batch, 3] x) => (float[9] y, float x) { y = Transpose(x) }"))
    assert graph.inputs == (ox.Spec(["batch", 3], "int32", "x"),)
    assert graph.outputs == (ox.Spec([3, "batch"], "int32", "y"), graph.inputs[0])


@pytest.mark.parametrize(
    "spelling", [{}, {"dim_value": -1}, *({"dim_param": s} for s in ("", " ", "?", "-1"))]
)
def test_two_unknown_sizes_need_not_be_equal(parse, spelling):
    model = parse("(float[1, 1] x) => (float y) { y = Transpose(x) }")
    shape = model.graph.input[0].type.tensor_type.shape
    shape.Clear()
    for _ in range(2):
        shape.dim.add(**spelling)
    assert ox.compile(model, "reference").run([np.zeros((2, 3), "f")])[0].shape == (3, 2)


def test_an_initializer_that_is_an_input_is_its_default(parse):
    model = ox.compile(parse(WITH_INITIALIZER), "reference")
    assert model.run({"x": [1]})[0] == [11]
    assert model.run({"x": [1], "w": [2]})[0] == [3]


def test_before_ir_version_4_an_initializer_is_not_an_input(parse):
    assert [spec.name for spec in ox.load(parse(WITH_INITIALIZER, 8, ir_version=3)).inputs] == ["x"]


def test_an_attribute_of_an_old_opset_is_the_input_of_a_new_one(parse):
    old = parse("(float[2, 3] x) => (float y) { y = ReduceSum<axes = [1]>(x) }", opset=11)
    new = parse("(float[2, 3] x) => (float y) <int64[1] axes = {1}> { y = ReduceSum(x, axes) }", opset=13)
    assert str(ox.load(old)) == str(ox.load(new))


def test_an_empty_name_leaves_an_optional_input_or_output_out(parse):
    model = parse("""(float[2] x) => (float y, float mean) <float[2] s = {1, 1}, float high = {1}> {
        y = Clip(x, "", high)
        "", mean, "" = LayerNormalization(y, s)
    }""")
    assert [a.tolist() for a in ox.compile(model, "reference").run([[-5, 5]])] == [[-5, 1], [-2]]


def test_a_shape_fed_as_data_needs_no_new_compilation(parse):
    model = ox.compile(parse("(float[2, 6] x, int64[2] s) => (float y) { y = Reshape(x, s) }"), "reference")
    x = np.zeros((2, 6), "f")
    assert [model.run([x, shape])[0].shape for shape in ([3, 4], [-1, 1], [0, -1])] == [
        (3, 4),
        (12, 1),
        (2, 6),
    ]
    with pytest.raises(errors.ShapeRule, match="node `y`: Reshape"):
        model.run([x, [5, 5]])


def test_the_default_domain_may_be_spelled_out(parse):
    model = parse("(float[2] x) => (float y) { y = Gelu(x) }")
    text = str(ox.load(model))
    for named in (model.opset_import[0], model.graph.node[0]):
        named.domain = "ai.onnx"
        assert str(ox.load(model)) == text


def test_a_domain_that_is_not_imported_has_its_newest_operators(parse):
    model = parse("""(float[2, 2, 2] x) => (float y, float z, float w) {
        y = Softmax(x)  z = ai.onnx.ml.Binarizer<threshold = -1.0>(x)  w = com.microsoft.Gelu(x)
    }""")
    model.opset_import[0].domain = "acme"
    y, z, w = ox.compile(model, "reference").run([np.zeros((2, 2, 2), "f")])
    assert [np.unique(each).tolist() for each in (y, z, w)] == [[0.5], [1], [0]]  # An old Softmax gives 0.25.


def test_a_model_that_imports_nothing_is_refused(parse):
    model = parse("(float[2, 2, 2] x) => (float y) { y = Softmax(x) }")
    del model.opset_import[:]
    with pytest.raises(errors.InvalidModel, match="imports no opset"):
        ox.load(model)


def test_a_model_that_was_saved_for_one_processor_says_so(parse):
    with pytest.raises(errors.UnsupportedOperator, match="ORT_ENABLE_EXTENDED"):
        ox.load(parse("(float[1, 8, 2, 2] x) => (float y) { y = com.microsoft.nchwc.ReorderInput(x) }"))


def test_one_error_lists_every_unsupported_operator(parse):
    text = "(float[2] x) => (float y) { a = Sharpen(x)  b = acme.Blur(a)  c = Sharpen(b)  y = Gelu(c) }"
    with pytest.raises(errors.UnsupportedOperator, match=r"Gelu \(in opset 17\)") as caught:
        ox.load(parse(text, opset=17))
    assert (caught.value.operators, caught.value.node) == (("Gelu", "Sharpen", "acme.Blur"), "a")


@pytest.mark.parametrize(
    ("text", "error", "node"),
    [
        ("(float x) => (float y) { y = Add(x, z) }", errors.UnknownReference, "y"),
        ("(float x) => (float z) { y = Neg(x) }", errors.UnknownOutput, None),
        ("(float x) => () { y = Neg(x) }", errors.NoOutputs, None),
        ("(float x) => (float y) { y = Add(x, z)  z = Neg(y) }", errors.Cycle, "y"),
        ("(float x) => (float y) { y = Neg(x)  [again] y = Abs(x) }", errors.DuplicateName, "again"),
        ("(float x) => (float x) { x = Neg(x) }", errors.DuplicateName, "x"),
        ("(float x, float x) => (float x) {}", errors.DuplicateName, None),
        ("() => (float w) <float w = {1}, float w = {2}> {}", errors.DuplicateName, None),
        ("(complex64 x) => (float x) {}", errors.TypeRule, "x"),
        ("(float[2] x, float[3] z) => (float y) { [join] y = Add(x, z) }", errors.ShapeRule, "join"),
        ("(float x) => (float y) { y = Neg(x, x) }", errors.WrongArity, "y"),
        ("(float x) => (float y) { y = Neg<axis = 1>(x) }", errors.UnexpectedAttribute, "y"),
        ('(float[2] x) => (float y) { y = Softmax<axis = "last">(x) }', errors.InvalidAttribute, "y"),
        ("(float[2] x) => (float y) { y = Softmax<axis: int = @outer>(x) }", errors.InvalidAttribute, "y"),
        ("() => (float w) <float[3] w = {1, 2}> {}", errors.DataLength, "w"),
        ("() => (float w) <float[-1] w = {1, 2}> {}", errors.InvalidShape, "w"),
        ("() => (float w) <float[1000000, 1000000] w = {1}> {}", errors.TensorLimit, "w"),
    ],
)
def test_a_malformed_model_is_refused_and_the_node_is_named(parse, text, error, node):
    with pytest.raises(error) as caught:
        ox.load(parse(text))
    assert caught.value.node == node


def test_a_long_chain_in_reverse_order_loads(parse):
    nodes = " ".join(f"x{i + 1} = Neg(x{i})" for i in reversed(range(2000)))
    graph = ox.load(parse(f"(float x0) => (float x2000) {{ {nodes} }}"))
    assert [node.origin.name for node in graph.nodes] == [f"x{i + 1}" for i in range(2000)]
