"""Reductions and scans down the columns of a matrix. Vectors go across columns, so nothing is transposed.

Each of rule 4's lanes is a row of accumulators. Row i of the matrix is added to row i mod 32 of those.
"""

cimport cython

from .fused cimport Bytecode, Region
from .kernel cimport MAX_OPERANDS, Extent, Frame, Kernel, LoopNest, Partition, share, threads_for
from .loops cimport Call, Loop, fill
from .memory cimport CACHE_LINE, CHECKED, Memory, Tile, ceiling, moved, part_of, round_up


cdef extern from "contract.h":
    enum: CHUNK

cdef enum:
    LANES = 32
    # A tile has about this many elements. Its accumulators then stay in the first-level cache.
    TILE = 1024
    # Where a loop can go round the lanes several times, it loads and stores them less often.
    LAPPING_TILE = 4096
    # Threads do not share a cache line of float32s.
    MIN_COLS = 16
    TASKS_PER_THREAD = 4
    # The cache keeps a line of each of this many rows, while a loop goes down them a vector at a time.
    MAX_DIRECT_ROWS = 256

cpdef enum Order:
    IN_LANES  # Rule 4, and whatever may go in any order.
    IN_TURN  # Rule 5.
    RUNNING  # The same, with a result for each row.


@cython.final
cdef class ColumnKernel(Kernel):
    cdef LoopNest nest
    cdef Bytecode sweep, finish
    cdef Loop combine, divide, direct
    cdef Order order
    cdef bint laps
    cdef unsigned long long identity
    cdef Py_ssize_t lanes, size, source

    def __init__(
        self, LoopNest nest not None, Order order, *, Bytecode sweep not None, Bytecode finish not None,
        Loop combine not None, unsigned long long identity, Loop divide, Loop direct, int source,
        bint laps,
    ):
        """`sweep` folds some rows into as many rows of accumulators, and `finish` stores one row of totals.

        With `laps` it takes any number of rows, and goes round the lanes.
        `combine` joins two accumulators, which start as the bits `identity`. A mean has a `divide`.
        `direct` does the work of `sweep` in registers, if that only reads the operand `source`.
        For a scan it writes the last operand too, in place of `finish`.
        """
        self.nest, self.order, self.sweep, self.finish = nest, order, sweep, finish
        self.combine, self.identity, self.divide = combine, identity, divide
        self.direct, self.source, self.laps = direct, source, laps
        self.lanes, self.size = LANES if order == IN_LANES else 1, combine.result_size

    cdef inline Py_ssize_t piece(self, Py_ssize_t count) noexcept nogil:
        """How many of `count` rows make one term. The totals of chunks form chunks of their own."""
        cdef Py_ssize_t rows = 1
        while self.order == IN_LANES and (count - 1) // rows >= CHUNK:
            rows *= CHUNK
        return rows

    cdef inline Py_ssize_t accumulator_bytes(self, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
        """For each level of chunks, and for the count that a mean divides by."""
        cdef Py_ssize_t levels = 1
        while self.piece(rows) > 1:
            levels, rows = levels + 1, self.piece(rows)
        return round_up(levels * self.lanes * cols * self.size, CACHE_LINE) + CACHE_LINE

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Partition partition = Partition(0, 1, self.lanes, 0, 0)
        if extent.outer == 0 or extent.cols == 0:
            return partition
        partition.threads = threads_for(self.sweep.cycles * extent.outer * extent.rows * extent.cols, threads)
        cdef Py_ssize_t blocks = max(ceiling(extent.cols, TILE), ceiling(partition.threads, extent.outer))
        partition.cols = min(round_up(ceiling(extent.cols, blocks), MIN_COLS), extent.cols)
        while partition.rows * partition.cols > TILE and partition.rows > 1:
            partition.rows //= 2
        if self.laps and LANES * partition.cols <= LAPPING_TILE // 2:
            partition.rows = LAPPING_TILE // (LANES * partition.cols) * LANES
        partition.tasks = extent.outer * ceiling(extent.cols, partition.cols)
        partition.tasks = min(partition.tasks, partition.threads * TASKS_PER_THREAD)
        partition.scratch = self.accumulator_bytes(extent.rows, partition.cols) + max(
            self.sweep.scratch(partition.cols, partition.rows), self.finish.scratch(partition.cols),
            # The checked build takes the accumulators to be as tall as a tile.
            partition.rows * partition.cols * self.size if CHECKED else 0,
        )
        return partition

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Py_ssize_t across = ceiling(extent.cols, partition.cols), blocks = extent.outer * across, block
        cdef Tile memory[MAX_OPERANDS]
        cdef Tile count = part_of(scratch, 0), sums
        cdef Tile registers = part_of(scratch, self.accumulator_bytes(extent.rows, partition.cols))
        cdef Region region = Region(&memory[0], count, 0, 0, 1, 0)
        (<Memory>count.memory).f64[count.offset // 8] = extent.rows
        for block in range(share(blocks, task, partition.tasks), share(blocks, task + 1, partition.tasks)):
            self.nest.locate(frame, block // across, memory)
            region.col = block % across * partition.cols
            region.cols = min(partition.cols, extent.cols - region.col)
            region.accumulators = sums = part_of(scratch, CACHE_LINE, region.cols * self.size, self.size)
            if not self.folds_directly(region, extent.rows):
                self.fold(region, extent.rows, partition.rows, registers)
            if self.divide is not None:
                apply(self.divide, sums, count, 1, region.cols)
            if self.order != RUNNING:
                self.finish.run(&region, registers)

    cdef bint folds_directly(self, Region whole, Py_ssize_t count) noexcept nogil:
        cdef bint fits = self.order == RUNNING or (count <= MAX_DIRECT_ROWS and whole.cols >= MIN_COLS)
        if self.direct is None or count == 0 or not fits:
            return False
        cdef Call call
        call.rows, call.cols, call.result = count, whole.cols, part_of(whole.accumulators, 0, 0, self.size)
        call.operands[0] = moved(whole.memory[self.source], 0, whole.col)
        if self.order == RUNNING:
            fill(call.result, self.identity, self.size, whole.cols)
            call.operands[1] = call.result
            call.result = moved(whole.memory[self.nest.count - 1], 0, whole.col)
        self.direct.run(&call)
        return True

    cdef void fold(self, Region whole, Py_ssize_t count, Py_ssize_t height, Tile registers) noexcept nogil:
        """Leave the total of `count` rows in the first row of the accumulators."""
        cdef Py_ssize_t piece = self.piece(count), terms = ceiling(count, piece), i, lane, half
        cdef Py_ssize_t used = max(min(terms, self.lanes), 1)
        cdef Tile sums = whole.accumulators
        cdef Region part = whole
        fill(sums, self.identity, self.size, used * whole.cols)
        if piece > 1:
            part.accumulators = moved(sums, LANES, 0)
            for i in range(terms):
                part.row = whole.row + i * piece
                self.fold(part, min(piece, count - i * piece), height, registers)
                apply(self.combine, moved(sums, i % LANES, 0), part.accumulators, 1, whole.cols)
        else:
            for lane in range(ceiling(used, height)):
                i, part.accumulators = lane * height, moved(sums, lane * height, 0)
                while i < count:
                    part.row, part.rows = whole.row + i, min(height, count - i)
                    self.sweep.run(&part, registers, height)
                    if self.order == RUNNING:
                        self.finish.run(&part, registers)
                    i += max(self.lanes, height)
        # A lane without terms would change nothing.
        half = LANES // 2
        while used > 1:
            if used > half:
                apply(self.combine, sums, moved(sums, half, 0), used - half, whole.cols)
                used = half
            half //= 2


cdef inline void apply(Loop loop, Tile sums, Tile other, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef Call call
    call.rows, call.cols, call.result = rows, cols, sums
    call.operands[0], call.operands[1] = sums, other
    loop.run(&call)
