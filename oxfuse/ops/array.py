"""The handle on a value of a graph under construction, with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Value


def _forward(name: str) -> Callable[..., Array]:
    return lambda self, *others: self._call(name, self, *others)


def _reflected(name: str) -> Callable[..., Array]:
    return lambda self, other: self._call(name, other, self)


class Array:
    """An opaque value. It has a type and a shape, and its contents exist only when the graph runs."""

    __slots__ = ("value",)
    # Makes `ndarray + Array` come to our reflected operators.
    __array_ufunc__ = None

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def mT(self) -> Self:
        return self._call("matrix_transpose", self)

    def __repr__(self) -> str:
        return "Array(<opaque>)"

    def __bool__(self) -> bool:
        raise TypeError("a value of a graph has no contents to branch on; use `where`")

    def _call(self, name: str, *operands: Any) -> Self:
        from oxfuse import ops  # The vocabulary is written with this class.

        result: Self = getattr(ops, name)(*operands)
        return result

    __neg__, __abs__, __invert__ = _forward("negative"), _forward("abs"), _forward("bitwise_invert")
    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("bitwise_left_shift"), _reflected("bitwise_left_shift")
    __rshift__, __rrshift__ = _forward("bitwise_right_shift"), _reflected("bitwise_right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
