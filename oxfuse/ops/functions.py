"""Powers, and the functions of rules 6 and 7: primitives in float32, composites in float64."""

import math
from collections.abc import Callable

from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, UNSIGNED
from oxfuse.ops import float64
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import divide, equal, not_equal, sqrt, where
from oxfuse.ops.mixed import Split, keeping_integers
from oxfuse.ops.parts import or_complex
from oxfuse.ops.promotion import Operand, asarray, astype, promote_to_float, promoted, widened
from oxfuse.ops.recording import emit, known_numbers, with_custom_vjp
from oxfuse.ops.shapes import broadcast_arrays


def _function(name: str) -> Callable[[Operand], Array]:
    def function(x: Operand, /) -> Array:
        (x,) = promote_to_float(x)
        return with_custom_vjp(name, float64.FUNCTIONS[name](x), x) if x.dtype == FLOAT64 else emit(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{name} of each element: correctly rounded in float32, within 2 ulp in float64."
    return widened(function)


def _of_all_digits(name: str, exact: Callable[[Split], Array] | None = None) -> Callable[[Operand], Array]:
    return or_complex(keeping_integers(exact)(_function(name)))


def _sine_and_cosine(x: Split) -> tuple[Array, Array]:
    """By the sum of two angles, since the last digits of an int64 are worth whole turns."""
    (sin_high, sin_low), (cos_high, cos_low) = map(sin, x), map(cos, x)
    return sin_high * cos_low + cos_high * sin_low, cos_high * cos_low - sin_high * sin_low


def _split_power(base: Split, exponent: Split) -> Array:
    """An odd exponent beyond 2**53 has an even `high`."""
    power = float_power(base.high, exponent.high)
    return where((base.high < 0) & equal(exponent.low % 2, 1), -power, power)


# Long before float32 skips an integer, these are constant, infinite or NaN.
erf = _function("erf")
exp, expm1 = (or_complex(_function(name)) for name in ("exp", "expm1"))
sinh, cosh, tanh = (or_complex(_function(name)) for name in ("sinh", "cosh", "tanh"))
asin, acos, atanh = (or_complex(_function(name)) for name in ("asin", "acos", "atanh"))

log, log1p, log2 = map(_of_all_digits, ("log", "log1p", "log2"))
atan, asinh, acosh = map(_of_all_digits, ("atan", "asinh", "acosh"))
sin: Callable[[Operand], Array] = _of_all_digits("sin", lambda x: _sine_and_cosine(x)[0])
cos: Callable[[Operand], Array] = _of_all_digits("cos", lambda x: _sine_and_cosine(x)[1])
tan = _of_all_digits("tan", lambda x: divide(*_sine_and_cosine(x)))


@or_complex
@keeping_integers(_split_power)
@promoted
def pow(base: Array, exponent: Array, /) -> Array:
    """Rule 8 for floats. Integers wrap, and a negative exponent truncates the reciprocal."""
    if base.dtype not in FLOATS:
        return _integer_power(base, exponent)
    return with_custom_vjp("pow", float_power(base, exponent), base, exponent)


def _root(x: Array) -> Array:
    """As the power 1/2, which differs from the square root at -0 and -inf."""
    return where(equal(x, -math.inf), math.inf, sqrt(x + 0))


# These have the bits of rule 8. Each true result is exact in float64, or too far from any tie of float32
# for an error of float64's last bits to show.
_FLOAT32_POWERS: dict[float, Callable[[Array], Array]] = {
    2: lambda x: x * x,
    0.5: _root,
    -0.5: lambda x: astype(1 / _root(astype(x, FLOAT64)), FLOAT32),
    -1: lambda x: 1 / x,
}


def float_power(base: Array, exponent: Array) -> Array:
    """Rule 8, rounded to the base's type. The exponent may have any type."""
    fixed = known_numbers(exponent) if exponent.size == 1 else None
    times = None if fixed is None else fixed.item()
    if times in (2, 3, 4, *_FLOAT32_POWERS) and exponent.ndim > base.ndim:
        base = broadcast_arrays(base, exponent)[0]
    if times in _FLOAT32_POWERS and base.dtype == FLOAT32:
        return _FLOAT32_POWERS[times](base)
    if times in (2, 3, 4):
        return astype(_products(astype(base, FLOAT64), int(times))[-1], base.dtype)
    y = astype(exponent, FLOAT64)
    result = float64.power(base, y)
    if times is None:
        products = [astype(product, base.dtype) for product in _products(astype(base, FLOAT64), 4)]
        for count, product in enumerate(products, start=2):
            result = where(equal(y, count), product, result)
    return with_custom_vjp("pow", result, base, y)


def _products(x: Array, longest: int) -> list[Array]:
    products = [x * x]
    for _ in range(longest - 2):
        products.append(products[-1] * x)
    return products


def _integer_power(base: Array, exponent: Array) -> Array:
    fixed = known_numbers(exponent)
    never_negative = exponent.dtype in UNSIGNED or (fixed is not None and bool((fixed >= 0).all()))
    bits = 8 * exponent.dtype.itemsize
    if fixed is not None and never_negative:
        bits = max(int(fixed.max(initial=0)).bit_length(), 1)
    result, square = asarray(1, base.dtype), base
    for bit in range(bits):
        square = square * square if bit else square
        result = where(not_equal((exponent >> bit) & 1, 0), result * square, result)
    # For 1 and -1 the loop is right whatever the exponent's sign.
    return result if never_negative else where((exponent < 0) & not_equal(abs(base), 1), 0, result)
