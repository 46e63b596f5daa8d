"""The gamma function and its relatives. Each is computed in float64, and rounded once."""

import math
from collections.abc import Callable, Iterable
from fractions import Fraction

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, FLOAT64, INT64
from oxfuse.ops import control, special
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.special import polynomial
from oxfuse.torch.aten.table import converted, pointwise, rule

# By their index. With these, the asymptotic series have all their digits from `_SHIFT` up.
_BERNOULLI = {
    2 * k: Fraction(text)
    for k, text in enumerate("1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510".split(), start=1)
}
_SHIFT = 10
_LN_PI, _HALF_LN_TAU = 1.1447298858494002, 0.9189385332046728
# Beyond it, the first terms of an expansion serve.
_LARGE = 1e8
# A continued fraction needs some `sqrt(a)` terms.
_MAX_PAIRS_OF_TERMS, _CONVERGED = 100_000, 1e-15
# Of a central difference, relative to the scale of its variable.
_STEP = 2.0**-17


def _wide(*operands: Array) -> Iterable[Array]:
    return ops.broadcast_arrays(*(converted(x, FLOAT64) for x in operands))


def _stirling_rest(z: Array) -> Array:
    return polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (z * z)) / z


def _log_factorial(t: Array) -> Array:
    """Stirling's series at `t + _SHIFT` less that at `_SHIFT`, so that no digits are lost near 0."""
    excess, shift = t, converted(_SHIFT, FLOAT64)
    for k in range(2, _SHIFT):
        excess = excess + t / k * (excess + 1)
    leading = (t + (_SHIFT - 0.5)) * ops.log1p(t / _SHIFT) + t * (ops.log(shift) - 1)
    return leading - ops.log1p(excess) + (_stirling_rest(t + _SHIFT) - _stirling_rest(shift))


@pointwise("lgamma")
def lgamma(x: Array) -> Array:
    (x,) = _wide(x)
    z = ops.where(x < 0, 1 - x, x)
    logarithm = ops.log(ops.where((z >= 1.5) & (z <= _LARGE), z - 1, z))
    near = _log_factorial(ops.where(z < 0.5, z, ops.where(z < 1.5, z - 1, z - 2)))
    near = near + ops.where(z < 0.5, -logarithm, ops.where(z < 1.5, 0, logarithm))
    y = ops.where(z > _LARGE, (z - 0.5) * (logarithm - 1) + (_HALF_LN_TAU - 0.5), near)
    reflected = _LN_PI - ops.log(abs(ops.sin((x - ops.round(x)) * math.pi))) - y
    return ops.where(ops.isinf(x), math.inf, ops.where(x < 0, reflected, y))


@pointwise("mvlgamma")
def mvlgamma(x: Array, order: int) -> Array:
    require(order >= 1, f"the order of mvlgamma is at least 1, not {order}")
    terms = lgamma(converted(x, FLOAT64)[..., None] - converted(ops.iota(order), FLOAT64) / 2)
    return ops.sum(terms, -1) + order * (order - 1) / 4 * _LN_PI


@pointwise("digamma")
def digamma(x: Array) -> Array:
    (x,) = _wide(x)
    start, turn = ops.where(x < 0, 1 - x, x), x - ops.round(x)
    z = start + _SHIFT
    y = ops.log(z) - 0.5 / z - polynomial([b / n for n, b in _BERNOULLI.items()], 1 / (z * z)) / (z * z)
    for k in reversed(range(_SHIFT)):
        y = y - 1 / (start + k if k else start)
    return ops.where(x < 0, ops.where(turn == 0, math.nan, y - math.pi / ops.tan(turn * math.pi)), y)


def _hurwitz(s: Array, q: Array) -> Array:
    """For `q > 0`: the first terms, and the rest by Euler and Maclaurin's formula."""
    powers = (q[..., None] + converted(ops.iota(_SHIFT + 1), FLOAT64)) ** -s[..., None]
    z, last = q + _SHIFT, powers[..., -1]
    rest, term = last * (z / (s - 1) + 0.5), last * s / z
    for n, b in _BERNOULLI.items():
        rest = rest + term * float(b / math.factorial(n))
        term = term * ((s + (n - 1)) / z) * ((s + n) / z)
    return ops.sum(powers[..., :-1], -1) + ops.where(last == 0, 0, rest)


@pointwise("special_zeta")
def zeta(s: Array, q: Array) -> Array:
    s, q = _wide(s, q)
    part = q - ops.floor(q)
    above, below, beyond = _hurwitz(s[None], ops.stack([ops.where(q > 0, q, part), 1 - part, 1 - q]))
    # Only a whole exponent allows negative terms.
    negative = ops.where(s % 1 == 0, above + ops.where(s % 2 == 0, below - beyond, beyond - below), math.nan)
    y = ops.where(q > 0, above, ops.where(part == 0, math.inf, negative))
    return ops.where(s == 1, math.inf, ops.where(s < 1, math.nan, y))


@pointwise("polygamma")
def polygamma(order: int, x: Array) -> Array:
    require(order >= 0, f"the order of polygamma cannot be {order}")
    if order == 0:
        return digamma(x)
    factor = float(math.factorial(order)) if order <= 170 else math.inf
    return zeta(converted(order + 1, FLOAT64), x) * (factor if order % 2 else -factor)


