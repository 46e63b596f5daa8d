"""Symbolic dimensions: canonical polynomials over symbols, which stand for sizes (never negative).

Floor division, minimum, maximum and broadcast are opaque factors. A polynomial with no
factor is always a plain int, so a static shape is a tuple of ints.
"""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Iterable
from functools import lru_cache
from threading import RLock
from typing import Any, NoReturn, TypeAlias
from weakref import WeakValueDictionary

from oxfuse.errors import ShapeRule, TypeRule

# No size reaches this, so a slice that ends at INT64_MAX provably ends at the axis's end.
MAX_SIZE = 2**53
# Longer texts are replaced by their hash, or nested expressions would grow exponentially.
_MAX_TEXT_LENGTH = 240
# Bounds on one expression. Squaring a sum doubles its degree, and evaluating it recurses into each level.
_MAX_TERMS, _HIGHEST_DEGREE, _MAX_DEPTH = 1 << 13, 256, 128
# A model asks the same few questions about sizes in every layer.
_remembered = lru_cache(maxsize=4096, typed=True)


class Factor:
    """A symbol (with a `name`), or an opaque `function` of `operands`. Its text identifies it."""

    __slots__ = ("degree", "depth", "function", "high", "low", "name", "operands", "symbols", "text")

    def __init__(self, name: str = "", function: str = "", operands: tuple[Dim, ...] = ()) -> None:
        self.name, self.function, self.operands = name, function, operands
        self.symbols: frozenset[str] = symbols(operands) if function else frozenset([name])
        inner = [factors for operand in operands for factors in terms_of(operand)]
        self.degree: int = max(map(_degree, inner), default=1)
        self.depth: int = 1 + max((factor.depth for factors in inner for factor in factors), default=0)
        _check_intricacy(self.depth <= _MAX_DEPTH)
        self.low, self.high = _factor_bounds(function, [bounds(operand) for operand in operands])
        if function:
            self.text = f"{function}({', '.join(map(str, operands))})"
            if len(self.text) > _MAX_TEXT_LENGTH:
                self.text = f"{function}(#{hashlib.sha256(self.text.encode()).hexdigest()[:24]})"
        else:
            self.text = name if name.isidentifier() else json.dumps(name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Factor) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __lt__(self, other: Factor) -> bool:
        return self.text < other.text


Terms: TypeAlias = dict[tuple[Factor, ...], int]


class Expr:
    """A dimension that depends on symbols. `==` compares form, not value.

    Each form exists once, so shapes are compared and hashed without running any Python.
    """

    __slots__ = ("__weakref__", "symbols", "terms", "text")
    symbols: frozenset[str]
    terms: Terms
    text: str

    def __new__(cls, terms: Terms) -> Expr:
        self = super().__new__(cls)
        self.terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        self.symbols = NO_SYMBOLS.union(*[f.symbols for factors in terms for f in factors])
        first, *rest = [
            "*".join(([] if count == 1 and factors else [str(count)]) + [f.text for f in factors])
            for factors, count in self.terms.items()
        ]
        self.text = first + "".join([f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in rest])
        with _forms_lock:
            return _forms.setdefault(self.text, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    @property
    def factor(self) -> Factor | None:
        """The factor that this expression consists of, if it is nothing more."""
        (factors, count), *rest = self.terms.items()
        return factors[0] if not rest and count == 1 and len(factors) == 1 else None

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, Dim) else self._fraction(other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, Dim) else self._fraction(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if isinstance(other, int | Expr) else self._fraction(other)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other if isinstance(other, int | Expr) else NotImplemented

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __pow__(self, other: int) -> Dim:
        return product([self] * other) if isinstance(other, int) and other >= 0 else self._fraction(other)

    def _fraction(self, other: object) -> Any:
        if not isinstance(other, int | float | Expr):
            return NotImplemented  # An array takes a size as an operand.
        raise TypeRule(
            f"the size `{self}` is a whole number known only when the graph runs; "
            'to compute with fractions, make it an array first: `ox.asarray(size, "float32")`'
        )

    __truediv__ = __rtruediv__ = __rpow__ = _fraction

    def _compare(self, other: object) -> Any:
        return self._unknown() if isinstance(other, int | float | Expr) else NotImplemented

    __lt__ = __le__ = __gt__ = __ge__ = _compare

    def _unknown(self, *_: object) -> NoReturn:
        raise ShapeRule(
            f"the size `{self}` is known only when the graph runs, so Python cannot count or branch on it"
        )

    __bool__ = __index__ = __float__ = _unknown


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]

