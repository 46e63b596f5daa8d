"""Transposed convolution (rule 3).

Tap `k` of output `o` reads input `(o + before - k * dilation) / stride`, if there is one.
"""

from collections.abc import Sequence

from oxfuse.graph.dims import Dim, show
from oxfuse.ops.array import Array
from oxfuse.ops.convolution import SpatialAxis, check_weights, with_bias
from oxfuse.ops.promotion import widened
from oxfuse.ops.recording import emit, require
from oxfuse.ops.shapes import moveaxis, reshape


def spread_size(axis: SpatialAxis) -> Dim:
    """The size over which the windows of `axis.size` outputs spread, less the padding."""
    return (axis.size - 1) * axis.stride + axis.extent - axis.before - axis.after


@widened
def conv_transpose(
    x: Array, w: Array, bias: Array | None, axes: Sequence[SpatialAxis], sizes: Sequence[Dim], groups: int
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
    y = emit(
        "convolve_transposed",
        moveaxis(x, 1, -1),
        weights,
        groups=groups,
        sizes=tuple(sizes),
        starts=tuple(axis.before for axis in axes),
        strides=tuple(axis.stride for axis in axes),
        dilations=tuple(axis.dilation for axis in axes),
    )
    return with_bias(y, bias)
