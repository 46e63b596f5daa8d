"""Looking up the rows of a table, and elements among the keys that an attribute lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse import ops
from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import FLOATS, INT64, OBJECT, Data
from oxfuse.ops.array import Array


def find(x: Array, keys: Data | Sequence[Any]) -> Array:
    """The position of each element's last equal among the keys, or else -1. NaN finds NaN."""
    if len(keys) == 0:
        return ops.full(x.shape, -1, INT64)
    listed = ops.host_data(keys)
    if (listed.dtype == OBJECT) != (x.dtype == OBJECT):
        raise TypeRule(f"cannot look for {x.dtype} among keys of type {listed.dtype}")
    order = np.argsort(listed, kind="stable")
    table, x = ops.promote(listed[order], x)
    # Before the first key this is -1, and the last key is not equal either.
    nearest = ops.searchsorted(table, x, side="right") - 1
    key = ops.take(table, nearest)
    same = ops.equal(key, x)
    if x.dtype in FLOATS:
        same |= ops.isnan(key) & ops.isnan(x)
    return ops.where(same, ops.take(order, nearest), -1)


def rows(table: Array, indices: Array) -> Array:
    """Looks rows up. A negative index is out of range here, and does not count from the end."""
    return ops.take(table, ops.where(indices < 0, indices - table.shape[0], indices), axis=0)
