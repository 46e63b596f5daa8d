"""MurmurHash3, with which converters of scikit-learn hash features."""

import math

import numpy as np

from oxfuse import ops
from oxfuse._kernels.murmur import hash_rows, hash_texts
from oxfuse.graph.dtypes import FLOATS, INT32, OBJECT, Data
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import on_host

_WORD = 2**32 - 1


def _hashes(x: Data, seed: int) -> Data:
    hashes = np.empty(x.shape, np.uint32)
    if x.dtype == OBJECT:
        hash_texts(x.ravel().tolist(), seed, hashes.ravel())
    else:
        hash_rows(x.ravel().view(np.uint8).reshape(x.size, x.itemsize), seed, hashes.ravel())
    return hashes


@operator("com.microsoft.MurmurHash3")
def murmur_hash(x: Array, *, positive: int = 1, seed: int = 0) -> Array:
    if x.dtype in FLOATS:
        x = ops.where(ops.isnan(x), math.nan, x)  # All NaNs count as one value.
    hashes = on_host(_hashes, x, settings=(seed & _WORD,), result=(np.dtype(np.uint32), x.shape))
    return hashes if positive else ops.astype(hashes, INT32)
