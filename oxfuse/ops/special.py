"""Special functions under SciPy's names.

Users store digests of the results, so no operation here may be changed or reordered.
"""

import functools
import math
from collections.abc import Callable

from oxfuse import ops
from oxfuse.errors import TypeRule
from oxfuse.graph.dtypes import FLOAT64, FLOATS
from oxfuse.ops.array import Array
from oxfuse.ops.promotion import Operand

# exp(-t * t) / π at t = 1/4, 3/4, 5/4, ...
_WEIGHTS = (
    *(
        0.29902446510372366,
        0.18136750608957886,
        0.06672137678689243,
        0.014887551487783037,
    ),
    *(
        0.002014810997298772,
        0.00016538575794068584,
        8.234072037663923e-06,
        2.4864743044832886e-07,
    ),
    *(
        4.55413654670324e-09,
        5.059188713200906e-11,
        3.4088545407919113e-13,
    ),
    *(1.3931209375186925e-15, 3.4532015562339372e-18),
)
_SQRT_HALF, _SQRT_PI = 0.7071067811865476, 1.772453850905516
# Beyond the first, exp(x * x) is infinite. Beyond the second, erfcx is its asymptote.
_OVERFLOWING, _ASYMPTOTIC = 28.0, 1e9


def _in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """Compute in float64, and round once."""

    @functools.wraps(function)
    def wrapper(*operands: Operand) -> Array:
        if (dtype := ops.result_type(*operands, 0.0)) not in FLOATS:
            raise TypeRule(f"operands of type {dtype} are not allowed")
        return ops.astype(function(*(ops.astype(x, FLOAT64) for x in operands)), dtype)

    return wrapper


def _magnitude(x: Array) -> Array:
    """Unlike `abs`, it has a slope at 0."""
    return ops.where(x < 0, -x, x)


def _exp_of_square(x: Array, sign: int) -> Array:
    """Corrected for the rounding of the square."""
    x = ops.clip(x, -_OVERFLOWING, _OVERFLOWING)
    square = x * x
    return ops.exp(square * sign) * (1 + ops.fma(x, x, -square) * sign)


def _scaled_tail(x: Array) -> Array:
    """erfcx from 0 up, by the midpoint rule on its integral with a term for the pole (Matta and Reichel)."""
    near, far = ops.where(x > _ASYMPTOTIC, 0, x), ops.where(x > _ASYMPTOTIC, x, 1)
    terms = [weight / ((2 * n + 1) ** 2 / 16 + near * near) for n, weight in enumerate(_WEIGHTS)]
    inside = ops.minimum(near, 2 * math.pi)
    pole = 2 * ops.exp(inside * (inside - 4 * math.pi)) / (1 + ops.exp(inside * (-4 * math.pi)))
    total = functools.reduce(ops.add, terms[::-1]) * near + ops.where(near < 2 * math.pi, pole, 0)
    return ops.where(x > _ASYMPTOTIC, (1 / _SQRT_PI) / far, total)


@_in_float64
def erfcx(x: Array, /) -> Array:
    """`exp(x * x) * erfc(x)`"""
    tail = _scaled_tail(_magnitude(x))
    return ops.where(x < 0, 2 * _exp_of_square(ops.where(x < 0, x, 0), 1) - tail, tail)


@_in_float64
def erfc(x: Array, /) -> Array:
    """`1 - erf(x)`, with all its digits where that is small."""
    tail = _scaled_tail(_magnitude(x)) * _exp_of_square(x, -1)
    return ops.where(x < 0, 2 - tail, tail)


@_in_float64
def ndtr(x: Array, /) -> Array:
    """The standard normal distribution function, `erfc(-x / √2) / 2`."""
    return erfc(x * -_SQRT_HALF) / 2


@_in_float64
def log_ndtr(x: Array, /) -> Array:
    """`log(ndtr(x))`, with all its digits in both tails."""
    t = x * _SQRT_HALF
    half = _scaled_tail(_magnitude(t)) / 2
    return ops.where(t < 0, ops.log(half) - t * t, ops.log1p(-half * _exp_of_square(t, -1)))


@_in_float64
def logit(x: Array, /) -> Array:
    """`log(x / (1 - x))`, and near 1/2 `2 * atanh(2 * x - 1)`."""
    middle = (x > 0.25) & (x < 0.75)
    return ops.where(middle, 2 * ops.atanh(ops.where(middle, 2 * x - 1, 0)), ops.log(x / (1 - x)))


@_in_float64
def entr(x: Array, /) -> Array:
    """`-x * log(x)`, with 0 at 0 and -inf below it."""
    return ops.where(x < 0, -math.inf, 0 - xlogy(x, x))


def _times(x: Array, logarithm: Callable[[Array], Array], y: Array, pole: float) -> Array:
    vanishes = ops.equal(x, 0) & ((y <= pole) | ops.isinf(y))
    return x * logarithm(ops.where(vanishes, 1, y))


@_in_float64
def xlogy(x: Array, y: Array, /) -> Array:
    """`x * log(y)`, and 0 where `x` is 0 and `y` is not NaN."""
    return _times(x, ops.log, y, 0)


@_in_float64
def xlog1py(x: Array, y: Array, /) -> Array:
    """`x * log1p(y)`, and 0 where `x` is 0 and `y` is not NaN."""
    return _times(x, ops.log1p, y, -1)


def expit(x: Operand, /) -> Array:
    """`nn.sigmoid`"""
    return ops.nn.sigmoid(x)
