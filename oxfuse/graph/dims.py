"""Symbolic dimensions: canonical polynomials over symbols, which stand for sizes (never negative).

Floor division, minimum, maximum and broadcast are opaque factors. A polynomial with no
factor is always a plain int, so a static shape is a tuple of ints.
"""

from __future__ import annotations

import hashlib
import json
import math
import operator
import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce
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
# Beyond this depth, degree or number of terms, a model's reader gives a size a name of its own.
_MAX_SIMPLE = 24
# A model asks the same few questions about sizes in every layer.
_remembered = lru_cache(maxsize=4096, typed=True)


class Factor(str):
    """A symbol (with a `name`), or an opaque `function` of `operands`.

    It is the text that identifies it, so that factors are compared and hashed without running any Python.
    """

    __slots__ = ("degree", "depth", "function", "high", "low", "name", "operands", "samples", "symbols")

    def __new__(cls, name: str = "", function: str = "", operands: tuple[Dim, ...] = ()) -> Factor:
        if not function:
            return super().__new__(cls, name if name.isidentifier() else json.dumps(name))
        text = f"{function}({', '.join(map(str, operands))})"
        if len(text) > _MAX_TEXT_LENGTH:
            text = f"{function}(#{hashlib.sha256(text.encode()).hexdigest()[:24]})"
        return super().__new__(cls, text)

    def __init__(self, name: str = "", function: str = "", operands: tuple[Dim, ...] = ()) -> None:
        self.name, self.function, self.operands = name, function, operands
        self.symbols: frozenset[str] = symbols(operands) if function else frozenset([name])
        inner = [operand for operand in operands if isinstance(operand, Expr)]
        self.degree: int = max([operand.degree for operand in inner], default=1)
        self.depth: int = 1 + max([operand.depth for operand in inner], default=0)
        _check_intricacy(self.depth <= _MAX_DEPTH)
        self.low, self.high = _factor_bounds(function, list(map(bounds, operands)))
        if function:
            values = [evaluate(function, numbers) for numbers in zip(*map(_samples, operands))]
        else:
            scatter = zlib.crc32(self.encode(errors="replace"))
            values = [0, 2 + scatter % 29, 2**20 + scatter % 2**20]
        self.samples: list[int] = [min(max(value, self.low), self.high) for value in values]
        """Its values for a few values of the symbols. Most false claims fail for one of them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Factor, (self.name, self.function, self.operands)


Terms: TypeAlias = dict[tuple[Factor, ...], int]


class Expr:
    """A dimension that depends on symbols. `==` compares form, not value.

    Each form exists once, so shapes are compared and hashed without running any Python.
    """

    __slots__ = ("__weakref__", "degree", "depth", "factor", "symbols", "terms", "text")
    degree: int
    depth: int
    factor: Factor | None
    """The factor that this expression consists of, if it is nothing more."""
    symbols: frozenset[str]
    terms: Terms
    text: str

    def __new__(cls, terms: Terms) -> Expr:
        if len(terms) > 1:
            terms = dict(sorted(terms.items(), key=lambda term: (-len(term[0]), term[0])))
        parts = [
            "*".join(factors if count == 1 and factors else (str(count), *factors))
            for factors, count in terms.items()
        ]
        text = parts[0] + "".join(
            [f" - {part[1:]}" if part[0] == "-" else f" + {part}" for part in parts[1:]]
        )
        if (known := _forms.get(text)) is not None:
            return known
        self = super().__new__(cls)
        self.terms, self.text, self.factor, self.symbols = terms, text, None, NO_SYMBOLS
        self.degree = self.depth = 0
        for factors in terms:
            degree = 0
            for factor in factors:
                self.symbols |= factor.symbols
                self.depth, degree = max(self.depth, factor.depth), degree + factor.degree
                if factor == text:
                    self.factor = factor
            self.degree = max(self.degree, degree)
        with _forms_lock:
            return _forms.setdefault(text, self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)

    def __repr__(self) -> str:
        return self.text

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, _DIM) else self._fraction(other)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, _DIM) else self._fraction(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return _subtract(self, other) if isinstance(other, _DIM) else self._fraction(other)

    def __rsub__(self, other: Dim) -> Dim:
        return _subtract(other, self) if isinstance(other, _DIM) else self._fraction(other)

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if isinstance(other, _DIM) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other if isinstance(other, _DIM) else NotImplemented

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

_DIM = int, Expr

NO_SYMBOLS = frozenset[str]()
_forms: WeakValueDictionary[str, Expr] = WeakValueDictionary()
_forms_lock = RLock()
# A child must not inherit the lock from a thread that it does not have.
os.register_at_fork(
    before=_forms_lock.acquire, after_in_parent=_forms_lock.release, after_in_child=_forms_lock.release
)


@_remembered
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
    return _product(*dims)


@_remembered
def _product(*dims: Dim) -> Dim:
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


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """With these dimensions in place of those symbols."""
    if not isinstance(dim, Expr) or dim.symbols.isdisjoint(values):
        return dim

    def factor(old: Factor) -> Dim:
        if not old.function:
            return values.get(old.name, symbol(old.name))
        function = {"min": minimum, "max": maximum, "broadcast": broadcast}.get(old.function, _floor_divide)
        return reduce(function, [substitute(operand, values) for operand in old.operands])

    return total([product(map(factor, factors)) * count for factors, count in dim.terms.items()])


def is_intricate(dim: Dim) -> bool:
    """Whether reasoning about it would cost more than to take it as a new symbol."""
    return type(dim) is Expr and max(dim.depth, dim.degree, len(dim.terms)) > _MAX_SIMPLE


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
def _subtract(a: Dim, b: Dim) -> Dim:
    terms = dict(terms_of(a))
    for factors, count in terms_of(b).items():
        terms[factors] = terms.get(factors, 0) - count
    return _from_terms(terms)


@_remembered
def _multiply(a: Expr, b: Dim) -> Dim:
    if isinstance(b, int):
        return Expr({factors: count * b for factors, count in a.terms.items()}) if b else 0
    counts, degree = (len(a.terms), len(b.terms)), a.degree + b.degree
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


@_remembered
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
        # A size is never negative, so a clamp at 0 changes nothing.
        if set(_as_call(other, "max")) == {this, 0}:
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


def evaluate(function: str, operands: Sequence[int]) -> int:
    """The value of an opaque factor."""
    match function:
        case "min":
            return min(operands)
        case "max":
            return max(operands)
        case "broadcast":
            return next((size for size in operands if size != 1), 1)
    return operands[0] // operands[1] if operands[1] else 0


@_remembered
def _samples(dim: Dim) -> tuple[int, int, int]:
    first = second = third = 0
    for factors, count in terms_of(dim).items():
        a = b = c = count
        for factor in factors:
            x, y, z = factor.samples
            a, b, c = a * x, b * y, c * z
        first, second, third = first + a, second + b, third + c
    return first, second, third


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
    if isinstance(a, int) and isinstance(b, int):
        return a <= b
    return all(map(operator.le, _samples(a), _samples(b))) and _never_negative(b - a, 3)


@_remembered
def _never_negative(dim: Dim, depth: int) -> bool:
    if bounds(dim)[0] >= 0:
        return True
    if depth == 0 or min(_samples(dim)) < 0:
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
