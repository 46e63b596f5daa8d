"""Attention over a range of keys for each query."""

import numpy as np

from oxfuse.numerics import functions
from oxfuse.numerics._types import Array
from oxfuse.numerics.matmul import matmul
from oxfuse.numerics.reductions import reduce_max, reduce_sum


def attend(
    q: Array, k: Array, v: Array, starts: Array, ends: Array, key_scale: Array, *, additive: bool
) -> Array:
    if not additive:  # Keys behind every range would add only zeros.
        k, v = (x[..., : max(int(ends.max(initial=0)), 0), :] for x in (k, v))
    keys, lowest = np.arange(k.shape[-2]), np.float32(-np.inf)
    seen = (starts <= keys) & (keys < ends)
    scores = matmul(q, (k * key_scale).swapaxes(-1, -2))
    scores = np.where(seen, scores, scores + lowest if additive else lowest)
    last = (scores.ndim - 1,)
    top = reduce_max(scores, axes=last)
    e = functions.evaluate("exp", scores - top)
    weights = np.where(top == lowest, np.float32(0), e / reduce_sum(e, axes=last))
    result = matmul(weights, v)
    if not additive and not np.isfinite(v).all():
        seen = np.broadcast_to(seen, weights.shape)
        for row in range(q.shape[-2]):
            own = np.where(seen[..., row, :, None], v, np.float32(0))
            result[..., row : row + 1, :] = matmul(weights[..., row : row + 1, :], own)
    return result