def _continued_fraction(first: Array, term: Callable[[Array, bool], tuple[Array, Array]]) -> Array:
    """`1 / (first + a1 / (b1 + a2 / ...))`, by Lentz's method. Each element stops by a test of its own.

    `term` gets `n` and whether it is odd, and gives `a` and `b`.
    """

    def nonzero(x: Array) -> Array:
        return ops.where(x == 0, 1e-300, x)

    def step(number: Array, carries: control.Arrays) -> tuple[Array, control.Arrays, control.Arrays]:
        value, above, below, going = carries
        moves = ops.asarray(False)
        for offset in (1, 2):
            a, b = term(converted(number * 2 + offset, FLOAT64), offset == 1)
            above, below = nonzero(b + a / above), 1 / nonzero(b + a * below)
            value, moves = (
                ops.where(going, value * (above * below), value),
                moves | (abs(above * below - 1) > _CONVERGED),
            )
        return ops.any(going & moves), [value, above, below, going & moves], []

    start = [nonzero(first), nonzero(first), ops.zeros_like(first), ops.ones(first.shape, BOOL)]
    (value, *_, going), _ = control.loop(
        step, ops.asarray(_MAX_PAIRS_OF_TERMS, INT64), ops.asarray(True), start
    )
    return checked(1 / value, ~going, "a parameter is too large for a continued fraction to converge")


def _gamma_fraction(a: Array, x: Array, lower: Array) -> Array:
    """The lower or the upper incomplete gamma function, divided by `x**a * exp(-x)`."""

    def term(n: Array, odd: bool) -> tuple[Array, Array]:
        numerator = (-(a + (n - 1) / 2) if odd else n / 2) * x
        return ops.where(lower, numerator, n * (a - n)), ops.where(lower, a + n, x - a + (2 * n + 1))

    return _continued_fraction(ops.where(lower, a, x - a + 1), term)


def _gamma_factor(a: Array, x: Array) -> Array:
    """`x**a * exp(-x) / gamma(a)`. For a large `a`, the terms that would cancel are taken together."""
    t = (x - a) / a
    excess = ops.where(t < -0.5, ops.log(x / a), ops.log1p(t)) - t
    large = a * excess + ops.log(a) / 2 - _HALF_LN_TAU - _stirling_rest(a)
    return ops.exp(ops.where(a < _SHIFT, a * ops.log(x) - x - lgamma(a), large))


def _incomplete_gamma(a: Array, x: Array, upper: bool) -> Array:
    a, x = _wide(a, x)
    lower, moderate = x < a + 1, (a >= 0) & (x >= 0) & (a <= _LARGE)
    tail = _gamma_factor(a, x) * _gamma_fraction(ops.where(moderate, a, math.nan), x, lower)
    y = ops.where(lower ^ upper, tail, 1 - tail)
    # Wilson and Hilferty: the cube root is nearly normal.
    score = (ops.expm1(ops.log1p((x - a) / a) / 3) + 1 / (9 * a)) * ops.sqrt(9 * a)
    y = ops.where(a > _LARGE, special.ndtr(-score if upper else score), y)
    nothing, everything = (x == 0) | ops.isinf(a), (a == 0) | ops.isinf(x)
    y = ops.where(nothing | everything, converted(everything ^ upper, FLOAT64), y)
    return ops.where((a >= 0) & (x >= 0) & ~((a == x) & nothing), y, math.nan)


@pointwise("igamma")
def lower_gamma(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x, upper=False)


@pointwise("igammac")
def upper_gamma(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x, upper=True)


def _slope(fraction: Callable[[Array], Array], a: Array, log_slope: Array) -> Array:
    """Of a factor times `fraction(a)`, over that factor, whose logarithm has the slope `log_slope`."""
    step = ops.minimum(a, ops.sqrt(a)) * _STEP
    sides = ops.stack([a - step, a + step])
    before, after = fraction(sides)
    return (before + after) / 2 * log_slope + (after - before) / (sides[1] - sides[0])


@rule("_standard_gamma_grad", widens=False)
def gamma_sample_slope(a: Array, x: Array) -> Array:
    """How a sample moves with `a`, while its distribution function stays the same."""
    dtype, (a, x) = a.dtype, _wide(a, x)
    lower, moderate = x < a + 1, ops.where(a > _LARGE, math.nan, a)
    slope = x * _slope(lambda a: _gamma_fraction(a, x, lower), moderate, ops.log(x) - digamma(a))
    slope = ops.where(x == 0, 0, ops.where(lower, -slope, slope))
    return converted(ops.where(a > _LARGE, (1 + x / a) / 2, slope), dtype)


def _beta_fraction(a: Array, b: Array, x: Array) -> Array:
    """The incomplete beta function, divided by `x**a * (1 - x)**b`."""

    def term(n: Array, odd: bool) -> tuple[Array, Array]:
        m = ops.floor(n / 2)
        numerator = -(a + m) * (a + b + m) if odd else m * (b - m)
        return numerator * x / ((a + (n - 1)) * (a + n)), ops.ones_like(n)

    return _continued_fraction(ops.ones_like(a), term) / a


@rule("_dirichlet_grad", widens=False)
def beta_sample_slope(x: Array, a: Array, total: Array) -> Array:
    """Likewise for the beta distribution of `a` and `total - a`, divided by `1 - x`."""
    dtype, (x, a, total) = x.dtype, _wide(x, a, total)
    b, lower = total - a, x < (a + 1) / (total + 2)

    def fraction(a: Array) -> Array:
        return _beta_fraction(ops.where(lower, a, b), ops.where(lower, b, a), ops.where(lower, x, 1 - x))

    slope = x * _slope(fraction, a, ops.log(x) - digamma(a) + digamma(total))
    return converted(ops.where(x == 0, 0, ops.where(lower, -slope, slope)), dtype)
