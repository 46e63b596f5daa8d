"""Sums, products, quotients and comparisons."""

import operator
from collections.abc import Callable

from oxfuse import ops
from oxfuse.graph.dtypes import COMPLEX, COMPLEX128, FLOAT64, real_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.complex.wide import Parts, parts, root_of_scale, rounded, wide_parts
from oxfuse.ops.promotion import Operand

__all__ = [
    "abs",
    "add",
    "divide",
    "equal",
    "isfinite",
    "isinf",
    "matmul",
    "multiply",
    "negative",
    "sign",
    "subtract",
]


def add(x1: Operand, x2: Operand) -> Array:
    return ops.each_part(ops.add, *ops.promote(x1, x2))


def subtract(x1: Operand, x2: Operand) -> Array:
    return ops.each_part(ops.subtract, *ops.promote(x1, x2))


def negative(x: Operand) -> Array:
    return ops.each_part(ops.negative, ops.asarray(x))


def equal(x1: Operand, x2: Operand) -> Array:
    z, w = ops.promote(x1, x2)
    return ops.equal(ops.real(z), ops.real(w)) & ops.equal(ops.imag(z), ops.imag(w))


def isinf(x: Operand) -> Array:
    return ops.isinf(ops.real(x)) | ops.isinf(ops.imag(x))


def isfinite(x: Operand) -> Array:
    return ops.isfinite(ops.real(x)) & ops.isfinite(ops.imag(x))


def abs(x: Operand) -> Array:
    return ops.hypot(ops.real(x), ops.imag(x))


def sign(x: Operand) -> Array:
    z = ops.asarray(x)
    a, b, _ = _scaled(*wide_parts(z), z.dtype == COMPLEX128)
    length = ops.hypot(a, b)
    return ops.where(length == 0, 0, rounded((a / length, b / length), z.dtype))


def in_one_precision(*operands: Operand) -> list[Array]:
    """As `promote`, but a real operand stays real: an imaginary zero would turn infinities into NaN."""
    dtype = ops.result_type(*operands)
    return [ops.asarray(x, dtype if ops.is_complex(x) else real_dtype(dtype)) for x in operands]


def product(z: Parts, w: Parts, times: Callable[[Array, Array], Array] = operator.mul) -> Parts:
    # With no fma, so that the factors commute and `z * conj(z)` is real.
    (a, b), (c, d) = z, w
    return times(a, c) - times(b, d), times(a, d) + times(b, c)


def _bilinear(times: Callable[[Array, Array], Array], x1: Operand, x2: Operand) -> Array:
    z, w = in_one_precision(x1, x2)
    if z.dtype not in COMPLEX:
        return ops.each_part(lambda part: times(z, part), w)
    if w.dtype not in COMPLEX:
        return ops.each_part(lambda part: times(part, w), z)
    return ops.make_complex(*product(parts(z), parts(w), times))


def multiply(x1: Operand, x2: Operand) -> Array:
    return _bilinear(ops.multiply, x1, x2)


def matmul(x1: Operand, x2: Operand) -> Array:
    return _bilinear(ops.matmul, x1, x2)


def divide(x1: Operand, x2: Operand) -> Array:
    z, w = in_one_precision(x1, x2)
    if w.dtype not in COMPLEX:
        return ops.each_part(lambda part: part / w, z)
    result = rounded(quotient(wide_parts(z), wide_parts(w), w.dtype == COMPLEX128), w.dtype)
    return ops.with_custom_vjp("divide", result, z, w)


def _scaled(x: Array, y: Array, needed: bool) -> tuple[Array, Array, Array]:
    """Float64 holds the square of any float32, so scaling those would change no bit."""
    if not needed:
        return x, y, ops.asarray(1, FLOAT64)
    root = root_of_scale(x, y)
    return x * (root * root), y * (root * root), root


def quotient(z: Parts, w: Parts, scale: bool = True) -> Parts:
    """`z * conj(w) / |w|²` in float64. A divisor on an axis, and so zero too, divides each part."""
    (a, b, above), (c, d, below) = _scaled(*z, scale), _scaled(*w, scale)
    # Of an infinite divisor only the direction counts, which gives the zeros their signs.
    infinite = ops.isinf(c) | ops.isinf(d)
    c, d = (ops.where(infinite, ops.copysign(ops.astype(ops.isinf(v), FLOAT64), v), v) for v in (c, d))
    square, root = c * c + d * d, ops.where(infinite, 0, below / above)
    real, imag = (part / square * root * root for part in product((a, b), (c, -d)))
    (a, b), (c, d) = z, w
    return (
        ops.where(d == 0, a / c, ops.where(c == 0, b / d, real)),
        ops.where(d == 0, b / c, ops.where(c == 0, -a / d, imag)),
    )
