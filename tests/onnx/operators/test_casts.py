"""Between numbers and text."""

import numpy as np
import pytest
from onnx import TensorProto

import oxfuse as ox


@pytest.mark.parametrize(
    "numbers",
    [
        np.float32([0, -0.0, 1, 0.1, 1 / 3, 1e-7, 123456789, 1e20, np.nan, np.inf, -np.inf]),
        np.float64([0.1, 1 / 3, 1e300]),
        np.float16([0.1, 65504]),
        np.int64([0, -(2**63), 2**63 - 1]),
        np.uint64([2**64 - 1]),
        np.int8([-128, 65]),
        np.array([True, False]),
    ],
)
def test_numbers_are_written_as_onnxruntime_writes_them(like_onnxruntime, numbers):
    like_onnxruntime("Cast", numbers, to=TensorProto.STRING)


@pytest.mark.parametrize(
    ("texts", "to"),
    [
        (["3.14", "-1e-5", "1E8", " 7", "+INF", "-inf", "NaN"], TensorProto.FLOAT),
        (["0.1", "1e300"], TensorProto.DOUBLE),
        (["100", "-7", "100.5", "9007199254740993"], TensorProto.INT64),
        (["18446744073709551615"], TensorProto.UINT64),
        (["0", "2"], TensorProto.BOOL),
    ],
)
def test_text_is_read_as_onnxruntime_reads_it(like_onnxruntime, texts, to):
    like_onnxruntime("Cast", np.array(texts, object), to=to)


def test_text_that_is_no_number_is_named(run):
    with pytest.raises(ox.OxfuseError, match="seven"):
        run("Cast", np.array(["1", "seven"], object), to=TensorProto.FLOAT)
