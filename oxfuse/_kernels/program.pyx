"""Fused programs: a list of loops, run in turn on blocks small enough to stay in cache."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc

from .call cimport Call
from .loops cimport find_loop
from .step cimport (
    CACHE_LINE, MOST_OPERANDS, Frame, Space, Split, Step, ceiling, locate, moved, round_up, share, threads_for
)

cdef enum:
    # Of the first-level cache, for the registers and one stream from memory.
    CACHE_BYTES = 24 * 1024
    FEWEST_ELEMENTS = 256
    # A transposing block is this wide, and so about as tall.
    SQUARE_COLS = 64
    # Where rows must be whole, it still takes a cache line of each column, though that overflows the cache.
    SQUARE_ROWS = 16
    # More tasks than threads let a fast thread relieve a slow one.
    TASKS_PER_THREAD = 4
    # In cycles. Signals are handled only between tasks.
    LONGEST_TASK = 20_000_000


cdef Place as_place(object place) except *:
    return Place(place.kind, place.number, place.dtype.itemsize)


cdef inline Block block_at(
    Place place, const Patch* patch, char* registers, Py_ssize_t register_bytes
) noexcept nogil:
    if place.kind == MEMORY:
        return moved(patch.memory[place.number], patch.row, patch.col)
    if place.kind == TILE:
        return patch.tile
    if place.kind == COLUMN:
        return Block(registers + place.number * register_bytes, place.size, 0)
    return Block(registers + place.number * register_bytes, patch.cols * place.size, place.size)


@cython.final
cdef class Program:
    def __init__(self, str isa, instructions, Py_ssize_t registers, double cycles):
        """`instructions` are those of backends/cpu/programs.py."""
        cdef Instruction* instruction
        self.code = <Instruction*>PyMem_Malloc(len(instructions) * sizeof(Instruction))
        if self.code == NULL:
            raise MemoryError
        self.length, self.registers, self.cycles, self.widest = len(instructions), registers, cycles, 1
        for i, (op, reach, result, operands) in enumerate(instructions):
            instruction = &self.code[i]
            instruction.reach, instruction.arity, instruction.result = reach, len(operands), as_place(result)
            for k, operand in enumerate(operands):
                instruction.operands[k] = as_place(operand)
            instruction.found = find_loop(isa, op, operand.dtype, result.dtype)
            self.widest = max(self.widest, instruction.result.size)
        self.elements = max(CACHE_BYTES // ((registers + 1) * self.widest), <Py_ssize_t>FEWEST_ELEMENTS)
        self.elements -= self.elements % FEWEST_ELEMENTS

    def __dealloc__(self):
        PyMem_Free(self.code)

    cdef Py_ssize_t register_bytes(self, Py_ssize_t cols, Py_ssize_t least_rows) noexcept nogil:
        return round_up(max(self.elements, cols * least_rows) * self.widest, CACHE_LINE)

    cdef Py_ssize_t scratch(self, Py_ssize_t cols, Py_ssize_t least_rows=1) noexcept nogil:
        return self.registers * self.register_bytes(cols, least_rows)

    cdef void run(self, const Patch* whole, char* scratch, Py_ssize_t least_rows=1) noexcept nogil:
        """Run on a patch of any height, as many rows at a time as fit the registers."""
        cdef Py_ssize_t register_bytes = self.register_bytes(whole.cols, least_rows)
        cdef Py_ssize_t height = max(self.elements // max(whole.cols, 1), least_rows)
        cdef Patch patch = whole[0]
        cdef const Instruction* instruction
        cdef Call call
        cdef Py_ssize_t i, k
        while patch.row < whole.row + whole.rows:
            patch.rows = min(height, whole.row + whole.rows - patch.row)
            for i in range(self.length):
                instruction = &self.code[i]
                call.rows, call.cols, call.detail = patch.rows, patch.cols, instruction.found.detail
                call.result = block_at(instruction.result, &patch, scratch, register_bytes)
                for k in range(instruction.arity):
                    call.operands[k] = block_at(instruction.operands[k], &patch, scratch, register_bytes)
                if instruction.reach == ROWS:
                    # The column is laid down as one row, so that the loop is vectorised along it.
                    call.rows, call.cols, call.result.step = 1, patch.rows, call.result.row
                    for k in range(instruction.arity):
                        call.operands[k].step = call.operands[k].row
                if call.cols or instruction.reach == REDUCTION:
                    instruction.found.loop(&call)
            patch.row += patch.rows
            patch.tile = moved(patch.tile, patch.rows, 0)


@cython.final
cdef class Fused(Step):
    """A program over a Space, which is all its words."""

    cdef Program program
    cdef bint whole_rows
    cdef bint square

    def __init__(self, Program program not None, bint whole_rows, bint square):
        self.program, self.whole_rows, self.square = program, whole_rows, square

    cdef Split split(self, const Py_ssize_t* words, Py_ssize_t threads) noexcept nogil:
        cdef const Space* space = <const Space*>words
        cdef Split split = Split(0, 1, 1, max(space.cols, 1), 0)
        if space.outer == 0 or space.rows == 0 or (space.cols == 0 and not self.whole_rows):
            return split
        cdef double cycles = self.program.cycles * space.outer * space.rows * split.cols
        split.threads = threads_for(cycles, threads)
        if not self.whole_rows:
            split.cols = min(split.cols, SQUARE_COLS if self.square else self.program.elements)
        split.rows = max(self.program.elements // split.cols, 1)
        if self.square:
            split.rows = min(max(split.rows, <Py_ssize_t>SQUARE_ROWS), space.rows)
        split.tasks = max(split.threads * TASKS_PER_THREAD, <Py_ssize_t>(cycles / <double>LONGEST_TASK))
        split.tasks = min(split.tasks, block_count(space, &split))
        split.scratch = self.program.scratch(split.cols, split.rows)
        return split

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const Space* space = <const Space*>frame.words
        cdef const Split* split = &frame.split
        cdef Py_ssize_t count = block_count(space, split)
        cdef Py_ssize_t first = share(count, task, split.tasks)
        cdef Py_ssize_t across = ceiling(max(space.cols, 1), split.cols)
        cdef Py_ssize_t down = ceiling(space.rows, split.rows)
        cdef Py_ssize_t outer = first // (down * across)
        cdef Block memory[MOST_OPERANDS]
        cdef Patch patch = Patch(&memory[0], Block(NULL, 0, 0), 0, 0, 0, 0)
        patch.row, patch.col = first // across % down * split.rows, first % across * split.cols
        locate(space, frame.buffers, outer, memory)
        for _ in range(share(count, task + 1, split.tasks) - first):
            if patch.row >= space.rows:
                outer, patch.row = outer + 1, 0
                locate(space, frame.buffers, outer, memory)
            patch.rows = min(split.rows, space.rows - patch.row)
            patch.cols = min(split.cols, space.cols - patch.col)
            self.program.run(&patch, scratch, split.rows)
            patch.col += split.cols
            if patch.col >= space.cols:
                patch.row, patch.col = patch.row + split.rows, 0


cdef inline Py_ssize_t block_count(const Space* space, const Split* split) noexcept nogil:
    return space.outer * ceiling(space.rows, split.rows) * ceiling(max(space.cols, 1), split.cols)
