"""Python's operators and NumPy's methods, for anything that stands for an array."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, Protocol, Self, TypeVar
from weakref import ref

import numpy as np

from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import DType
from oxfuse.ops.assignment import Part, Transposed, assigned, counts_on_views, is_basic, is_temporary, wholes
from oxfuse.ops.devices import DEVICE, check_device
from oxfuse.ops.indexer import At
from oxfuse.ops.names import API_VERSIONS
from oxfuse.ops.numpy_calls import NumPyCall, translate, translate_ufunc

Like = TypeVar("Like", bound="ArrayMethods")


class _Method(Protocol):
    """Tells a type checker that a method returns the kind of array that it is called on."""

    def __get__(self, array: Like, owner: type | None = None, /) -> Callable[..., Like]: ...


def _forward(name: str) -> _Method:
    return lambda self, *others: self._call(name, self, *others)


def _reflected(name: str) -> _Method:
    return lambda self, other: self._call(name, other, self)


def _in_place(name: str) -> _Method:
    def method(self: ArrayMethods, other: Any) -> Any:
        result = self._call(name, self, other)
        if not (hasattr(self, "_part") and counts_on_views(sys._getframe(1)) and wholes(self._part)):
            return result
        self[...] = result
        return self

    return method


def _equality(name: str) -> Callable[..., Any]:
    return lambda self, other: NotImplemented if other is None else self._call(name, self, other)


def _method(name: str) -> _Method:
    def method(self: ArrayMethods, /, *args: Any, **kwargs: Any) -> Any:
        # NumPy's functions call a method with `out=None` and `dtype=None`.
        given = {key: x for key, x in kwargs.items() if x is not None}
        return self._call(name, self, *args, **given)

    method.__doc__ = f"`oxfuse.{name}` of this array."
    return method


def _packed(arguments: tuple[Any, ...]) -> Any:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


class ArrayMethods:
    """A subclass gives `dtype`, `shape`, `_call`, `_become` and `_lacking`."""

    __slots__ = ("__weakref__", "_part")
    _part: Part

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    def _call(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Apply the function `name` of `oxfuse.ops`. This array is among the arguments."""
        raise NotImplementedError

    def _become(self, other: Self) -> None:
        """Stand for the elements of `other` from now on. What was computed from this array stays."""
        raise NotImplementedError

    def _lacking(self, call: NumPyCall) -> Any:
        """Answer a call of NumPy's that no function of ours stands for."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Dim:
        return self.size * self.itemsize

    @property
    def device(self) -> str:
        return DEVICE

    def to_device(self, device: str, /, *, stream: None = None) -> Self:
        check_device(device)
        return self

    @property
    def at(self) -> At[Self]:
        """`x.at[key].set(values)` is `x` with other values at `x[key]`. So are `add`, `min` and so on."""
        return At(self, self._call)

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        transposed: Self = self._call("matrix_transpose", self)
        return transposed

    @property
    def real(self) -> Self:
        part: Self = self._call("real", self)
        return part

    @property
    def imag(self) -> Self:
        part: Self = self._call("imag", self)
        return part

    def transpose(self, *axes: Any) -> Self:
        order = tuple(reversed(range(self.ndim))) if axes in ((), (None,)) else _packed(axes)
        transposed: Self = self._call("permute_dims", self, order)
        transposed._part = Part(ref(self), Transposed(tuple(order)), getattr(self, "_part", None))
        return transposed

    def reshape(self, *shape: Any, order: str = "C") -> Self:
        """In the order "F", the first index changes fastest."""
        if order not in ("C", "F"):
            raise InvalidAttribute(f"order is 'C' or 'F', not {order!r}")
        sizes = _packed(shape)
        if order == "F":
            return self.T.reshape(sizes[::-1] if np.ndim(sizes) else sizes).T
        reshaped: Self = self._call("reshape", self, sizes)
        return reshaped

    def flatten(self, order: str = "C") -> Self:
        return self.reshape(self.size, order=order)

    ravel = flatten

    def __round__(self, decimals: int = 0) -> Self:
        return self.round(decimals)

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return other // self, other % self

    def __len__(self) -> int:
        if not self.shape:
            raise TypeRule("an array with no axes has no length")
        return self.shape[0].__index__()

    def __iter__(self) -> Iterator[Self]:
        return (self[i] for i in range(len(self)))

    def _pick(self, key: Any) -> Self:
        picked: Self = self._call("getitem", self, key)
        return picked

    def __getitem__(self, key: Any) -> Self:
        picked = self._pick(key)
        if picked.shape and is_basic(key):
            picked._part = Part(ref(self), key, getattr(self, "_part", None))
        return picked

    def __setitem__(self, key: Any, values: Any) -> None:
        targets = wholes(getattr(self, "_part", None))
        if not targets and is_temporary(self):
            raise TypeRule("this would change only a copy that is dropped; assign to the array itself")
        for target, new in [(x, assigned(x, [*keys, key], values)) for x, keys in [*targets, (self, [])]]:
            target._become(new)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise InvalidAttribute(f"the array API's version is one of {API_VERSIONS}, not {api_version!r}")
        # By name, since the public functions are written with this class.
        return __import__("oxfuse")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *operands: Any, **options: Any) -> Any:
        """Makes `np.exp(x)` mean `ox.exp(x)`, and brings `ndarray + x` here."""
        if "out" in options:
            raise TypeRule("the result cannot go into a NumPy array; write `a = a + x`, not `a += x`")
        if method == "at":
            raise TypeRule(f"`{ufunc.__name__}.at` changes an array in place; write it with `ox.scatter`")
        return translate_ufunc(ufunc, method, operands, options, self._call, self._lacking)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Makes `np.concatenate([x, y])` mean `ox.concat([x, y])`."""
        if not all(issubclass(kind, ArrayMethods | np.ndarray) for kind in types):
            return NotImplemented
        return translate(function, args, kwargs, self._call, self._lacking)

    astype, clip, round = _method("astype"), _method("clip"), _method("round")
    squeeze, swapaxes = _method("squeeze"), _method("swapaxes")
    repeat, take, diagonal = _method("repeat"), _method("take"), _method("diagonal")
    sum, prod, mean = _method("sum"), _method("prod"), _method("mean")
    var, std, max, min = _method("var"), _method("std"), _method("max"), _method("min")
    any, all, argmax, argmin = _method("any"), _method("all"), _method("argmax"), _method("argmin")
    cumsum, cumprod = _method("cumulative_sum"), _method("cumulative_prod")
    argsort, nonzero, searchsorted = _method("argsort"), _method("nonzero"), _method("searchsorted")
    conj = conjugate = _method("conj")
    copy, dot, trace = _method("positive"), _method("dot"), _method("trace")

    __pos__, __neg__ = _forward("positive"), _forward("negative")
    __abs__, __invert__ = _forward("abs"), _forward("bitwise_invert")
    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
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
    __eq__, __ne__ = _equality("equal"), _equality("not_equal")
    # By identity, so that an array can be a key although `==` compares elements.
    __hash__ = object.__hash__
