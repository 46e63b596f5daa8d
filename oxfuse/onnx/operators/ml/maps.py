"""Between tensors and maps, which are dicts on the host."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse._kernels.lookup import zipped
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.boxes import BoxSpec
from oxfuse.graph.dtypes import FLOAT32, INT64, OBJECT, Data, DType
from oxfuse.onnx.operators.ml.scores import feature_rows, listed
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import on_host

_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": OBJECT}


def _zipped(rows: Data, keys: tuple[Hashable, ...]) -> list[dict[Hashable, float]]:
    return zipped(rows, keys)


@operator("ai.onnx.ml.ZipMap")
def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Array:
    keys, rows = listed(classlabels_int64s, classlabels_strings, "classlabels"), feature_rows(x)
    ops.require_shape(rows.shape[1:], keys.shape, "a row")
    return on_host(_zipped, rows, settings=(tuple(keys.tolist()),))


def _row(entries: Mapping[Any, Any], keys: Sequence[Hashable] | None, dtype: DType, absent: object) -> Data:
    """The values of the keys, or of all keys in order."""
    keys = sorted(entries) if keys is None else keys
    values: Iterable[Any] = map(entries.get, keys, repeat(absent))
    if dtype == OBJECT:
        values = [x if isinstance(x, str) else f"{x:f}" for x in values]
    return np.fromiter(values, dtype, len(keys))[None]


@operator("ai.onnx.ml.DictVectorizer", boxes=True)
def dict_vectorizer(
    x: Array, *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Array:
    keys = tuple(listed(int64_vocabulary, string_vocabulary, "vocabulary").tolist())
    # A map is an input of the model, which declares the type of its values.
    spec = ops.recorder().builder.inputs.get(x.value)
    dtype = spec.dtype if isinstance(spec, BoxSpec) else FLOAT32
    settings = keys, dtype, "" if dtype == OBJECT else 0
    return on_host(_row, x, settings=settings, result=(dtype, (1, len(keys))))


@operator("ai.onnx.ml.CastMap", boxes=True)
def cast_map(x: Array, *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Array:
    if cast_to not in _CASTS or map_form not in ("DENSE", "SPARSE"):
        raise InvalidAttribute(f"cast_to is one of {list(_CASTS)}, and map_form is DENSE or SPARSE")
    dtype, dense = _CASTS[cast_to], map_form == "DENSE"
    settings = None if dense else range(max_map), dtype, "0.f" if dtype == OBJECT else 0
    return on_host(_row, x, settings=settings, result=(dtype, (1, None if dense else max_map)))
