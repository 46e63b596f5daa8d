import math

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.demo import MODEL
from oxfuse.evidence import bisect, measure
from oxfuse.evidence.bisect import Culprit

X = np.random.default_rng(0).uniform(0.5, 2, (4, 8)).astype(np.float32)
WIDE = X.astype(np.float64)
LOOP = """n = Constant <value = int64 {3}> () y = Loop(n, , x) <body = b (int64 i, bool c, float[4, 8] v)
    => (bool d, float[4, 8] w) { d = Identity(c) w = Tanh(v) }>"""


def model_of(parse, nodes):
    return parse(f"(float[4, 8] x) => (float y) <float big = {{4096}}, float tiny = {{1e-6}}> {{ {nodes} }}")


@pytest.mark.parametrize(
    ("nodes", "truth"),
    [
        ("t = Transpose(x) y = MatMul(x, t)", WIDE @ WIDE.T),
        ("y = Softmax(x)", np.exp(WIDE) / np.exp(WIDE).sum(-1, keepdims=True)),
        ("y = Sigmoid(x)", 1 / (1 + np.exp(-WIDE))),
        ("y = Pow(x, x)", WIDE**WIDE),
        ("h = Cast <to = 10> (x) s = Sqrt(h) y = Cast <to = 1> (s)", np.sqrt(WIDE)),
        (LOOP, np.tanh(np.tanh(np.tanh(WIDE)))),
    ],
)
def test_the_error_is_the_distance_from_numpy_in_float64(parse, nodes, truth):
    model = model_of(parse, nodes)
    difference = ox.compile(model).run([X])[0] - truth
    result = measure(model, {"x": X})
    error = result.outputs[0].error
    assert error.relative == pytest.approx(np.linalg.norm(difference) / np.linalg.norm(truth), rel=1e-6)
    assert error.largest == pytest.approx(np.abs(difference).max(), rel=1e-6)
    assert result.not_widened == ()


def test_a_cancellation_adds_most(parse):
    model = model_of(parse, "a = Exp(x) b = Add(a, big) c = Sub(b, big) y = Tanh(c)")
    first = measure(model, {"x": X}).outputs[0].contributors[0]
    assert first.node == Culprit("c", "Sub")
    assert first.before < 1e-7 < 1e-5 < first.after


def test_an_error_that_does_not_reach_the_output_counts_for_little(parse):
    lost = "a = Add(x, big) b = Sub(a, big) c = Mul(b, tiny)"
    (output,) = measure(
        model_of(parse, f"{lost} h = Cast <to = 10> (x) f = Cast <to = 1> (h) y = Add(f, c)"), {"x": X}
    ).outputs
    assert output.contributors[0].node == Culprit("h", "Cast")
    assert all(each.added <= output.error.relative for each in output.contributors)


@pytest.mark.parametrize(
    ("nodes", "relative"),
    [
        ("y = Neg(x)", 0),
        ("y = Identity(x)", 0),
        ("a = Add(big, tiny) y = Greater(a, big)", 1),
        ("a = Mul(x, big) b = Sqrt(a) c = Add(b, b) y = Exp(c)", math.inf),
    ],
)
def test_exact_results_decisions_and_overflows(parse, nodes, relative):
    assert measure(model_of(parse, nodes), {"x": X}).outputs[0].error.relative == relative


def test_a_node_that_only_selects_adds_nothing(parse):
    model = model_of(
        parse, "a = Log(x) b = Sub(x, big) c = Floor(b) d = Concat <axis = 0> (a, c) y = Relu(d)"
    )
    assert [each.node.node for each in measure(model, {"x": X}).outputs[0].contributors] == ["a"]


def test_nodes_that_are_compiled_during_the_run_are_measured_like_any_others(parse):
    nodes = "{ s = ReduceSum(x, axes) e = Exp(s) t = Squeeze(e, axes) y = Log(t) }"
    fixed = measure(parse(f"(float[4, 8] x) => (float y) <int64[1] axes = {{1}}> {nodes}"), {"x": X})
    assert (
        measure(parse(f"(float[4, 8] x, int64[1] axes) => (float y) {nodes}"), {"x": X, "axes": [1]}) == fixed
    )
    assert fixed.outputs[0].error.relative > 0


