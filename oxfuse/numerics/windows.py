"""Convolution (rule 3) and windowed pooling (rule 5), on images of shape [batch, *spatial, channels].

Along each spatial axis, tap k of output o is the input at `start + o * stride + k * dilation`.
Where there is no such input, it is padding.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from oxfuse.numerics._types import Array
from oxfuse.numerics.arithmetic import maximum
from oxfuse.numerics.products import matmul


def _taps(
    x: Array,
    padding: float,
    window: Sequence[int],
    sizes: Sequence[int],
    starts: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Iterator[Array]:
    """For each position of the window in row-major order, what every output reads there."""
    if 0 in (x.shape[0], *sizes, x.shape[-1]):
        return  # Nothing is read, however large the window.
    # One more element at the end of each axis stands for all the padding.
    padded = np.pad(x, [(0, 0), *[(0, 1)] * len(window), (0, 0)], constant_values=padding)
    for tap in np.ndindex(*window):
        positions = [
            start + np.arange(size) * stride + k * dilation
            for k, size, start, stride, dilation in zip(tap, sizes, starts, strides, dilations)
        ]
        clipped = [np.where((at < 0) | (at > size), size, at) for at, size in zip(positions, x.shape[1:])]
        yield padded[(slice(None), *np.ix_(*clipped))]


def convolve(x: Array, w: Array, *, groups: int, sizes: Sequence[int], **settings: Sequence[int]) -> Array:
    """`w` is [*window, input channels of a group, output channels]."""
    *window, inputs, outputs = w.shape
    pixels, depth = x.shape[0] * math.prod(sizes), math.prod(window) * inputs
    rows = np.empty((groups, pixels, math.prod(window), inputs), x.dtype)
    for i, tap in enumerate(_taps(x, 0, window, sizes, **settings)):
        rows[:, :, i] = tap.reshape(pixels, groups, inputs).swapaxes(0, 1)
    right = w.reshape(depth, groups, outputs // groups).swapaxes(0, 1)
    return (
        matmul(rows.reshape(groups, pixels, depth), right).swapaxes(0, 1).reshape(x.shape[0], *sizes, outputs)
    )


def window_sum(x: Array, **settings: Sequence[int]) -> Array:
    total = np.zeros((x.shape[0], *settings["sizes"], x.shape[-1]), x.dtype)
    for tap in _taps(x, 0, **settings):
        total += tap
    return total


def window_max(x: Array, **settings: Sequence[int]) -> Array:
    top = np.full((x.shape[0], *settings["sizes"], x.shape[-1]), -np.inf, x.dtype)
    for tap in _taps(x, -np.inf, **settings):
        top = maximum(top, tap)
    return top
