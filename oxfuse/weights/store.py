"""Constants by handle. Graphs hold a Weight, and only its Storage knows where the elements are."""

from __future__ import annotations

import hashlib
import itertools
import math
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from oxfuse.numerics._types import Array

if TYPE_CHECKING:
    from oxfuse.weights.encoded import Encoded

# Up to this many elements, a constant is not worth sharing, and is known by its contents.
SMALL = 1024

_serial_numbers = itertools.count()


class Storage:
    """The elements of one tensor, which never change. `read` holds them, or else makes them again.

    Storages with equal keys have equal elements.
    """

    __slots__ = ("_key", "_last_read", "dtype", "encoder", "read", "recipe", "shape")

    def __init__(
        self, dtype: np.dtype[Any], shape: tuple[int, ...], read: Callable[[], Array], key: Hashable = None
    ) -> None:
        self.dtype, self.shape, self.read, self._key = dtype, shape, read, key
        self.encoder: Callable[[Weight], Encoded | None] | None = None
        """Where the elements are kept narrow or quantized, this gives a view of them as kernels decode it."""
        self.recipe: Callable[[], Weight] | None = None
        """Makes it again from what is smaller than its elements. A pickle holds that in their place."""
        self._last_read: Callable[[], Array | None] = lambda: None

    @property
    def key(self) -> Hashable:
        if self._key is None:
            by_contents = math.prod(self.shape) <= SMALL and not self.dtype.hasobject
            self._key = (self.dtype.name, self.array().tobytes()) if by_contents else next(_serial_numbers)
        return self._key

    def array(self) -> Array:
        """Read-only. Whoever asks while another still has the elements gets the same array."""
        if (array := self._last_read()) is None:
            array = self.read().view()
            array.flags.writeable = False
            self._last_read = weakref.ref(array)
        return array

    def __reduce__(self) -> tuple[Any, ...]:
        return (_made_by, (self.recipe,)) if self.recipe else (_holding, (self.array(),))


def _made_by(recipe: Callable[[], Weight]) -> Storage:
    return recipe().storage


def _holding(array: Array, key: Hashable = None) -> Storage:
    return Storage(array.dtype, array.shape, lambda: array, key)


@dataclass(frozen=True, eq=False)
class Weight:
    """A constant: a whole storage, or a strided view of one, such as its transpose."""

    storage: Storage
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None
    """In elements of the storage's row-major order, like the offset. A whole storage has none."""
    offset: int = 0

    @classmethod
    def of(cls, array: Array, key: Hashable = None) -> Weight:
        """The array is not copied: the caller gives it up."""
        return cls(_holding(array, key), array.shape)

    @classmethod
    def on_demand(
        cls, dtype: np.dtype[Any], shape: tuple[int, ...], read: Callable[[], Array], key: Hashable = None
    ) -> Weight:
        """Elements that are decoded or computed whenever they are needed."""
        return cls(Storage(dtype, shape, read, key), shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.storage.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def key(self) -> Hashable:
        return self.storage.key, self.shape, self.strides, self.offset

    @property
    def is_whole(self) -> bool:
        return self.shape == self.storage.shape and self._strides == _row_major(self.shape)

    @property
    def _strides(self) -> tuple[int, ...]:
        return self.strides or _row_major(self.shape)

    def transposed(self) -> Weight:
        return Weight(self.storage, self.shape[::-1], self._strides[::-1], self.offset)

    def reshaped(self, shape: tuple[int, ...]) -> Weight:
        if self._strides == _row_major(self.shape):
            return Weight(self.storage, shape, _row_major(shape), self.offset)
        return Weight.on_demand(
            self.dtype, shape, lambda: self.array().reshape(shape), derived_key(f"{shape}", self)
        )

    def within(self, storage: Storage) -> Weight:
        """The same view of another storage of the same shape. Equal views then have equal keys."""
        return Weight(storage, self.shape, None if self.is_whole else self.strides, self.offset)

    def array(self) -> Array:
        """The elements, read-only. If only a packed form is in memory, this unpacks it."""
        return self._picked(self.storage.array())

    def rely_on(self, elements: Callable[[], Array]) -> None:
        """From now on, get the elements from this function, so that their present copy can be freed."""
        storage = self.storage
        if self.strides is None:
            storage.read = elements
        elif self._is_a_permutation():
            # A twin, since a storage that referred to itself would wait for the garbage collector.
            blank = Storage(storage.dtype, storage.shape, elements)
            storage.read = Weight(blank, self.shape, self.strides)._put_back

    def _put_back(self) -> Array:
        whole = np.empty(self.storage.shape, self.dtype)
        self._picked(whole)[...] = self.storage.read()
        return whole

    def _is_a_permutation(self) -> bool:
        """Whether it shows each element of its storage once."""
        span = 1
        for stride, size in sorted(zip(self.strides or (), self.shape)):
            if size > 1 and stride != span:
                return False
            span *= size
        return span == math.prod(self.storage.shape)

    def _picked(self, whole: Array) -> Array:
        if self.strides is None:
            return whole
        # NumPy's strided views know nothing of ml_dtypes.
        items = np.ascontiguousarray(whole).reshape(-1).view(f"V{whole.itemsize}")[self.offset :]
        strides = [stride * whole.itemsize for stride in self.strides]
        return as_strided(items, self.shape, strides, writeable=whole.flags.writeable).view(whole.dtype)


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(0 if size == 1 else math.prod(shape[axis + 1 :]) for axis, size in enumerate(shape))


def content_key(array: Array) -> str:
    """The same for arrays with the same type, shape and bits."""
    state = hashlib.sha256(f"{array.dtype.name} {array.shape}".encode())
    state.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return state.hexdigest()


def derived_key(recipe: str, *operands: Weight) -> str:
    """The key of what a recipe computes from some weights, which is the same each time it is followed."""
    return hashlib.sha256(repr((recipe, *(operand.key for operand in operands))).encode()).hexdigest()
