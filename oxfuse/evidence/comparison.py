"""How far two sets of tensors are from having the same bits."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.backends.executable import Outputs
from oxfuse.errors import NotComparable
from oxfuse.formats.json_tensors import dtype_name
from oxfuse.formats.tensors import flattened, read_tensors
from oxfuse.formats.text import printable
from oxfuse.graph import dims
from oxfuse.graph.dtypes import COMPLEX, FLOATS, INT64, OBJECT, UINT64, Data
from oxfuse.numerics._types import as_pairs, bit_width
from oxfuse.numerics.digests import canonical_bits


@dataclass(frozen=True)
class Difference:
    """One tensor. `first` is a flat index, and `max_ulp` is None for strings."""

    name: str
    count: int
    total: int
    max_ulp: int | None = 0
    first: int | None = None

    def __str__(self) -> str:
        distance = "" if self.max_ulp is None else f"max {self.max_ulp} ulp, "
        found = f"{self.count} of {self.total} values differ, {distance}first at index {self.first}"
        return f"{printable(self.name)}: {found if self.count else 'identical'}"


@dataclass(frozen=True)
class Comparison:
    outputs: tuple[Difference, ...]

    @property
    def identical(self) -> bool:
        return not any(each.count for each in self.outputs)

    @property
    def verdict(self) -> str:
        return "identical" if self.identical else "different"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.outputs), f"verdict: {self.verdict}"])


def compare(a: Any, b: Any) -> Comparison:
    """Compare bits, with all NaNs alike.

    Each side is a file of tensors, a run's outputs, a mapping by name, a list of arrays or one array.
    Tensors pair up by name, or in order where one side has no names.
    """
    left, right = tensors_of(a), tensors_of(b)
    names = list(left if _has_names(a, left) else right)
    if not (_has_names(a, left) and _has_names(b, right)):
        if len(left) != len(right):
            raise NotComparable(f"one side has {len(left)} tensors, and the other {len(right)}")
        left, right = dict(zip(names, left.values())), dict(zip(names, right.values()))
    if left.keys() != right.keys():
        raise NotComparable(f"one side has the tensors {list(left)}, and the other {list(right)}")
    if not left:
        raise NotComparable("neither side holds a tensor")
    return Comparison(tuple(difference(name or "output", left[name], right[name]) for name in names))


def tensors_of(source: Any) -> dict[str, Data]:
    if isinstance(source, str | os.PathLike):
        return read_tensors(source)
    if isinstance(source, Outputs):
        return dict(flattened(zip(source.names, source)))
    return dict(flattened(source.items() if isinstance(source, Mapping) else [("output", source)]))


def _has_names(source: Any, tensors: Mapping[str, Data]) -> bool:
    return isinstance(source, str | os.PathLike | Outputs | Mapping) and "" not in tensors


def type_of(array: Data) -> str:
    return f"{dtype_name(array.dtype)}{dims.show(array.shape)}"


def difference(name: str, a: Data, b: Data) -> Difference:
    if type_of(a) != type_of(b):
        raise NotComparable(f"`{name}` is {type_of(a)} on one side, and {type_of(b)} on the other")
    a, b = a.ravel(), b.ravel()
    differs = differing(a, b)
    if not differs.any():
        return Difference(name, 0, a.size)
    distance = None if a.dtype == OBJECT else _largest_distance(a[differs], b[differs])
    return Difference(name, int(differs.sum()), a.size, distance, int(differs.argmax()))


def same_bits(a: Data, b: Data) -> bool:
    return type_of(a) == type_of(b) and not differing(a, b).any()


def differing(a: Data, b: Data) -> Data:
    """Whether each element has other bits."""
    if a.dtype in COMPLEX:
        return np.asarray(differing(as_pairs(a), as_pairs(b)).any(-1))
    return np.asarray(a != b if a.dtype == OBJECT else canonical_bits(a) != canonical_bits(b))


def _largest_distance(a: Data, b: Data) -> int:
    left, right = (_rank(as_pairs(x) if x.dtype in COMPLEX else x) for x in (a, b))
    # The difference may wrap, and is right again as an unsigned number. Zeros of two signs are 1 apart.
    return max(1, int((np.maximum(left, right) - np.minimum(left, right)).view(UINT64).max()))


def _rank(array: Data) -> Data:
    """Each value's place among all those of its type. NaN lies beyond infinity."""
    if array.dtype not in FLOATS:
        return array.astype(UINT64 if array.dtype == UINT64 else INT64)
    bits = canonical_bits(array).astype(UINT64)
    if array.dtype.name.endswith("fnu"):  # It has no sign.
        return np.asarray(bits)
    sign = np.uint64(1 << (bit_width(array.dtype) - 1))
    magnitude = (bits & ~sign).astype(INT64)
    return np.asarray(np.where(bits & sign, -magnitude, magnitude))
