import numpy as np
import pytest

import oxfuse as ox
from oxfuse.demo import MODEL
from oxfuse.evidence import settings, verification, verify
from oxfuse.evidence.bisect import Culprit

LAYERS = "(float[n, 4] x) => (float[n, 4] y) { a = Neg(x) b = Tanh(a) y = Abs(b) }"
MASKED = "(float[n, s] x, float[n, s] attention_mask) => (float[n] y) "


def column(result, name):
    return {getattr(row, name) for row in result.table}


def test_a_transformer_passes_in_every_way_alone_and_padded():
    result = verify(MODEL, mask="mask", backends=["reference", "cpu"])
    assert result.passed
    assert (column(result, "rows"), column(result, "padding")) == ({"pass"}, {"pass"})
    assert [row.target for row in result.table if row.bits != "pass"] == ["reference"]
    assert {(1, True), (2, True), (3, False)} <= {(row.threads, row.passes) for row in result.table}
    assert column(result, "digest") == {result.outputs[0]["sha256"]}


@pytest.mark.parametrize(
    "spoil",
    [lambda y, threads: y * np.float32(1.0001), lambda y, threads: y * np.float32(1 + (threads > 1))],
    ids=["always", "with threads"],
)
def test_a_wrong_backend_is_named_with_the_first_node_that_it_spoils(parse, faulty, spoil):
    result = verify(parse(LAYERS), backends=["reference", faulty(spoil)])
    assert (result.reproducible, result.culprits) == (False, {"bits": Culprit("b", "Tanh")})
    assert result.verdict.startswith("fail: faulty (")


def test_a_backend_that_depends_on_the_batch_is_blamed_and_not_the_model(parse, faulty):
    result = verify(parse(LAYERS), backends=["reference", faulty(lambda y, _: y * (1 + (len(y) == 1)))])
    assert result.verdict.startswith("fail: faulty")
    assert any("only on a row alone" in note for note in result.notes)


def test_a_backend_that_raises_fails_the_verdict(parse, faulty):
    result = verify(parse(LAYERS), backends=["cpu", faulty(lambda y, _: 1 / 0)])
    assert (result.passed, result.table[-1].bits) == (False, "failed")


def test_dynamic_quantization_is_named_as_the_first_node_that_mixes_rows(parse):
    body = """{
        a = Exp(x)
        q, s, z = DynamicQuantizeLinear(a)
        b = DequantizeLinear(q, s, z)
        y = Softmax<axis = 0>(b)
    }"""
    result = verify(parse(f"(float[n, 9] x) => (float[n, 9] y) {body}"), backends=["cpu"])
    assert (result.reproducible, result.passed, column(result, "rows")) == (True, False, {"differs"})
    assert result.verdict.endswith("mixes the rows of a batch, first at node `q` (DynamicQuantizeLinear)")


def test_rows_that_only_pass_through_a_merged_axis_are_not_mixed(parse):
    constants = "<int64[1] flat = {-1}, int64[2] back = {4, -1}>"
    body = "{ t = Transpose(x) f = Reshape(t, flat) e = Exp(f) r = Reshape(e, back) y = Softmax(r) }"
    result = verify(parse(f"(float[n, 4] x) => (float[4, n] y) {constants} {body}"), backends=["reference"])
    assert result.culprits == {"rows": Culprit("y", "Softmax")}


@pytest.mark.parametrize(
    ("reduction", "culprit"), [("ReduceSum", None), ("ReduceMean", Culprit("y", "ReduceMean"))]
)
def test_padding_may_add_zeros_but_not_change_a_count(parse, reduction, culprit):
    body = f"<int64[1] last = {{1}}> {{ m = Mul(x, attention_mask) y = {reduction}<keepdims = 0>(m, last) }}"
    result = verify(parse(MASKED + body), backends=["reference"])
    assert (result.passed, result.culprits.get("padding")) == (culprit is None, culprit)


def test_the_batch_may_lie_on_another_axis(parse):
    model = parse("(float[time, n] x) => (float[time, n] y) { y = Softmax<axis = 0>(x) }")
    assert not verify(model, backends=["reference"]).passed
    result = verify(model, batch_dim="n", backends=["reference"])
    assert (result.passed, column(result, "rows"), result.inputs[0]["shape"][1]) == (True, {"pass"}, 3)


@pytest.mark.parametrize(
    ("graph", "given", "reason"),
    [
        ("(float[2, 4] x) => (float[2, 4] y) { y = Neg(x) }", {}, "no symbolic leading dimension"),
        (LAYERS, {"inputs": {"x": np.ones((1, 4), np.float32)}}, "fewer than two rows"),
        (LAYERS, {"without": ["rows"]}, "left out"),
        (
            "(float[n] x, seq(float[n]) s) => (seq(float[n]) y) { y = SequenceInsert(s, x) }",
            {},
            "not one tensor",
        ),
    ],
)
def test_a_check_that_cannot_run_does_not_pass(parse, graph, given, reason):
    result = verify(parse(graph), backends=["reference"], **given)
    assert column(result, "rows") == column(result, "padding") == {"not checked"}
    assert reason in result.notes[0]
    assert result.verdict.endswith("not checked: rows, padding")


def test_an_output_of_nothing_but_nans_shows_nothing(parse):
    model = parse("(float[n] x) => (float[n] y) { z = Sub(x, x) y = Div(z, z) }")
    result = verify(model, backends=["reference"])
    assert "`y` is all NaN" in result.notes[-1]
    assert (result.passed, result.reproducible, result.invariant) == (False, None, None)
    assert result.verdict.startswith("not checked")


def test_an_unavailable_backend_is_listed_as_not_checked(parse, faulty, monkeypatch):
    absent = faulty()
    absent.unavailable_reason = lambda: "no such card"
    installed = {"reference": ox.available_backends()["reference"], "faulty": absent}
    monkeypatch.setattr(settings, "installed_backends", lambda: installed)
    result = verify(parse(LAYERS))
    assert (result.passed, result.table[-1].bits) == (True, "not checked")
    assert result.notes[-1] == "faulty not checked: no such card"


def test_without_time_only_the_first_run_is_made_and_nothing_passes(parse):
    result = verify(parse(LAYERS), backends=["cpu"], time_limit=0)
    assert [row.bits for row in result.table[:2]] == ["baseline", "not checked"]
    assert "pass" not in column(result, "rows")
    assert not result.passed


def test_a_run_that_would_outlast_the_limit_is_not_started(monkeypatch):
    monkeypatch.setattr(verification, "HEAVY", 0)
    monkeypatch.setattr(verification, "expected_seconds", lambda way, work: 3600 * (way.isa is None))
    result = verify(MODEL, backends=["cpu", "reference"])
    assert {row.digest for row in result.table if row.target == "reference"} == {None}
    assert result.verdict.endswith("not checked: padding, reference")
