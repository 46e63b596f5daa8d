"""A graph that is cut into segments, as data. The driver can walk it, and a backend may run it in one call.

Each routine numbers its own values, arguments first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from oxfuse.backends.executable import Donated, Executable, Seed
from oxfuse.backends.profile import Label
from oxfuse.errors import ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import Data, DType
from oxfuse.graph.feeds import Signature
from oxfuse.graph.model import Node, Origin
from oxfuse.graph.sizes import Sizes

# Runs one node from Python. Its results may be views of its operands.
Action: TypeAlias = Callable[[Sequence[Data], Sizes, Seed], list[Data]]
# A routine that runs in one call. Its results may share memory with its arguments and with each other.
Linked: TypeAlias = Callable[[Sequence[Data], Sizes, Seed, Donated], list[Data]]


class Branch(NamedTuple):
    """It reads the condition, and then the arguments of either body."""

    then: Routine
    otherwise: Routine


class Loop(NamedTuple):
    """It reads the count, the condition, the carries and the captures, and writes the carries and the stacks.

    The body takes the iteration's number, the carries and the captures. It gives the next condition, the next
    carries, and a row for each stack.
    """

    body: Routine
    carries: int
    may_stop: bool
    """Whether the body can end the loop before the count."""
    no_rows: Action
    """Makes the stacks of a loop that never ran."""
    node: Node | None
    """The loop itself, if the backend may run it in another way than by its body's routine."""


class Measure:
    """It turns an int64 into the carrier of a new symbol."""


Work: TypeAlias = Executable | Branch | Loop | Measure | Label | None


@dataclass(frozen=True, slots=True)
class Call:
    """One segment."""

    action: Callable[..., list[Data]]
    """Runs it from Python, given its operands, the sizes and the seed."""
    work: Work
    """What the action does, unless only Python can. Then it may have a label, for a profile."""
    origin: Origin
    reads: tuple[int, ...]
    carried: Shape
    """The symbols whose carriers follow the operands."""
    needs: tuple[str, ...]
    """All the symbols that must be known."""
    writes: tuple[int, ...]
    new_symbols: tuple[str, ...]
    frees: tuple[int, ...]
    """The values, other than constants, that nothing reads afterwards."""


@dataclass(frozen=True)
class Routine:
    signature: Signature
    types: Sequence[tuple[DType, Shape]]
    """Of each value."""
    arguments: int
    constants: Mapping[int, Data]
    calls: Sequence[Call]
    results: Sequence[int]
    settled: int
    """The calls before this one may find that the run must start over, so they overwrite no argument."""


def carriers(needed: Shape, sizes: Sizes) -> list[Data]:
    return [np.empty((sizes[symbol], 0), bool) for symbol in needed]


def check_stackable(shapes: Iterable[tuple[int, ...]]) -> None:
    if len(distinct := set(shapes)) > 1:
        raise ShapeRule(
            f"cannot stack results of the shapes {' and '.join(map(dims.show, sorted(distinct)))}"
        )
