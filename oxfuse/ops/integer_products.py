"""Products and convolutions of 8-bit integers."""

from collections.abc import Sequence

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, DType
from oxfuse.graph.primitives import with_size
from oxfuse.ops import reductions, windows
from oxfuse.ops.array import Array
from oxfuse.ops.creation import zeros
from oxfuse.ops.linalg import matmul
from oxfuse.ops.manipulation import pad
from oxfuse.ops.promotion import asarray, astype
from oxfuse.ops.recording import emit, known_numbers
from oxfuse.ops.shapes import concat, moveaxis, reshape, window

# With fewer channels, copying the patches of an image costs more than multiplying bytes saves.
_FEWEST_CHANNELS = 16


def integer_matmul(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    """`(a - a_zero) @ (b - b_zero)` in int32, which wraps. A zero point broadcasts against its operand."""
    bytes_alone = {a.dtype, b.dtype} <= {UINT8, INT8} and min(a.ndim, b.ndim) >= 2
    if not (bytes_alone and _same_along(a_zero, -1) and _same_along(b_zero, -2)):
        return matmul(_centred(a, a_zero), _centred(b, b_zero))

    # Multiplied out, the zero points only meet sums of rows and columns. Wrapping makes that exact.
    (a, a_zero), (b, b_zero) = _as_type(a, a_zero, UINT8), _as_type(b, b_zero, INT8)
    product = emit("matmul_bytes", _in_fours(a, a.ndim - 1), _in_fours(b, b.ndim - 2))
    if a_zero is not None:
        columns = reductions.sum(b, -2, dtype=INT32, keepdims=True)
        if b_zero is not None:
            columns = columns - b_zero * asarray(b.shape[-2], INT32)
        product = product - a_zero * columns
    if b_zero is not None:
        product = product - reductions.sum(a, -1, dtype=INT32, keepdims=True) * b_zero
    return product


def integer_conv(
    x: Array,
    w: Array,
    x_zero: Array | None,
    w_zero: Array | None,
    *,
    strides: Sequence[int] | None,
    pads: Sequence[Dim] | None,
    dilations: Sequence[int] | None,
    groups: int,
) -> Array:
    """`conv(x - x_zero, w - w_zero)` of bytes in int32. `x_zero` is a scalar, and `w_zero` broadcasts."""
    if groups == 1 and dims.is_static(w.shape) and dims.at_most(_FEWEST_CHANNELS, w.shape[1]):
        axes = windows.conv_slides(x, w, strides, pads, dilations, groups)
        weights = reshape(moveaxis(w, 1, -1), (w.shape[0], dims.product(w.shape[1:]))).mT
        w_zero = None if w_zero is None else reshape(w_zero, w_zero.size)
        return moveaxis(integer_matmul(_patches(x, x_zero, axes), weights, x_zero, w_zero), -1, 1)

    # Floats are exact while every partial sum fits their significand.
    exact = FLOAT32 if dims.at_most(dims.product(w.shape[1:]) * 255 * 255, 2**24) else FLOAT64
    x, w = _centred(x, x_zero, exact), _centred(w, w_zero, exact)
    total = windows.conv(x, w, strides=strides, pads=pads, dilations=dilations, groups=groups)
    # Straight from a float, a sum beyond int32 would saturate and not wrap.
    return astype(total if exact == FLOAT32 else astype(total, INT64), INT32)


def _patches(x: Array, zero: Array | None, axes: Sequence[windows.Slide]) -> Array:
    """[batch, *outputs, taps * channels], where the padding is `zero`."""
    widths = [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)]
    x = pad(moveaxis(x, 1, -1), widths, constant_values=0 if zero is None else zero)
    for i, axis in reversed(list(enumerate(axes, 1))):
        taps = [window(x, i, tap * axis.dilation, axis.outputs, axis.stride) for tap in range(int(axis.taps))]
        x = concat(taps, axis=-1)
    return x


def _centred(x: Array, zero: Array | None, dtype: DType = INT32) -> Array:
    return astype(x, dtype) if zero is None else astype(x, dtype) - astype(zero, dtype)


def _same_along(zero: Array | None, axis: int) -> bool:
    return zero is None or zero.ndim < -axis or zero.shape[axis] == 1


def _as_type(x: Array, zero: Array | None, dtype: DType) -> tuple[Array, Array | None]:
    """The same differences between bytes of `dtype` and an int32 zero point, which is None if it is 0."""
    shift = 0 if x.dtype == dtype else 128 if dtype == UINT8 else -128
    if shift:
        x = astype(x, dtype) ^ asarray(np.array(shift, dtype))
    known = np.zeros((), INT32) if zero is None else known_numbers(zero)
    if known is not None and (known.astype(INT32) == -shift).all() and known.ndim <= 2:
        return x, None
    return x, asarray(shift, INT32) if zero is None else astype(zero, INT32) + shift


def _in_fours(x: Array, axis: int) -> Array:
    missing = -x.shape[axis] % 4
    return (
        x if missing == 0 else concat([x, zeros(with_size(x.shape, axis, missing), dtype=x.dtype)], axis=axis)
    )
