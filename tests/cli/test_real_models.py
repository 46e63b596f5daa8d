"""`conform --against` and `analyze --measure`."""

import numpy as np
import onnx
import pytest


@pytest.fixture
def model(parse):
    onnx.save(parse("(float[n] x) => (float[n] y) { a = Abs(x) y = Sqrt(a) }"), "m.onnx")
    np.save("x.npy", np.float32([-4, 2]))


def test_onnx_runtime_is_inside(oxfuse, model):
    pytest.importorskip("onnxruntime")
    lines = oxfuse("conform --graph m.onnx --against onnxruntime --dim n=5").lines
    assert lines[0].endswith(": 2 of 2 nodes inside, 0 outside, 0 unresolved")
    assert lines[-1] == "verdict: inside"


def test_a_file_with_a_fault_names_its_node_and_fails(oxfuse, model):
    np.savez("theirs.npz", a=np.float32([4, 9]), y=np.float32([2, 3]))
    ended = oxfuse("conform --graph m.onnx --against theirs.npz -i x.npy", status=1)
    assert ended.lines[:2] == [
        "theirs.npz: 1 of 2 nodes inside, 1 outside, 0 unresolved",
        "first outside: `a` (Abs): a: 1 of 2 inside, 1 outside, 0 unresolved; "
        "first outside at index 1: 9.0 is not in [2.0, 2.0]",
    ]
    assert ended.lines[-1] == "verdict: outside"
    assert ended.err.startswith("error[E114]")


@pytest.mark.parametrize("given", ["", "y.npy --against onnxruntime", "--against onnxruntime --qdq integer"])
def test_conform_takes_outputs_or_a_runtime(oxfuse, given):
    assert "--against" in oxfuse(f"conform --graph model.onnx {given}", status=2).err


def test_a_measurement_says_that_it_is_no_bound(oxfuse, model):
    lines = oxfuse("analyze m.onnx --measure -i x.npy").lines
    assert lines[0] == "y: relative error 9.88e-09, largest difference 2.42e-08"
    assert lines[2].split() == ["y", "Sqrt", "9.88e-09", "0.00e+00", "9.88e-09"]
    assert "a measurement" in lines[-1]
    assert "not a bound" in lines[-1]


def test_a_json_graph_is_measured_too(oxfuse):
    assert (
        "h: relative error 0.00e+00, largest difference 0.00e+00"
        in oxfuse("analyze graph.json --measure -i inputs.json").lines
    )


def test_both_reports_come_as_json_with_null_for_an_infinite_error(oxfuse, parse):
    onnx.save(parse("(float[1] x) => (float[1] y) { y = Exp(x) }"), "m.onnx")
    np.savez("theirs.npz", x=np.float32([1]), y=np.float32([np.inf]))
    report = oxfuse("conform --graph m.onnx --against theirs.npz --json", status=1).json()
    assert (report["verdict"], report["nodes"][0]["node"]) == ("outside", {"node": "y", "operator": "Exp"})
    np.save("x.npy", np.float32([100]))
    (output,) = oxfuse("analyze m.onnx --measure -i x.npy --json").json()["outputs"]
    assert output["error"] == {"relative": None, "largest": None}
