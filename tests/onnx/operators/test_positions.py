"""Gathers, scatters, sorts and suppression, beyond ONNX's node tests."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, ShapeRule

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_element_indices_may_cover_part_of_the_data(like_onnxruntime, floats):
    like_onnxruntime("GatherElements", GRID, [[2, -1], [0, 1]])
    like_onnxruntime("ScatterElements", GRID, [[2, -1, 2]], floats(1, 3), axis=1, reduction="add")


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("GatherElements", [GRID.T, [[4, 0, 0]]]),
        ("GatherND", [GRID, [[0, 4]]]),
        ("ScatterND", [GRID, [[1, -5]], GRID[0, :1]]),
        ("ReverseSequence", [GRID, [1, 1, 4, 1]]),
        ("TensorScatter", [GRID[..., None], GRID[:, :2, None], [3, 0, 0]]),
        ("TensorScatter", [GRID[..., None], GRID[:, :2, None], [0, -1, 0]]),
    ],
)
def test_an_index_must_fit_its_own_axis(run, op, inputs):
    with pytest.raises(IndexOutOfRange):
        run(op, *inputs, opset=24)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [0, 3, 200])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_top_k_breaks_ties_by_position(like_onnxruntime, floats, dtype, k, largest):
    like_onnxruntime(
        "TopK", np.round(floats(200, 3) * 9).astype(dtype), [k], outputs=2, axis=0, largest=largest
    )


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_a_long_row_is_the_start_of_its_sort(run, floats, largest):
    x = np.round(floats(4, 1500), 2)
    x[floats(4, 1500) > [[2], [0.995], [0], [-0.995]]] = np.nan
    few, every = (run("TopK", x, [k], outputs=2, largest=largest)[1] for k in (9, 1500))
    np.testing.assert_array_equal(few, every[:, :9])


def test_top_k_finds_nan_largest_and_refuses_too_many(run):
    row = np.r_[np.arange(100), np.nan, np.inf].astype("float16")
    assert run("TopK", row, [3], outputs=2)[1].tolist() == [100, 101, 99]
    with pytest.raises(ShapeRule, match="first"):
        run("TopK", row, [103], outputs=2)


@pytest.mark.parametrize("x", [GRID % 3, GRID * 0, GRID[:0], np.float32(2), np.float32(0)])
def test_non_zero_lists_coordinates(like_onnxruntime, x):
    like_onnxruntime("NonZero", x)


@pytest.mark.parametrize("length", [2, 4, 6])
def test_a_condition_need_not_have_the_length_of_the_axis(like_onnxruntime, length):
    like_onnxruntime("Compress", GRID, np.arange(length) % 2 == 1, axis=1)


@pytest.mark.parametrize("settings", [{}, {"sorted": 0}, {"axis": 0}, {"axis": -1, "sorted": 0}])
def test_unique_takes_numbers_and_strings(like_onnxruntime, floats, settings):
    bits = (floats(9, 3) > 0).astype(np.int64)
    for x in (bits, np.array(["b", "ab"], object)[bits]):
        like_onnxruntime("Unique", x, outputs=4, **settings)


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize("given", range(4))
def test_suppression_works_across_many_boxes(like_onnxruntime, floats, given, center_point_box):
    boxes, scores = floats(2, 400, 4), np.round(floats(2, 3, 400), 1)
    boxes[:, ::50] = 0
    settings = [[150], np.float32([0.4]), np.float32([-0.5])][:given]
    like_onnxruntime("NonMaxSuppression", boxes, scores, *settings, center_point_box=center_point_box)


def test_a_running_log_sum_has_the_same_bits_on_a_symbolic_axis(run, floats):
    x = floats(37, 2) * 500
    (symbolic,), (fixed,) = run("LogCumSumExp", x, opset=29), run("LogCumSumExp", x.T, axis=1, opset=29)
    assert ox.digest(symbolic) == ox.digest(fixed.T)
    np.testing.assert_allclose(symbolic, np.logaddexp.accumulate(x), rtol=1e-6)


def test_an_old_clip_has_finite_default_bounds(like_onnxruntime):
    like_onnxruntime("Clip", np.float32([-np.inf, -1, np.inf]), opset=9, min=0.0)


@pytest.mark.parametrize("k", [-(2**63), 2**63 - 1])
def test_eye_like_with_a_diagonal_far_outside_is_zero(run, k):
    assert run("EyeLike", np.ones((3, 4), np.float32), k=k)[0].tolist() == [[0] * 4] * 3
