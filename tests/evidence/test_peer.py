import numpy as np
import onnx
import pytest

from oxfuse.demo import MODEL
from oxfuse.errors import NotComparable
from oxfuse.evidence import verify
from oxfuse.evidence.bisect import Culprit
from oxfuse.evidence.peer_bisect import distance

pytest.importorskip("onnxruntime")


def against(model, **given):
    return verify(model, backends=["cpu"], against="onnxruntime", **given).against


def test_a_model_with_external_data_is_close_at_every_node(tmp_path):
    onnx.save(onnx.load(str(MODEL)), tmp_path / "m.onnx", save_as_external_data=True)
    report = against(tmp_path / "m.onnx", mask="mask")
    assert report.distances[0].relative < 1e-5
    assert report.conclusion == "no node's result is further from ours than 0.0001"
    assert "not checked" not in {
        outcome for row in report.table for outcome in (row.bits, row.rows, row.padding)
    }


def test_the_first_node_beyond_the_tolerance_is_named(parse):
    model = parse("(float[n, 999] x) => (float[n, 999] y) { a = Neg(x) b = Tanh(a) y = Abs(b) }")
    assert against(model, tolerance=0).parting == Culprit("b", "Tanh")


def test_a_model_that_the_runtime_refuses_is_not_checked(parse):
    report = against(parse("(bfloat16[n] x) => (bfloat16[n] y) { y = Tanh(x) }"))
    assert {row.bits for row in report.table} == {"not checked"}
    assert report.conclusion.startswith("not checked: onnxruntime failed")


def test_a_graph_that_is_not_onnx_is_refused(chain):
    with pytest.raises(NotComparable):
        against(chain([2], ("Neg", {})))


@pytest.mark.parametrize(
    ("theirs", "relative"), [([1, -4], 0), ([2, -4], 0.25), ([np.nan, -4], None), ([1], None)]
)
def test_distance_is_relative_to_our_largest_value(theirs, relative):
    assert distance("y", np.float32([1, -4]), np.float32(theirs)).relative == relative
