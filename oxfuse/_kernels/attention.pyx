"""Attention, with whole rows of scores: a streaming softmax would rescale, and so change bits."""

cimport cython
from libc.math cimport INFINITY, fmaf
from libc.stdint cimport int32_t, uint32_t

from .fused cimport Bytecode, Region
from .gemm cimport BYTES_PER_CYCLE, FETCH_ROWS, block_rows, point_at_rows, sums_at, table_bytes
from .kernel cimport MAX_OPERANDS, Extent, Frame, Kernel, LoopNest, Partition, Size, threads_for
from .loops cimport Call, Loop
from .memory cimport CACHE_LINE, Memory, Tile, address, address_of_bytes, ceiling, moved, part_of, round_up
from .microkernels cimport CHUNK, PANEL_BYTES, MacroKernel, Panel
from .platform cimport prefetch


cdef extern from "attention/attention.h" nogil:
    enum:
        KEY_BLOCK, MAX_FEW_QUERIES

    ctypedef struct FewQueries:
        const float** queries
        const float* keys
        const float* values
        float* scores
        Py_ssize_t rows, count, depth, width, key_row, value_row, score_row
        float key_scale

    ctypedef void (*ScoreFew)(const FewQueries*) noexcept nogil

    const ScoreFew avx2_score_few


cdef enum:
    # As many queries go at a time as have this many bytes of scores.
    SCORE_BYTES = 12 * 1024
    # A task packs its head's keys and values, which this many queries amply repay.
    MAX_QUERIES = 768
    # For fewer queries, proving that hidden keys may be skipped costs as much as it saves.
    MIN_SKIPPING_QUERIES = 8
    # The bits of 2**32. No sum of products of three smaller numbers overflows.
    MODERATE = (127 + 32) << 23

cpdef enum Masking:
    NONE
    ADDITIVE  # A key outside a query's range gets minus infinity added to its score.
    EXCLUSIVE  # It has no effect at all.

# The numbers of the nest's first operands. Those of the two programs follow.
cdef enum:
    QUERIES, KEYS, VALUES, STARTS, ENDS, KEY_SCALE

cdef struct Range:
    Py_ssize_t start
    Py_ssize_t end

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


