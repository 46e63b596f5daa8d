"""What the values of both languages share: Python's operators, and numbers as operands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOATS, INT64, OBJECT, Data, DType, as_dtype
from oxfuse.kernel.verify import CONVERSIONS
from oxfuse.numerics.casts import cast
from oxfuse.numerics.tables import ELEMENTWISE

Number: TypeAlias = bool | int | float | np.generic


def _binary(op: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    return lambda a, b: a._apply(op, b, a) if swapped else a._apply(op, a, b)


class Operators(ABC):
    """Each operator is the primitive of that meaning, so `/` and `%` truncate on integers."""

    dtype: DType
    __array_ufunc__ = None  # A NumPy scalar on the left leaves the operation to us.

    @abstractmethod
    def _apply(self, op: str, *operands: Any, dtype: DTypeLike | None = None) -> Self: ...

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", True)
    __and__ = __rand__ = _binary("bitwise_and")
    __or__ = __ror__ = _binary("bitwise_or")
    __xor__ = __rxor__ = _binary("bitwise_xor")
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._apply("equal", self, other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return ~(self == other)

    def __neg__(self) -> Self:
        return self._apply("negative", self)

    def __abs__(self) -> Self:
        return self._apply("abs", self)

    def __invert__(self) -> Self:
        return self._apply("bitwise_xor", self, cast(np.array(-1), self.dtype)[()])

    def astype(self, dtype: DTypeLike) -> Self:
        return self if as_dtype(dtype) == self.dtype else self._apply("cast", self, dtype=dtype)

    def _unknown(self) -> NoReturn:
        raise TypeRule(
            "a kernel's value is known only when it runs, so Python cannot branch or count on it; "
            'use `apply("where", ...)`, or the `when` and `range` of a KernelBuilder'
        )

    __bool__ = __index__ = _unknown


def element_type(dtype: DTypeLike) -> DType:
    if (found := as_dtype(dtype)) == OBJECT:
        raise TypeRule("a kernel cannot work on strings")
    return found


def literal(number: object, dtype: DTypeLike | None = None) -> Data:
    """A number as an array with no axes. A float type rounds it, and any other must hold it exactly."""
    data = np.array(number) if isinstance(number, Number) else None
    if data is None or data.dtype.kind in "OSUcmM":
        raise TypeRule(f"expected a value of the kernel or a number of at most 64 bits, not {number!r}")
    if dtype is None:
        dtype = FLOAT32 if type(number) is float else data.dtype
    converted = cast(data, element_type(dtype))
    if converted.dtype not in FLOATS and (data.dtype in FLOATS or converted.item() != data.item()):
        raise TypeRule(f"{number!r} is not a value of type {converted.dtype}")
    return converted


def operand_types(op: str, operands: Sequence[object], dtype: DTypeLike | None) -> list[DType]:
    """Check a call of an elementwise primitive. Python's numbers take the type of the values beside them."""
    if op not in ELEMENTWISE:
        raise InvalidAttribute(f"{op!r} is not an elementwise primitive; those are {', '.join(ELEMENTWISE)}")
    if (dtype is not None) != (op in CONVERSIONS):
        raise InvalidAttribute(f"{op} {'needs a' if dtype is None else 'takes no'} dtype")
    conditions = operands[:1] if op == "where" else ()
    alike = operands[len(conditions) :]
    typed = [x.dtype for x in alike if isinstance(x, Operators | np.generic)]
    plain = {type(x) for x in alike}
    shared = typed[0] if typed else FLOAT32 if float in plain else INT64 if int in plain else BOOL
    wanted = [BOOL] * len(conditions) + [shared] * len(alike)
    return [x.dtype if isinstance(x, np.generic) else each for x, each in zip(operands, wanted)]
