"""Writes a transposed convolution with dense ones.

Outputs that lie whole strides apart form a phase, and use the same taps. Each other tap meets a zero there.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import FLOATS, Data
from oxfuse.graph.primitives import with_size
from oxfuse.graph.sizes import STATIC
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import SpatialAxis, convolve_last
from oxfuse.ops.recording import known_numbers

# They are counted out one by one.
_MAX_PHASES = 1 << 16
# Each is a convolution in the graph.
_MAX_BANDS = 256
# Up to this many phases of a grouped convolution stay apart, so that a depthwise one stays depthwise.
_FEW_PHASES = 16
# An im2col buffer may be this many times as large as the image with its zeros.
_MAX_GROWTH = 8


class _Band(NamedTuple):
    """Neighbouring phases of one axis that read the same inputs. They can be channels of one convolution."""

    taps: list[list[int]]
    """Those of each phase."""
    start: int = 0
    dilation: int = 1


def transposed_convolution(
    fast: bool,
    x: Array,
    w: Array,
    *,
    groups: int,
    sizes: Shape,
    starts: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    axes = list(map(SpatialAxis, x.shape[1:-1], w.shape, strides, dilations, starts))
    phases = math.prod(strides)
    if fast and 1 < phases <= _MAX_PHASES and dims.is_static((*w.shape, *starts)) and w.size != 0:
        bands = [_bands(axis, join=groups == 1 or phases > _FEW_PHASES) for axis in axes]
        taps = math.prod(max(len(band.taps[0]) for band in each) for each in bands)
        has_chunks = w.dtype in FLOATS and math.prod(STATIC.shape(w.shape[:-1])) > CHUNK
        if math.prod(map(len, bands)) <= _MAX_BANDS and not (has_chunks and taps > _MAX_GROWTH * phases):
            return _by_phases(x, w, axes, bands, sizes, groups)
    return _with_zeros(x, w, axes, sizes, groups)


def _with_zeros(x: Array, w: Array, axes: Sequence[SpatialAxis], sizes: Shape, groups: int) -> Array:
    for i, axis in enumerate(axes, 1):
        if axis.stride > 1:
            gaps = ops.zeros(with_size(x.shape, i, axis.size, axis.stride - 1), x.dtype)
            spaced = ops.concat([ops.expand_dims(x, i + 1), gaps], i + 1)
            x = ops.reshape(spaced, with_size(x.shape, i, axis.size * axis.stride))
    starts, dilations = tuple(axis.before for axis in axes), tuple(-axis.dilation for axis in axes)
    return convolve_last(
        x, w, groups, sizes=sizes, starts=starts, strides=(1,) * len(axes), dilations=dilations
    )


def _phase_of_taps(axis: SpatialAxis) -> Data:
    return (np.arange(STATIC[axis.taps]) * axis.dilation - STATIC[axis.before]) % axis.stride


def _bands(axis: SpatialAxis, join: bool) -> list[_Band]:
    by_phase = defaultdict(list)
    for tap, phase in enumerate(_phase_of_taps(axis).tolist()):
        by_phase[phase].append(tap)
    dilation = -axis.dilation // math.gcd(axis.stride, axis.dilation)
    bands: list[_Band] = []
    for phase in range(axis.stride):
        taps = by_phase[phase]
        start = (phase + STATIC[axis.before] - taps[0] * axis.dilation) // axis.stride if taps else 0
        if join and bands and (len(bands[-1].taps[0]), bands[-1].start) == (len(taps), start):
            bands[-1].taps.append(taps)
        else:
            bands.append(_Band([taps], start, dilation))
    return bands


def _by_phases(
    x: Array, w: Array, axes: Sequence[SpatialAxis], bands: Sequence[list[_Band]], sizes: Shape, groups: int
) -> Array:
    rank, strides = len(axes), [axis.stride for axis in axes]
    counts = tuple(-(-size // stride) for size, stride in zip(sizes, strides))

    def joined(chosen: Sequence[_Band]) -> Array:
        """[batch, *counts, *phases, channels], for these bands of the first axes and all of the others."""
        if len(chosen) == rank:
            return _convolved(x, w, chosen, counts, groups)
        parts = [joined([*chosen, band]) for band in bands[len(chosen)]]
        return parts[0] if len(parts) == 1 else ops.concat(parts, 1 + rank + len(chosen))

    y = _with_skipped_nans(joined([]), w, axes)
    y = ops.permute_dims(y, [0, *(i + side for i in range(1, rank + 1) for side in (0, rank)), -1])
    y = ops.reshape(y, (x.shape[0], *(count * stride for count, stride in zip(counts, strides)), w.shape[-1]))
    for i, size in enumerate(sizes, 1):
        y = ops.window(y, i, 0, size)
    return y


def _with_skipped_nans(y: Array, w: Array, axes: Sequence[SpatialAxis]) -> Array:
    """A weight that is not finite makes a NaN of each zero that it meets, and so of every other phase."""
    numbers = known_numbers(w)
    if w.dtype not in FLOATS or (numbers is not None and np.isfinite(numbers).all()):
        return y
    strides, terms = [axis.stride for axis in axes], range(w.ndim - 1)
    phases = np.arange(math.prod(strides), dtype=np.int32).reshape(*strides, 1)
    of_taps, finite = phases[np.ix_(*map(_phase_of_taps, axes))][..., None], ops.isfinite(w)
    first = ops.min(ops.where(finite, phases.size, of_taps), terms)
    last = ops.max(ops.where(finite, -1, of_taps), terms)
    return ops.where((first < phases) | (last > phases), math.nan, y)


def _convolved(x: Array, w: Array, bands: Sequence[_Band], sizes: Shape, groups: int) -> Array:
    *kernel, depth, channels = STATIC.shape(w.shape)
    phases, window = [len(band.taps) for band in bands], [len(band.taps[0]) for band in bands]
    pixels, width = (x.shape[0], *sizes), channels // groups
    if 0 in window:
        return ops.zeros((*pixels, *phases, channels), x.dtype)
    numbers = np.arange(math.prod(kernel)).reshape(kernel)
    taps = np.array([numbers[np.ix_(*each)].ravel() for each in product(*(band.taps for band in bands))])
    # [groups, terms, phases, channels of a group]
    weights = ops.take(ops.reshape(w, (-1, depth, groups, width)), taps, axis=0)
    weights = ops.reshape(ops.permute_dims(weights, (3, 1, 2, 0, 4)), (groups, -1, len(taps), width))

    chains = [_chains(each, depth) for each in taps]
    if w.dtype in FLOATS and any(len(each) > 1 for each in chains):
        y = _by_chunks(_im2col(x, bands, sizes, groups), weights, chains)
    else:
        y = convolve_last(
            x,
            ops.reshape(ops.moveaxis(weights, 0, 1), (*window, depth, len(taps) * channels)),
            groups,
            sizes=sizes,
            starts=tuple(band.start for band in bands),
            strides=(1,) * len(bands),
            dilations=tuple(band.dilation for band in bands),
        )
    if groups > 1:
        y = ops.moveaxis(ops.reshape(y, (*pixels, groups, len(taps), width)), -3, -2)
    return ops.reshape(y, (*pixels, *phases, channels))


def _chains(taps: Data, depth: int) -> list[tuple[int, int]]:
    """The ranges of a phase's own terms that lie in one chunk. Rule 2 counts the skipped terms too."""
    chunks = (taps[:, None] * depth + np.arange(depth)).ravel() // CHUNK
    return list(pairwise([0, *(np.flatnonzero(np.diff(chunks)) + 1).tolist(), len(chunks)]))


