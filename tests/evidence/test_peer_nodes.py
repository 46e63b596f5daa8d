import weakref

import numpy as np
import onnx
import pytest

from oxfuse.demo import MODEL
from oxfuse.errors import BackendError
from oxfuse.evidence import conform_nodes
from oxfuse.evidence.peer import Peer
from oxfuse.evidence.source_nodes import SourceModel

pytest.importorskip("onnxruntime")


def test_every_node_of_a_transformer_with_external_data_is_inside(tmp_path):
    model = onnx.load(str(MODEL))
    count = sum(node.op_type != "Constant" for node in model.graph.node)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True)
    told = []
    result = conform_nodes(tmp_path / "m.onnx", random=True, progress=lambda *step: told.append(step[1:]))
    assert (result.verdict, len(result.nodes), result.notes) == ("inside", count, ())
    assert told == [(done, len(model.graph.node)) for done in range(len(model.graph.node))]


@pytest.mark.parametrize(
    ("nodes", "checked"),
    [
        ("q, s, z = DynamicQuantizeLinear(x) t = Transpose(q) y = MatMulInteger(q, t, z, z)", 3),
        ("s = SplitToSequence(x) i = Constant <value_int = 1> () a = SequenceAt(s, i) y = Exp(a)", 3),
        ("h = Cast <to = 10> (x) s = Softmax(h) y = Cast <to = 1> (s)", 3),
        ("b = Cast <to = 16> (x) a = Cast <to = 1> (b) y = Sin(a)", 2),
        ("r = Relu(x) y = NonZero(r)", 2),
    ],
)
def test_whatever_passes_between_nodes_is_followed(parse, nodes, checked):
    result = conform_nodes(parse(f"(float[4, 8] x) => (float y) {{ {nodes} }}"), random=True)
    assert (result.verdict, len(result.nodes)) == ("inside", checked)


BRANCHES = """(float[2] x, bool c, bool d) => (float[2] y, float[2] z) {
    y = If(c) <
        then_branch = t () => (float[2] y) <float[2] w = {3, 4}> {
            a = Mul(x, w)
            y = If(d) <then_branch = tt () => (float[2] u) { u = Tanh(a) },
                       else_branch = te () => (float[2] u) { u = Sin(a) }>
        },
        else_branch = e () => (float[2] v) { a = Neg(x) v = Exp(a) }>
    z = If(d) <then_branch = t2 () => (float[2] b) { b = Abs(y) },
               else_branch = e2 () => (float[2] a) { a = Cos(y) }>
}"""


@pytest.mark.parametrize(
    ("c", "d", "operators"),
    [
        (True, True, "Mul Tanh Identity Abs Identity"),
        (False, True, "Neg Exp Identity Abs Identity"),
        (True, False, "Mul Sin Identity If"),  # The second has a name of the first.
    ],
)
def test_the_nodes_of_the_branch_that_is_taken_are_checked(parse, c, d, operators):
    result = conform_nodes(parse(BRANCHES), inputs={"x": np.float32([0.1, 0.2]), "c": c, "d": d})
    assert [each.node.operator for each in result.nodes] == operators.split()
    assert result.verdict == "inside"


def test_a_classifier_with_labels_and_maps_is_inside(parse):
    model = parse("""(float[3, 2] x) => (string[3] label, seq(map(string, float)) y) {
        label, scores = ai.onnx.ml.LinearClassifier <coefficients = [1.0, 0.3, -0.7, 0.1],
            intercepts = [0.1, 0.2], classlabels_strings = ["a", "b"], post_transform = "SOFTMAX"> (x)
        y = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (scores) }""")
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    result = conform_nodes(model, random=True)
    assert (result.verdict, [len(each.tensors) for each in result.nodes]) == ("inside", [2, 2])


def test_a_feed_takes_the_place_of_an_initializer(parse):
    model = parse("(float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }")
    feeds = {"x": np.float32([1, 1]), "w": np.float32([3, 4])}
    (results,) = Peer("onnxruntime", model).results(SourceModel(model), feeds)
    assert results["y"].tolist() == [3, 4]
    assert conform_nodes(model, inputs=feeds).verdict == "inside"


def test_a_tensor_is_let_go_after_its_last_reader(parse):
    chain = " ".join(f"x{i + 1} = Neg(x{i})" for i in range(8))
    model, made = parse(f"(float[4] x0) => (float[4] x8) {{ {chain} }}"), []
    for results in Peer("onnxruntime", model).results(SourceModel(model), {"x0": np.ones(4, np.float32)}):
        made += map(weakref.ref, results.values())
        assert sum(each() is not None for each in made) <= 2


def test_a_node_that_the_runtime_refuses_is_named(parse):
    model = parse("(float[2] x) => (float y) { b = Cast <to = 16> (x) y = Tanh(b) }")
    with pytest.raises(BackendError, match="`y`: Tanh: ONNX Runtime failed"):
        conform_nodes(model, random=True)
