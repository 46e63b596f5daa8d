"""Questions about element types."""

from collections.abc import Collection
from typing import Any

import numpy as np

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import (
    BOOL,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    NARROW_INTEGERS,
    UNSIGNED,
    DType,
    DTypes,
    real_dtype,
)
from oxfuse.numerics._types import float_limits, integer_limits
from oxfuse.ops.promotion import result_type

_WHOLE = NARROW_INTEGERS | INTEGERS
_UNSIGNED = DTypes(["uint4", "uint2"]) | UNSIGNED
_KINDS: dict[str, Collection[DType]] = {
    "bool": frozenset({BOOL}),
    "signed integer": _WHOLE - _UNSIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _WHOLE,
    "real floating": FLOATS,
    "complex floating": COMPLEX,
    "numeric": _WHOLE | INEXACT,
}


def isdtype(dtype: Any, kind: Any) -> bool:
    """`kind` is a type, a name such as "integral" or "real floating", or a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind in _KINDS:
        return result_type(dtype) in _KINDS[kind]
    return bool(result_type(dtype) == result_type(kind))


def _of_kind(x: Any, kind: str) -> DType:
    if (dtype := result_type(x)) not in _KINDS[kind]:
        raise TypeRule(f"{dtype} is not {kind}")
    return dtype


class FloatLimits:
    """The attributes of NumPy's `finfo`. They are Python numbers, so they widen no array."""

    def __init__(self, limits: Any) -> None:
        self._limits = limits

    def __getattr__(self, name: str) -> Any:
        found = getattr(object.__getattribute__(self, "_limits"), name)
        return found.item() if isinstance(found, np.generic) else found

    def __repr__(self) -> str:
        return repr(self._limits)


def finfo(type: Any, /) -> Any:
    """The limits of a float type, or of an array's: `bits`, `eps`, `max`, `min` and `smallest_normal`."""
    return FloatLimits(float_limits(_of_kind(real_dtype(result_type(type)), "real floating")))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer type, or of an array's: `bits`, `max` and `min`."""
    return integer_limits(_of_kind(type, "integral"))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion takes the first type, or an array's, to the second."""
    return bool(np.can_cast(result_type(from_), result_type(to)))