def test_a_node_that_is_in_float64_already_is_named(parse):
    model = model_of(parse, "p = Pow(x, x) d = Cast <to = 11> (p) e = Exp(d) y = Cast <to = 1> (e)")
    assert measure(model, {"x": X}).not_widened == (Culprit("e", "Exp"),)


def test_the_rounding_to_a_code_is_blamed_and_not_its_decoding(parse):
    nodes = "a = Add(x, big) b = Sub(a, big) q = QuantizeLinear(b, one) y = DequantizeLinear(q, one)"
    model = parse(f"(float[n] x) => (float y) <float big = {{4096}}, float one = {{1}}> {{ {nodes} }}")
    (output,) = measure(model, {"x": np.linspace(0, 2, 20_000, dtype=np.float32)}).outputs
    assert [each.node.node for each in output.contributors] == ["q", "b", "a"]


def test_an_index_that_is_out_of_range_only_in_float64_is_said_to_be(parse):
    nodes = "a = Add(big, tiny) b = Sub(a, big) c = Div(b, tiny) d = Mul(c, big) i = Cast <to = 7> (d)"
    with pytest.raises(ox.errors.IndexOutOfRange, match="in float64 alone"):
        measure(model_of(parse, f"{nodes} y = Gather(x, i)"), {"x": X})


def test_the_result_is_the_same_a_portion_at_a_time(parse, monkeypatch):
    model = model_of(parse, "a = Exp(x) b = Pow(a, x) y = Softmax(b)")
    whole = measure(model, {"x": X})
    monkeypatch.setattr(bisect, "_BYTES_AT_ONCE", 1)
    assert measure(model, {"x": X}) == whole


def test_a_transformer_is_accurate_to_float32():
    (output,) = measure(MODEL, random=True).outputs
    assert 1e-8 < output.error.relative < 1e-5
    assert len(output.contributors) == 5


def test_a_branch_of_another_rank_that_rounding_decides_is_an_infinite_error(parse):
    branches = """then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { q = ReduceSum <keepdims = 0> (x) }"""
    result = measure(
        model_of(parse, f"a = Add(big, tiny) c = Greater(a, big) y = If(c) <{branches}>"), {"x": X}
    )
    assert (result.outputs[0].error.relative, result.not_widened) == (math.inf, (Culprit("y", "If"),))


def test_a_loop_whose_body_is_compiled_during_the_run_is_named(parse):
    model = parse(f"(float[] x) => (float y) {{ {LOOP.replace('[4, 8]', '[]')} }}")
    assert measure(model, {"x": X}).not_widened == (Culprit("y", "Loop"),)


@pytest.mark.parametrize(
    "node",
    [
        "If(c) <then_branch = t () => (float[] w) { {} }, else_branch = e () => (q) { q = Neg(x) }>",
        "Loop(once, , x) <body = b (int64 i, bool go, float[] v) => (bool go, float[] w) { {} }>",
    ],
)
def test_the_error_inside_a_body_that_is_compiled_during_the_run_is_measured(parse, node):
    node = node.replace("{}", "a = Add(x, big) w = Sub(a, big)")
    model = parse(f"(float[] x, bool c, int64 once) => (float y) <float big = {{4096}}> {{ y = {node} }}")
    (output,) = measure(model, {"x": X, "c": True, "once": 1}).outputs
    assert output.error.largest == abs(X + 4096 - 4096 - WIDE).max() > 0


def test_the_error_before_a_function_with_fed_axes_passes_through_it(parse):
    nodes = "a = Add(x, big) b = own.Grow(a, axes) y = Sub(b, big)"
    function = '<domain: "own", opset_import: ["" : 20]> Grow(u, v) => (w) { w = Unsqueeze(u, v) }'
    model = parse(
        f"(float[4, 8] x, int64[1] axes) => (float y) <float big = {{4096}}> {{ {nodes} }} {function}"
    )
    model.opset_import.add(domain="own", version=1)
    result = measure(model, {"x": X, "axes": [0]})
    assert (result.outputs[0].error.largest, result.not_widened) == (abs(X + 4096 - 4096 - WIDE).max(), ())