def _im2col(x: Array, bands: Sequence[_Band], sizes: Shape, groups: int) -> Array:
    """[groups, pixels, terms]"""
    *image, channels = x.shape
    x = ops.reshape(x, (*image, groups, channels // groups))
    for i, (band, size) in reversed(list(enumerate(zip(bands, sizes), 1))):
        firsts = [band.start + k * band.dilation for k in range(len(band.taps[0]))]
        before, after = max(-min(firsts), 0), dims.maximum(max(firsts) + size - x.shape[i], 0)
        x = ops.pad(x, [(before, after) if axis == i else (0, 0) for axis in range(x.ndim)])
        x = ops.concat([ops.window(x, i, before + first, size) for first in firsts], axis=-1)
    return ops.moveaxis(ops.reshape(x, (dims.product(x.shape[:-2]), *x.shape[-2:])), 1, 0)


def _by_chunks(rows: Array, weights: Array, chains: Sequence[list[tuple[int, int]]]) -> Array:
    """[pixels, groups, phases, channels of a group]. Phases share a product wherever they share a chain."""
    users = defaultdict(list)
    for phase, each in enumerate(chains):
        for chain in each:
            users[chain].append(phase)
    (groups, pixels, _), width = rows.shape, weights.shape[-1]
    # A phase with fewer chains than others adds this zero.
    parts = [ops.zeros((groups, pixels, 1, width), rows.dtype)]
    places: dict[tuple[int, tuple[int, int]], int] = {}
    for chain, phases in users.items():
        first, count = chain[0], chain[1] - chain[0]
        right = ops.take(ops.window(weights, 1, first, count), phases, axis=2)
        sums = ops.window(rows, 2, first, count) @ ops.reshape(right, (groups, count, len(phases) * width))
        parts.append(ops.reshape(sums, (groups, pixels, len(phases), width)))
        places |= {(phase, chain): place for place, phase in enumerate(phases, len(places) + 1)}
    order = np.zeros((max(map(len, chains)), len(chains)), np.int64)
    for phase, each in enumerate(chains):
        order[: len(each), phase] = [places[phase, chain] for chain in each]
    sums = ops.concat(parts, axis=2)
    total, *others = (ops.take(sums, each, axis=2) for each in order)
    return ops.moveaxis(sum(others, total), 0, 1)
