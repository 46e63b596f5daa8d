"""Cheaper forms of some convolutions and pools, with the same bits."""

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import with_size
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.views import typical

# With no more channels than this, finding each tap costs more than storing the padding does.
_FEW_CHANNELS = 32
# Padding is stored only where it is about this short.
_SHORT_PADDING = 64
# From this many taps on, a pass for each axis is quicker than one pass.
_MANY_TAPS = 25


def pad_lines(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, _with_padded_lines, only=lambda node: node.op == "convolve")


def pool_by_axes(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, _by_axes, only=lambda node: node.op == "window_max")


def _with_padded_lines(builder: Builder, node: Node) -> list[Value] | None:
    """With few channels, store each line's padding, so that its taps can be read in one go."""
    (x, weights), settings = node.inputs, node.attributes
    size, start, stride, dilation = (settings[key][-1] for key in ("sizes", "starts", "strides", "dilations"))
    *lines, length, channels = x.shape
    if typical(channels) > _FEW_CHANNELS or (settings["groups"], dilation) != (1, 1):
        return None
    before = dims.maximum(-start, 0)
    after = dims.maximum(start + (size - 1) * stride + weights.shape[-3] - length, 0)
    if (before, after) == (0, 0) or not dims.at_most(1, stride):
        return None
    if max(map(typical, (before, after, stride))) > _SHORT_PADDING:
        return None
    zero = builder.constant(np.zeros((), x.dtype))
    first, last = (
        builder.emit("broadcast", zero, shape=(*lines, n, channels)).output for n in (before, after)
    )
    padded = builder.emit("concatenate", first, x, last, axis=len(lines)).output
    starts = (*settings["starts"][:-1], start + before)
    return [builder.emit("convolve", padded, weights, **{**settings, "starts": starts}).output]


def _by_axes(builder: Builder, node: Node) -> list[Value] | None:
    """The maximum of a window is the maximum of its lines' maxima."""
    (x,), settings = node.inputs, node.attributes
    window = settings["window"]
    if typical(dims.product(window)) < _MANY_TAPS or sum(size != 1 for size in window) < 2:
        return None
    for axis in range(len(window)):
        ones = (1,) * len(window)
        idle = {"window": ones, "sizes": x.shape[1:-1], "starts": (0,) * len(window)}
        idle |= {"strides": ones, "dilations": ones}
        one_axis = {key: with_size(idle[key], axis, settings[key][axis]) for key in idle}
        x = builder.emit("window_max", x, **one_axis).output
    return [x]
