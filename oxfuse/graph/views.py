"""Where a value lives: a buffer, and strides into it. Moving elements around is arithmetic on these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import with_size
from oxfuse.graph.sizes import STATIC, Sizes
from oxfuse.numerics.reductions import CHUNK
from oxfuse.weights.store import Weight, derived_key


@lru_cache(maxsize=4096)
def typical(dim: Dim) -> int:
    """A guess at a size, for choices that affect only speed and memory."""
    return Sizes(defaultdict(lambda: 64))[dim]


def has_few_long_rows(shape: Shape) -> bool:
    """Whether a thread for each row would leave most threads idle, and for long."""
    return typical(shape[-1]) > 4 * CHUNK and typical(dims.product(shape[:-1])) < 32


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """Memory for `shape` elements in row-major order. A constant's has a `weight`."""

    dtype: DType
    shape: Shape
    weight: Weight | None = None

    @property
    def bytes(self) -> Dim:
        return dims.product(self.shape) * self.dtype.itemsize

    def whole(self) -> View:
        return View(self, self.shape, dense_strides(self.shape))


@lru_cache(maxsize=4096)
def dense_strides(shape: Shape, last: Dim = 1) -> Shape:
    strides = []
    for size in reversed(shape):
        strides.append(0 if size == 1 else last)
        last *= size
    return tuple(reversed(strides))


@lru_cache(maxsize=4096)
def matching_axes(before: Shape, after: Shape) -> tuple[tuple[slice, slice], ...]:
    """A reshape as pairs of ranges of axes that hold the same elements, each as short as can be proved."""
    pairs = []
    i = j = 0
    while i < len(before) or j < len(after):
        first_i, first_j = i, j
        if before[i : i + 1] == (1,) or after[j : j + 1] == (1,):
            i, j = i + (before[i : i + 1] == (1,)), j + (after[j : j + 1] == (1,))
        else:
            i, j = min(i + 1, len(before)), min(j + 1, len(after))
            while (have := dims.product(before[first_i:i])) != (want := dims.product(after[first_j:j])):
                if j < len(after) and (i == len(before) or dims.exact_quotient(have, want) is not None):
                    j += 1
                elif i < len(before):
                    i += 1
                else:
                    break  # A guard says that the rest is equal.
        pairs.append((slice(first_i, i), slice(first_j, j)))
    return tuple(pairs)


@dataclass(frozen=True, slots=True)
class View:
    """Strides and the offset count elements. An axis of size 1 has the stride 0."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it shows all of its buffer, in order."""
        return self.is_dense and dims.product(self.shape) == dims.product(self.buffer.shape)

    @property
    def is_fixed(self) -> bool:
        """Whether its elements are known before any run."""
        return self.buffer.weight is not None and dims.is_static((*self.shape, *self.strides, self.offset))

    @classmethod
    def of(cls, weight: Weight) -> View:
        """The weight as a view of its storage."""
        storage = weight.storage
        buffer = Buffer(storage.dtype, storage.shape, Weight(storage, storage.shape))
        return cls(buffer, weight.shape, weight.strides or dense_strides(weight.shape), weight.offset)

    def as_weight(self) -> Weight:
        """The elements of a fixed view."""
        whole = self.buffer.weight
        assert whole is not None
        if self == self.buffer.whole():
            return whole
        shape, strides, offset = STATIC.shape(self.shape), STATIC.shape(self.strides), STATIC[self.offset]
        if View.of(whole).is_dense:
            return Weight(whole.storage, shape, strides, whole.offset + offset)
        if offset == 0 and (composed := _composed(shape, strides, whole)) is not None:
            return Weight(whole.storage, shape, composed, whole.offset)
        copy = Weight.on_demand(whole.dtype, whole.shape, whole.array, derived_key("copy", whole))
        return Weight(copy.storage, shape, strides, offset)

    def through(self, node: Node) -> View | None:
        """The result of a primitive that only picks elements, or None if they would have to move."""
        view: View | None = getattr(self, node.op)(**node.attributes)
        return view

    def transpose(self, perm: Sequence[int]) -> View:
        """An axis that is left out stays at its first position."""
        shape, strides = (tuple(sizes[axis] for axis in perm) for sizes in (self.shape, self.strides))
        return View(self.buffer, shape, strides, self.offset)

    def slice(self, axis: int, start: Dim, step: Dim, size: Dim) -> View:
        stride = self.strides[axis]
        strides = with_size(self.strides, axis, 0 if size == 1 else stride * step)
        return View(self.buffer, with_size(self.shape, axis, size), strides, self.offset + stride * start)

    def broadcast(self, shape: Shape) -> View:
        added = len(shape) - len(self.shape)
        # A symbolic size may turn out to be 1, and then broadcasts.
        strides = [
            0 if want == 1 else stride if have == want else stride * dims.less(1, have)
            for have, want, stride in zip(self.shape, shape[added:], self.strides)
        ]
        return View(self.buffer, shape, (0,) * added + tuple(strides), self.offset)

    def reshape(self, shape: Shape) -> View | None:
        """None if the elements would have to move."""
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape))
        strides: list[Dim] = []
        for old, new in matching_axes(self.shape, shape):
            moving = [stride for size, stride in zip(self.shape[old], self.strides[old]) if size != 1]
            last = moving[-1] if moving else 0
            if self.strides[old] != dense_strides(self.shape[old], last):
                return None
            strides += dense_strides(shape[new], last)
        return replace(self, shape=shape, strides=tuple(strides))


def _composed(shape: Sequence[int], strides: Sequence[int], weight: Weight) -> tuple[int, ...] | None:
    """Strides into a weight's row-major order as strides into its storage, if each keeps to one axis."""
    steps, inner = STATIC.shape(dense_strides(weight.shape)), STATIC.shape(View.of(weight).strides)
    room, composed = [size - 1 for size in weight.shape], []
    for size, stride in zip(shape, strides):
        axis = next((i for i, step in enumerate(steps) if 0 < step <= stride), 0)
        count, rest = divmod(stride, steps[axis] or 1)
        room[axis] -= count * (size - 1)
        if stride < 0 or rest or room[axis] < 0:
            return None
        composed.append(count * inner[axis])
    return tuple(composed)


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))
