import json

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.testing import assert_same_bits

X = np.float32([[1, -2, 0.5], [-0.25, 4, 3]])
C = np.float32([0.1, 2, -3])


def node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "inputs": inputs} | ({"attrs": attrs} if attrs else {})


def constant(shape=(3,), values=(0.1, 2, -3), **more):
    return [{"name": "c", "dtype": "f32", "shape": shape, "values": values} | more]


def text(*nodes, **changes):
    inputs = [{"name": "x", "dtype": "f32", "shape": [2, 3]}]
    graph = {"format_version": 1, "inputs": inputs, "constants": constant(), "nodes": nodes, "outputs": ["y"]}
    return json.dumps(graph | changes)


NEG = node("y", "Neg", "x")


def test_every_operator_with_the_nodes_in_any_order(target):
    binary = {
        "Add": X + C,
        "Sub": X - C,
        "Mul": X * C,
        "Div": X / C,
        "Min": np.minimum(X, C),
        "Max": np.maximum(X, C),
    }
    nodes = [node(op, op, "x", "c") for op in binary] + [
        node(op, op, "x") for op in ("Relu", "Neg", "Sigmoid")
    ]
    nodes += [
        node("m", "MatMul", "x", "t"),
        node("t", "Transpose", "x", perm=[1, 0]),
        node("r", "Reshape", "t", shape=[6]),
    ]
    sigmoid = 1 / (1 + np.exp(-X, dtype=np.float64).astype(np.float32))
    expected = binary | {
        "Relu": np.maximum(X, 0),
        "Neg": -X,
        "Sigmoid": sigmoid,
        "m": X @ X.T,
        "r": X.T.ravel(),
    }
    assert_same_bits(target.compile(text(*nodes, outputs=list(expected)).encode()).run([X]), expected)


def test_outputs_may_repeat_and_name_inputs_or_constants():
    outputs = ox.compile(text(NEG, outputs=["y", "x", "c", "y"]).encode()).run([X])
    assert_same_bits(list(outputs), [-X, X, C, -X])


def test_a_symbol_may_size_an_input_and_a_reshape():
    inputs = [{"name": "x", "dtype": "f32", "shape": ["n", 3]}]
    graph = ox.load(text(node("y", "Reshape", "x", shape=[3, "n"]), inputs=inputs).encode())
    assert graph.outputs[0].shape == (3, "n")


def test_a_long_chain_in_reverse_needs_no_recursion():
    nodes = [node(f"n{i}", "Neg", f"n{i + 1}") for i in range(1500)] + [node("n1500", "Neg", "x")]
    assert len(ox.load(text(*nodes, outputs=["n0"]).encode()).nodes) == 1501


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["graph.json", "graph.txt"])
def test_marks_line_ends_and_key_order_do_not_matter(tmp_path, encoding, name):
    clean = text(node("é", "Add", "x", "c"), outputs=["é"])
    saved = json.dumps(json.loads(clean), indent="\t", sort_keys=True, ensure_ascii=False)
    (tmp_path / name).write_text(f"\n{saved}\n", encoding, newline="\r\n")
    assert str(ox.load(tmp_path / name)) == str(ox.load(clean.encode()))


@pytest.mark.parametrize(
    ("code", "location", "words", "document"),
    [
        ("E001", "format_version", "version is 2", text(NEG, format_version=2, later=1)),
        ("E002", "nodes[0].name", "taken by inputs[0]", text(node("x", "Neg", "c"))),
        ("E003", "nodes[0].inputs[1]", "`z`", text(node("y", "Add", "x", "z"))),
        ("E004", "outputs[0]", "`y`", text()),
        ("E005", "nodes[0]", "cycle: y -> z -> y", text(node("y", "Neg", "z"), node("z", "Neg", "y"))),
        ("E006", "nodes[0]", "takes 2", text(node("y", "Add", "x"))),
        ("E007", "nodes[0].op", "Cube, Halve", text(node("y", "Halve", "x"), node("z", "Cube", "x"))),
        ("E008", "constants[0].values", "needs 4", text(NEG, constants=constant([4]))),
        ("E009", "constants[0].shape[0]", "-3", text(NEG, constants=constant([-3]))),
        ("E011", "outputs", "at least one", text(NEG, outputs=[])),
        ("E012", "constants[0].values[1]", "finite", text(NEG, constants=constant([2], [0, 1e39]))),
        ("E012", "constants[0].values[0]", "finite", text(NEG, constants=constant([], [np.nan]))),
        ("E016", "constants[0].shape", "max_elements", text(NEG, constants=constant([10**9, 10**9]))),
        ("E017", "nodes[0]", "[2, 3] x [2, 3]", text(node("y", "MatMul", "x", "x"))),
        ("E018", "nodes[0]", "perm", text(node("y", "Transpose", "x"))),
        ("E019", "nodes[0].attrs.alpha", "alpha", text(node("y", "Relu", "x", alpha=1))),
        ("E020", "nodes[0].attrs.shape[0]", "1.5", text(node("y", "Reshape", "x", shape=[1.5]))),
        ("E100", "constants[0].note", "unknown key", text(NEG, constants=constant(note=""))),
        ("E100", "constants[0].dtype", "f32", text(NEG, constants=constant(dtype="f16"))),
        ("E100", "constants[0].values[0]", "true", text(NEG, constants=constant([], [True]))),
        ("E100", "nodes[0]", "duplicate key `op`", text(NEG).replace('"op"', '"op": "Relu", "op"')),
        ("E100", "line 1, column 21", "not valid JSON", '{"format_version": 1'),
        ("E100", "a" + "[0]" * 63, "nesting", '{"a":' + "[" * 70 + "]" * 70 + "}"),
        ("E100", None, "nesting", '{"a":' + "[" * 10**6),
        ("E100", None, "empty", ""),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_has_its_code_cause_and_path(tmp_path, code, location, words, document):
    (tmp_path / "graph.json").write_text(document)
    with pytest.raises(ox.OxfuseError) as caught:
        ox.load(tmp_path / "graph.json")
    assert (caught.value.code, caught.value.location) == (code, location)
    assert words in caught.value.message


def test_too_many_values_are_refused():
    with pytest.raises(ox.errors.GraphLimit):
        ox.load(text(NEG).encode(), limits=ox.Limits(max_values=2))
