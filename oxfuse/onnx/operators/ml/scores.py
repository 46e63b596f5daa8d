"""What the models share: rows of features in, labels and transformed scores out."""

from collections.abc import Callable, Sequence

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, MissingAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32, INT64, OBJECT, Data, DType
from oxfuse.ops.array import Array


def feature_rows(x: Array, dtype: DType = FLOAT32) -> Array:
    """A matrix with a row for each sample. A vector is one sample."""
    if x.ndim not in (1, 2):
        raise ShapeRule(f"features must have the shape [N, C] or [C], not {dims.show(x.shape)}")
    return ops.astype(x if x.ndim == 2 else x[None], dtype)


def matrix(values: Sequence[float], rows: int, what: str) -> Data:
    if rows < 1 or len(values) % rows:
        raise InvalidAttribute(f"{len(values)} {what} do not make {rows} rows")
    return ops.host_data(values, FLOAT32).reshape(rows, -1)


def listed(integers: Sequence[int], strings: Sequence[str], what: str) -> Data:
    """The one of two attributes that is given."""
    if bool(len(integers)) == bool(len(strings)):
        raise MissingAttribute(f"needs its {what} either as integers or as strings", attribute=what)
    return np.array(strings, OBJECT) if len(strings) else np.array(integers, INT64)


def _softmax_of_nonzero(x: Array) -> Array:
    shares = ops.where(abs(x) > 1e-7, ops.exp(x - ops.max(x, -1, keepdims=True)), 0)
    return shares / ops.sum(shares, -1, keepdims=True)


def _probit(p: Array) -> Array:
    """By Winitzki's approximation of the inverse error function, as in ONNX Runtime."""
    x = p * 2 - 1
    logarithm = ops.log((1 - x) * (1 + x))
    v = 2 / (np.pi * 0.147) + logarithm * 0.5
    root = ops.sqrt(ops.sqrt(v * v - logarithm / 0.147) - v)
    return ops.where(x < 0, -root, root) * 1.4142135623730951


# In the order in which TreeEnsemble numbers them.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "SOFTMAX": ops.nn.softmax,
    "LOGISTIC": ops.nn.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzero,
    "PROBIT": _probit,
}


def transformed(scores: Array, post_transform: str) -> Array:
    if post_transform not in TRANSFORMS:
        raise InvalidAttribute(f"post_transform is one of {list(TRANSFORMS)}, not {post_transform!r}")
    # ONNX Runtime leaves a lone score as it is, except for the probit.
    return (
        scores if scores.shape[1] == 1 and post_transform != "PROBIT" else TRANSFORMS[post_transform](scores)
    )


def two_classes(score: Array, post_transform: str, is_probability: bool) -> Array:
    """Scores for both classes from a column that has the second's."""
    if post_transform == "LOGISTIC":
        return transformed(ops.concat([-score, score], axis=1), post_transform)
    both = ops.concat([1 - score if is_probability else -score, score], axis=1)
    return transformed(both, post_transform) if post_transform == "PROBIT" else both


def label_of(labels: Data, chosen: Array) -> Array:
    """For each row, the label at a position, or the second label where `chosen` is true."""
    return ops.take(labels, ops.reshape(ops.astype(chosen, INT64), chosen.shape[0]))
