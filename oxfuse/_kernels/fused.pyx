"""Fused programs: a list of loops, run in turn on tiles small enough to stay in cache."""

cimport cython
from cpython.mem cimport PyMem_Free

from .kernel cimport MAX_OPERANDS, Extent, Frame, Kernel, LoopNest, Partition, share, threads_for, zeroed
from .loops cimport Call, Loop
from .memory cimport CACHE_LINE, ceiling, moved, part_of, round_up
from .superinstructions cimport MAX_BLOCKS, Superinstruction

cdef enum:
    # Of the first-level cache, for the registers and one stream from memory.
    CACHE_BYTES = 24 * 1024
    MIN_ELEMENTS = 256
    # A transposing tile is this wide, and so about as tall.
    SQUARE_COLS = 64
    # Where rows must be whole, it still takes a cache line of each column, though that overflows the cache.
    SQUARE_ROWS = 16
    # More tasks than threads let a fast thread relieve a slow one.
    TASKS_PER_THREAD = 4
    # Signals are handled only between tasks.
    MAX_TASK_CYCLES = 20_000_000


cdef Location as_location(object location) except *:
    return Location(location.bank, location.number, location.dtype.itemsize)


cdef Py_ssize_t bytes_per_element(instructions) except -1:
    """In all the registers, and in one stream from memory. A column takes next to nothing."""
    stream, sizes = 1, {}
    for _, reach, result, operands in instructions:
        if reach != ROWS:
            stream = max(stream, (operands[0] if reach == REDUCTION else result).dtype.itemsize)
        if result.bank == REGISTER:
            sizes[result.number] = max(sizes.get(result.number, 0), result.dtype.itemsize)
    return stream + sum(sizes.values())


cdef inline Tile tile_for(
    Location at, const Region* region, Tile scratch, Py_ssize_t register_bytes
) noexcept nogil:
    if at.bank == MEMORY:
        return moved(region.memory[at.number], region.row, region.col)
    if at.bank == ACCUMULATORS:
        return region.accumulators
    if at.bank == COLUMN:
        return part_of(scratch, at.number * register_bytes, at.size, 0)
    return part_of(scratch, at.number * register_bytes, region.cols * at.size, at.size)


cdef inline bint takes(
    const Shortcut* shortcut, const Region* region, Tile scratch, Py_ssize_t register_bytes
) noexcept nogil:
    """Run a shortcut if there is one, and if it suits the region."""
    cdef Tile tiles[MAX_BLOCKS]
    cdef int k
    if shortcut.length == 0 or region.cols == 0:
        return False
    if region.rows * region.cols & ((<Superinstruction>shortcut.superinstruction).burst - 1):
        return False
    for k in range(shortcut.count):
        tiles[k] = tile_for(shortcut.tiles[k], region, scratch, register_bytes)
    return (<Superinstruction>shortcut.superinstruction).run(tiles, region.rows, region.cols)


