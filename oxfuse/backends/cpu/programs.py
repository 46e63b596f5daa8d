"""Compiles a fused group's nodes into instructions over a few registers."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from oxfuse._kernels.program import Program
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import DType
from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.plan.groups import Group

# Rough cycles for an element, which decide only how many threads a step wakes.
_CYCLES = dict.fromkeys(FUNCTIONS, 2.5) | {"divide": 0.5, "sqrt": 0.5, "remainder": 10}
_CHEAP = 0.2


# _kernels/program.pxd explains these two, and has the same numbers.
class Storage(IntEnum):
    MEMORY, REGISTER, COLUMN, TILE = range(4)


class Reach(IntEnum):
    ELEMENTS, ROWS, REDUCTION = range(3)


class Place(NamedTuple):
    kind: Storage
    number: int
    dtype: DType


class Instruction(NamedTuple):
    op: str
    reach: Reach
    result: Place
    operands: tuple[Place, ...]


class Strides(NamedTuple):
    """Of a value in memory, along the rows and the columns of a block."""

    row: Dim
    col: Dim


def compile_program(
    group: Group,
    memory: Mapping[Value, Strides],
    isa: str,
    to_tile: bool = False,
    rest: tuple[Value, Sequence[Node]] | None = None,
) -> Program:
    """`memory` has what the group reads and writes, in the order of the step's operands.

    With `to_tile`, the last node's result takes the place of the product that the group started from.
    If some nodes have been applied to that product already, `rest` is their result and the other nodes.
    """
    tile, nodes = rest or (group.source.output if group.source else None, group.nodes)
    writer = _Writer(group, memory, tile)
    for node in nodes:
        writer.compute(node, to_tile and node is nodes[-1])
    instructions, registers = _share_registers(writer.instructions)
    cycles = sum(_CYCLES.get(op, _CHEAP) for op, reach, _, _ in instructions if reach != Reach.ROWS)
    return Program(isa, instructions, registers, cycles)


class _Writer:
    """Writes instructions, giving each result a register of its own."""

    def __init__(self, group: Group, memory: Mapping[Value, Strides], tile: Value | None) -> None:
        self.instructions: list[Instruction] = []
        self._group, self._strides = group, memory
        self._memory = {value: Place(Storage.MEMORY, i, value.dtype) for i, value in enumerate(memory)}
        self._places: dict[Value, Place] = {}
        self._loaded: dict[tuple[Value, Reach], Place] = {}
        if tile is not None:
            self._keep(tile, Place(Storage.TILE, 0, tile.dtype), Reach.ELEMENTS)

    def compute(self, node: Node, to_tile: bool) -> None:
        value = node.output
        per_row = value.shape != self._group.domain
        kind = Kind.ELEMENTWISE if node.op == "copy" else kind_of(node)
        reach = Reach.ROWS if per_row else Reach.ELEMENTS
        if node.op == "copy":
            self._keep(value, self._memory[node.inputs[0]], reach)
            return
        reads = reach if kind is Kind.ELEMENTWISE else Reach.ELEMENTS
        operands = tuple(self._read(x, reads, stretches=kind is Kind.ELEMENTWISE) for x in node.inputs)
        if to_tile:
            result = Place(Storage.TILE, 0, value.dtype)
        elif value in self._memory and not per_row and self._strides[value].col == 1:
            result = self._memory[value]
        else:
            result = self._register(value.dtype, reach)
        covers = Reach.REDUCTION if kind is Kind.REDUCTION else reach
        self.instructions.append(Instruction(node.op, covers, result, operands))
        self._keep(value, result, reach)

    def _keep(self, value: Value, place: Place, reach: Reach) -> None:
        self._places[value] = place
        if self._memory.get(value, place) != place:
            self.instructions.append(Instruction("copy", reach, self._memory[value], (place,)))

    def _read(self, value: Value, reach: Reach, stretches: bool) -> Place:
        """A loop steps through an operand one item at a time, or, if it `stretches`, not at all."""
        if value in self._places:
            return self._places[value]
        strides = self._strides[value]
        low, high = dims.bounds(strides.row if reach == Reach.ROWS else strides.col)
        if high <= 1 and low >= (0 if stretches else 1):
            return self._memory[value]
        if (value, reach) not in self._loaded:
            register = self._loaded[value, reach] = self._register(value.dtype, reach)
            self.instructions.append(Instruction("copy", reach, register, (self._memory[value],)))
        return self._loaded[value, reach]

    def _register(self, dtype: DType, reach: Reach) -> Place:
        return Place(
            Storage.COLUMN if reach == Reach.ROWS else Storage.REGISTER, len(self.instructions), dtype
        )


def _share_registers(instructions: list[Instruction]) -> tuple[list[Instruction], int]:
    """Renumber the registers so that each is used again once its last reader is done."""
    registers = (Storage.REGISTER, Storage.COLUMN)
    last_read = {place: i for i, instruction in enumerate(instructions) for place in instruction.operands}
    renamed: dict[Place, Place] = {}
    free: list[int] = []
    count = 0
    shared = []
    for i, (op, reach, result, operands) in enumerate(instructions):
        dying = [x for x in dict.fromkeys(operands) if x.kind in registers and last_read[x] == i]
        # A result may overwrite an operand only if their elements coincide.
        alike = [x for x in dying if (x.kind, x.dtype.itemsize) == (result.kind, result.dtype.itemsize)]
        if result.kind in registers:
            if alike and reach != Reach.REDUCTION:
                dying.remove(alike[0])
                number = renamed[alike[0]].number
            elif free:
                number = free.pop()
            else:
                number, count = count, count + 1
            renamed[result] = result._replace(number=number)
        free += [renamed[x].number for x in dying]
        shared.append(
            Instruction(op, reach, renamed.get(result, result), tuple(renamed.get(x, x) for x in operands))
        )
    return shared, count
