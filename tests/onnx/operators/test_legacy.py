import numpy as np
import pytest

IMAGE = (2, 3, 4, 5)


@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("Affine", [], {"alpha": 0.3, "beta": 2.0}),
        ("Scale", [], {"scale": 0.3}),
        ("ImageScaler", [], {"scale": 0.3, "bias": [1.0, 2.0, 3.0]}),
        ("ScaledTanh", [], {"alpha": 0.3, "beta": 2.0}),
        ("ParametricSoftplus", [], {"alpha": 0.3, "beta": 2.0}),
        ("ThresholdedRelu", [], {"alpha": 0.3}),
        ("MeanVarianceNormalization", [], {"across_channels": 1}),
        ("MeanVarianceNormalization", [], {"normalize_variance": 0}),
        ("Crop", [], {"border": [1, 0, 2, 1]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [[1], [-1], [3]], {}),
        ("com.microsoft.ExpandDims", [np.int32(-2)], {}),
        ("com.microsoft.GatherND", [[[1, 2], [0, 0]]], {}),
        ("com.microsoft.Trilu", [1], {"upper": 0}),
        ("com.microsoft.GridSample", [np.full((2, 1, 1, 2), 0.3, "f")], {"mode": "bilinear"}),
    ],
)
def test_an_old_operator_agrees_with_onnxruntime(like_onnxruntime, floats, op, others, attributes):
    like_onnxruntime(op, floats(*IMAGE), *others, opset=8, **attributes)


def test_a_range_steps_by_one_unless_told(node):
    assert node("com.microsoft.Range", [2, 5]).check_pinned()[0].tolist() == [2, 3, 4]