NO_SYMBOLS = frozenset[str]()
_forms: WeakValueDictionary[str, Expr] = WeakValueDictionary()
_forms_lock = RLock()
# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=_forms_lock.acquire, after_in_parent=_forms_lock.release, after_in_child=_forms_lock.release
)


def symbol(name: str) -> Expr:
    return Expr({(Factor(name),): 1})


def symbol_name(dim: Dim) -> str | None:
    """The symbol that `dim` is, if it is nothing more."""
    factor = dim.factor if isinstance(dim, Expr) else None
    return factor.name if factor is not None and not factor.function else None


def symbols(dims: Iterable[object]) -> frozenset[str]:
    return NO_SYMBOLS.union(*[dim.symbols for dim in dims if type(dim) is Expr])


def is_static(shape: Iterable[Dim]) -> bool:
    return Expr not in map(type, shape)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = math.prod(dims)
    return result


def total(dims: Iterable[Dim]) -> Dim:
    """Unlike `sum`, it builds no expression for each partial sum."""
    terms: Terms = {}
    for dim in dims:
        for factors, count in terms_of(dim).items():
            terms[factors] = terms.get(factors, 0) + count
    return _from_terms(terms)


def show(shape: Iterable[object]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def terms_of(dim: Dim) -> Terms:
    return dim.terms if isinstance(dim, Expr) else {(): dim}


def _from_terms(terms: Terms) -> Dim:
    terms = {factors: count for factors, count in terms.items() if count}
    return Expr(terms) if any(terms) else terms.get((), 0)


def _degree(factors: Iterable[Factor]) -> int:
    return sum([factor.degree for factor in factors])


def _check_intricacy(bearable: bool) -> None:
    if not bearable:
        raise ShapeRule("a size has become too intricate an expression of the symbols")


def _opaque(function: str, *operands: Dim) -> Dim:
    factor = Factor(function=function, operands=operands)
    return factor.low if factor.low == factor.high else Expr({(factor,): 1})


@_remembered
def _add(a: Dim, b: Dim) -> Dim:
    return total((a, b))


@_remembered
def _multiply(a: Dim, b: Dim) -> Dim:
    counts = len(terms_of(a)), len(terms_of(b))
    degree = max(map(_degree, terms_of(a))) + max(map(_degree, terms_of(b)))
    _check_intricacy((1 in counts or math.prod(counts) <= _MAX_TERMS) and degree <= _HIGHEST_DEGREE)
    terms: Terms = {}
    for left, m in terms_of(a).items():
        for right, n in terms_of(b).items():
            factors = tuple(sorted(left + right))
            terms[factors] = terms.get(factors, 0) + m * n
    return _from_terms(terms)


@_remembered
def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with q * b == a, if there is one."""
    if b == 0:
        return None
    divisor, scale = next(iter(terms_of(b).items()))
    quotient: Dim = 0
    while a != 0:
        leading, count = next(iter(terms_of(a).items()))
        rest = list(leading)
        for factor in divisor:
            if factor not in rest:
                return None
            rest.remove(factor)
        if count % scale:
            return None
        term = _from_terms({tuple(rest): count // scale})
        quotient, a = quotient + term, a - term * b
    return quotient


@_remembered
def _floor_divide(a: Dim, b: Dim) -> Dim:
    if b == 0:
        return 0
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    if not isinstance(b, int):
        return _opaque("floordiv", a, b)
    if b < 0:
        return _floor_divide(-a, -b)
    # Whole multiples of b leave the division, and what remains is reduced to lowest terms.
    whole = _from_terms({f: n // b for f, n in terms_of(a).items() if n % b == 0 or not f})
    rest = terms_of(a - whole * b)
    common = math.gcd(b, *(count for factors, count in rest.items() if factors))
    a, b = _from_terms({factors: count // common for factors, count in rest.items()}), b // common
    if isinstance(a, int):
        return whole + a // b
    constant = a.terms.get((), 0)
    inner = _as_call(a - constant, "floordiv")
    if inner and isinstance(inner[1], int):
        return whole + _floor_divide(inner[0] + constant * inner[1], b * inner[1])
    return whole + _opaque("floordiv", a, b)


def _as_call(dim: Dim, function: str) -> tuple[Dim, ...]:
    """The operands of `dim` if it is a bare call of `function`, else none."""
    factor = dim.factor if isinstance(dim, Expr) else None
    return factor.operands if factor is not None and factor.function == function else ()


def _unordered(function: str, *dims: Dim) -> Dim:
    operands = {operand for dim in dims for operand in _as_call(dim, function) or (dim,)}
    return _opaque(function, *sorted(operands, key=str))


@_remembered
def minimum(a: Dim, b: Dim) -> Dim:
    return a if at_most(a, b) else b if at_most(b, a) else _unordered("min", a, b)


@_remembered
def maximum(a: Dim, b: Dim) -> Dim:
    return b if at_most(a, b) else a if at_most(b, a) else _unordered("max", a, b)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def less(a: Dim, b: Dim) -> Dim:
    """1 where a < b, else 0."""
    return 0 if at_most(b, a) else clamp(b - a, 0, 1)


def differs(a: Dim, b: Dim) -> Dim:
    """1 where a != b, else 0."""
    return less(a, b) + less(b, a)


def broadcast(a: Dim, b: Dim) -> Dim:
    """The size that a and b broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    for this, other in ((a, b), (b, a)):
        # A table cut to min(n, 512) rows has one row only when n is 1.
        cut = _as_call(other, "min")
        if isinstance(this, int) or (this in cut and all(d == this or at_most(2, d) for d in cut)):
            return this
    return _unordered("broadcast", a, b)


@_remembered
def bounds(dim: Dim) -> tuple[int, int]:
    """Values that `dim` never goes below and above."""
    low = high = 0
    for factors, count in terms_of(dim).items():
        ends = [count, count]
        for factor in factors:
            corners = [end * bound for end in ends for bound in (factor.low, factor.high)]
            ends = [min(corners), max(corners)]
        low, high = low + ends[0], high + ends[1]
    return low, high


def _factor_bounds(function: str, operands: list[tuple[int, int]]) -> tuple[int, int]:
    if not function:
        return 0, MAX_SIZE
    lows, highs = zip(*operands)
    match function:
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "broadcast":
            return max(min(lows), 0), max(highs)
    if lows[1] == highs[1]:
        return lows[0] // lows[1], highs[0] // lows[1]
    reach = max(-lows[0], highs[0])
    return (0 if min(lows) >= 0 else -reach), reach


@_remembered
def at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b can be proved for every value of the symbols."""
    return a <= b if isinstance(a, int) and isinstance(b, int) else _never_negative(b - a, 3)


@_remembered
def _never_negative(dim: Dim, depth: int) -> bool:
    if bounds(dim)[0] >= 0:
        return True
    if depth == 0:
        return False
    # Replace one opaque factor by something that bounds it on the side that matters.
    for factors, count in terms_of(dim).items():
        if len(factors) != 1 or not factors[0].function:
            continue
        function, operands = factors[0].function, factors[0].operands
        rest = dim - Expr({factors: count})
        if function in ("min", "max"):
            enough = any if (function == "max") == (count > 0) else all
            if enough(_never_negative(rest + count * operand, depth - 1) for operand in operands):
                return True
        elif function == "floordiv" and isinstance(divisor := operands[1], int):
            numerator = operands[0] - (divisor - 1 if count > 0 else 0)
            if _never_negative(rest * divisor + count * numerator + divisor - 1, depth - 1):
                return True
    return False
