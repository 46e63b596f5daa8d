"""Looking up the rows of a table, and elements among the keys that an attribute lists."""

from collections.abc import Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import INT64, OBJECT, Data
from oxfuse.ops.array import Array
from oxfuse.ops.searching import as_comparable


def find(x: Array, keys: Data | Sequence[Any]) -> Array:
    """The position of each element's last equal among the keys, or else -1. NaN finds NaN."""
    if len(keys) == 0:
        return ops.full(x.shape, -1, INT64)
    listed = ops.host_data(keys)
    if (listed.dtype == OBJECT) != (x.dtype == OBJECT):
        raise TypeRule(f"cannot look for {x.dtype} among keys of type {listed.dtype}")
    x, table = map(as_comparable, ops.promote(x, listed))
    return ops.emit("lookup", x, table)


def rows(table: Array, indices: Array) -> Array:
    """Looks rows up. A negative index is out of range here, and does not count from the end."""
    return ops.take(table, ops.where(indices < 0, indices - table.shape[0], indices), axis=0)
