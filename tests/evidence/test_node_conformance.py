"""A runtime is played by NumPy, which gives its tensors by name. ONNX Runtime is in test_peer_nodes.py."""

import numpy as np
import pytest

from oxfuse.errors import NotComparable, OutputMismatch
from oxfuse.evidence import conform_nodes, write_tensors
from oxfuse.evidence.bisect import Culprit

BLOCK = """(float[6, 16] x, float[16, 16] w, float[16] g) => (float[6, 16] y) {
    h = MatMul(x, w)
    n = LayerNormalization <epsilon = 1e-5> (h, g)
    s = Softmax(n)
    y = Add(s, x)
}"""


def normal(*shape, seed=0, scale=1.0):
    return (np.random.default_rng(seed).normal(size=shape) * scale).astype(np.float32)


FEEDS = {"x": normal(6, 16), "w": normal(16, 16, seed=1, scale=0.1), "g": normal(16, seed=2)}


def tf32(x):
    return ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def block(product=np.matmul, epsilon=1e-5, summed=16):
    x, w, g = FEEDS.values()
    h = product(x, w)
    d = h - h.mean(-1, keepdims=True)
    n = d / np.sqrt((d * d).mean(-1, keepdims=True) + np.float32(epsilon)) * g
    e = np.exp(n - n.max(-1, keepdims=True))
    s = e / e[:, :summed].sum(-1, keepdims=True)
    return {"h": h, "n": n, "s": s, "y": s + x}


def verdicts(result):
    return {each.node.node: each.verdict for each in result.nodes}


def test_a_sound_runtime_is_inside_at_every_node(parse):
    result = conform_nodes(parse(BLOCK), block(), FEEDS)
    assert verdicts(result) == dict.fromkeys("hnsy", "inside")
    assert (result.first_outside, result.decision, result.notes) == (None, None, ())
    assert max(each.width for each in result.nodes) < 1e-5


@pytest.mark.parametrize(
    ("fault", "node"),
    [
        ({"product": lambda a, b: tf32(a) @ tf32(b)}, Culprit("h", "MatMul")),
        ({"product": lambda a, b: a[:, 1:] @ b[1:]}, Culprit("h", "MatMul")),
        ({"epsilon": 1e-6}, Culprit("n", "LayerNormalization")),
        ({"summed": 15}, Culprit("s", "Softmax")),
    ],
)
def test_a_fault_is_found_at_its_node_and_no_other(parse, fault, node):
    result = conform_nodes(parse(BLOCK), block(**fault), FEEDS)
    assert [each.node for each in result.nodes if each.verdict != "inside"] == [node]
    assert result.first_outside.node == node
    assert str(result).splitlines()[1].startswith(f"first outside: {node}: {node.node}: ")
    assert result.verdict == "outside"


@pytest.mark.parametrize(("fault", "verdict"), [({}, "inside"), ({"epsilon": 1e-3}, "outside")])
def test_a_bound_is_carried_through_the_nodes_that_have_no_tensor(parse, fault, verdict):
    result = conform_nodes(parse(BLOCK), {name: block(**fault)[name] for name in "sy"}, FEEDS)
    assert verdicts(result) == {"s": verdict, "y": "inside"}
    assert result.notes == ("nodes with no tensor, which are checked only through later ones: 2",)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors", ".json"])
def test_a_file_may_hold_the_inputs_and_tensors_of_its_own(parse, tmp_path, suffix):
    write_tensors(file := tmp_path / f"theirs{suffix}", block() | FEEDS | {"scratch": normal(2)})
    result = conform_nodes(parse(BLOCK), file)
    assert (len(result.nodes), result.verdict) == (4, "inside")
    assert result.notes == ("tensors of no node, which are ignored: 1, first `scratch`",)


