"""Products and convolutions of 8-bit integers."""

from collections.abc import Sequence

import numpy as np

from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT8, INT32, UINT8, DType
from oxfuse.graph.primitives import with_size
from oxfuse.ops import convolution, reductions
from oxfuse.ops.array import Array
from oxfuse.ops.creation import zeros
from oxfuse.ops.linalg import matmul
from oxfuse.ops.promotion import asarray, astype
from oxfuse.ops.recording import emit, known_numbers
from oxfuse.ops.shapes import concat, moveaxis, reshape


def integer_matmul(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    """`(a - a_zero) @ (b - b_zero)` in int32, which wraps. A zero point broadcasts against its operand."""
    bytes_alone = {a.dtype, b.dtype} <= {UINT8, INT8} and min(a.ndim, b.ndim) >= 2
    if not (bytes_alone and _same_along(a_zero, -1) and _same_along(b_zero, -2)):
        return matmul(centred(a, a_zero), centred(b, b_zero))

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
    axes = convolution.conv_axes(x, w, strides, pads, dilations, groups)
    y = emit(
        "convolve_bytes",
        moveaxis(x, 1, -1),
        moveaxis(w, (0, 1), (-1, -2)),
        asarray(0, x.dtype) if x_zero is None else x_zero,
        asarray([0], w.dtype) if w_zero is None else reshape(w_zero, w_zero.size),
        groups=groups,
        pads=(*(axis.before for axis in axes), *(axis.after for axis in axes)),
        strides=tuple(axis.stride for axis in axes),
        dilations=tuple(axis.dilation for axis in axes),
    )
    return moveaxis(y, -1, 1)


def centred(x: Array, zero: Array | None, dtype: DType = INT32) -> Array:
    return astype(x, dtype) if zero is None else astype(x, dtype) - astype(zero, dtype)


def recoded(x: Array, dtype: DType) -> Array:
    """Bytes as those of `dtype` that have the same order: 128 more or less, if the type differs."""
    return x if x.dtype == dtype else astype(x, dtype) ^ asarray(np.array(128, UINT8).view(dtype))


def _same_along(zero: Array | None, axis: int) -> bool:
    return zero is None or zero.ndim < -axis or zero.shape[axis] == 1


def _as_type(x: Array, zero: Array | None, dtype: DType) -> tuple[Array, Array | None]:
    """The same differences between bytes of `dtype` and an int32 zero point, which is None if it is 0."""
    shift = 0 if x.dtype == dtype else 128 if dtype == UINT8 else -128
    x = recoded(x, dtype)
    known = np.zeros((), INT32) if zero is None else known_numbers(zero)
    if known is not None and (known.astype(INT32) == -shift).all() and known.ndim <= 2:
        return x, None
    return x, asarray(shift, INT32) if zero is None else astype(zero, INT32) + shift


def _in_fours(x: Array, axis: int) -> Array:
    missing = -x.shape[axis] % 4
    return (
        x if missing == 0 else concat([x, zeros(with_size(x.shape, axis, missing), dtype=x.dtype)], axis=axis)
    )
