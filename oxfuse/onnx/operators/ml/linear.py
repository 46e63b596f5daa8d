"""Linear models."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.onnx.operators.ml.scores import feature_rows, label_of, listed, matrix, transformed, two_classes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


def _scores(x: Array, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Array:
    products = feature_rows(x) @ matrix(coefficients, count, "coefficients").T
    return products + ops.asarray(intercepts, FLOAT32) if len(intercepts) else products


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Array:
    return transformed(_scores(x, coefficients, intercepts, targets), post_transform)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Array]:
    labels = listed(classlabels_ints, classlabels_strings, "classlabels")
    scores = _scores(x, coefficients, intercepts, len(intercepts) or len(labels))
    if scores.shape[1] == 1 and len(labels) == 2:
        return [label_of(labels, scores > 0), two_classes(scores, post_transform, is_probability=True)]
    return [label_of(labels, ops.argmax(scores, 1)), transformed(scores, post_transform)]