def test_a_tensor_may_come_in_a_wider_type(parse):
    wide = {name: x.astype(np.float64) for name, x in block().items()}
    assert conform_nodes(parse(BLOCK), wide, FEEDS).verdict == "inside"


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({}, "no tensor has the name of a node's result, such as `y`"),
        ({"H": normal(6, 16)}, "no tensor has the name"),
        ({"h": np.full((6, 16), 0.1)}, "`h` has the type float64"),
        ({"h": np.full((6, 16), "a")}, "`h` has the type"),
        (block() | {"x": normal(6, 16, seed=5)}, "other values for the input `x`"),
    ],
)
def test_tensors_of_another_model_or_run_are_refused(parse, tensors, message):
    with pytest.raises(OutputMismatch, match=message):
        conform_nodes(parse(BLOCK), tensors, FEEDS)


def test_a_wrong_shape_is_outside_and_what_cannot_follow_is_unresolved(parse):
    result = conform_nodes(parse(BLOCK), block() | {"s": normal(5, 16)}, FEEDS)
    assert result.first_outside.problem == "s: its shape is [5, 16], and not [6, 16]"
    assert verdicts(result)["y"] == "unresolved"


def test_feeds_may_contradict_a_repeated_dimension_name(parse):
    model = parse("(float[n] a, float[n] b) => (float[m] y) { y = Concat <axis = 0> (a, b) }")
    assert conform_nodes(model, {"y": np.float32([1, 2, 3])}, {"a": [1], "b": [2, 3]}).verdict == "inside"


def test_a_graph_that_is_not_onnx_is_refused(chain):
    with pytest.raises(NotComparable):
        conform_nodes(chain([2], ("Neg", {})), {"y": normal(2)}, random=True)


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [
        ([np.nan, -np.inf, 0], "inside"),
        ([1, -np.inf, 0], "unresolved"),
        ([np.nan, -np.inf, np.nan], "outside"),
    ],
)
def test_an_element_with_no_finite_bound_is_inside_only_if_it_is_ours(parse, theirs, verdict):
    model = parse("(float[3] x) => (float[3] y) { y = Log(x) }")
    assert conform_nodes(model, {"y": np.float32(theirs)}, {"x": np.float32([-1, 0, 1])}).verdict == verdict


def test_random_numbers_are_unresolved_and_decide_nothing(parse):
    model = parse("(float[9] x) => (bool[9] y) { r = RandomNormalLike(x) y = Less(r, x) }")
    x, r = normal(9), normal(9, seed=1)
    result = conform_nodes(model, {"r": r, "y": r < x}, {"x": x})
    assert (verdicts(result), result.decision) == ({"r": "unresolved", "y": "inside"}, None)


@pytest.mark.parametrize(
    ("decide", "theirs", "summary"),
    [
        (
            "Greater(s, one)",
            [False, False],
            "is False there and True here; `s` is 1.0 there and 1.0000001 here",
        ),
        ("Ceil(s)", np.float32([1, 1]), "is 1.0 there and 2.0 here; `s` is 1.0 there and 1.0000001 here"),
        ("ArgMax(s)", [0], "is 0 there and 1 here"),
    ],
)
def test_the_first_decision_that_rounding_changes_is_named(parse, decide, theirs, summary):
    graph = "(float[2, 3] x) => (float y) <float one = {1}, int64[1] axes = {1}> "
    model = parse(graph + f"{{ s = ReduceSum <keepdims = 0> (x, axes) d = {decide} y = Cast <to = 1> (d) }}")
    x = np.float32([[1, 0, 0], [1, 2**-24, 2**-24]])
    tensors = {"s": x.cumsum(1)[:, -1], "d": np.array(theirs), "y": np.float32(theirs)}
    result = conform_nodes(model, tensors, {"x": x})
    assert (result.verdict, result.decision.node.node) == ("inside", "d")
    assert result.decision.summary.endswith(summary)


def test_what_a_fault_decides_is_not_blamed_on_rounding(parse):
    model = parse("(float[2] x) => (int64[1] y) { a = Neg(x) y = ArgMax(a) }")
    result = conform_nodes(model, {"a": np.float32([1, 2]), "y": np.array([1])}, {"x": np.float32([1, 2])})
    assert (verdicts(result), result.decision) == ({"a": "outside", "y": "inside"}, None)


