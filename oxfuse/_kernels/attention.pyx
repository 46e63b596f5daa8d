"""Attention, with whole rows of scores: a streaming softmax would rescale, and so change bits."""

cimport cython

from .fused cimport Bytecode, Region
from .gemm cimport BYTES_PER_CYCLE, FETCH_ROWS, block_rows, point_at_rows, sums_at, table_bytes
from .kernel cimport MAX_OPERANDS, Extent, Frame, Kernel, LoopNest, Partition, Size, threads_for
from .memory cimport CACHE_LINE, Tile, ceiling, moved, part_of, round_up
from .microkernels cimport PANEL_BYTES, MacroKernel, Panel

cdef enum:
    # As many queries go at a time as have this many bytes of scores.
    SCORE_BYTES = 12 * 1024
    # A task packs its head's keys and values, which this many queries amply repay.
    MAX_QUERIES = 768

# How a task uses its scratch memory, and where each part starts.
cdef struct Layout:
    Py_ssize_t rows  # Queries at a time.
    bint packs
    Py_ssize_t score_row
    Py_ssize_t scores
    Py_ssize_t sums
    Py_ssize_t keys
    Py_ssize_t values
    Py_ssize_t rest


@cython.final
cdef class AttentionKernel(Kernel):
    """A GEMM, a program over its whole rows, and a GEMM of those rows with an epilogue.

    A task is some of one head's queries. Only a few rows of scores exist at a time.
    """

    cdef LoopNest nest
    cdef MacroKernel macro
    cdef Bytecode softmax, epilogue
    cdef int softmax_operands, depth, width, keys_row, values_row

    def __init__(
        self, LoopNest nest not None, MacroKernel macro not None, *, Bytecode softmax not None,
        int softmax_operands, Bytecode epilogue not None, Size depth not None, Size width not None,
        Size keys_row not None, Size values_row not None,
    ):
        """The nest's columns are the keys. Its operands are queries, keys, values and those of the programs.

        A query has `depth` elements and a value `width`. The two rows are strides along the terms of a sum.
        """
        self.nest, self.macro, self.softmax, self.epilogue = nest, macro, softmax, epilogue
        self.softmax_operands, self.depth, self.width = softmax_operands, depth.index, width.index
        self.keys_row, self.values_row = keys_row.index, values_row.index

    cdef Layout layout(self, Frame frame, Py_ssize_t queries) noexcept nogil:
        cdef Py_ssize_t mr = self.macro.micro.mr, keys = frame.sizes[self.nest.cols]
        cdef Layout at
        at.score_row = round_up(max(keys, 1) * self.macro.size, CACHE_LINE)
        at.rows = min(max(SCORE_BYTES // at.score_row // mr, 2) * mr, queries)
        at.packs = queries > at.rows
        at.scores = table_bytes(at.rows)
        at.sums = at.scores + at.rows * at.score_row
        at.keys = at.sums + at.rows * PANEL_BYTES
        at.values = at.keys + at.packs * self.macro.packed_bytes(frame.sizes[self.depth], keys)
        at.rest = at.values + at.packs * self.macro.packed_bytes(keys, frame.sizes[self.width])
        return at

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Py_ssize_t depth = frame.sizes[self.depth], width = frame.sizes[self.width]
        cdef Partition partition = Partition(0, 1, 0, 0, 0)
        if extent.outer == 0 or extent.rows == 0 or width == 0:
            return partition
        cdef double cycles = <double>(depth + width) * self.macro.size / BYTES_PER_CYCLE + self.softmax.cycles
        cycles *= extent.outer * <double>(extent.rows + FETCH_ROWS) * extent.cols
        partition.threads = threads_for(cycles, threads)
        partition.rows = block_rows(
            extent.rows, MAX_QUERIES, self.macro.micro.mr, extent.outer, partition.threads, FETCH_ROWS
        )
        partition.tasks = extent.outer * ceiling(extent.rows, partition.rows)
        cdef Layout at = self.layout(frame, partition.rows)
        partition.scratch = at.rest + max(
            self.macro.scratch(at.rows, max(depth, extent.cols), at.packs),
            self.softmax.scratch(extent.cols),
            self.epilogue.scratch(self.macro.width),
        )
        return partition

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Layout at = self.layout(frame, partition.rows)
        cdef Py_ssize_t depth = frame.sizes[self.depth], width = frame.sizes[self.width]
        cdef Py_ssize_t size = self.macro.size, down = ceiling(extent.rows, partition.rows)
        cdef Py_ssize_t row = task % down * partition.rows, end = min(row + partition.rows, extent.rows), col
        cdef Tile memory[MAX_OPERANDS]
        self.nest.locate(frame, task // down, memory)

        cdef Tile keys = part_of(memory[1], 0, frame.sizes[self.keys_row], memory[1].step)
        cdef Tile values = part_of(memory[2], 0, frame.sizes[self.values_row], memory[2].step)
        if at.packs:
            self.macro.pack(part_of(scratch, at.keys), keys, depth, extent.cols)
            self.macro.pack(part_of(scratch, at.values), values, extent.cols, width)
            keys = part_of(scratch, at.keys, 0, depth * size)
            values = part_of(scratch, at.values, 0, extent.cols * size)

        cdef Tile scores = part_of(scratch, at.scores, at.score_row, size), rest = part_of(scratch, at.rest)
        cdef Panel panel
        cdef Region region
        panel.left, panel.taps, panel.packed = scratch, 1, at.packs
        panel.skip = panel.ahead = panel.ahead_step = panel.stream_count = 0
        panel.store = NULL
        while row < end:
            panel.rows, panel.depth, col = min(at.rows, end - row), depth, 0
            point_at_rows(&panel, moved(memory[0], row, 0), size)
            while col < extent.cols:
                panel.cols = min(self.macro.width, extent.cols - col)
                panel.right, panel.sums = moved(keys, 0, col), moved(scores, 0, col)
                self.macro.multiply(&panel, rest)
                col += panel.cols

            region = Region(&memory[3], scores, row, 0, panel.rows, extent.cols)
            self.softmax.run(&region, rest)

            panel.depth, col = extent.cols, 0
            point_at_rows(&panel, scores, size)
            region.memory += self.softmax_operands
            while col < width:
                panel.cols = min(self.macro.width, width - col)
                panel.right = moved(values, 0, col)
                panel.sums = sums_at(part_of(scratch, at.sums), panel.cols, size)
                self.macro.multiply(&panel, rest)
                region.accumulators, region.col, region.cols = panel.sums, col, panel.cols
                self.epilogue.run(&region, rest)
                col += panel.cols
            row += panel.rows
