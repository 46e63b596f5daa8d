"""Indexing by integers and slices, with the offsets kept apart so that new ones compile nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import Data, DType
from oxfuse.graph.model import Value


class Cut(NamedTuple):
    axis: int
    size: int
    step: int


@dataclass(frozen=True)
class Window:
    """A recipe whose operands are an array and, for each cut, an empty array as long as its offset.

    The graph has a symbol for that length, so the result stays a view, which fuses as any other does.
    """

    cuts: tuple[Cut, ...]
    dtype: DType
    shape: tuple[int, ...]

    @property
    def results(self) -> tuple[Value]:
        return (Value(self.dtype, self.shape),)

    def add_to(self, builder: Builder, operands: Sequence[Value]) -> list[Value]:
        x, *offsets = operands
        for (axis, size, step), offset in zip(self.cuts, offsets):
            x = builder.emit("slice", x, axis=axis, start=offset.shape[0], step=step, size=size).output
        return [builder.emit("reshape", x, shape=self.shape).output]

    def of(self, data: Data, offsets: Sequence[int]) -> Data:
        """The result as a view, made by NumPy, which computes nothing for it."""
        key: list[Any] = [slice(None)] * data.ndim
        for (axis, size, step), start in zip(self.cuts, offsets):
            stop = start + size * step
            key[axis] = slice(start, None if stop < 0 else stop, step)
        view: Data = data[*key, ...]
        return view.reshape(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def find_window(like: Value, key: Any) -> tuple[Window, list[int]] | None:
    """The window and its offsets. None if the key holds an array, or is wrong, or selects nothing."""
    entries = list(key) if isinstance(key, tuple) else [key]
    rest = len(like.shape) - sum(entry is not None and entry is not Ellipsis for entry in entries)
    at = next((i for i, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    if rest < 0:
        return None
    entries[at : at + 1] = [slice(None)] * rest

    cuts, offsets, shape = [], [], []
    sizes: Any = enumerate(like.shape)
    for entry in entries:
        if entry is None:
            shape.append(1)
            continue
        if type(entry) not in (int, slice) and not isinstance(entry, np.integer):
            return None
        axis, size = next(sizes)
        try:
            taken = range(size)[entry]
        except (IndexError, TypeError, ValueError):
            return None
        if isinstance(taken, int):
            taken = range(taken, taken + 1)
        else:
            shape.append(len(taken))
        if not taken:
            return None
        if taken != range(size):
            cuts.append(Cut(axis, len(taken), taken.step if len(taken) > 1 else 1))
            offsets.append(taken.start)
    return Window(tuple(cuts), like.dtype, tuple(shape)), offsets
