"""Reading an image between its pixels."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import INT64
from oxfuse.ops.array import Array

Tap = tuple[Array, Array]
"""Whole coordinates along one axis, and their weights."""


def linear(distance: Array) -> Array:
    return ops.maximum(1 - distance, 0)


def cubic(distance: Array, a: float = -0.75) -> Array:
    """Keys's kernel, in factors that make it exactly 0 at distances of 1 and 2."""
    near = (distance - 1) * ((distance * (a + 2) - 1) * distance - 1)
    far = (distance - 1) * ops.square(distance - 2) * a
    return ops.where(distance >= 2, 0, ops.where(distance <= 1, near, far))


class Kernel(NamedTuple):
    radius: int
    weight: Callable[[Array], Array]
    """Of an element at some distance."""

    def taps(self, at: Array) -> list[Tap]:
        below = ops.floor(at)
        steps = range(1 - self.radius, 1 + self.radius)
        return [(below + step, self.weight(abs(at - below - step))) for step in steps]


def _places(x: Array, images: Array, coordinates: Sequence[Array]) -> tuple[Array, Array]:
    """Among the rows of `_pixel_rows`, and whether each lies in its image."""
    place, inside = ops.astype(images, INT64), ops.asarray(True)
    for at, size in zip(coordinates, x.shape[2:], strict=True):
        place = place * size + ops.clip(ops.astype(at, INT64), 0, size - 1)
        inside = inside & (at >= 0) & (at < size)
    return place, inside


def _pixel_rows(x: Array) -> Array:
    return ops.reshape(ops.moveaxis(x, 1, -1), (x.shape[0] * dims.product(x.shape[2:]), x.shape[1]))


def pixels(x: Array, images: Array, coordinates: Sequence[Array]) -> tuple[Array, Array]:
    """Pixels of [batch, channels, *spatial] as [..., channels], and whether each lies in its image."""
    place, inside = _places(x, images, coordinates)
    return ops.take(_pixel_rows(x), place, axis=0), inside[..., None]


def _corners(axes: Sequence[Sequence[Tap]]) -> Iterator[tuple[list[Array], Array]]:
    """For each choice of a tap on every axis, in row-major order, its coordinates and its weight."""
    for corner in product(*axes):
        yield [at for at, _ in corner], reduce(operator.mul, (weight for _, weight in corner))


def weighted_corners(x: Array, images: Array, axes: Sequence[Sequence[Tap]]) -> Iterator[Array]:
    """The term of each corner. Outside the image that is 0."""
    for coordinates, weight in _corners(axes):
        values, inside = pixels(x, images, coordinates)
        yield ops.where(inside, values * weight[..., None], 0)


def sum_corners(x: Array, images: Array, axes: Sequence[Sequence[Tap]], wanted: Array | bool = True) -> Array:
    """The sum of `weighted_corners` from the left, but for the sign of a zero. It is zero if not `wanted`."""
    indices, weights = [], []
    for coordinates, weight in _corners(axes):
        place, inside = _places(x, images, coordinates)
        indices.append(ops.where(inside if wanted is True else inside & wanted, place, -1))
        weights.append(ops.broadcast_to(ops.astype(weight, x.dtype), indices[-1].shape))
    return ops.weighted_take(_pixel_rows(x), ops.stack(indices), ops.stack(weights), axis=0, from_left=True)


def interpolate(x: Array, images: Array, axes: Sequence[Sequence[Tap]]) -> Array:
    """The sum of `weighted_corners`, from the left."""
    diagonal = zip(*([at for at, _ in taps] for taps in axes))
    whole = reduce(operator.and_, (_places(x, images, corner)[1] for corner in diagonal))
    # A term of +0 changes only a total of -0, wherever it comes.
    return sum_corners(x, images, axes) + ops.where(whole, ops.asarray(-0.0, x.dtype), 0)[..., None]
