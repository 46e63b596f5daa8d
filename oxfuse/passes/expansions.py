"""Writes attention and the special convolutions with simpler primitives, for a backend that lacks them."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.primitives import with_size
from oxfuse.graph.rewrite import rewrite
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.array import Array
from oxfuse.ops.attention import with_a_mask
from oxfuse.ops.convolution import SpatialAxis, convolve_last, window_settings
from oxfuse.ops.integer_matmul import centred, integer_matmul
from oxfuse.ops.recording import Recorder, known_numbers
from oxfuse.passes.byte_conv import in_direct_form

EXPANDED = ("attend", "convolve_transposed", "convolve_bytes")

# Each phase is a convolution in the graph.
_MAX_PHASES = 256
# With fewer channels, im2col costs more than multiplying bytes saves.
_MIN_CHANNELS = 16


def expand_primitives(
    graph: Graph, evaluate: Evaluator, supports: Callable[[Node], bool], fast: bool
) -> tuple[Graph, int]:
    """Without `fast`, each becomes what defines it."""

    def expand(builder: Builder, node: Node) -> list[Value] | None:
        # No other primitives can hide a key whatever its value is.
        if node.op not in EXPANDED or not node.attributes.get("additive", True) or supports(node):
            return None
        recorder = Recorder(builder.limits, evaluate, generic=True)
        recorder.builder = builder
        with recorder.recording(node.origin):
            y = in_direct_form(node, supports) if fast and node.op == "convolve_bytes" else None
            if y is None:
                y = _WRITERS[node.op](fast, *map(Array, node.inputs), **node.attributes)
            return [ops.reshape(y, node.output.shape).value]

    return rewrite(graph, expand) if any(node.op in EXPANDED for node in graph.nodes) else (graph, 0)


def _transposed(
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
    compute = _by_phases if fast and _may_skip_zeros(w, axes) else _with_zeros
    return compute(x, w, axes, sizes, groups)


def _may_skip_zeros(w: Array, axes: Sequence[SpatialAxis]) -> bool:
    """Skipping a zero keeps the bits if its weight is finite, and no later term moves to another chunk."""
    phases = math.prod(axis.stride for axis in axes)
    if not 1 < phases <= _MAX_PHASES or not dims.is_static(axis.before for axis in axes):
        return False
    numbers = known_numbers(w)
    return numbers is not None and numbers[..., :1].size <= CHUNK and bool(np.isfinite(numbers).all())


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


def _by_phases(x: Array, w: Array, axes: Sequence[SpatialAxis], sizes: Shape, groups: int) -> Array:
    """Outputs that lie whole strides apart use the same taps, so they are one dense convolution."""
    rank, strides = len(axes), [axis.stride for axis in axes]
    counts = tuple(-(-size // stride) for size, stride in zip(sizes, strides))
    phases = [_phase(x, w, axes, offsets, counts, groups) for offsets in product(*map(range, strides))]
    y = ops.reshape(ops.stack(phases, -2), (x.shape[0], *counts, *strides, w.shape[-1]))
    y = ops.permute_dims(y, [0, *(i + side for i in range(1, rank + 1) for side in (0, rank)), -1])
    y = ops.reshape(y, (x.shape[0], *(count * stride for count, stride in zip(counts, strides)), w.shape[-1]))
    for i, size in enumerate(sizes, 1):
        y = ops.window(y, i, 0, size)
    return y


def _phase(
    x: Array, w: Array, axes: Sequence[SpatialAxis], offsets: Sequence[int], sizes: Shape, groups: int
) -> Array:
    starts, dilations = [], []
    for i, (axis, offset) in enumerate(zip(axes, offsets)):
        reach = offset + axis.before
        taps = [k for k in range(int(axis.taps)) if (reach - k * axis.dilation) % axis.stride == 0]
        if not taps:
            return ops.zeros((x.shape[0], *sizes, w.shape[-1]), x.dtype)
        common = math.gcd(axis.stride, axis.dilation)
        w = ops.window(w, i, taps[0], len(taps), axis.stride // common)
        starts.append((reach - taps[0] * axis.dilation) // axis.stride)
        dilations.append(-axis.dilation // common)
    return convolve_last(
        x, w, groups, sizes=sizes, starts=tuple(starts), strides=(1,) * len(axes), dilations=tuple(dilations)
    )


def _of_bytes(
    fast: bool,
    x: Array,
    w: Array,
    x_zero: Array,
    w_zero: Array,
    *,
    groups: int,
    pads: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    axes = list(map(SpatialAxis, x.shape[1:-1], w.shape, strides, dilations, pads, pads[len(strides) :]))
    terms = dims.product(w.shape[:-1])
    if fast and groups == 1 and dims.is_static(w.shape) and dims.at_most(_MIN_CHANNELS, w.shape[-2]):
        return integer_matmul(_im2col(x, x_zero, axes), ops.reshape(w, (terms, w.shape[-1])), x_zero, w_zero)
    if not fast:
        return convolve_last(centred(x, x_zero), centred(w, w_zero), groups, **window_settings(axes))
    # Floats are exact while every partial sum fits their significand.
    exact = FLOAT32 if dims.at_most(terms * 255 * 255, 2**24) else FLOAT64
    total = convolve_last(
        centred(x, x_zero, exact), centred(w, w_zero, exact), groups, **window_settings(axes)
    )
    # Straight from a float, a sum beyond int32 would saturate and not wrap.
    return ops.astype(total if exact == FLOAT32 else ops.astype(total, INT64), INT32)


def _im2col(x: Array, zero: Array, axes: Sequence[SpatialAxis]) -> Array:
    """[batch, *outputs, taps * channels], where the padding is `zero`."""
    x = ops.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)], constant_values=zero)
    for i, axis in reversed(list(enumerate(axes, 1))):
        taps = [ops.window(x, i, k * axis.dilation, axis.outputs, axis.stride) for k in range(int(axis.taps))]
        x = ops.concat(taps, axis=-1)
    return x


def _attention(fast: bool, *operands: Array, additive: bool) -> Array:
    return with_a_mask(*operands)


_WRITERS: dict[str, Callable[..., Array]] = dict(zip(EXPANDED, (_attention, _transposed, _of_bytes)))
