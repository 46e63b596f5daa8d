"""Compiles dimensions and guards to code that runs without Python."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray

from oxfuse._kernels.formulas import Formulas, Operation
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Expr, Factor, Shape
from oxfuse.graph.sizes import Guard, Sizes

_HALF = 2**63
_FUNCTIONS = {
    "floordiv": int(Operation.FLOOR_DIVIDE),
    "min": int(Operation.MINIMUM),
    "max": int(Operation.MAXIMUM),
    "broadcast": int(Operation.BROADCAST),
}
_RELATIONS = {
    "equals": int(Operation.EQUALS),
    "is at most": int(Operation.AT_MOST),
    "stretches to": int(Operation.STRETCHES_TO),
}
_MULTIPLY_ADD = int(Operation.MULTIPLY_ADD)


def formulas(
    entries: Sequence[Dim],
    check: Callable[[Sizes], None] | None = None,
    guards: Sequence[Guard] = (),
    volumes: Sequence[tuple[Shape, int]] = (),
) -> Formulas:
    """Code that computes the entries, as int64s that wrap.

    It calls `check`, which may raise, only where a number overflows, a guard fails, or one of `volumes` has
    more elements than the number beside it. There an empty axis counts as one element.
    """
    used = [
        *entries,
        *(dim for guard in guards for dim in guard),
        *(n for shape, _ in volumes for n in shape),
    ]
    symbols = sorted(dims.symbols(used))
    code = _Assembler(entries, symbols)
    for left, relation, right in guards:
        code.test(_RELATIONS[relation], code.place(left), code.place(right))
    for shape, most in volumes:
        sizes = [code.apply(_FUNCTIONS["max"], code.place(size), code.one) for size in shape]
        volume = reduce(partial(code.apply, _MULTIPLY_ADD), sizes)
        code.test(_RELATIONS["is at most"], volume, code.place(min(most, _HALF - 1)))
    return Formulas(
        symbols=symbols,
        entries=len(entries),
        blank=code.table,
        code=code.instructions,
        in_python=partial(_in_python, entries, check),
    )


def _in_python(
    entries: Sequence[Dim], check: Callable[[Sizes], None] | None, symbols: Mapping[str, int]
) -> NDArray[np.int64]:
    sizes = Sizes(symbols)
    if check:
        check(sizes)
    return np.array([_wrapped(sizes[dim]) for dim in entries], np.int64)


def _wrapped(number: int) -> int:
    """Only a stride that nothing follows can overflow, or an element of `sizes`, which wraps by rule 11."""
    return (number + _HALF) % (2 * _HALF) - _HALF


class _Assembler:
    """Gives each number a place in the table, and computes it once."""

    def __init__(self, entries: Sequence[Dim], symbols: Sequence[str]) -> None:
        self.table = [0 if isinstance(dim, Expr) else _wrapped(dim) for dim in entries] + [0] * len(symbols)
        self.instructions: list[tuple[int, int, int, int, int]] = []
        self._symbols = {name: k for k, name in enumerate(symbols, len(entries))}
        self._places: dict[Hashable, int] = {}
        self.zero, self.one = self.place(0), self.place(1)
        for k, dim in enumerate(entries):
            if isinstance(dim, Expr):
                self.instructions.append((_MULTIPLY_ADD, k, self.place(dim), self.one, self.zero))

    def place(self, dim: Dim) -> int:
        if dim not in self._places:
            self._places[dim] = self._polynomial(dim) if isinstance(dim, Expr) else self._number(dim)
        return self._places[dim]

    def apply(self, operation: int, a: int, b: int, c: int | None = None) -> int:
        c = self.zero if c is None else c
        if (key := (operation, a, b, c)) not in self._places:
            self._places[key] = result = len(self.table)
            self.table.append(0)
            self.instructions.append((operation, result, a, b, c))
        return self._places[key]

    def test(self, relation: int, a: int, b: int) -> None:
        self.instructions.append((relation, a, a, b, a))

    def _number(self, number: int) -> int:
        if not -_HALF <= number < _HALF:
            self.test(_RELATIONS["equals"], self.zero, self.one)  # So Python does it all.
        self.table.append(_wrapped(number))
        return len(self.table) - 1

    def _polynomial(self, dim: Expr) -> int:
        total = self.place(dim.terms.get((), 0))
        for factors, count in dim.terms.items():
            if factors:
                term = reduce(partial(self.apply, _MULTIPLY_ADD), map(self._factor, factors))
                plain = count == 1 and total == self.zero
                total = term if plain else self.apply(_MULTIPLY_ADD, term, self.place(count), total)
        return total

    def _factor(self, factor: Factor) -> int:
        if not factor.function:
            return self._symbols[factor.name]
        return reduce(partial(self.apply, _FUNCTIONS[factor.function]), map(self.place, factor.operands))
