import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.evidence import machine


def test_verify_prints_a_row_for_each_way_and_one_verdict(oxfuse):
    result = oxfuse("verify graph.json --backend cpu --backend reference")
    rows = [line.split() for line in result.lines if line.startswith("cpu ")]
    assert {row[1] for row in rows} == set(ox.available_backends()["cpu"].isas)
    assert {tuple(row[-4:]) for row in rows} == {("pass", "pass", "not", "checked")}
    assert result.lines[-1].startswith("verdict: pass: ")
    assert result.lines[-1].endswith("alone as in a batch; not checked: padding")
    assert result.err == ""


def test_a_model_that_mixes_rows_fails_unless_that_check_is_left_out(oxfuse, parse):
    onnx.save(parse("(float[n, 4] x) => (float[n, 4] y) { y = Softmax<axis = 0>(x) }"), "mixing.onnx")
    result = oxfuse("verify mixing.onnx --backend reference --json", status=1)
    assert result.json()["culprits"] == {"rows": {"node": "y", "operator": "Softmax"}}
    assert result.err.startswith("error[E110]")
    assert oxfuse("verify mixing.onnx --backend reference --without rows --json").json()["passed"]


def test_a_decoder_gets_a_column_for_decoding_and_its_caches_are_counted(oxfuse, parse):
    layers = range(5)
    pasts = "".join(f", int64[batch, past] past_{i}" for i in layers)
    body = " ".join(f"present_{i} = Concat<axis = 1>(past_{i}, input_ids)" for i in layers)
    presents = ", ".join(f"present_{i}" for i in layers)
    onnx.save(parse(f"(int64[batch, new] input_ids{pasts}) => ({presents}) {{ {body} }}"), "decoder.onnx")
    lines = oxfuse("verify decoder.onnx --backend reference").lines
    assert lines[1:3] == ["input past_0: int64[3, 16]", "  and 4 more of that shape"]
    assert lines[6].endswith("decoding") and lines[7].endswith("pass")


def test_compare_reports_each_output_and_fails_on_a_difference(oxfuse):
    x = np.float32([1, 2, 3])
    np.savez("a.npz", y=x, z=x)
    np.savez("b.npz", z=x + np.float32([0, 2**-21, 2**-22]), y=x)
    assert oxfuse("compare a.npz a.npz").lines == ["y: identical", "z: identical", "verdict: identical"]
    result = oxfuse("compare a.npz b.npz", status=1)
    assert result.lines[1:] == ["z: 2 of 3 values differ, max 2 ulp, first at index 1", "verdict: different"]
    assert result.err == "error[E110]: the outputs differ\n"
    assert oxfuse("compare a.npz inputs.json", status=1).err.startswith("error[E111]")


def test_selftest_names_the_probe_whose_digest_differs(oxfuse, monkeypatch, folder):
    changed = folder / "golden.json"
    changed.write_text(machine.GOLDEN.read_text().replace('"softmax": "', '"softmax": "0'))
    monkeypatch.setattr(machine, "GOLDEN", changed)
    lines = oxfuse("selftest --backend reference", status=1).lines
    assert lines[-2].startswith("reference: softmax: the digest is ")
    assert (len(lines), lines[-1]) == (4, "verdict: fail")


@pytest.mark.parametrize(
    "line",
    ["graph.json --time-limit 0", "graph.json --dim rows=0", "graph.json --dim rows=1 --batch-dim rows"],
)
def test_not_checked_has_a_status_of_its_own(oxfuse, line):
    result = oxfuse(f"verify {line} --backend reference", status=3)
    assert result.lines[-1].startswith("verdict: not checked: ")
    assert result.err.startswith("error[E116]")


def test_padding_in_front_is_reported_and_fails_nothing(oxfuse):
    lines = oxfuse("verify model.onnx --mask mask --backend reference").lines
    assert lines[-2].startswith("padding in front") and "differs, first at node `places`" in lines[-2]
    assert lines[-1].endswith("alone as in a batch, padded or not")
