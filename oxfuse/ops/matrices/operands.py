"""From a caller's arrays to the stacks that the factorization primitives take, and back."""

from typing import Any

from oxfuse import ops
from oxfuse.errors import ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import COMPLEX128, FLOAT32, FLOAT64, INT64, NARROW_FLOATS, DType, real_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.promotion import Operand


def as_matrices(x: Operand) -> Array:
    x = ops.asarray(x)
    if x.ndim < 2:
        raise ShapeRule(f"a matrix needs at least two axes, not the shape {dims.show(x.shape)}")
    return x


def as_square(x: Operand) -> Array:
    """With one name for both sizes."""
    x = as_matrices(x)
    rows, columns = x.shape[-2:]
    ops.require(rows, "equals", columns, lambda: f"the matrices must be square, not {dims.show(x.shape)}")
    order = rows if isinstance(rows, int) else columns
    return with_shape(x, (*x.shape[:-2], order, order))


def with_shape(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else ops.reshape(x, shape)


def inexact_type(*operands: Operand) -> DType:
    """That of the results: integers become the default float."""
    return ops.result_type(*operands, 0.0)


def in_double(x: Operand) -> Array:
    return ops.astype(x, COMPLEX128 if ops.is_complex(x) else FLOAT64)


def rounded(y: Array, dtype: DType) -> Array:
    """To the precision of `dtype`, by way of float32 if that is narrow. A real result stays real."""
    dtype = dtype if ops.is_complex(y) else real_dtype(dtype)
    return ops.astype(ops.astype(y, FLOAT32) if dtype in NARROW_FLOATS else y, dtype)


def adjoint(x: Array) -> Array:
    return ops.conj(x).mT


def main_diagonal(x: Array) -> Array:
    flat = ops.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))
    return ops.window(flat, -1, 0, dims.minimum(*x.shape[-2:]), x.shape[-1] + 1)


def first_rows(x: Array, count: Dim) -> Array:
    return ops.window(x, -2, 0, count)


def first_columns(x: Array, count: Dim) -> Array:
    return ops.window(x, -1, 0, count)


def other_rows(x: Array, count: Dim) -> Array:
    return ops.window(x, -2, count, x.shape[-2] - count)


def other_columns(x: Array, count: Dim) -> Array:
    return ops.window(x, -1, count, x.shape[-1] - count)


def squared_magnitude(x: Array) -> Array:
    return ops.real(x) * ops.real(x) + ops.imag(x) * ops.imag(x) if ops.is_complex(x) else x * x


def largest_part(x: Array) -> Array:
    return ops.maximum(abs(ops.real(x)), abs(ops.imag(x))) if ops.is_complex(x) else abs(x)


def rough_log2(magnitude: Array) -> Array:
    """Of float64, read from its bits. It is exact at powers of two, and at most 0.09 too low between them."""
    return ops.astype(ops.bitcast(magnitude, INT64), FLOAT64) * 2.0**-52 - 1023


def ldexp(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent` in float64, by two factors, since one may be out of range."""
    exponent = ops.clip(ops.astype(exponent, INT64), -2044, 2044)
    for part in (exponent >> 1, exponent - (exponent >> 1)):
        x = x * ops.bitcast((part + 1023) << 52, FLOAT64)
    return x


def to_stack(x: Array) -> Array:
    """[batch, parts, rows, columns]."""
    count, matrix = dims.product(x.shape[:-2]), x.shape[-2:]
    if ops.is_complex(x):
        return ops.reshape(ops.stack([ops.real(x), ops.imag(x)], axis=-3), (count, 2, *matrix))
    return ops.reshape(x, (count, 1, *matrix))


def from_stack(stack: Array, batch: Shape) -> Array:
    parts = [ops.reshape(part, (*batch, *stack.shape[2:])) for part in ops.unstack(stack, axis=1)]
    return ops.make_complex(*parts) if len(parts) == 2 else parts[0]


def factorize(op: str, *operands: Array, **attributes: Any) -> list[Array]:
    """A primitive, on matrices with the same type and batch axes."""
    results = ops.emit_all(op, *map(to_stack, operands), **attributes)
    return [from_stack(y, operands[0].shape[:-2]) for y in results]


def with_rule(name: str, y: Array, *operands: Array) -> Array:
    """Matrices that are differentiated by a rule on stacks, as the result of a primitive is."""
    stacks = list(map(to_stack, operands))
    return from_stack(ops.with_custom_vjp(name, to_stack(y), *stacks), y.shape[:-2])
