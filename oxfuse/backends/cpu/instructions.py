"""What bytecode is made of."""

from typing import NamedTuple

from oxfuse._kernels.fused import Bank, Reach
from oxfuse._kernels.loops import Loop
from oxfuse._kernels.superinstructions import Superinstruction
from oxfuse.graph.dtypes import DType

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


class Shortcut(NamedTuple):
    """A superinstruction on some tiles, which can stand for `length` instructions."""

    superinstruction: Superinstruction
    tiles: tuple[Location, ...]
    first: int
    length: int
