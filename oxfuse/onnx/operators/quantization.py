"""Quantizing and dequantizing, by tensor, by axis or by block."""

from collections.abc import Callable

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, UINT8, DType
from oxfuse.graph.primitives import shared_dtype, with_size
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis
from oxfuse.ops.quantization import dequantize, encode, quantize_to_fit
from oxfuse.weights.affine import of_codes
from oxfuse.weights.store import SMALL, Weight

# Takes the elements, their scales and their zero points, which broadcast.
Conversion = Callable[[Array, Array, Array | None], Array]


def _is_number(setting: Array, may_be_more: bool) -> bool:
    """A scale or zero point of symbolic size has one element, where nothing else would fit."""
    if isinstance(setting.size, int) or may_be_more:
        return setting.size == 1
    problem = f"a scale or zero point must have one element here, not the shape {dims.show(setting.shape)}"
    ops.require(setting.size, "equals", 1, lambda: problem)
    return True


def along(setting: Array, x: Array, axis: int) -> Array:
    """One scale or zero point, or one for each place on an axis, shaped to broadcast against `x`."""
    may_be_vector = setting.ndim == 1 and -x.ndim <= axis < x.ndim
    if _is_number(setting, may_be_vector):
        return ops.reshape(setting, ())
    if setting.ndim != 1:
        raise ShapeRule(f"a scale or zero point is a number or a vector, not {dims.show(setting.shape)}")
    axis = normal_axis(axis, x.ndim)
    fitted = ops.broadcast_to(setting, x.shape[axis])
    return ops.reshape(fitted, (x.shape[axis],) + (1,) * (x.ndim - axis - 1))


def by_blocks(
    convert: Conversion, x: Array, scale: Array, zero: Array | None, axis: int, block_size: int
) -> Array:
    """Convert with one scale and zero point for each block of an axis. The last block may be short."""
    if block_size < 1:
        raise InvalidAttribute(f"a block cannot have {block_size} elements")
    axis = normal_axis(axis, x.ndim)
    size = x.shape[axis]
    count, length = (size + block_size - 1) // block_size, dims.minimum(block_size, size)
    expected = with_size(x.shape, axis, count)

    def spread(setting: Array) -> Array:
        def problem() -> str:
            found = dims.show(setting.shape)
            return f"blocks of {block_size} need scales and zero points of {dims.show(expected)}, not {found}"

        ops.require(setting.ndim, "equals", x.ndim, problem)
        for found, wanted in zip(setting.shape, expected):
            ops.require(found, "equals", wanted, problem)
        return ops.expand_dims(setting, axis + 1)

    # Blocks get an axis of their own, so that the scales are never repeated in memory.
    whole = ops.pad(x, [(0, count * length - size if i == axis else 0) for i in range(x.ndim)])
    blocks = ops.reshape(whole, with_size(x.shape, axis, count, length))
    converted = convert(blocks, spread(scale), None if zero is None else spread(zero))
    return ops.window(ops.reshape(converted, whole.shape), axis, 0, size)


def _converted(
    convert: Conversion, x: Array, scale: Array, zero: Array | None, axis: int, block_size: int
) -> Array:
    if block_size and not _is_number(scale, scale.ndim == x.ndim and -x.ndim <= axis < x.ndim):
        if x.ndim == 1 and block_size > 0 and not dims.is_static(scale.shape):
            blocks = (x.size + block_size - 1) // block_size  # One scale may yet stand for them all.
            scale = ops.broadcast_to(scale, blocks)
            zero = None if zero is None else ops.broadcast_to(zero, blocks)
        return by_blocks(convert, x, scale, zero, axis, block_size)
    return convert(x, along(scale, x, axis), None if zero is None else along(zero, x, axis))


def _division_type(scale: Array, precision: int | DTypeLike, opset: int) -> DType:
    if precision:
        return element_type(precision)
    if scale.dtype == INT32:
        return FLOAT64
    # Opset 23 made the scale's type the precision. A type that holds only powers of two cannot be one.
    return scale.dtype if opset >= 23 and scale.dtype.itemsize > 1 else FLOAT32


@operator("QuantizeLinear", since=10)
def quantize_linear(
    x: Array,
    y_scale: Array,
    y_zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int | DTypeLike = 0,
    precision: int | DTypeLike = 0,
    saturate: int = 1,
    opset: int,
) -> Array:
    implied = UINT8 if y_zero_point is None else y_zero_point.dtype
    target = element_type(output_dtype) if output_dtype else implied
    if y_zero_point is not None and target != implied:
        raise TypeRule(f"output_dtype is {target}, but the zero point is {implied}")
    computing = _division_type(y_scale, precision, opset)

    def convert(x: Array, scale: Array, zero: Array | None) -> Array:
        return encode(ops.astype(x, computing) / ops.astype(scale, computing), zero, target, bool(saturate))

    return _converted(convert, x, y_scale, y_zero_point, axis, block_size)


@operator("DequantizeLinear", since=10)
def dequantize_linear(
    x: Array,
    x_scale: Array,
    x_zero_point: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int | DTypeLike = 0,
) -> Array:
    same_type(x, x_zero_point)
    shared_dtype([x_scale.value], FLOATS)
    real = _converted(dequantize, x, x_scale, x_zero_point, axis, block_size)
    if weight := _quantized_matrix(x, x_scale, x_zero_point, axis, block_size):
        real = ops.constant(weight)
    return ops.astype(real, element_type(output_dtype) if output_dtype else x_scale.dtype)


def _quantized_matrix(
    x: Array, scale: Array, zero: Array | None, axis: int, block_size: int
) -> Weight | None:
    """A constant matrix of small integers stays as it is. Its shapes have been checked."""
    codes, scales, zeros = x.value.weight, scale.value.weight, 0 if zero is None else zero.value.weight
    if not (codes and scales and zeros is not None and x.ndim == 2 and codes.size > SMALL):
        return None
    if (
        x.dtype in FLOATS
        or x.dtype.itemsize > 1
        or x.dtype == BOOL
        or (zero is not None and zero.size != scale.size)
    ):
        return None
    block = list(codes.shape)
    if scales.size > 1:
        block = [1, 1] if block_size else block
        block[axis] = block_size or 1
    shape = -(-codes.shape[0] // block[0]), -(-codes.shape[1] // block[1])
    zeros = zeros if isinstance(zeros, int) else zeros.reshaped(shape)
    return of_codes(codes, scales.reshaped(shape), zeros, (block[0], block[1]))


@operator("DynamicQuantizeLinear", since=11)
def dynamic_quantize_linear(x: Array) -> tuple[Array, Array, Array]:
    shared_dtype([x.value], {FLOAT32})
    return quantize_to_fit(x)
