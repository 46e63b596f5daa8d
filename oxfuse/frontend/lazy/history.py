"""The work that is waiting, and its structure apart from its data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple, Protocol
from weakref import ref

import numpy as np

from oxfuse.frontend.lazy.recipes import Recipe
from oxfuse.frontend.lazy.windows import Window
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import BOOL, Data, DType
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.spec import Spec

# A larger result may be a broadcast or a fused chain that was never meant to be stored.
MAX_KEPT_BYTES = 64 << 20
# Further offsets are fixed, since a view of views has all of theirs in one sum, which takes quadratic time.
MAX_SYMBOLIC_OFFSETS = 64


@dataclass(eq=False, slots=True, repr=False)
class Cell:
    """An array, or the call that will compute it and which of its results it is.

    Storing the array drops the history. It is one assignment, and threads that race to make it
    store the same bits, so there is no lock: a reader must only look at `source` once.
    """

    source: Data | tuple[Call, int]

    def may_be_kept(self) -> bool:
        """Whether it is waiting, and small enough to be stored though nobody asked for it."""
        if not isinstance(source := self.source, tuple):
            return False
        result = source[0].recipe.results[source[1]]
        return prod(result.shape) * result.dtype.itemsize <= MAX_KEPT_BYTES


class Offset(Cell):
    """Where a `Window` starts, as the length of an empty array."""

    __slots__ = ()

    def __init__(self, start: int) -> None:
        self.source = np.empty((start, 0), BOOL)


class _Holder(Protocol):
    _cell: Cell


@dataclass(eq=False, slots=True, repr=False)
class Call:
    recipe: Recipe | Window
    operands: tuple[Cell, ...]
    siblings: tuple[ref[_Holder], ...] = ()
    """The tensors of its results, if it has several."""
    gathered: bool = False
    """Whether it has been part of a graph."""


class Structure(NamedTuple):
    """All that decides a graph. Values are numbered from 0 as the steps make them; input i is `~i`."""

    inputs: tuple[tuple[tuple[int | str, ...], DType], ...]
    steps: tuple[tuple[Recipe | Window, tuple[int, ...]], ...]
    results: tuple[int, ...]

    def graph(self) -> Graph:
        builder = Builder(Limits())
        inputs = [builder.input(Spec(*kind, f"input{i}")) for i, kind in enumerate(self.inputs)]
        computed: list[Value] = []
        for recipe, reads in self.steps:
            computed += recipe.add_to(builder, [inputs[~n] if n < 0 else computed[n] for n in reads])
        names = [f"output{i}" for i in range(len(self.results))]
        return builder.finish([computed[n] for n in self.results], names)


def worth_keeping(cell: Cell) -> list[Cell]:
    """What a program that reads this cell would otherwise compute again and again.

    Those are the results that it still holds of calls with several, and the results of earlier reads'
    work that new work starts from, such as the state of a loop that prints its loss.
    """
    found: dict[Cell, None] = {}
    seen: set[Call] = set()
    stack = [cell]
    while stack:
        each = stack.pop()
        if not isinstance(source := each.source, tuple):
            continue
        call = source[0]
        if call.gathered:
            found[each] = None
        if call not in seen:
            seen.add(call)
            found.update({held._cell: None for sibling in call.siblings if (held := sibling()) is not None})
            stack += () if call.gathered else call.operands
    return [each for each in found if each.may_be_kept()]


def gather(cells: Sequence[Cell]) -> tuple[Structure, list[Data], list[Cell]]:
    """The work that the cells wait for, its inputs, and the cell for each of its results."""
    steps: list[tuple[Recipe | Window, tuple[int, ...]]] = []
    inputs: list[tuple[tuple[int | str, ...], DType]] = []
    feeds: list[Data] = []
    numbers: dict[Cell, int] = {}
    first_result: dict[Call, int] = {}
    count = offsets = 0

    wanted = [cell for cell in dict.fromkeys(cells) if isinstance(cell.source, tuple)]
    # Depth first, with a stack of our own: a cell stays on it until its operands have numbers.
    stack = wanted[::-1]
    while stack:
        cell = stack.pop()
        if cell in numbers:
            continue
        source = cell.source
        if not isinstance(source, tuple):
            numbers[cell] = ~len(feeds)
            symbolic = type(cell) is Offset and (offsets := offsets + 1) <= MAX_SYMBOLIC_OFFSETS
            inputs.append(((f"offset{offsets}", 0) if symbolic else source.shape, source.dtype))
            feeds.append(source)
            continue
        call, index = source
        if call not in first_result:
            if missing := [operand for operand in call.operands if operand not in numbers]:
                stack += (cell, *reversed(missing))
                continue
            steps.append((call.recipe, tuple([numbers[operand] for operand in call.operands])))
            first_result[call], call.gathered = count, True
            count += len(call.recipe.results)
        numbers[cell] = first_result[call] + index
    wanted = [cell for cell in wanted if numbers[cell] >= 0]  # Another thread may have filled some.
    return Structure(tuple(inputs), tuple(steps), tuple([numbers[cell] for cell in wanted])), feeds, wanted
