"""MurmurHash3, with which converters of scikit-learn hash features."""

import math

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOATS, INT32, OBJECT, Data
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import on_host

_WORD = 2**32 - 1


def _rotated(word: int, by: int) -> int:
    word &= _WORD
    return (word << by | word >> 32 - by) & _WORD


def _murmur3(key: bytes, state: int) -> int:
    """The variant x86_32."""
    for start in range(0, len(key), 4):
        block = key[start : start + 4]
        state ^= _rotated(int.from_bytes(block, "little") * 0xCC9E2D51, 15) * 0x1B873593 & _WORD
        if len(block) == 4:
            state = (_rotated(state, 13) * 5 + 0xE6546B64) & _WORD
    state ^= len(key)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        state = (state ^ state >> shift) * factor & _WORD
    return state


def _hashes(x: Data, seed: int) -> Data:
    if x.dtype == OBJECT:
        keys = [text.encode(errors="surrogateescape") for text in x.flat]
    else:
        keys = [number.tobytes() for number in x.flat]
    return np.array([_murmur3(key, seed) for key in keys], np.uint32).reshape(x.shape)


@operator("com.microsoft.MurmurHash3")
def murmur_hash(x: Array, *, positive: int = 1, seed: int = 0) -> Array:
    if x.dtype in FLOATS:
        x = ops.where(ops.isnan(x), math.nan, x)  # All NaNs count as one value.
    hashes = on_host(_hashes, x, settings=(seed & _WORD,), result=(np.dtype(np.uint32), x.shape))
    return hashes if positive else ops.astype(hashes, INT32)
