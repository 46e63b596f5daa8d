"""Axis arguments, checked and counted from the front."""

import operator
from collections.abc import Sequence
from typing import TypeAlias

from oxfuse.errors import InvalidAttribute, OxfuseError

Axes: TypeAlias = int | Sequence[int] | None


def normal_axis(axis: int, rank: int) -> int:
    try:
        axis = operator.index(axis)
    except OxfuseError:
        raise
    except TypeError:
        raise InvalidAttribute(f"an axis is a whole number, not {axis!r}") from None
    if not -rank <= axis < rank:
        raise InvalidAttribute(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def normal_axes(axes: Axes, rank: int) -> tuple[int, ...]:
    """In the order given. None stands for every axis."""
    if axes is None:
        return tuple(range(rank))
    found = tuple(normal_axis(axis, rank) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(found)) < len(found):
        raise InvalidAttribute(f"an axis is repeated in {axes}")
    return found