@cython.final
cdef class Bytecode:
    def __init__(self, instructions, Py_ssize_t registers, double cycles, shortcuts=()):
        """`instructions` are those of backends/cpu/instructions.py, and so are `shortcuts`."""
        cdef Shortcut* shortcut
        cdef Instruction* instruction
        self.code, self.loops = <Instruction*>zeroed(len(instructions), sizeof(Instruction)), []
        self.length, self.registers, self.cycles, self.widest = len(instructions), registers, cycles, 1
        for i, given in enumerate(instructions):
            instruction = &self.code[i]
            self.loops.append(given.loop)
            instruction.loop, instruction.arity = <PyObject*>self.loops[i], (<Loop?>given.loop).arity
            instruction.reach, instruction.result = given.reach, as_location(given.result)
            for k in range(instruction.arity):
                instruction.operands[k] = as_location(given.operands[k])
            self.widest = max(self.widest, instruction.result.size)
        for given in shortcuts:
            self.loops.append(<Superinstruction?>given.superinstruction)
            shortcut = &self.code[given.first].shortcut
            shortcut.tiles = <Location*>zeroed(len(given.tiles), sizeof(Location))
            shortcut.length, shortcut.count = given.length, len(given.tiles)
            shortcut.superinstruction = <PyObject*>self.loops[len(self.loops) - 1]
            for k in range(shortcut.count):
                shortcut.tiles[k] = as_location(given.tiles[k])
        self.elements = max(CACHE_BYTES // bytes_per_element(instructions), <Py_ssize_t>MIN_ELEMENTS)
        self.elements -= self.elements % MIN_ELEMENTS

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.length):
            PyMem_Free(self.code[i].shortcut.tiles)
        PyMem_Free(self.code)

    cdef Py_ssize_t register_bytes(self, Py_ssize_t cols, Py_ssize_t min_rows) noexcept nogil:
        return round_up(max(self.elements, cols * min_rows) * self.widest, CACHE_LINE)

    cdef Py_ssize_t scratch(self, Py_ssize_t cols, Py_ssize_t min_rows=1) noexcept nogil:
        return self.registers * self.register_bytes(cols, min_rows)

    cdef void run(self, const Region* whole, Tile scratch, Py_ssize_t min_rows=1) noexcept nogil:
        """Run on a region of any height, as many rows at a time as fit the registers."""
        if self.length == 0:
            return
        cdef Py_ssize_t register_bytes = self.register_bytes(whole.cols, min_rows)
        cdef Py_ssize_t height = max(self.elements // max(whole.cols, 1), min_rows)
        cdef Region region = whole[0]
        cdef const Instruction* instruction
        cdef Call call
        cdef Py_ssize_t i, k
        while region.row < whole.row + whole.rows:
            region.rows = min(height, whole.row + whole.rows - region.row)
            i = 0
            while i < self.length:
                instruction = &self.code[i]
                if takes(&instruction.shortcut, &region, scratch, register_bytes):
                    i += instruction.shortcut.length
                    continue
                i += 1
                call.rows, call.cols = region.rows, region.cols
                call.result = tile_for(instruction.result, &region, scratch, register_bytes)
                for k in range(instruction.arity):
                    call.operands[k] = tile_for(instruction.operands[k], &region, scratch, register_bytes)
                if instruction.reach == ROWS:
                    # The column is laid down as one row, so that the loop is vectorised along it.
                    call.rows, call.cols, call.result.step = 1, region.rows, call.result.row
                    for k in range(instruction.arity):
                        call.operands[k].step = call.operands[k].row
                if call.cols or instruction.reach == REDUCTION:
                    (<Loop>instruction.loop).run(&call)
            region.row += region.rows
            region.accumulators = moved(region.accumulators, region.rows, 0)


cdef inline Py_ssize_t tile_count(Extent extent, const Partition* partition) noexcept nogil:
    return extent.outer * ceiling(extent.rows, partition.rows) * ceiling(max(extent.cols, 1), partition.cols)


@cython.final
cdef class FusedKernel(Kernel):
    cdef LoopNest nest
    cdef Bytecode bytecode
    cdef bint whole_rows
    cdef bint square

    def __init__(self, LoopNest nest not None, Bytecode bytecode not None, *, bint whole_rows, bint square):
        self.nest, self.bytecode, self.whole_rows, self.square = nest, bytecode, whole_rows, square

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Partition partition = Partition(0, 1, 1, max(extent.cols, 1), 0)
        if extent.outer == 0 or extent.rows == 0 or (extent.cols == 0 and not self.whole_rows):
            return partition
        cdef double cycles = self.bytecode.cycles * extent.outer * extent.rows * partition.cols
        partition.threads = threads_for(cycles, threads)
        if not self.whole_rows:
            partition.cols = min(partition.cols, SQUARE_COLS if self.square else self.bytecode.elements)
        partition.rows = max(self.bytecode.elements // partition.cols, 1)
        if self.square:
            partition.rows = min(max(partition.rows, <Py_ssize_t>SQUARE_ROWS), extent.rows)
        partition.tasks = <Py_ssize_t>(cycles / <double>MAX_TASK_CYCLES)
        partition.tasks = max(partition.tasks, partition.threads * TASKS_PER_THREAD)
        partition.tasks = min(partition.tasks, tile_count(extent, &partition))
        partition.scratch = self.bytecode.scratch(partition.cols, partition.rows)
        return partition

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Py_ssize_t count = tile_count(extent, &partition), first = share(count, task, partition.tasks)
        cdef Py_ssize_t across = ceiling(max(extent.cols, 1), partition.cols)
        cdef Py_ssize_t down = ceiling(extent.rows, partition.rows), outer = first // (down * across)
        cdef Tile memory[MAX_OPERANDS]
        cdef Region region = Region(&memory[0], Tile(NULL, 0, 0, 0), 0, 0, 0, 0)
        region.row, region.col = first // across % down * partition.rows, first % across * partition.cols
        self.nest.locate(frame, outer, memory)
        for _ in range(share(count, task + 1, partition.tasks) - first):
            if region.row >= extent.rows:
                outer, region.row = outer + 1, 0
                self.nest.locate(frame, outer, memory)
            region.rows = min(partition.rows, extent.rows - region.row)
            region.cols = min(partition.cols, extent.cols - region.col)
            self.bytecode.run(&region, scratch, partition.rows)
            region.col += partition.cols
            if region.col >= extent.cols:
                region.row, region.col = region.row + partition.rows, 0
