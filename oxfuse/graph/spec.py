"""The description of one input or output."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from oxfuse.errors import InputShape, InputType, InvalidShape
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Expr, Shape
from oxfuse.graph.dtypes import BOOL, COMPLEX, INEXACT, OBJECT, Data, DType, as_dtype, frozen, has_mask
from oxfuse.numerics.casts import cast
from oxfuse.numerics.digests import digest
from oxfuse.numerics.mode import ieee_mode


def as_dim(size: Any) -> Dim:
    """A size as a user writes it: a whole number, a symbol's name or an expression."""
    if isinstance(size, Expr):
        return size
    if isinstance(size, str) and size:
        return dims.symbol(size)
    if isinstance(size, int | np.integer) and not isinstance(size, bool) and size >= 0:
        return operator.index(size)
    raise InvalidShape(f"a dimension is a whole number or a symbol's name, not {size!r}")


def as_shape(shape: Iterable[Any]) -> Shape:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise InvalidShape(f"a shape is a sequence of dimensions, not {shape!r}")
    return tuple(map(as_dim, shape))


def _holds_arrays(feed: object) -> bool:
    if isinstance(feed, list | tuple):
        return not set(map(type, feed)) <= {int, float} and any(map(_holds_arrays, feed))
    return isinstance(feed, np.ndarray)


def _as_floats(numbers: Data, dtype: DType) -> Data | None:
    rounded = cast(numbers, dtype)
    return rounded if np.array_equal(np.isfinite(rounded), np.isfinite(numbers)) else None


def _exactly(feed: object, dtype: DType) -> Data | None:
    # Left to choose a type, NumPy would round a list of large integers to floats.
    numbers = np.array(feed, OBJECT)
    try:
        converted = numbers.astype(dtype)
    except (OverflowError, TypeError, ValueError):
        return None
    return converted if converted.tolist() == numbers.tolist() else None


@dataclass(frozen=True, init=False, eq=False)
class Spec:
    """The name, element type and shape of an input or output, and an input's default.

    A dimension is an int, the name of a symbol, or an expression over symbols.
    The default is copied, so later changes to the array do not reach it.
    """

    shape: tuple[Dim | str, ...]
    dtype: DType
    name: str
    default: Data | None

    def __init__(
        self,
        shape: Iterable[Dim | str],
        dtype: DTypeLike = "float32",
        name: str = "",
        default: ArrayLike | None = None,
    ) -> None:
        written = tuple(dims.symbol_name(dim) or dim for dim in as_shape(shape))
        vars(self).update(shape=written, dtype=as_dtype(dtype), name=name, default=None)
        if default is not None:
            array = frozen(self.convert(default).copy())
            if len(array.shape) != len(written) or any(
                isinstance(want, int) and want != have for want, have in zip(written, array.shape)
            ):
                raise self.wrong_shape(array.shape)
            vars(self)["default"] = array

    @cached_property
    def value_type(self) -> tuple[DType, Shape]:
        """The type of the value that stands for it in a graph."""
        return self.dtype, as_shape(self.shape)

    @property
    def required(self) -> bool:
        """Whether a run must feed it."""
        return self.default is None

    def convert(self, feed: Any) -> Data:
        """The feed as an array of this type.

        An array must have the type already. Python numbers have none of their own: they are
        rounded to a float type, within its range, and must fit any other exactly.
        """
        if has_mask(feed):
            raise self._wrong_type("a masked array", ": fill it first")
        try:
            array = np.asarray(feed)
            found = as_dtype(array.dtype)
        except (ValueError, TypeError) as problem:
            raise self._wrong_type(type(feed).__name__, f": {problem}") from None
        if found == self.dtype:
            return self._strings(feed) if found == OBJECT else array.astype(found, copy=False)
        if type(feed) not in (list, tuple, int, float, complex, bool) or _holds_arrays(feed):
            raise self._wrong_type(str(found))
        if not array.size:
            return np.empty(array.shape, self.dtype)
        if OBJECT in (found, self.dtype) or (found in COMPLEX and self.dtype not in COMPLEX):
            raise self._wrong_type(str(found))
        with ieee_mode():
            converted = _as_floats(array, self.dtype) if self.dtype in INEXACT else _exactly(feed, self.dtype)
        if converted is None:
            raise self._wrong_type(str(found), "" if self.dtype == BOOL else " (the values do not fit)")
        return converted

    def _strings(self, feed: Any) -> Data:
        array = np.asarray(feed, OBJECT)
        if set(map(type, array.flat)) == {str}:
            return array
        if others := [text for text in array.flat if not isinstance(text, str | bytes)]:
            raise self._wrong_type(type(others[0]).__name__, expected="strings")
        texts = [x if isinstance(x, str) else x.decode(errors="surrogateescape") for x in array.flat]
        return np.array(texts, OBJECT).reshape(array.shape)

    def _wrong_type(self, found: str, why: str = "", expected: str = "") -> InputType:
        expected = expected or str(self.dtype)
        return InputType(
            f"input `{self.name}` must be {expected}, not {found}{why}",
            name=self.name,
            expected=expected,
            found=found,
        )

    def wrong_shape(self, found: tuple[int, ...], why: str = "") -> InputShape:
        return InputShape(
            f"input `{self.name}` must have the shape {dims.show(self.shape)}{why}, not {dims.show(found)}",
            name=self.name,
            expected=self.shape,
            found=found,
        )

    def _identity(self) -> tuple[object, ...]:
        default = None if self.default is None else (self.default.shape, digest(self.default))
        return self.name, self.dtype, self.shape, default

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self.name, self.dtype, self.shape))

    def __repr__(self) -> str:
        default = "" if self.required else ", default=..."
        return f"Spec({list(self.shape)!r}, {self.dtype.name!r}, name={self.name!r}{default})"
