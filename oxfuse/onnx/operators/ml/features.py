"""Scaling, encoding and arranging features."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, MissingAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64, OBJECT, Data
from oxfuse.onnx.operators.lookup import find
from oxfuse.onnx.operators.ml.scores import listed
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array

# Copying a short one-hot row from a table is quicker than computing it.
_MAX_TABLED = 256


@operator("ai.onnx.ml.Scaler")
def scaler(x: Array, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)) -> Array:
    x = x if x.dtype == FLOAT64 else ops.astype(x, FLOAT32)
    return ops.astype((x - ops.asarray(offset, FLOAT32)) * ops.asarray(scale, FLOAT32), FLOAT32)


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    x = ops.astype(x, FLOAT32)
    if norm == "MAX":
        length = ops.max(x, -1, keepdims=True)
    elif norm == "L1":
        length = ops.sum(abs(x), -1, keepdims=True)
    elif norm == "L2":
        length = ops.sqrt(ops.sum(x * x, -1, keepdims=True))
    else:
        raise InvalidAttribute(f"norm is MAX, L1 or L2, not {norm!r}")
    return x / ops.where(length == 0, 1, length)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Array, *, threshold: float = 0.0) -> Array:
    return ops.astype(x > threshold, x.dtype)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    values: Sequence[float]
    if x.dtype in FLOATS:
        values = imputed_value_floats
        absent = ops.isnan(x) if np.isnan(replaced_value_float) else x == replaced_value_float
    else:
        values, absent = imputed_value_int64s, x == replaced_value_int64
    if not len(values):
        raise MissingAttribute(f"needs values to impute for {x.dtype}", attribute="imputed_value")
    return ops.where(absent, ops.asarray(values, x.dtype), x)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Array, y: Array) -> Array:
    return ops.take(x[None] if x.ndim == 1 else x, ops.reshape(y, y.size), axis=-1)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(first: Array, *others: Array, inputdimensions: Sequence[int]) -> Array:
    parts = []
    for x, width in zip((first, *others), inputdimensions, strict=True):
        rows = x[None] if x.ndim == 1 else ops.merge_axes(x, 1, x.ndim - 1)
        kept = dims.minimum(rows.shape[1], width)
        parts += [ops.astype(ops.window(rows, 1, 0, kept), FLOAT32), ops.zeros((rows.shape[0], width - kept))]
    return ops.concat(parts, axis=1)


@operator("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Array, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Array:
    categories = listed(cats_int64s, cats_strings, "cats")
    count = len(categories)
    found = find(x if x.dtype == OBJECT else ops.astype(x, INT64), categories)
    if not zeros:
        # An unknown category becomes an index out of range.
        found = ops.take(ops.iota(count), ops.where(found < 0, count, found))
    if count <= _MAX_TABLED:  # -1 takes the last row, which is all zeros.
        return ops.take(np.eye(count + 1, count, dtype=FLOAT32), found, axis=0)
    return ops.astype(ops.astype(found, INT32)[..., None] == ops.astype(ops.iota(count), INT32), FLOAT32)


def _mapped(x: Array, keys: Any, values: Data, default: Any) -> Array:
    if len(keys) != len(values):
        raise InvalidAttribute(f"{len(keys)} keys do not fit {len(values)} values")
    # A key that is not found gives -1, the last.
    return ops.take(np.append(values, ops.host_data(default, values.dtype)), find(x, keys))


@operator("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    if x.dtype == OBJECT:
        return _mapped(x, cats_strings, np.array(cats_int64s, INT64), default_int64)
    return _mapped(x, cats_int64s, np.array(cats_strings, OBJECT), default_string)


@operator("ai.onnx.ml.LabelEncoder")
def label_encoder_by_position(
    x: Array, *, classes_strings: Sequence[str], default_int64: int = -1, default_string: str = "_Unused"
) -> Array:
    return category_mapper(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


def _given(what: str, tensor: Data | None, floats: Any, integers: Any, strings: Any) -> Data:
    for values, dtype in ((tensor, None), (floats, FLOAT32), (integers, INT64), (strings, OBJECT)):
        if values is not None:
            return ops.host_data(values, dtype)
    raise MissingAttribute(f"needs its {what}", attribute=what)


@operator("ai.onnx.ml.LabelEncoder", since=2)
def label_encoder(
    x: Array,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Data | None = None,
    keys_floats: Sequence[float] | None = None,
    keys_int64s: Sequence[int] | None = None,
    keys_strings: Sequence[str] | None = None,
    keys_tensor: Data | None = None,
    values_floats: Sequence[float] | None = None,
    values_int64s: Sequence[int] | None = None,
    values_strings: Sequence[str] | None = None,
    values_tensor: Data | None = None,
) -> Array:
    keys = _given("keys", keys_tensor, keys_floats, keys_int64s, keys_strings)
    values = _given("values", values_tensor, values_floats, values_int64s, values_strings)
    default = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return _mapped(x, keys, values, default if default_tensor is None else default_tensor)
