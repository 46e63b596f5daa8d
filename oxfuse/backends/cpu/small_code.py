"""Writes the instructions of _kernels/small_loops.pyx.

An array is the byte offset of each of its elements, so views and joins cost a run nothing.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeAlias

import numpy as np

from oxfuse._kernels.loops import Loop
from oxfuse._kernels.small_loops import FUNCTIONS, OPCODES, Callee, LoopCall
from oxfuse.backends.cpu.loops import copy_loop, loops_for
from oxfuse.graph.dtypes import BOOL, FLOAT64, INT64, INTEGERS, SIGNED, WIDE_FLOATS, Data, DType

# A vector loop costs about as much as this many instructions, or twice as many with a copy before it.
_MAX_SCALARS = 5
_FIELDS = 7
_Tile: TypeAlias = tuple[int, int, int]


class Slots(NamedTuple):
    """An array among the registers."""

    dtype: DType
    at: Data

    @property
    def first(self) -> int:
        return int(self.at.flat[0])

    @property
    def item(self) -> int:
        """Where its first element lies, counted in elements."""
        return self.first // self.dtype.itemsize

    def listed(self) -> list[int]:
        offsets: list[int] = self.at.ravel().tolist()
        return offsets

    def viewed(self, view: Callable[[Data], Data]) -> "Slots":
        return Slots(self.dtype, np.asarray(view(self.at)))


@dataclass(eq=False)
class Instruction:
    family: str
    op: str
    fields: list[int]
    reads: Sequence[int] = ()
    writes: Sequence[int] = ()
    target: "Instruction | None" = None
    """A jump goes on after this one."""


@dataclass
class Code:
    isa: str
    image: bytearray = field(default_factory=bytearray)
    callees: list[Callable[[], Callee]] = field(default_factory=list)
    _once: list[Instruction] = field(default_factory=list)
    """What no iteration changes, which runs first."""
    _repeated: list[Instruction] = field(default_factory=list)
    _varying: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return len(self._once) + len(self._repeated)

    @property
    def has_fma(self) -> bool:
        return self.isa != "portable"

    def new(self, dtype: DType, shape: Sequence[int], varying: bool = False) -> Slots:
        """A dense array. One that is written more than once must be `varying`."""
        count = int(np.prod(shape, dtype=np.int64))
        self.image += bytes(-len(self.image) % (64 if count * dtype.itemsize >= 64 else 8))
        made = Slots(dtype, (np.arange(count) * dtype.itemsize + len(self.image)).reshape(shape))
        self.image += bytes(count * dtype.itemsize)
        self._varying.update(made.listed() if varying else ())
        return made

    def constant(self, data: Data) -> Slots:
        made = self.new(data.dtype, data.shape)
        self.image[made.first :] = data.tobytes()
        return made

    def add(self, instruction: Instruction) -> None:
        """Before all loops, if it can be."""
        if self._varying.isdisjoint(instruction.reads) and self._varying.isdisjoint(instruction.writes):
            self._once.append(instruction)
        else:
            self._varying.update(instruction.writes)
            self._repeated.append(instruction)

    def here(
        self,
        op: str,
        fields: Sequence[int] = (),
        reads: Sequence[int] = (),
        target: Instruction | None = None,
    ) -> Instruction:
        """Add a jump, or another instruction that must stay in its place."""
        self._repeated.append(made := Instruction("other", op, list(fields), reads, target=target))
        return made

    def land(self, jump: Instruction) -> None:
        """The jump goes on with whatever is added next."""
        jump.target = self.here("label")

    def call(self, callee: Callable[[], Callee], operands: Sequence[Slots], results: Sequence[Slots]) -> None:
        reads, writes = ([at for x in arrays for at in x.listed()] for arrays in (operands, results))
        self.add(Instruction("other", "call", [0, len(self.callees)], reads, writes))
        self.callees.append(callee)

    def dense(self, x: Slots) -> Slots:
        if len(list(_runs(x, x))) == 1:
            return x
        self.copy(made := self.new(x.dtype, x.at.shape), x)
        return made

    def pinned(self, x: Slots) -> Slots:
        """Dense, and all of it stored, since an index may lead to any element."""
        x = self.dense(x)
        self.here("label", reads=x.listed())
        return x

    def copy_at_once(self, moves: Sequence[tuple[Slots, Slots]]) -> None:
        """Each pair is a target and its source, which may lie among the targets."""
        moves = [(to, source) for to, source in moves if to.listed() != source.listed()]
        targets, safe = {at for to, _ in moves for at in to.listed()}, []
        for _, source in moves:
            safe.append(
                source if targets.isdisjoint(source.listed()) else self.new(source.dtype, source.at.shape)
            )
            if safe[-1] is not source:
                self.copy(safe[-1], source)
        for (to, _), source in zip(moves, safe):
            self.copy(to, source)

    def copy(self, to: Slots, source: Slots) -> None:
        size, runs = to.dtype.itemsize, list(_runs(to, source))
        pair = [x.viewed(_as_matrix) for x in (to, source)]
        if len(runs) > _MAX_SCALARS and all(tiles := [_tile(x) for x in pair]):
            self._loop(copy_loop(to.dtype, self.isa), pair, [tile for tile in tiles if tile])
            return
        for start, first, count in runs:
            reads, writes = (range(at, at + count * size, size) for at in (first, start))
            if size in (4, 8) and count <= _MAX_SCALARS:
                for y, x in zip(writes, reads):
                    self.add(Instruction(_family(to.dtype), "move", [y // size, x // size], [x], [y]))
            else:
                self.add(Instruction("other", "copy", [start, first, count * size], reads, writes))

    def elementwise(self, op: str, dtype: DType, *operands: Slots) -> Slots:
        places = np.broadcast_arrays(*(x.at for x in operands))
        # Along an axis on which every operand repeats, so does the result.
        once = (
            *(slice(None) if any(strides) else slice(1) for strides in zip(*(at.strides for at in places))),
            ...,
        )
        given = [Slots(x.dtype, at[once]) for x, at in zip(operands, places)]
        count, scalar = given[0].at.size, self._scalar(op, dtype, [x.dtype for x in operands])
        layouts = [[x.viewed(view) for x in given] for view in (lambda at: at.reshape(1, -1), _as_matrix)]
        misfits, rows = (0, given) if scalar and count <= _MAX_SCALARS else _best(layouts)
        if scalar and count <= _MAX_SCALARS * (1 + misfits):
            result = self.new(dtype, given[0].at.shape)
            sizes = [x.dtype.itemsize for x in (result, *given)]
            for row in zip(*(x.listed() for x in (result, *given))):
                self.add(Instruction(*scalar, [at // size for at, size in zip(row, sizes)], row[1:], row[:1]))
        else:
            rows = [x if _fits_a_loop(x) else self.dense(x) for x in rows]
            for stage in loops_for(op, tuple(x.dtype for x in rows), dtype, self.isa):
                result = self.new(stage.dtype, rows[0].at.shape)
                self._loop(stage.loop, [result, *rows])
                rows = [result]
        return result.viewed(lambda at: np.broadcast_to(at.reshape(given[0].at.shape), places[0].shape))

    def function(self, name: str, x: Slots) -> Slots | None:
        """One of rule 6's or 7's, unless it is better left to a vector loop. A float64 has none."""
        if name not in FUNCTIONS or not self.has_fma or (x.dtype != FLOAT64 and x.at.size > _MAX_SCALARS):
            return None
        result, size = self.new(x.dtype, x.at.shape), x.dtype.itemsize
        for y, at in zip(result.listed(), x.listed()):
            self.add(
                Instruction(x.dtype.name, "function", [y // size, at // size, FUNCTIONS[name]], [at], [y])
            )
        return result

    def along_rows(self, op: str, dtype: DType, rows: Slots, columns: int) -> Slots:
        """A reduction or a scan of a matrix."""
        result, rows = self.new(dtype, (len(rows.at), columns)), self.dense(rows)
        self._loop(loops_for(op, (rows.dtype,), dtype, self.isa)[0].loop, [result, rows])
        return result

    def dots(self, a: Slots, b: Slots) -> Slots:
        """Rule 2 along the last axis of two arrays that broadcast."""
        a, b = (self.dense(x) if np.diff(x.at, 2).any() else x for x in (a, b))
        places, size = np.broadcast_arrays(a.at, b.at), a.dtype.itemsize
        *shape, terms = places[0].shape
        result = self.new(a.dtype, shape)
        for y, *lines in zip(result.listed(), *(at.reshape(-1, terms).tolist() for at in places)):
            steps = [(line[1] - line[0]) // size if terms > 1 else 0 for line in lines]
            fields = [y // size, *(line[0] // size for line in lines), *steps, terms]
            self.add(Instruction(a.dtype.name, "dot", fields, [*lines[0], *lines[1]], [y]))
        return result

    def assembled(self) -> Data:
        self.here("end")
        uses = Counter(at for each in (*self._once, *self._repeated) for at in each.reads)
        rows: list[Instruction] = []
        numbers: dict[Instruction | None, int] = {}
        for each in _chained([*self._once, Instruction("other", "label", []), *self._repeated], uses):
            rows += [] if each.op == "label" else [each]
            numbers[each] = len(rows) - 1
        code = np.zeros((len(rows), _FIELDS), np.int32)
        for row, each in zip(code, rows):
            fields = [numbers[each.target], *each.fields] if each.target else each.fields
            row[: 1 + len(fields)] = OPCODES[each.family, each.op], *fields
        return code

    def _loop(self, loop: Loop, arrays: Sequence[Slots], tiles: Sequence[_Tile] = ()) -> None:
        """The first array is the result."""
        tiles = tiles or [tile for x in arrays if (tile := _tile(x))]
        rows, columns = arrays[1].at.shape
        self.call(partial(LoopCall, loop, rows, columns, tiles), arrays[1:], arrays[:1])

    def _scalar(self, op: str, result: DType, operands: Sequence[DType]) -> tuple[str, str] | None:
        """The instruction for one element, if there is one."""
        dtype, signed = operands[-1], operands[-1] in SIGNED
        if op == "cast":
            name = "from_int64" if dtype == INT64 else "from_float" if dtype in WIDE_FLOATS else op
            found = result.name, name
        elif op == "where" or dtype in INTEGERS:
            lacking = op == "shift_right" if signed else op.startswith("less")
            found = "" if lacking else _family(dtype), op
        else:
            found = "other" if dtype == BOOL else dtype.name if op != "fma" or self.has_fma else "", op
        return found if found in OPCODES else None


def _family(dtype: DType) -> str:
    return dtype.name if dtype in WIDE_FLOATS else f"word{8 * dtype.itemsize}"


def _as_matrix(at: Data) -> Data:
    return at.reshape(-1, next((size for size in at.shape[::-1] if size > 1), 1))


def _tile(x: Slots) -> _Tile | None:
    """The offset and the two strides of a matrix, if it has strides."""
    (rows, columns), first = x.at.shape, x.first
    row = int(x.at[1, 0]) - first if rows > 1 else 0
    step = int(x.at[0, 1]) - first if columns > 1 else x.dtype.itemsize
    regular = np.array_equal(x.at, np.add.outer(np.arange(rows) * row + first, np.arange(columns) * step))
    return (first, row, step) if regular else None


def _fits_a_loop(x: Slots) -> bool:
    return (tile := _tile(x)) is not None and tile[2] in (0, x.dtype.itemsize)


def _best(layouts: Sequence[list[Slots]]) -> tuple[int, list[Slots]]:
    """The layout in which the fewest operands must be copied, and their number."""
    return min(((sum(not _fits_a_loop(x) for x in each), each) for each in layouts), key=lambda pair: pair[0])


def _runs(a: Slots, b: Slots) -> Iterator[tuple[int, int, int]]:
    """Where each stretch that is dense in both arrays starts in either, and its length."""
    size, done = a.dtype.itemsize, 0
    shifts = ((x - i * size, y - i * size) for i, (x, y) in enumerate(zip(a.listed(), b.listed())))
    for (x, y), run in groupby(shifts):
        yield x + done * size, y + done * size, (count := len(list(run)))
        done += count


def _chained(code: Sequence[Instruction], uses: Counter[int]) -> list[Instruction]:
    """With one instruction for several, whose inner results have no other use.

    A loop mostly waits for values that are stored and loaded again, and those no longer are.
    """
    waiting: dict[int, Instruction] = {}
    absorbed: set[Instruction] = set()
    for each in code:
        if each.op == "label" or each.target:
            waiting.clear()
        elif each.op in ("add", "subtract", "multiply"):
            for op, fields, inner in _chains(each, *map(waiting.get, each.reads)):
                if (each.family, op) in OPCODES and all(x.family == each.family for x in inner):
                    each.op, each.fields = op, [each.fields[0], *fields]
                    absorbed.update(inner)
                    break
            waiting.update({at: each for at in each.writes if uses[at] == 1})
    return [each for each in code if each not in absorbed]


def _chains(
    last: Instruction, left: Instruction | None, right: Instruction | None
) -> Iterator[tuple[str, list[int], list[Instruction]]]:
    """The name and operands of each instruction that would do the work of those before it too."""
    _, a, b = last.fields
    if left and right and left.op == right.op == "multiply":
        yield f"{last.op} products", [*left.fields[1:], *right.fields[1:]], [left, right]
    # The right operand is usually the later one, which is the one to wait for.
    if right:
        op = "subtract_from" if last.op == "subtract" else last.op
        yield f"{right.op} {op}", [*right.fields[1:], a], [right]
    if left:
        yield f"{left.op} {last.op}", [*left.fields[1:], b], [left]
