"""Compiles a fused program into instructions over a few registers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from oxfuse._kernels.functions import PowerEstimate
from oxfuse._kernels.fused import Bank, Bytecode, Reach
from oxfuse._kernels.gather import Count
from oxfuse.backends.cpu.chains import with_chains
from oxfuse.backends.cpu.instructions import REGISTERS, Chain, Instruction, Location, Shortcut
from oxfuse.backends.cpu.loops import computed_in, copy_loop, loops_for
from oxfuse.backends.cpu.powers import Power, find_powers
from oxfuse.backends.cpu.superinstructions import shortcuts
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import WIDE_FLOATS, DType
from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.plan.nests import Nest
from oxfuse.plan.steps import FusedProgram

# Rough cycles for an element, which decide only how many threads a step wakes.
_CYCLES = dict.fromkeys(FUNCTIONS, 2.5) | {"divide": 0.5, "sqrt": 0.5, "remainder": 10}
_CHEAP = 0.2


class InMemory(NamedTuple):
    """An operand's number among the program's, and its strides along the rows and columns of a tile."""

    number: int
    row: Dim
    col: Dim


class Operands(NamedTuple):
    loads: Mapping[Value, InMemory]
    stores: Mapping[Value, InMemory]


def in_memory(program: FusedProgram, nest: Nest, first: int = 0) -> Operands:
    """The program's operands are the nest's from number `first` on."""
    strides = zip(nest.rows.strides[first:], nest.cols.strides[first:])
    operands = [InMemory(number, row, col) for number, (row, col) in enumerate(strides)]
    return Operands(
        dict(zip(program.loads, operands)), dict(zip(program.stores, operands[len(program.loads) :]))
    )


def compile_bytecode(
    program: FusedProgram,
    memory: Operands,
    isa: str,
    sums: Value | None = None,
    in_place: bool = False,
    numbers: Value | None = None,
) -> Bytecode:
    """`sums` is the value that a GEMM has just computed. With `in_place`, the last result replaces it.

    The load `numbers` is 0, 1, 2 and so on, which are made and not read.
    """
    writer = _Writer(program, memory, isa)
    if numbers is not None:
        writer.count(numbers)
    if sums is not None:
        writer.keep(sums, Location(Bank.ACCUMULATORS, 0, sums.dtype), Reach.ELEMENTS)
    for value in memory.stores.keys() & memory.loads.keys():
        writer.keep(value, _location(value, memory.loads), Reach.ELEMENTS)
    for each in with_chains(program, isa):
        if isinstance(each, Chain):
            writer.run(each, in_place and each.result is program.nodes[-1].output)
        else:
            writer.compute(each, in_place and each is program.nodes[-1])
    instructions, registers = _share_registers(writer.instructions)
    estimates = [made for power in find_powers(program) if (made := writer.estimate(power, instructions))]
    return Bytecode(instructions, registers, writer.cycles, [*shortcuts(instructions, isa), *estimates])


def _location(value: Value, operands: Mapping[Value, InMemory]) -> Location:
    return Location(Bank.MEMORY, operands[value].number, value.dtype)


class _Writer:
    """Writes instructions, giving each result a register of its own."""

    def __init__(self, program: FusedProgram, memory: Operands, isa: str) -> None:
        self.instructions: list[Instruction] = []
        self.cycles = 0.0
        self._domain, self._memory, self._isa = program.domain, memory, isa
        self._computed: dict[Value, Location] = {}
        self._loaded: dict[tuple[Value, Reach], Location] = {}
        self._extremes: dict[tuple[str, Value], Location] = {}
        """Of each row. An arg-max or arg-min then has only to find one."""

    def compute(self, node: Node, in_place: bool) -> None:
        value, kind = node.output, kind_of(node)
        reach = Reach.ELEMENTS if value.shape == self._domain else Reach.ROWS
        elementwise = kind is Kind.ELEMENTWISE
        operands = [self._read(x, reach if elementwise else Reach.ELEMENTS, elementwise) for x in node.inputs]
        for i, x in enumerate(operands):
            if (dtype := computed_in(node.op, x.dtype)) != x.dtype:
                operands[i] = self._apply("cast", [x], dtype, reach)
        result = self._destination(value, reach, in_place)
        covers, op = Reach.REDUCTION if kind is Kind.REDUCTION else reach, node.op
        if op in ("argmax", "argmin") and (extreme := self._extremes.get((op[3:], node.inputs[0]))):
            op, operands = "find", [*operands, extreme]
        self.keep(value, self._apply(op, operands, value.dtype, reach, covers, result), reach)
        if op in ("max", "min") and value.dtype in WIDE_FLOATS and reach == Reach.ROWS:
            self._extremes[op, node.inputs[0]] = self._computed[value]

    def run(self, chain: Chain, in_place: bool) -> None:
        reach, value = Reach.ELEMENTS, chain.result
        operands = (
            *(self._read(x, reach, stretches=False) for x in chain.tiles),
            *(self._read(x, reach, stretches=True) for x in chain.numbers),
        )
        result = self._destination(value, reach, in_place) or self._register(value.dtype, reach)
        self._add(Instruction(chain.loop, reach, result, operands), chain.cycles or _CHEAP)
        self.keep(value, result, reach)

    def count(self, value: Value) -> None:
        result, place = self._register(value.dtype, Reach.ELEMENTS), _location(value, self._memory.loads)
        self._add(Instruction(Count([value.dtype], value.dtype), Reach.ELEMENTS, result, (place,)), _CHEAP)
        self.keep(value, result, Reach.ELEMENTS)

    def estimate(self, power: Power, shared: Sequence[Instruction]) -> Shortcut | None:
        """`shared` are the instructions once they share registers."""
        results = [each.result for each in self.instructions]
        first, last = (results.index(self._computed[value]) for value in (power.widened, power.result))
        exponent = self._read(power.exponent, Reach.ELEMENTS, stretches=True)
        if exponent in results[first:]:  # It is copied in only on the way.
            return None
        i = next(i for i in range(first, last) if exponent in self.instructions[i].operands)
        exponent = shared[i].operands[self.instructions[i].operands.index(exponent)]
        tiles = shared[first].operands[0], exponent, shared[last].result
        return Shortcut(PowerEstimate(self._isa), tiles, first, last + 1 - first)

    def _destination(self, value: Value, reach: Reach, in_place: bool) -> Location | None:
        """Where a loop can write a value without a register."""
        stores = self._memory.stores
        if in_place:
            return Location(Bank.ACCUMULATORS, 0, value.dtype)
        direct = value in stores and reach == Reach.ELEMENTS and stores[value].col == 1
        return _location(value, stores) if direct else None

    def keep(self, value: Value, location: Location, reach: Reach) -> None:
        self._computed[value] = location
        if value in self._memory.stores and (target := _location(value, self._memory.stores)) != location:
            self._copy(location, target, reach)

    def _apply(
        self,
        op: str,
        operands: list[Location],
        dtype: DType,
        reach: Reach,
        covers: Reach | None = None,
        result: Location | None = None,
    ) -> Location:
        """`reach` is that of the result, and `covers` that of the loop where it differs."""
        covers = reach if covers is None else covers
        stages = loops_for(op, tuple(x.dtype for x in operands), dtype, self._isa)
        for stage in stages:
            target = result if result and stage is stages[-1] else self._register(stage.dtype, reach)
            self._add(Instruction(stage.loop, covers, target, tuple(operands)), _CYCLES.get(op, _CHEAP))
            operands = [target]
        return operands[0]

    def _read(self, value: Value, reach: Reach, stretches: bool) -> Location:
        """A loop steps through an operand one item at a time, or, if it `stretches`, not at all."""
        if value in self._computed:
            return self._computed[value]
        source, strides = _location(value, self._memory.loads), self._memory.loads[value]
        low, high = dims.bounds(strides.row if reach == Reach.ROWS else strides.col)
        if high <= 1 and low >= (0 if stretches else 1):
            return source
        if (value, reach) not in self._loaded:
            self._loaded[value, reach] = self._register(value.dtype, reach)
            self._copy(source, self._loaded[value, reach], reach)
        return self._loaded[value, reach]

    def _copy(self, source: Location, target: Location, reach: Reach) -> None:
        self._add(Instruction(copy_loop(source.dtype, self._isa), reach, target, (source,)), _CHEAP)

    def _add(self, instruction: Instruction, cycles: float) -> None:
        self.instructions.append(instruction)
        self.cycles += 0 if instruction.reach == Reach.ROWS else cycles

    def _register(self, dtype: DType, reach: Reach) -> Location:
        bank = Bank.COLUMN if reach == Reach.ROWS else Bank.REGISTER
        return Location(bank, len(self.instructions), dtype)


def _share_registers(instructions: list[Instruction]) -> tuple[list[Instruction], int]:
    """Renumber the registers so that each is used again once its last reader is done."""
    last_read = {x: i for i, instruction in enumerate(instructions) for x in instruction.operands}
    renamed: dict[Location, Location] = {}
    free: list[int] = []
    count = 0
    shared = []
    for i, (loop, reach, result, operands) in enumerate(instructions):
        dying = [x for x in dict.fromkeys(operands) if x.bank in REGISTERS and last_read[x] == i]
        # A result may overwrite an operand only if their elements coincide.
        alike = [x for x in dying if (x.bank, x.dtype.itemsize) == (result.bank, result.dtype.itemsize)]
        if result.bank in REGISTERS:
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
            Instruction(loop, reach, renamed.get(result, result), tuple(renamed.get(x, x) for x in operands))
        )
    return shared, count
