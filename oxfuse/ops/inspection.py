"""Questions about element types."""

from typing import Any

import ml_dtypes

from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import BOOL, FLOATS, INTEGERS, NARROW_INTEGERS, DType
from oxfuse.ops.promotion import result_type

_WHOLE = INTEGERS | NARROW_INTEGERS
_UNSIGNED = frozenset(dtype for dtype in _WHOLE if dtype.name.startswith("u"))
_KINDS: dict[str, frozenset[DType]] = {
    "bool": frozenset({BOOL}),
    "signed integer": _WHOLE - _UNSIGNED,
    "unsigned integer": _UNSIGNED,
    "integral": _WHOLE,
    "real floating": FLOATS,
    "complex floating": frozenset(),
    "numeric": _WHOLE | FLOATS,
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


def finfo(type: Any, /) -> Any:
    """The limits of a float type, or of an array's: `bits`, `eps`, `max`, `min` and `smallest_normal`."""
    return ml_dtypes.finfo(_of_kind(type, "real floating"))  # type: ignore[no-untyped-call]


def iinfo(type: Any, /) -> Any:
    """The limits of an integer type, or of an array's: `bits`, `max` and `min`."""
    return ml_dtypes.iinfo(_of_kind(type, "integral"))  # type: ignore[no-untyped-call]
