"""The work that is waiting, and its structure apart from its data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oxfuse.frontend.lazy.recipes import Recipe
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import Data, DType
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.spec import Spec


@dataclass(eq=False, slots=True, repr=False)
class Cell:
    """An array, or the call that will compute it and which of its results it is.

    Storing the array drops the history. It is one assignment, and threads that race to make it
    store the same bits, so there is no lock: a reader must only look at `source` once.
    """

    source: Data | tuple[Call, int]


@dataclass(eq=False, slots=True, repr=False)
class Call:
    recipe: Recipe
    operands: tuple[Cell, ...]


class Structure(NamedTuple):
    """All that decides a graph. Values are numbered from 0 as the steps make them; input i is `~i`."""

    inputs: tuple[tuple[tuple[int, ...], DType], ...]
    steps: tuple[tuple[Recipe, tuple[int, ...]], ...]
    results: tuple[int, ...]

    def graph(self) -> Graph:
        builder = Builder(Limits())
        inputs = [builder.input(Spec(*kind, f"input{i}")) for i, kind in enumerate(self.inputs)]
        computed: list[Value] = []
        for recipe, reads in self.steps:
            computed += recipe.add_to(builder, [inputs[~n] if n < 0 else computed[n] for n in reads])
        names = [f"output{i}" for i in range(len(self.results))]
        return builder.finish([computed[n] for n in self.results], names)


def gather(cells: Sequence[Cell]) -> tuple[Structure, list[Data], list[Cell]]:
    """The work that the cells wait for, its inputs, and the cell for each of its results."""
    steps: list[tuple[Recipe, tuple[int, ...]]] = []
    feeds: list[Data] = []
    numbers: dict[Cell, int] = {}
    first_result: dict[Call, int] = {}
    count = 0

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
            feeds.append(source)
            continue
        call, index = source
        if call not in first_result:
            if missing := [operand for operand in call.operands if operand not in numbers]:
                stack += (cell, *reversed(missing))
                continue
            steps.append((call.recipe, tuple([numbers[operand] for operand in call.operands])))
            first_result[call] = count
            count += len(call.recipe.results)
        numbers[cell] = first_result[call] + index
    wanted = [cell for cell in wanted if numbers[cell] >= 0]  # Another thread may have filled some.
    inputs = tuple([(data.shape, data.dtype) for data in feeds])
    return Structure(inputs, tuple(steps), tuple([numbers[cell] for cell in wanted])), feeds, wanted
