"""Support vector machines, laid out as libsvm lays them out."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dtypes import FLOAT32, INT64, Data
from oxfuse.onnx.operators.ml.scores import feature_rows, label_of, listed, matrix, transformed
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.control import loop

_LEAST_PROBABILITY = 1e-7
# Coupling stops for a row when its error is below the tolerance over the number of classes.
_TOLERANCE = 0.005
# It takes two or three sweeps, and rarely six.
_SWEEPS = 10


def _kernel(x: Array, vectors: Data, kernel_type: str, kernel_params: Sequence[float]) -> Array:
    """Of each sample with each vector."""
    gamma, offset, degree = kernel_params or (0.0, 0.0, 0.0)
    rows = feature_rows(x)
    ops.require_shape(rows.shape[1:], vectors.shape[1:], "a sample")
    if kernel_type == "RBF":
        # Expanding the square into products would cancel.
        differences = rows[:, None] - vectors
        return ops.exp(ops.sum(differences * differences, -1) * -gamma)
    products = rows @ vectors.T
    if kernel_type == "POLY":
        return ops.pow(products * gamma + offset, degree)
    if kernel_type == "SIGMOID":
        return ops.tanh(products * gamma + offset)
    if kernel_type != "LINEAR":
        raise InvalidAttribute(f"kernel_type is LINEAR, POLY, RBF or SIGMOID, not {kernel_type!r}")
    return products


@operator("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Sequence[float] = (),
) -> Array:
    if n_supports:
        x = _kernel(x, matrix(support_vectors, n_supports, "support_vectors"), kernel_type, kernel_params)
    scores = feature_rows(x) @ matrix(coefficients, 1, "coefficients").T + float(rho[0])
    return ops.where(scores > 0, 1.0, -1.0) if one_class else transformed(scores, post_transform)


def _decisions(kernels: Array, coefficients: Data, vectors_per_class: Sequence[int]) -> Array:
    """For each pair of classes `i < j`, the weighted kernels of the vectors of `i`, plus those of `j`."""
    ends = pairwise([0, *accumulate(vectors_per_class)])
    shares = ops.stack(
        [kernels[:, start:stop] @ coefficients[:, start:stop].T for start, stop in ends], axis=1
    )
    first, second = np.triu_indices(len(vectors_per_class), 1)
    return shares[:, first, second - 1] + shares[:, second, first]


def _by_class(of_first: Array, of_second: Array, count: int) -> Array:
    """Values for both sides of each pair as a matrix: `[i, j]` is that of class `i` against `j`, or 0."""
    first, second = np.triu_indices(count, 1)
    places = np.full((count, count), 2 * len(first))
    places[first, second], places[second, first] = np.arange(2 * len(first)).reshape(2, -1)
    return ops.take(
        ops.concat([of_first, of_second, ops.zeros_like(of_first[:, :1])], axis=1), places, axis=1
    )


def _coupled(wins: Array, count: int) -> Array:
    """Each class's probability, from those of pairs: the second method of Wu, Lin and Weng (2004)."""
    losses, diagonal = wins.mT, np.eye(count, dtype=bool)
    q = ops.where(diagonal, ops.sum(losses * losses, -1, keepdims=True), -(losses * wins))

    def sweep(number: Array, carries: list[Array]) -> tuple[Array, list[Array], list[Array]]:
        (p,) = (before,) = carries
        qp = ops.sum(q * p[:, None], -1)
        pqp = ops.sum(p * qp, -1, keepdims=True)
        settled = ops.max(abs(qp - pqp), -1, keepdims=True) < _TOLERANCE / count
        for i in range(count):
            own, slope = q[:, i, i : i + 1], qp[:, i : i + 1]
            step = (pqp - slope) / own
            total = step + 1
            pqp = (pqp + step * (step * own + slope * 2)) / total / total
            qp = (qp + step * q[:, i]) / total
            p = ops.where(diagonal[i], p + step, p) / total
        return ~ops.all(settled), [ops.where(settled, before, p)], []

    even = ops.full(wins.shape[:2], 1 / count, FLOAT32)
    return loop(sweep, ops.asarray(_SWEEPS), ops.asarray(True), [even])[0][0]


@operator("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Array,
    *,
    coefficients: Sequence[float],
    rho: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Sequence[float] = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
) -> list[Array]:
    labels = listed(classlabels_ints, classlabels_strings, "classlabels")
    count, vectors = len(labels), sum(vectors_per_class)
    if not vectors:
        scores = feature_rows(x) @ matrix(coefficients, count, "coefficients").T + float(rho[0])
        return [label_of(labels, ops.argmax(scores, 1)), transformed(scores, post_transform)]

    ops.require_shape([len(vectors_per_class)], [count], "vectors_per_class")
    kernels = _kernel(x, matrix(support_vectors, vectors, "support_vectors"), kernel_type, kernel_params)
    scores = _decisions(kernels, matrix(coefficients, count - 1, "coefficients"), vectors_per_class)
    scores = scores + ops.asarray(rho, FLOAT32)
    votes = ops.sum(_by_class(scores > 0, ~(scores > 0), count), -1, dtype=INT64)
    if len(prob_a):
        wins = ops.nn.sigmoid(-(scores * ops.asarray(prob_a, FLOAT32) + ops.asarray(prob_b, FLOAT32)))
        wins = ops.clip(wins, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        scores = _coupled(_by_class(wins, 1 - wins, count), count)
    elif count == 2:
        scores = ops.concat([-scores, scores], axis=1)
    return [label_of(labels, ops.argmax(votes, 1)), transformed(scores, post_transform)]
