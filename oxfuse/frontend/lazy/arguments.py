"""Tells when two calls have the same arguments, which may nest in tuples, lists and dicts."""

from collections.abc import Hashable
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from oxfuse.graph.model import Value

# A longer list is data, which is unlikely to come again.
_LONGEST_COMPARED = 64
_IMMUTABLE = (int, str, NoneType, EllipsisType, type, np.dtype)


class _Incomparable(Exception):
    pass


def fingerprint(item: Any) -> Hashable | None:
    """A key that two nests share only if no function could tell them apart, or None if there is none.

    Equality would not do, since `1 == 1.0 == True` and `0.0 == -0.0`. A Value counts by its type.
    """
    try:
        return _fingerprint(item)
    except _Incomparable:
        return None


def _fingerprint(item: Any) -> tuple[Any, ...]:
    kind = type(item)
    if kind is Value:
        return kind, item.dtype, item.shape
    if kind is float:
        return kind, item.hex()
    if kind in (tuple, list) and len(item) <= _LONGEST_COMPARED:
        return kind, *map(_fingerprint, item)
    if kind is dict:
        return kind, *item, *map(_fingerprint, item.values())
    if kind is slice:
        return kind, *map(_fingerprint, (item.start, item.stop, item.step))
    if isinstance(item, np.number | np.bool_):
        return kind, item.tobytes()
    if isinstance(item, _IMMUTABLE):
        return kind, item
    raise _Incomparable