def test_a_branch_inside_a_node_may_go_either_way_where_rounding_decides(parse):
    model = parse("""(bool c, float x, float big) => (y) {
        y = If(c) <else_branch = e () => (v) {v = Identity(x)}, then_branch = t () => (u) {
            sum = Add(big, x)
            grows = Greater(sum, big)
            u = If(grows) <then_branch = a () => (p) {p = Neg(x)}, else_branch = b () => (q) {q = Abs(x)}>
        }>
    }""")
    feeds = {"c": np.array(True), "x": np.float32(1), "big": np.float32(1e8)}
    found = [conform_nodes(model, {"y": np.array(y, np.float32)}, feeds).verdict for y in (1, -1, 2)]
    assert found == ["inside", "inside", "outside"]


def test_nodes_after_the_last_tensor_are_said_to_be_unchecked(parse):
    assert conform_nodes(parse(BLOCK), {"n": block()["n"]}, FEEDS).notes == (
        "nodes with no tensor, which are checked only through later ones: 1",
        "nodes with no tensor at or after them, which are not checked: 2, first `s` (Softmax)",
    )


@pytest.mark.parametrize(
    ("given", "verdict"),
    [("a y z", "inside"), ("y z", "inside"), ("a", "unresolved"), ("a y", "unresolved"), ("z", "unresolved")],
)
def test_tensors_that_lack_an_output_do_not_pass_for_the_model(parse, given, verdict):
    nodes = "a = Neg(x) unused = Abs(a) y, z = Split <num_outputs = 2> (a) k = Constant <value_int = 1> ()"
    model = parse(f"(float[2] x) => (y, z, k) {{ {nodes} }}")
    x = np.float32([1, 2])
    tensors = {"a": -x, "y": -x[:1], "z": -x[1:]}
    report = conform_nodes(model, {name: tensors[name] for name in given.split()}, {"x": x})
    assert report.verdict == verdict
    assert ("no tensor holds the output" in str(report)) == (verdict == "unresolved")
    assert conform_nodes(model, {"y": x[:1]}, {"x": x}).verdict == "outside"


@pytest.mark.parametrize("theirs", [[0, 0], [1, 2], [1, 1e9]])
def test_a_carried_bound_that_is_wider_than_the_values_is_unresolved(parse, theirs):
    nodes = "a = Div(k, x) b = Div(k, x) d = Sub(a, b) y = Add(d, mask)"
    model = parse(f"(float[2] x, float[2] mask) => (float[2] y) <float k = {{1e8}}> {{ {nodes} }}")
    (check,) = conform_nodes(model, {"y": np.float32(theirs)}, {"x": [3, 7], "mask": [0, theirs[1]]}).nodes
    assert (check.verdict, check.tensors[0].inside) == ("unresolved", 2)
    assert "wider than its values" in str(check)


def test_a_carried_bound_around_a_tiny_value_is_inside(parse):
    model = parse("(float[1] x) => (float[1] y) { a = Mul(x, x) b = Neg(a) y = Sigmoid(b) }")
    assert conform_nodes(model, {"y": np.float32([0])}, {"x": [4.1]}).verdict == "inside"


@pytest.mark.parametrize("suffix", [".npz", ".json"])
def test_tensors_that_follow_axes_given_as_data_keep_their_types(parse, tmp_path, suffix):
    nodes = "s = Squeeze(x, axes) i = ArgMax(s) g = Gather(s, i) y = Less(s, g)"
    model = parse(f"(double[1, 2] x, int64[1] axes) => (bool[2] y) {{ {nodes} }}")
    x = np.float64([[0.1, 0.2]])
    tensors = {"s": x[0], "i": np.array([1]), "g": x[0, 1:], "y": np.array([True, False])}
    write_tensors(file := tmp_path / f"theirs{suffix}", tensors)
    assert verdicts(conform_nodes(model, file, {"x": x, "axes": [0]})) == dict.fromkeys("sigy", "inside")


def test_a_sequence_in_a_file_is_checked(parse, tmp_path):
    model = parse("(float[2] x) => (seq(float[1]) y) { y = SplitToSequence(x) }")
    x, found = np.float32([1, 2]), []
    for items in [x[:1], x[1:]], [x[1:], x[:1]]:
        write_tensors(file := tmp_path / "theirs.npz", {"y": items})
        found.append(conform_nodes(model, file, {"x": x}).verdict)
    assert found == ["inside", "outside"]
