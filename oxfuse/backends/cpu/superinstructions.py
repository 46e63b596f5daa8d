"""Joins consecutive elementwise instructions of one width into superinstructions.

A loop stores each result, and stores bound its speed. A superinstruction takes eight vectors through all of
its micro-ops, and stores only what the next one does not use up. The instructions stay in the bytecode, for
tiles that do not fall into whole bursts of that many elements.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from oxfuse._kernels.elementwise import Logic
from oxfuse._kernels.fused import Bank, Reach
from oxfuse._kernels.loops import Copy, VectorLoop
from oxfuse._kernels.superinstructions import BLOCKS, TEMPORARIES, MicroProgram, micro_ops
from oxfuse.backends.cpu.instructions import REGISTERS, Instruction, Location, Shortcut
from oxfuse.graph.dtypes import BOOL

_codes = cache(micro_ops)


class _Form(NamedTuple):
    """An instruction as a micro-op."""

    code: int
    width: int | None
    """Logic takes masks of either width."""


def shortcuts(instructions: Sequence[Instruction], isa: str) -> list[Shortcut]:
    forms = [_form(each, _codes(isa)) for each in instructions]
    found, readers = [], None
    for first, stop, width in _spans(forms):
        readers = readers or _readers(instructions)
        # Ending sooner is the usual cure for a clash of tiles.
        for end in range(stop, max(stop - 3, first + 1), -1):
            if made := _Assembler(instructions, readers, isa).assemble(forms, first, end, width):
                found.append(made)
                break
    return found


def _form(instruction: Instruction, codes: dict[str, int]) -> _Form | None:
    loop, reach, result, operands = instruction
    if reach != Reach.ELEMENTS:
        return None
    if isinstance(loop, Logic):
        code = codes.get(f"integer_{loop.name}")
        return _Form(code, None) if code and loop.name.startswith("bitwise") else None
    # Any other copy may have strides, or be of booleans.
    moves = isinstance(loop, Copy) and result.bank == operands[0].bank == Bank.REGISTER
    code = codes.get(loop.name if isinstance(loop, VectorLoop) else "move" if moves else "")
    width = max(result.dtype.itemsize, operands[-1].dtype.itemsize)
    return _Form(code, width) if code and width >= 4 else None


def _spans(forms: Sequence[_Form | None]) -> Iterator[tuple[int, int, int]]:
    """The start, the end and the width of each longest series of micro-ops."""
    first, width = 0, None
    for i, form in enumerate([*forms, None]):
        if form and (width is None or form.width in (width, None)):
            width = width or form.width
            continue
        if width and i - first > 1:
            yield first, i, width
        first, width = (i, form.width) if form else (i + 1, None)


def _readers(instructions: Sequence[Instruction]) -> dict[int, list[int]]:
    """For each instruction, those that read its result, once for each operand."""
    readers: dict[int, list[int]] = defaultdict(list)
    writer: dict[Location, int] = {}
    for i, instruction in enumerate(instructions):
        for x in instruction.operands:
            if x in writer:
                readers[writer[x]].append(i)
        writer[instruction.result] = i
    return readers


class _Assembler:
    def __init__(self, instructions: Sequence[Instruction], readers: dict[int, list[int]], isa: str) -> None:
        self._instructions, self._readers, self._isa, self._codes = instructions, readers, isa, _codes(isa)
        self._code: list[int] = []
        self._tiles: dict[Location, int] = {}
        self._temporaries: dict[object, int] = {}
        self._slots: dict[Location, int] = {}
        """Where the value of a location lies now, if it is not in its own tile."""

    def assemble(self, forms: Sequence[_Form | None], first: int, stop: int, width: int) -> Shortcut | None:
        held = None
        for i in range(first, stop):
            (_, _, result, operands), form = self._instructions[i], forms[i]
            assert form is not None
            for x in operands:
                if x.dtype == BOOL and x != held and x not in self._slots:
                    held = self._load_booleans(x, held)
            position = operands.index(held) if held in operands else 0
            if held not in operands:
                self._emit(self._codes["load"], self._slot(operands[0]))
            self._emit(
                form.code + position, *(self._slot(x) for k, x in enumerate(operands) if k != position)
            )
            self._keep(i, stop)
            held = result
        # Bursts go one after another, so a register must not be read in one layout and written in another.
        layouts = {(x.number, x.bank, x.dtype.itemsize) for x in self._tiles if x.bank in REGISTERS}
        clash = len(layouts) > len({number for number, _, _ in layouts})
        if clash or len(self._tiles) > BLOCKS or len(self._temporaries) > TEMPORARIES:
            return None
        made = MicroProgram(self._isa, width, self._code, [x.dtype.itemsize for x in self._tiles])
        return Shortcut(made, tuple(self._tiles), first, stop - first)

    def _load_booleans(self, x: Location, held: Location | None) -> Location:
        if held is not None and held not in self._slots:
            self._set_aside(held)
        self._emit(self._codes["load_booleans"], self._tile(x))
        self._set_aside(x)
        return x

    def _keep(self, i: int, stop: int) -> None:
        """Store an instruction's result, unless only the next micro-op needs it."""
        result, readers = self._instructions[i].result, self._readers[i]
        self._slots.pop(result, None)
        outlives = result.bank != Bank.REGISTER or any(reader >= stop for reader in readers[-1:])
        if outlives:
            self._emit(self._codes["store_booleans" if result.dtype == BOOL else "store"], self._tile(result))
        inside = [reader for reader in readers if reader < stop]
        if inside not in ([], [i + 1]) and (result.dtype == BOOL or not outlives):
            self._set_aside(result)

    def _set_aside(self, x: Location) -> None:
        key = x.number if x.bank in REGISTERS else x
        self._slots[x] = self._temporaries.setdefault(key, len(self._temporaries))
        self._emit(self._codes["store"], self._slots[x])

    def _slot(self, x: Location) -> int:
        return self._slots[x] if x in self._slots else self._tile(x)

    def _tile(self, x: Location) -> int:
        return TEMPORARIES + self._tiles.setdefault(x, len(self._tiles))

    def _emit(self, code: int, a: int = 0, b: int = 0) -> None:
        self._code += code, a, b
