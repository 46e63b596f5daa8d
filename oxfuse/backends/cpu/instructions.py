"""What bytecode is made of."""

from typing import NamedTuple

from oxfuse._kernels.fused import Bank, Reach
from oxfuse._kernels.loops import Loop
from oxfuse._kernels.superinstructions import Superinstruction
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Value

REGISTERS = (Bank.REGISTER, Bank.COLUMN)
"""These banks share their memory, by number."""


class Location(NamedTuple):
    bank: Bank
    number: int
    dtype: DType


class Instruction(NamedTuple):
    loop: Loop
    reach: Reach
    result: Location
    operands: tuple[Location, ...]


class Chain(NamedTuple):
    """One loop for some nodes. Its operands are the tiles, which fill the domain, and then the numbers.

    Those may be repeated along a row.
    """

    loop: Loop
    result: Value
    tiles: tuple[Value, ...]
    numbers: tuple[Value, ...] = ()
    cycles: float = 0
    """For each element, if it costs more than an addition."""


class Shortcut(NamedTuple):
    """A superinstruction on some tiles, which can stand for `length` instructions."""

    superinstruction: Superinstruction
    tiles: tuple[Location, ...]
    first: int
    length: int
