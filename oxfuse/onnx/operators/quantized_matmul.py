"""Matrix products and convolutions of quantized operands."""

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, INT8, UINT8
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.conv_and_pool import Ints, padding, weights_window
from oxfuse.onnx.operators.quantization import along
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.integer_matmul import integer_conv, integer_matmul
from oxfuse.ops.quantization import dequantize, encode

BYTES = frozenset({INT8, UINT8})


def check_bytes(codes: Array, zero: Array | None) -> None:
    shared_dtype([x.value for x in (codes, zero) if x is not None], BYTES)


def _by_row(setting: Array) -> Array:
    """A left operand's scales or zero points. A vector has one for each row."""
    return ops.expand_dims(setting, 1) if setting.ndim == 1 and setting.size != 1 else _by_column(setting)


def _by_column(setting: Array) -> Array:
    return ops.reshape(setting, ()) if setting.size == 1 else setting


def as_matrices(a: Array, b: Array) -> tuple[Array, Array, list[int]]:
    """Vectors as a row and a column, for scales to broadcast against, and the axes that this adds."""
    gained = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, gained


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    check_bytes(a, a_zero_point)
    check_bytes(b, b_zero_point)
    a_zero = None if a_zero_point is None else _by_row(a_zero_point)
    b_zero = None if b_zero_point is None else _by_column(b_zero_point)
    a, b, gained = as_matrices(a, b)
    return ops.squeeze(integer_matmul(a, b, a_zero, b_zero), gained)


def requantized(total: Array, a_scale: Array, b_scale: Array, y_scale: Array, y_zero: Array) -> Array:
    total, a_scale, b_scale, y_scale = (ops.astype(x, FLOAT32) for x in (total, a_scale, b_scale, y_scale))
    return encode(total * (a_scale * b_scale / _by_column(y_scale)), _by_column(y_zero), y_zero.dtype)


@operator("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Array,
    a_scale: Array,
    a_zero_point: Array,
    b: Array,
    b_scale: Array,
    b_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
) -> Array:
    a, b, gained = as_matrices(a, b)
    if {a.dtype, b.dtype} <= BYTES:
        total = matmul_integer(a, b, a_zero_point, b_zero_point)
    else:
        one = ops.asarray(1.0)
        total = dequantize(a, one, _by_row(a_zero_point)) @ dequantize(b, one, _by_column(b_zero_point))
    return ops.squeeze(
        requantized(total, _by_row(a_scale), _by_column(b_scale), y_scale, y_zero_point), gained
    )


@operator("ConvInteger", since=10)
def conv_integer(
    x: Array,
    w: Array,
    x_zero_point: Array | None = None,
    w_zero_point: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    check_bytes(x, x_zero_point)
    check_bytes(w, w_zero_point)
    x_zero = None if x_zero_point is None else ops.reshape(x_zero_point, ())
    w_zero = None if w_zero_point is None else along(w_zero_point, w, 0)
    around = padding(x, weights_window(w, kernel_shape), auto_pad, pads, strides, dilations)
    return integer_conv(x, w, x_zero, w_zero, strides=strides, pads=around, dilations=dilations, groups=group)


@operator("QLinearConv", since=10)
def qlinear_conv(
    x: Array,
    x_scale: Array,
    x_zero_point: Array,
    w: Array,
    w_scale: Array,
    w_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    b: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Array:
    total = conv_integer(
        x,
        w,
        x_zero_point,
        w_zero_point,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    total = total if b is None else total + along(b, total, 1)
    return requantized(total, _by_column(x_scale), along(w_scale, total, 1), y_scale, y_zero_point)
