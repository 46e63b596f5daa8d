"""The loop nest of a step: as few axes as the strides of its operands allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oxfuse.graph.dims import Dim, Shape, less
from oxfuse.graph.views import View, typical

# Fewer elements than this cost less than finding them.
_MIN_TILE = 256


class Axis(NamedTuple):
    size: Dim
    strides: Shape
    """One for each operand."""


@dataclass(frozen=True)
class Nest:
    """Any number of outer axes around the rows and columns that tiles are cut from."""

    outer: tuple[Axis, ...]
    rows: Axis
    cols: Axis

    @property
    def transposes(self) -> bool:
        """Whether an operand lies along the rows, so that square tiles suit it."""
        return any(row == 1 and col not in (0, 1) for row, col in zip(self.rows.strides, self.cols.strides))


def _axes(shape: Shape, views: Sequence[View]) -> list[Axis]:
    return [Axis(size, tuple(view.strides[i] for view in views)) for i, size in enumerate(shape)]


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    merged: list[Axis] = []
    for axis in axes:
        if axis.size == 1:
            continue
        if merged and all(a == b * axis.size for a, b in zip(merged[-1].strides, axis.strides)):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return merged


def _around(axes: list[Axis], cols: Axis) -> Nest:
    """The rows are the axis along which an operand lies that is strided along the columns, or the last.

    One that would leave tiles tiny is passed over.
    """
    axes = axes or [Axis(1, (0,) * len(cols.strides))]
    nests = [Nest((*axes[:i], *axes[i + 1 :]), rows, cols) for i, rows in enumerate(axes)]
    preferred = [*(nest for nest in nests if nest.transposes), *reversed(nests)]
    roomy = (nest for nest in preferred if typical(nest.rows.size) * typical(cols.size) >= _MIN_TILE)
    return next(roomy, preferred[0])


def elementwise_nest(shape: Shape, views: Sequence[View]) -> Nest:
    """For elementwise work, which may go in any order. It follows the layout of the last view."""
    axes = _merged(sorted(_axes(shape, views), key=lambda axis: -abs(typical(axis.strides[-1]))))
    return _around(axes[:-1], axes[-1] if axes else Axis(1, (1,) * len(views)))


def row_nest(shape: Shape, views: Sequence[View]) -> Nest:
    """For work along the last axis."""
    *axes, cols = _axes(shape, views)
    return _around(_merged(axes), cols)


def gemm_nest(shape: Shape, views: Sequence[View], shared: Sequence[int]) -> Nest:
    """For a GEMM. The operands numbered in `shared` must be the same for every row."""
    *axes, cols = _axes(shape, views)
    axes = _merged(axes)
    if not axes or any(axes[-1].strides[number] != 0 for number in shared):
        axes.append(Axis(1, (0,) * len(views)))
    return Nest(tuple(axes[:-1]), axes[-1], cols)


def with_more_rows(nest: Nest, shared: Sequence[int]) -> Nest:
    """The rows and the axis before them, exchanged at sizes where that one is longer and shares as much.

    For one token, the query heads that share keys then become the rows, and those keys are read once.
    """
    if not nest.outer or any(nest.outer[-1].strides[number] != 0 for number in shared):
        return nest
    exchange = less(nest.rows.size, nest.outer[-1].size)

    def either(own: Axis, other: Axis) -> Axis:
        pairs = zip((own.size, *own.strides), (other.size, *other.strides))
        size, *strides = (a + exchange * (b - a) for a, b in pairs)
        return Axis(size, tuple(strides))

    *outer, before = nest.outer
    return Nest((*outer, either(before, nest.rows)), either(nest.rows, before), nest.cols)
