"""A kernel: what each lane of each group does. Every instruction is one statement of a language like C.

The instructions, beside the elementwise primitives:

    constant                  its attribute, a NumPy scalar
    lane, group, groups       the lane's index in its group, the group's in the grid, and the grid's size
    load buffer index [mask]  an element; zero, with no access, where the mask is false
    store buffer index x
    accumulator x             a variable of each lane, which starts as x
    get accumulator
    set accumulator x
    range start stop step     runs its body for each value of its result; the step is positive
    if condition              runs its body
    barrier                   orders the group's accesses before it against those after it
    reduce x                  the primitive that its attribute names, over the group's lanes; all get it
    scan x                    likewise, each lane getting its own running result
    shuffle x lane            the x of another lane of the group

All lanes of a group must reach the last four together. Only a barrier orders memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import DType


class Storage(Enum):
    SCALAR = "scalar"
    ACCUMULATOR = "accumulator"
    GLOBAL = "global"
    LOCAL = "local"


@dataclass(frozen=True, eq=False, slots=True)
class Variable:
    """Compared by identity. It has no name, so generated code can only number it."""

    storage: Storage
    dtype: DType


@dataclass(frozen=True, eq=False, slots=True)
class Instruction:
    op: str
    result: Variable | None
    operands: tuple[Variable, ...]
    attribute: Any = None
    """A constant's value, the type that a cast or bitcast gives, or the primitive of a reduce or scan."""
    body: tuple[Instruction, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Kernel:
    """An immutable, verified kernel for groups of `lanes` lanes. `str` gives its text."""

    name: str
    lanes: int
    parameters: Mapping[Variable, str]
    """The buffers and scalars that a launch is given, in order, with names for messages."""
    extents: Mapping[Variable, Dim]
    """Further scalar arguments, which a launch works out from the sizes of symbols."""
    locals: Mapping[Variable, int]
    """The buffers that each group has to itself, with their lengths."""
    body: tuple[Instruction, ...]
    groups: Dim = 1
    """The grid of a launch that asks for no other."""

    def operands_of(self, op: str) -> set[Variable]:
        """The buffers that "load" or "store" touches."""
        return {instruction.operands[0] for instruction in walk(self.body) if instruction.op == op}

    def __repr__(self) -> str:
        return f"<Kernel {self.name!r}: {self.lanes} lanes, {len(list(walk(self.body)))} instructions>"

    def __str__(self) -> str:
        from oxfuse.kernel.text import Listing

        return str(Listing(self))


def walk(body: Sequence[Instruction]) -> Iterator[Instruction]:
    """Every instruction, in the order of the text."""
    for instruction in body:
        yield instruction
        yield from walk(instruction.body)