cdef inline Range range_of(const Tile* memory, Py_ssize_t row, Py_ssize_t keys) noexcept nogil:
    cdef Tile starts = moved(memory[<int>STARTS], row, 0), ends = moved(memory[<int>ENDS], row, 0)
    cdef Py_ssize_t end = min(max((<Memory>ends.memory).i64[ends.offset // 8], 0), keys)
    return Range(min(max((<Memory>starts.memory).i64[starts.offset // 8], 0), end), end)


cdef Range span_of(const Tile* memory, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t keys) noexcept nogil:
    """The keys that some queries need. It starts a panel, and leaves the chunks of every sum as they are."""
    cdef Range span = range_of(memory, row, keys), one
    cdef Py_ssize_t i
    for i in range(row + 1, row + rows):
        one = range_of(memory, i, keys)
        span = Range(min(span.start, one.start), max(span.end, one.end))
    span.start -= span.start % (PANEL_BYTES // 4 if span.start // CHUNK == span.end // CHUNK else CHUNK)
    return span


cdef bint is_moderate(const uint32_t[::1] x, Tile at, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    """Whether every float32 of a tile is below 2**32, so that no score is NaN or infinite."""
    cdef Py_ssize_t i, j, first
    cdef int32_t beyond = 0
    if at.step != 4:
        at.row, at.step, rows, cols = at.step, at.row, cols, rows
    for i in range(rows):
        first = (at.offset + i * at.row) // 4
        if at.step == 4:
            for j in range(cols):
                beyond |= <int32_t>(x[first + j] & 0x7FFFFFFF) >= MODERATE
        else:
            for j in range(cols):
                beyond |= <int32_t>(x[first + j * at.step // 4] & 0x7FFFFFFF) >= MODERATE
    return not beyond


cdef inline bint moderate(Tile at, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    return is_moderate((<Memory>at.memory).u32, at, rows, cols)


cdef inline void fetch(Tile at, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    cdef const char* first = address_of_bytes(at, 0)
    cdef Py_ssize_t i, line
    for i in range(rows if at.step == 4 else 0):
        for line in range(ceiling(4 * cols, CACHE_LINE)):
            prefetch(first + i * at.row + line * CACHE_LINE)


cdef inline void hide(float[::1] scores, Py_ssize_t first, Py_ssize_t end, bint adds) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(first, end):
        scores[j] = (scores[j] if adds else 0) - INFINITY


cdef void mend_row(
    float[::1] scratch, Tile sums, Tile weights, const float[::1] x, Tile values, Range own, Py_ssize_t cols
) noexcept nogil:
    """A NaN may come from a value outside the row's range. Such a sum is made again from the range alone."""
    cdef Py_ssize_t j, k
    cdef float total, chain
    for j in range(cols):
        total = scratch[sums.offset // 4 + j]
        if total != total:
            total = chain = 0
            for k in range(own.start, own.end):
                if k % CHUNK == 0:
                    total, chain = total + chain, 0
                chain = fmaf(scratch[weights.offset // 4 + k], x[moved(values, k, j).offset // 4], chain)
            scratch[sums.offset // 4 + j] = total + chain


@cython.final
cdef class AttentionKernel(Kernel):
    """A GEMM, a program over its whole rows, and a GEMM of those rows with an epilogue.

    A task is some of one head's queries. Only a few rows of scores exist at a time.
    """

    cdef LoopNest nest
    cdef MacroKernel macro
    cdef Bytecode softmax, epilogue
    cdef Masking masking
    cdef Loop multiply
    cdef ScoreFew score_few
    cdef int softmax_operands, depth, width, keys_row, values_row

    def __init__(
        self, LoopNest nest not None, MacroKernel macro not None, *, Bytecode softmax not None,
        int softmax_operands, Bytecode epilogue not None, Size depth not None, Size width not None,
        Size keys_row not None, Size values_row not None, str isa, Masking masking=NONE,
        Loop multiply=None,
    ):
        """The nest's columns are the keys. Its operands are queries, keys, values and those of the programs.

        A query has `depth` elements and a value `width`. The two rows are strides along the terms of a sum.
        With `masking`, the type is float32, and three more operands follow the values: where each query's
        keys start and end, and a number that `multiply` applies to the keys.
        """
        self.nest, self.macro, self.softmax, self.epilogue = nest, macro, softmax, epilogue
        self.softmax_operands, self.depth, self.width = softmax_operands, depth.index, width.index
        self.keys_row, self.values_row = keys_row.index, values_row.index
        self.masking, self.multiply = masking, multiply
        self.score_few = avx2_score_few if masking != NONE and isa in ("avx2", "avx512") else NULL

    cdef Layout layout(self, Frame frame, Py_ssize_t queries) noexcept nogil:
        cdef Py_ssize_t mr = self.macro.micro.mr, keys = frame.sizes[self.nest.cols]
        cdef Layout at
        at.score_row = round_up(max(keys, 1) * self.macro.size, CACHE_LINE)
        at.rows = min(max(SCORE_BYTES // at.score_row // mr, 2) * mr, queries)
        at.packs = queries > at.rows
        at.scores = table_bytes(at.rows)
        at.sums = at.scores + at.rows * at.score_row
        at.keys = at.sums + at.rows * PANEL_BYTES
        at.values = at.keys + self.macro.packed_bytes(
            frame.sizes[self.depth], keys if at.packs else self.macro.width
        )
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

    cdef Tile packed_keys(
        self, const Tile* memory, Range span, Py_ssize_t depth, Tile to
    ) noexcept nogil:
        cdef Tile scale = memory[<int>KEY_SCALE]
        cdef Call call
        self.macro.pack(to, moved(memory[<int>KEYS], 0, span.start), depth, span.end - span.start)
        call.rows, call.cols = 1, self.macro.packed_bytes(depth, span.end - span.start) // 4
        if self.masking != NONE and call.cols and (<Memory>scale.memory).f32[scale.offset // 4] != 1:
            call.result = call.operands[0] = part_of(to, 0, 0, 4)
            call.operands[1] = part_of(scale, 0)
            self.multiply.run(&call)
        return to

    cdef bint score_in_place(
        self, const Tile* memory, const Panel* panel, Range span, Py_ssize_t width, Tile scores
    ) noexcept nogil:
        """Score the panel's queries without packing the keys, or else return false."""
        cdef Tile keys = moved(memory[<int>KEYS], 0, span.start), scale = memory[<int>KEY_SCALE]
        cdef FewQueries few
        few.rows, few.count, few.depth, few.width = panel.rows, span.end - span.start, panel.depth, width
        if not self.score_few or keys.row != 4 or few.rows > MAX_FEW_QUERIES or few.count < KEY_BLOCK:
            return False
        if few.depth % KEY_BLOCK or not 0 < few.depth <= CHUNK:
            return False
        few.queries = <const float**>address_of_bytes(panel.left, few.rows * 8)
        few.keys = <const float*>address(part_of(keys, 0, keys.step, 4), few.count, few.depth, 4)
        few.values = <const float*>address_of_bytes(moved(memory[<int>VALUES], span.start, 0), 0)
        few.scores = <float*>address(moved(scores, 0, span.start), few.rows, few.count, 4)
        few.key_row, few.score_row = keys.step // 4, scores.row // 4
        few.value_row = memory[<int>VALUES].row // 4
        few.key_scale = (<Memory>scale.memory).f32[scale.offset // 4]
        self.score_few(&few)
        return True

    cdef bint may_skip(
        self, const Tile* memory, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t keys, Py_ssize_t depth,
        Py_ssize_t width,
    ) noexcept nogil:
        """An additive mask is arithmetic: it lets a key go only if its score and its value are finite."""
        if self.masking != ADDITIVE:
            return self.masking == EXCLUSIVE
        return (
            rows >= MIN_SKIPPING_QUERIES and moderate(moved(memory[<int>QUERIES], row, 0), rows, depth)
            and moderate(memory[<int>KEYS], depth, keys) and moderate(memory[<int>VALUES], keys, width)
            and moderate(memory[<int>KEY_SCALE], 1, 1)
        )

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Extent extent = self.nest.extent(frame)
        cdef Layout at = self.layout(frame, partition.rows)
        cdef Py_ssize_t depth = frame.sizes[self.depth], width = frame.sizes[self.width], keys = extent.cols
        cdef Py_ssize_t size = self.macro.size, down = ceiling(extent.rows, partition.rows), i
        cdef Py_ssize_t row = task % down * partition.rows, end = min(row + partition.rows, extent.rows), col
        cdef Tile memory[MAX_OPERANDS]
        self.nest.locate(frame, task // down, memory)
        memory[<int>QUERIES].step = size
        memory[<int>KEYS].row = frame.sizes[self.keys_row]
        memory[<int>VALUES].row = frame.sizes[self.values_row]

        cdef bint skips = self.may_skip(memory, row, end - row, keys, depth, width)
        cdef Range whole = span_of(memory, row, end - row, keys) if skips else Range(0, keys), span, own
        cdef Py_ssize_t count = whole.end - whole.start
        cdef Tile key_panels = part_of(scratch, at.keys, 0, depth * size), values = memory[<int>VALUES]
        cdef Tile value_panels = part_of(scratch, at.values, 0, count * size)
        if at.packs:
            self.packed_keys(memory, whole, depth, key_panels)
            self.macro.pack(value_panels, moved(values, whole.start, 0), count, width)

        cdef Tile scores = part_of(scratch, at.scores, at.score_row, size), rest = part_of(scratch, at.rest)
        cdef Py_ssize_t key_step = memory[<int>KEYS].step, key_row = memory[<int>KEYS].row
        cdef Panel panel
        cdef Region region
        panel.left, panel.taps, panel.store, panel.decoder = scratch, 1, NULL, NULL
        panel.skip = panel.ahead = panel.ahead_step = panel.stream_count = 0
        while row < end:
            panel.rows, panel.depth, panel.packed = min(at.rows, end - row), depth, True
            span = span_of(memory, row, panel.rows, keys) if skips else whole
            point_at_rows(&panel, moved(memory[<int>QUERIES], row, 0), size)
            col = span.start
            if not at.packs and self.score_in_place(memory, &panel, span, width, scores):
                col = span.end
            while col < span.end:
                panel.cols, panel.sums = min(self.macro.width, whole.end - col), moved(scores, 0, col)
                if at.packs:
                    panel.right = moved(key_panels, 0, col - whole.start)
                elif self.masking == NONE:
                    panel.right, panel.packed = moved(memory[<int>KEYS], 0, col), False
                else:
                    # A cache has left the processor's since the last token, and comes in short runs.
                    fetch(part_of(memory[<int>KEYS], col * key_step, key_step, key_row), panel.cols, depth)
                    fetch(moved(values, col, 0), panel.cols, width)
                    panel.right = self.packed_keys(memory, Range(col, col + panel.cols), depth, key_panels)
                self.macro.multiply(&panel, rest)
                col += panel.cols

            for i in range(panel.rows if self.masking != NONE else 0):
                own, col = range_of(memory, row + i, keys), moved(scores, i, 0).offset // 4
                hide((<Memory>scores.memory).f32, col + span.start, col + own.start, self.masking == ADDITIVE)
                hide((<Memory>scores.memory).f32, col + own.end, col + span.end, self.masking == ADDITIVE)
            region.memory = &memory[<int>(STARTS if self.masking == NONE else KEY_SCALE + 1)]
            region.accumulators, region.row, region.rows = moved(scores, 0, span.start), row, panel.rows
            region.col, region.cols = span.start, span.end - span.start
            self.softmax.run(&region, rest)

            panel.depth, panel.packed, col = region.cols, at.packs, 0
            point_at_rows(&panel, region.accumulators, size)
            region.memory += self.softmax_operands
            while col < width:
                panel.cols = min(self.macro.width, width - col)
                panel.sums = sums_at(part_of(scratch, at.sums), panel.cols, size)
                if at.packs:  # A packed row is as long as a row of sums.
                    panel.right = part_of(value_panels, (span.start - whole.start) * panel.sums.row)
                    panel.right.offset += col * value_panels.step
                else:
                    panel.right = moved(values, span.start, col)
                self.macro.multiply(&panel, rest)
                for i in range(panel.rows if self.masking == EXCLUSIVE else 0):
                    mend_row(
                        (<Memory>scratch.memory).f32, moved(panel.sums, i, 0), moved(scores, i, 0),
                        (<Memory>values.memory).f32, moved(values, 0, col), range_of(memory, row + i, keys),
                        panel.cols,
                    )
                region.accumulators, region.col, region.cols = panel.sums, col, panel.cols
                self.epilogue.run(&region, rest)
                col += panel.cols
            row += panel.rows
