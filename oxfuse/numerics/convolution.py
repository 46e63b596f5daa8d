"""Convolution (rule 3) and pooling (rule 5), on images of shape [batch, *spatial, channels].

Along each spatial axis, tap k of output o is the input at `start + o * stride + k * dilation`.
Where there is no such input, it is padding.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from oxfuse.numerics._types import Array
from oxfuse.numerics.arithmetic import maximum
from oxfuse.numerics.matmul import matmul


def _taps(
    x: Array,
    padding: float,
    window: Sequence[int],
    sizes: Sequence[int],
    starts: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    spacings: Sequence[int] = (),
) -> Iterator[Array]:
    """For each position of the window in row-major order, what every output reads there.

    With `spacings`, the inputs lie that far apart, and padding fills the gaps.
    """
    if 0 in (x.shape[0], *sizes, x.shape[-1]):
        return  # Nothing is read, however large the window.
    # One more element at the end of each axis stands for all the padding.
    padded = np.pad(x, [(0, 0), *[(0, 1)] * len(window), (0, 0)], constant_values=padding)
    for tap in np.ndindex(*window):
        positions = [
            start + np.arange(size) * stride + k * dilation
            for k, size, start, stride, dilation in zip(tap, sizes, starts, strides, dilations)
        ]
        for axis, spacing in enumerate(spacings):
            positions[axis] = np.where(positions[axis] % spacing, -1, positions[axis] // spacing)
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


def convolve_transposed(
    x: Array,
    w: Array,
    *,
    groups: int,
    sizes: Sequence[int],
    starts: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """Tap k of output o reads the input at `(start + o - k * dilation) / stride`, if there is one."""
    ones, backwards = [1] * len(sizes), [-dilation for dilation in dilations]
    return convolve(
        x, w, groups=groups, sizes=sizes, starts=starts, strides=ones, dilations=backwards, spacings=strides
    )


def convolve_bytes(
    x: Array,
    w: Array,
    x_zero: Array,
    w_zero: Array,
    *,
    groups: int,
    pads: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    """The convolution of the differences from the zero points, in int32."""
    before, after = pads[: len(strides)], pads[len(strides) :]
    sizes = [
        (size + first + last - (taps - 1) * dilation - 1) // stride + 1
        for size, first, last, taps, dilation, stride in zip(
            x.shape[1:], before, after, w.shape, dilations, strides
        )
    ]
    x, w = x.astype(np.int32) - x_zero, w.astype(np.int32) - w_zero
    starts = [-pad for pad in before]
    return convolve(x, w, groups=groups, sizes=sizes, starts=starts, strides=strides, dilations=dilations)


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
