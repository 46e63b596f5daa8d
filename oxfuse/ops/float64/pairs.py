"""Numbers held as the unevaluated sum of two float64, which postpones rounding to a function's last step."""

from typing import NamedTuple, TypeAlias

from oxfuse.ops import elementwise
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import fma, maximum, sqrt, where

# Python floats alone would compute in float32, so each operation needs an Array among its operands.
Term: TypeAlias = Array | float


class Pair(NamedTuple):
    """high + low, where low is much the smaller. A constant low of zero adds no nodes to a graph."""

    high: Term
    low: Term = 0.0

    def __neg__(self) -> "Pair":
        return Pair(-self.high, -self.low)


class Polynomial(NamedTuple):
    """Coefficients from the constant term up. Only the leading steps keep their rounding errors."""

    leading: tuple[Pair, ...]
    rest: tuple[float, ...]


def _is_zero(term: Term) -> bool:
    return not isinstance(term, Array) and term == 0


def _plus(total: Term, *terms: Term) -> Term:
    for term in terms:
        total = total if _is_zero(term) else total + term
    return total


def _plus_product(total: Term, a: Term, b: Term) -> Term:
    return total if _is_zero(a) or _is_zero(b) else fma(a, b, total)


def _plus_cross_terms(total: Term, a: Pair, b: Pair) -> Term:
    return _plus_product(_plus_product(total, a.high, b.low), a.low, b.high)


def rounded(a: Pair) -> Array:
    return elementwise.add(a.high, a.low)


def select(condition: Array, a: Pair, b: Pair) -> Pair:
    return Pair(where(condition, a.high, b.high), where(condition, a.low, b.low))


def add(a: Pair, b: Pair) -> Pair:
    """Knuth's two-sum."""
    high = a.high + b.high
    from_b = high - a.high
    return Pair(high, _plus((a.high - (high - from_b)) + (b.high - from_b), a.low, b.low))


def add_smaller(a: Pair, b: Pair) -> Pair:
    """Dekker's shorter sum. It needs a.high to be a multiple of b.high's ulp, as any larger number is."""
    high = a.high + b.high
    return Pair(high, _plus((a.high - high) + b.high, a.low, b.low))


def normalized(a: Pair) -> Pair:
    """The same number, after a cancellation has left its low part too large."""
    return add_smaller(Pair(a.high), Pair(a.low))


def multiply(a: Pair, b: Pair) -> Pair:
    high = a.high * b.high
    return Pair(high, _plus_cross_terms(fma(a.high, b.high, -high), a, b))


def multiply_add(a: Pair, b: Pair, c: Pair) -> Pair:
    """a * b + c. It beats plain float64 only if c is zero or within a factor of two of the result."""
    high = fma(a.high, b.high, c.high)
    return Pair(high, _plus_cross_terms(_plus(fma(a.high, b.high, c.high - high), c.low), a, b))


def divide(a: Pair, b: Pair) -> Pair:
    high = a.high / b.high
    negated = -high
    rest = _plus_product(_plus(fma(negated, b.high, a.high), a.low), negated, b.low)
    return Pair(high, rest / b.high)


def square_root(a: Pair) -> Pair:
    high = sqrt(a.high)
    # The floor keeps the root of zero from dividing zero by zero.
    return Pair(high, _plus(fma(-high, high, a.high), a.low) / maximum(high + high, 2.0**-1000))


def evaluate(polynomial: Polynomial, x: Pair) -> Pair:
    """Horner's rule."""
    tail: Term = polynomial.rest[-1]
    for term in reversed(polynomial.rest[:-1]):
        tail = fma(tail, x.high, term)
    total = Pair(tail)
    for pair in reversed(polynomial.leading):
        total = multiply_add(total, x, pair)
    return total
