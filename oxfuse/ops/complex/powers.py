"""Powers, in float64. The exponent's value picks the method, so a constant has the bits of an input."""

import math

from oxfuse import ops
from oxfuse.graph.dtypes import COMPLEX, COMPLEX128, FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.complex.arithmetic import in_one_precision
from oxfuse.ops.complex.exponentials import exp
from oxfuse.ops.complex.inverses import log, sqrt
from oxfuse.ops.promotion import Operand

__all__ = ["pow"]

# A whole exponent of up to this many bits is taken by squaring, so that `1j ** 2` is exactly -1.
_WHOLE_BITS = 7


def pow(x1: Operand, x2: Operand) -> Array:
    base, exponent = in_one_precision(x1, x2)
    dtype = ops.result_type(base, exponent)
    base = ops.astype(base, dtype)
    z = ops.astype(base, COMPLEX128)
    known = ops.known_numbers(exponent) if exponent.shape == () and exponent.dtype not in COMPLEX else None
    fixed = math.nan if known is None else float(known)
    if fixed == 0.5:
        result = sqrt(z)
    elif fixed.is_integer() and abs(fixed) < 2**_WHOLE_BITS:
        result = _fixed_power(z, int(fixed))
    else:
        result = _any_power(z, ops.astype(exponent, COMPLEX128))
    # A value of its own, since the first power is the base itself.
    result = ops.each_part(ops.positive, ops.astype(result, dtype))
    return ops.with_custom_vjp("pow", result, base, exponent)


def _squares(z: Array, count: int) -> list[Array]:
    squares = [z]
    while len(squares) < count:
        squares.append(squares[-1] * squares[-1])
    return squares


def _fixed_power(z: Array, exponent: int) -> Array:
    count = abs(exponent)
    chosen = [square for bit, square in enumerate(_squares(z, count.bit_length())) if count >> bit & 1]
    result = chosen[0] if chosen else ops.ones_like(z)
    for square in chosen[1:]:
        result = result * square
    return 1 / result if exponent < 0 else result


def _whole_power(z: Array, exponent: Array) -> Array:
    """As `_fixed_power`, for exponents that are data."""
    count, result = ops.astype(abs(exponent), INT64), ops.ones_like(z)
    for bit, square in enumerate(_squares(z, _WHOLE_BITS)):
        first = count & ((1 << bit) - 1) == 0
        result = ops.where(count >> bit & 1, ops.where(first, square, result * square), result)
    return ops.where(exponent < 0, 1 / result, result)


def _any_power(z: Array, w: Array) -> Array:
    n, on_axis = ops.astype(ops.real(w), FLOAT64), ops.imag(w) == 0
    natural = log(z)
    general = exp(ops.where(on_axis, natural * n, natural * w))
    general = ops.where((z == 0) & (n > 0), 0, general)
    whole = on_axis & (n == ops.round(n)) & (abs(n) < 2**_WHOLE_BITS)
    return ops.where(whole, _whole_power(z, n), ops.where(w == 0.5, sqrt(z), general))
