"""Numbers of any width, laid end to end along the last axis with the lowest bits first."""

import math

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import DType
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.manipulation import pad
from oxfuse.ops.promotion import astype
from oxfuse.ops.shapes import reshape, stack, window


def unsigned_type(bits: int) -> DType:
    """The smallest that holds this many bits."""
    return np.min_scalar_type((1 << bits) - 1)


def in_groups(x: Array, count: Dim, size: int) -> Array:
    """`[..., count, size]`, from a last axis that is cut short or followed by zeros to fill it."""
    padded = pad(x, [(0, 0)] * (x.ndim - 1) + [(0, dims.maximum(count * size - x.shape[-1], 0))])
    return reshape(window(padded, -1, 0, count * size), (*x.shape[:-1], count, size))


def regroup(x: Array, old: int, new: int, count: Dim) -> Array:
    """Read unsigned numbers of `old` bits as `count` numbers of `new` bits."""
    digit, dtype = math.gcd(old, new), unsigned_type(new)
    if digit < old:
        # No step is larger than its operands, as a broadcast shift would be, so packed weights fold.
        digits = stack([(x >> shift) & ((1 << digit) - 1) for shift in range(0, old, digit)], axis=-1)
        x = reshape(digits, (*x.shape[:-1], x.shape[-1] * (old // digit)))
    groups = in_groups(astype(x, dtype), count, new // digit)
    if digit == new:
        return reshape(groups, groups.shape[:-1])
    return reductions.sum(groups << np.arange(0, new, digit, dtype=dtype), -1, dtype=dtype)
