"""Transposed convolution (rule 3).

Tap `k` of output `o` reads input `(o + before - k * dilation) / stride`, if there is one.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.primitives import with_size
from oxfuse.numerics.reductions import RUN
from oxfuse.ops.array import Array
from oxfuse.ops.creation import zeros
from oxfuse.ops.promotion import widened
from oxfuse.ops.recording import known_numbers, require
from oxfuse.ops.shapes import concat, expand_dims, moveaxis, permute_dims, reshape, stack, window
from oxfuse.ops.windows import Slide, check_weights, convolve_last, with_bias

# Each phase is a convolution in the graph.
_MOST_PHASES = 256


def spread_size(axis: Slide) -> Dim:
    """The size over which the windows of `axis.size` outputs spread, less the padding."""
    return (axis.size - 1) * axis.stride + axis.extent - axis.before - axis.after


@widened
def conv_transpose(
    x: Array, w: Array, bias: Array | None, axes: Sequence[Slide], sizes: Sequence[Dim], groups: int
) -> Array:
    """`w` is [input channels, output channels of a group, *window]. `sizes` are the result's."""
    check_weights(x, w, groups)
    channels, width, *taps = w.shape
    for have, want in ((x.shape[1], channels), (channels % groups, 0)):
        require(
            have,
            "equals",
            want,
            lambda: f"weights {show(w.shape)} in {groups} groups do not fit {show(x.shape)}",
        )
    grouped = moveaxis(reshape(w, (groups, channels // groups, width, *taps)), (1, 0, 2), (-3, -2, -1))
    weights = reshape(grouped, (*taps, channels // groups, groups * width))
    compute = _by_phases if _may_skip_zeros(w, axes, groups) else _with_zeros
    return with_bias(compute(moveaxis(x, 1, -1), weights, axes, tuple(sizes), groups), bias)


def _may_skip_zeros(w: Array, axes: Sequence[Slide], groups: int) -> bool:
    """Skipping a zero keeps the bits if its weight is finite, and no later term moves to another run."""
    phases = math.prod(axis.stride for axis in axes)
    if not 1 < phases <= _MOST_PHASES or not dims.is_static(axis.before for axis in axes):
        return False
    numbers = known_numbers(w)
    return numbers is not None and numbers[:, :1].size // groups <= RUN and bool(np.isfinite(numbers).all())


def _with_zeros(x: Array, w: Array, axes: Sequence[Slide], sizes: Shape, groups: int) -> Array:
    for i, axis in enumerate(axes, 1):
        if axis.stride > 1:
            gaps = zeros(with_size(x.shape, i, axis.size, axis.stride - 1), x.dtype)
            spaced = concat([expand_dims(x, i + 1), gaps], i + 1)
            x = reshape(spaced, with_size(x.shape, i, axis.size * axis.stride))
    starts, dilations = tuple(axis.before for axis in axes), tuple(-axis.dilation for axis in axes)
    return convolve_last(
        x, w, groups, sizes=sizes, starts=starts, strides=(1,) * len(axes), dilations=dilations
    )


def _by_phases(x: Array, w: Array, axes: Sequence[Slide], sizes: Shape, groups: int) -> Array:
    """Outputs that lie whole strides apart use the same taps, so they are one dense convolution."""
    rank, strides = len(axes), [axis.stride for axis in axes]
    counts = tuple(-(-size // stride) for size, stride in zip(sizes, strides))
    phases = [_phase(x, w, axes, offsets, counts, groups) for offsets in product(*map(range, strides))]
    y = reshape(stack(phases, -2), (x.shape[0], *counts, *strides, w.shape[-1]))
    y = permute_dims(y, [0, *(i + side for i in range(1, rank + 1) for side in (0, rank)), -1])
    y = reshape(y, (x.shape[0], *(count * stride for count, stride in zip(counts, strides)), w.shape[-1]))
    for i, size in enumerate(sizes, 1):
        y = window(y, i, 0, size)
    return y


def _phase(
    x: Array, w: Array, axes: Sequence[Slide], offsets: Sequence[int], sizes: Shape, groups: int
) -> Array:
    starts, dilations = [], []
    for i, (axis, offset) in enumerate(zip(axes, offsets)):
        reach = offset + axis.before
        taps = [k for k in range(int(axis.taps)) if (reach - k * axis.dilation) % axis.stride == 0]
        if not taps:
            return zeros((x.shape[0], *sizes, w.shape[-1]), x.dtype)
        common = math.gcd(axis.stride, axis.dilation)
        w = window(w, i, taps[0], len(taps), axis.stride // common)
        starts.append((reach - taps[0] * axis.dilation) // axis.stride)
        dilations.append(-axis.dilation // common)
    return convolve_last(
        x, w, groups, sizes=sizes, starts=tuple(starts), strides=(1,) * len(axes), dilations=tuple(dilations)
    )
