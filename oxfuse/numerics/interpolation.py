"""Weighted sums of picked elements."""

from functools import reduce

import numpy as np

from oxfuse.numerics._types import Array
from oxfuse.numerics.reductions import reduce_sum


def weighted_take(x: Array, indices: Array, weights: Array, *, axis: int, from_left: bool) -> Array:
    used = (indices >= 0) & (indices < x.shape[axis])
    spread = (*indices.shape, *[1] * (x.ndim - axis - 1))
    values = np.take(x, np.where(used, indices, 0), axis).astype(weights.dtype)
    terms = np.where(used.reshape(spread), values * weights.reshape(spread), weights.dtype.type(-0.0))
    if from_left:
        return np.asarray(reduce(np.add, np.moveaxis(terms, axis, 0)))
    return reduce_sum(terms, axes=(axis,)).squeeze(axis)
