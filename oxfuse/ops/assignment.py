"""`x[key] = values`: the handle `x` comes to stand for a new array, and so do those that it is a view of."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from types import FrameType
from typing import TYPE_CHECKING, Any
from weakref import ref

from oxfuse.graph.dims import Expr

if TYPE_CHECKING:
    from oxfuse.ops.methods import ArrayMethods


@dataclass(eq=False, slots=True, repr=False)
class Part:
    """An array is `whole[key]`, which it does not keep alive. `outer` says the same of `whole`."""

    whole: ref[ArrayMethods]
    key: Any
    outer: Part | None


@dataclass(frozen=True, slots=True)
class Transposed:
    """The key of a part that is the whole, with its axes in this order."""

    order: tuple[int, ...]

    def undone(self, part: ArrayMethods) -> ArrayMethods:
        return part.transpose(sorted(range(part.ndim), key=lambda axis: self.order[axis] % part.ndim))


def is_basic(key: Any) -> bool:
    """Whether the key holds no list of places and no mask. NumPy then gives a view."""
    for entry in key if isinstance(key, tuple) else (key,):
        plain = entry is None or entry is Ellipsis or type(entry) in (int, slice, Expr)
        if not plain and not (getattr(entry, "shape", None) == () and entry.dtype.kind in "iu"):
            return False
    return True


def wholes(part: Part | None) -> list[tuple[ArrayMethods, list[Any]]]:
    """The living arrays that this is a part of, outermost first, each with the keys that lead here."""
    found, keys = [], []
    while part is not None:
        keys.append(part.key)
        if (whole := part.whole()) is not None:
            found.append((whole, keys[::-1]))
        part = part.outer
    return found[::-1]


def assigned(whole: ArrayMethods, keys: list[Any], values: Any) -> Any:
    """A copy of `whole` with the values at `whole[keys[0]][keys[1]]...`."""
    parts = [whole]
    for key in keys[:-1]:
        parts.append(parts[-1].transpose(key.order) if type(key) is Transposed else parts[-1][key])
    for part, key in zip(parts[::-1], keys[::-1]):
        values = key.undone(values) if type(key) is Transposed else part.at[key].set(values)
    return values


def counts_on_views(caller: FrameType) -> bool:
    """Whether `part += x` must reach the whole. The standard leaves that open, but these assume it."""
    return str(caller.f_globals.get("__name__")).startswith(("scipy.", "sklearn."))


def is_temporary(target: object) -> bool:
    """Whether nothing but the assignment refers to its target. `__setitem__` calls this itself."""
    # Newer versions of Python do not count the reference of a local variable.
    return sys.getrefcount(target) <= _Probe.references and not any(
        target is each for each in sys._getframe(2).f_locals.values()
    )


class _Probe:
    """Measures the count of a temporary, through calls of the same form."""

    references = 0

    def __setitem__(self, key: Any, value: Any) -> None:
        _note(self)


def _note(target: object) -> None:
    _Probe.references = sys.getrefcount(target)


_Probe()[0] = None
