"""The arguments and results of a call, in which arrays may lie inside tuples, lists and dicts."""

from collections.abc import Callable, Hashable
from types import EllipsisType, NoneType
from typing import Any, TypeVar

import numpy as np

from oxfuse.graph.model import Value

Leaf = TypeVar("Leaf")

# A longer list is data, which is unlikely to come again.
_LONGEST_COMPARED = 64
_IMMUTABLE = (int, str, NoneType, EllipsisType, type, np.dtype)


def replaced(item: Any, kind: type[Leaf], replace: Callable[[Leaf], Any]) -> Any:
    """A copy of the nest, with `replace` applied to each leaf of this kind, from the left."""
    if isinstance(item, kind):
        return replace(item)
    if isinstance(item, tuple):
        items = [replaced(each, kind, replace) for each in item]
        return item._make(items) if hasattr(item, "_make") else tuple(items)
    if isinstance(item, list):
        return [replaced(each, kind, replace) for each in item]
    if isinstance(item, dict):
        return {key: replaced(each, kind, replace) for key, each in item.items()}
    return item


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


def _fingerprint(item: Any) -> Hashable:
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
