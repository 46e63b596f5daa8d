"""Cache keys, which two sets of arguments share only if no function could tell them apart.

Equality would not do, since `1 == 1.0 == True` and `0.0 == -0.0`, also inside a tuple or a dataclass.
"""

import struct
from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import lru_cache
from types import EllipsisType, MemberDescriptorType, NoneType
from typing import Any

import numpy as np

from oxfuse.graph.model import Value

SCALARS = (bool, int, float, complex, str, bytes, NoneType, EllipsisType, np.number, np.bool_)
_IMMUTABLE = (*SCALARS, type, np.dtype)
_PLAIN = {bool, int, str, bytes, NoneType, EllipsisType}
_FLOAT_BITS = struct.Struct("d").pack


def value_key(item: Any, inside: tuple[int, ...] = ()) -> Hashable:
    """The key of a value that is compiled in. What is neither a container nor hashable counts by identity.

    `inside` has the ids of the objects that hold this one, which ends a cycle.
    """
    kind: Any = type(item)
    if kind in _PLAIN:
        return kind, item
    if kind.__eq__ is object.__eq__ or id(item) in inside:
        return Identity(item)
    if isinstance(item, np.dtype):
        return kind, item
    if isinstance(item, np.generic):
        return item.dtype, item.tobytes()
    if isinstance(item, float):
        return kind, _FLOAT_BITS(item)
    if isinstance(item, (complex, Decimal, range)):
        return kind, repr(item)

    key: Hashable = None
    if isinstance(item, (tuple, list, frozenset)):
        parts = list(item)
    elif isinstance(item, dict):
        parts = [*item, *item.values()]
    elif kind is slice:
        parts = [item.start, item.stop, item.step]
    elif is_hashable(item):
        key, parts = item, []
    else:
        return Identity(item)
    inside = (*inside, id(item))
    return kind, key, *[value_key(part, inside) for part in (*parts, *_fields(item))]


def tree_key(tree: Any, leaf_key: Callable[[Any], Hashable]) -> Hashable:
    """The key of arguments that nest in tuples, lists and dicts. `leaf_key` sees the leaves in order."""
    if isinstance(tree, (tuple, list)):
        return type(tree), *[tree_key(child, leaf_key) for child in tree]
    if isinstance(tree, dict):
        names = [name if type(name) is str else value_key(name) for name in tree]
        return dict, *names, *[tree_key(child, leaf_key) for child in tree.values()]
    return leaf_key(tree)


def call_key(arguments: Any) -> Hashable | None:
    """The key of a lazy call, in which a Value counts by its type. None if an argument could change."""

    def leaf_key(leaf: Any) -> Hashable:
        if type(leaf) is Value:
            return Value, leaf.dtype, leaf.shape
        if type(leaf) is slice:
            return slice, tree_key((leaf.start, leaf.stop, leaf.step), leaf_key)
        if isinstance(leaf, _IMMUTABLE):
            return value_key(leaf)
        raise _Mutable

    try:
        return tree_key(arguments, leaf_key)
    except _Mutable:
        return None


class _Mutable(Exception):
    pass


def is_hashable(item: Any) -> bool:
    try:
        hash(item)
    except TypeError:
        return False
    return True


def _fields(item: Any) -> list[Any]:
    """Every attribute, since `==` may leave some out."""
    kind: type = type(item)
    fields = list(vars(item).values()) if kind.__dictoffset__ else []
    return fields + [getattr(item, name, None) for name in slot_names(kind)]


@lru_cache(256)
def slot_names(kind: type) -> tuple[str, ...]:
    bases = [vars(base) for base in kind.__mro__ if "__slots__" in vars(base)]
    return tuple(name for base in bases for name, slot in base.items() if type(slot) is MemberDescriptorType)


class Identity:
    """The key of this very object, which it keeps alive."""

    __slots__ = ("_item",)

    def __init__(self, item: Any) -> None:
        self._item = item

    def __hash__(self) -> int:
        return id(self._item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self._item is other._item
