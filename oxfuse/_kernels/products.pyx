"""Steps that multiply matrices. Threads split the results, never k."""

cimport cython

from .call cimport Block
from .panels cimport Multiplier, Panel
from .program cimport Patch, Program
from .step cimport (
    CACHE_LINE, MOST_OPERANDS, Frame, Space, Split, Step, ceiling, locate, moved, round_up, threads_for
)
from .strips cimport PANEL_BYTES

cdef enum:
    # A block's rows share each slice of the right operand, and their sums stay in cache meanwhile.
    MOST_ROWS = 192
    # Bringing a panel in for a block costs about as much as this many rows of it.
    FETCH_ROWS = 6
    PACK_ROWS = 24
    # Attention takes as many queries at a time as have this many bytes of scores.
    SCORE_BYTES = 12 * 1024
    BYTES_PER_CYCLE = 64

# Its operands are the left, the right and then the epilogue's.
ctypedef struct ProductWords:
    Py_ssize_t depth
    Py_ssize_t right_row  # The stride of k.
    Space space

# Its operands are the queries, the keys, the values, and then those of the two programs.
# The columns of the space are the keys.
ctypedef struct AttentionWords:
    Py_ssize_t depth
    Py_ssize_t keys_row
    Py_ssize_t values_row
    Py_ssize_t cols  # Of the values and the result.
    Space space


cdef Py_ssize_t block_rows(
    Py_ssize_t rows, Py_ssize_t most, Py_ssize_t strip, Py_ssize_t others, Py_ssize_t threads,
    Py_ssize_t overhead,
) noexcept nogil:
    """The block height that lets the last thread finish first. Each block of rows has `others` tasks."""
    cdef Py_ssize_t fewest = ceiling(rows, most), best = 0, blocks, height
    cdef double time, best_time = 0
    for blocks in range(fewest, fewest + 2 * threads - 1):
        height = min(round_up(ceiling(rows, blocks), strip), rows)
        time = <double>ceiling(others * ceiling(rows, height), threads) * (height + overhead)
        if best == 0 or time < best_time:
            best, best_time = height, time
    return best


cdef inline Py_ssize_t table_bytes(Py_ssize_t rows) noexcept nogil:
    return round_up(rows * sizeof(char*), CACHE_LINE)


cdef inline Block sums_at(char* data, Py_ssize_t cols, Py_ssize_t size) noexcept nogil:
    return Block(data, round_up(cols * size, CACHE_LINE), size)


cdef inline void point_at_rows(const char** table, Block left, Py_ssize_t rows) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        table[i] = left.data + i * left.row


@cython.final
cdef class Product(Step):
    """A matrix product whose results pass through an epilogue. A task is a block of rows of one panel."""

    cdef Multiplier multiplier
    cdef Program epilogue
    cdef bint packed

    def __init__(self, Multiplier multiplier not None, Program epilogue not None, bint packed):
        self.multiplier, self.epilogue, self.packed = multiplier, epilogue, packed

    cdef Split split(self, const Py_ssize_t* given, Py_ssize_t threads) noexcept nogil:
        cdef const ProductWords* words = <const ProductWords*>given
        cdef const Space* space = &words.space
        cdef Split split = Split(0, 1, 0, self.multiplier.width, 0)
        if space.outer == 0 or space.rows == 0 or space.cols == 0:
            return split
        cdef Py_ssize_t panels = space.outer * ceiling(space.cols, split.cols)
        cdef double cycles = <double>words.depth * self.multiplier.size / BYTES_PER_CYCLE
        cycles += self.epilogue.cycles
        split.threads = threads_for(cycles * space.outer * (space.rows + 1) * space.cols, threads)
        split.rows = block_rows(
            space.rows, MOST_ROWS, self.multiplier.kernel.rows, panels, split.threads,
            FETCH_ROWS if self.packed else PACK_ROWS,
        )
        split.tasks = panels * ceiling(space.rows, split.rows)
        split.scratch = table_bytes(split.rows) + split.rows * PANEL_BYTES + max(
            self.multiplier.scratch(split.rows, words.depth, self.packed), self.epilogue.scratch(split.cols)
        )
        return split

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const ProductWords* words = <const ProductWords*>frame.words
        cdef const Space* space = &words.space
        cdef const Split* split = &frame.split
        cdef Py_ssize_t across = ceiling(space.cols, split.cols), down = ceiling(space.rows, split.rows)
        cdef Py_ssize_t row = task // across % down * split.rows, col = task % across * split.cols
        cdef Block memory[MOST_OPERANDS]
        cdef Panel panel
        locate(space, frame.buffers, task // (across * down), memory)

        panel.left, panel.taps, panel.depth = <const char**>scratch, 1, words.depth
        panel.rows, panel.cols = min(split.rows, space.rows - row), min(split.cols, space.cols - col)
        panel.right = Block(moved(memory[1], 0, col).data, words.right_row, memory[1].step)
        panel.packed = panel.cold = self.packed
        scratch += table_bytes(split.rows)
        panel.sums = sums_at(scratch, panel.cols, self.multiplier.size)
        scratch += split.rows * PANEL_BYTES
        point_at_rows(panel.left, moved(memory[0], row, 0), panel.rows)
        self.multiplier.multiply(&panel, scratch)

        cdef Patch patch = Patch(&memory[2], panel.sums, row, col, panel.rows, panel.cols)
        self.epilogue.run(&patch, scratch)


# Where each part of an attention task's scratch memory starts, and how it is used.
ctypedef struct AttentionLayout:
    Py_ssize_t rows  # Queries at a time.
    bint packs
    Py_ssize_t score_row
    Py_ssize_t scores
    Py_ssize_t sums
    Py_ssize_t keys
    Py_ssize_t values
    Py_ssize_t rest


@cython.final
cdef class Attention(Step):
    """A product, a program over its whole rows, and a product of those rows with an epilogue.

    A task is a stretch of one head's queries. Only a few rows of scores exist at a time.
    """

    cdef Multiplier multiplier
    cdef Program weigh
    cdef Program epilogue
    cdef Py_ssize_t weigh_operands

    def __init__(
        self, Multiplier multiplier not None, Program weigh not None, Program epilogue not None,
        Py_ssize_t weigh_operands,
    ):
        self.multiplier, self.weigh, self.epilogue = multiplier, weigh, epilogue
        self.weigh_operands = weigh_operands

    cdef AttentionLayout layout(self, const AttentionWords* words, Py_ssize_t queries) noexcept nogil:
        cdef Py_ssize_t strip = self.multiplier.kernel.rows, keys = words.space.cols
        cdef AttentionLayout at
        at.score_row = round_up(max(keys, 1) * self.multiplier.size, CACHE_LINE)
        at.rows = min(max(SCORE_BYTES // at.score_row // strip, 2) * strip, queries)
        at.packs = queries > at.rows
        at.scores = table_bytes(at.rows)
        at.sums = at.scores + at.rows * at.score_row
        at.keys = at.sums + at.rows * PANEL_BYTES
        at.values = at.keys + at.packs * self.multiplier.packed_bytes(words.depth, keys)
        at.rest = at.values + at.packs * self.multiplier.packed_bytes(keys, words.cols)
        return at

    cdef Split split(self, const Py_ssize_t* given, Py_ssize_t threads) noexcept nogil:
        cdef const AttentionWords* words = <const AttentionWords*>given
        cdef const Space* space = &words.space
        cdef Split split = Split(0, 1, 0, 0, 0)
        if space.outer == 0 or space.rows == 0 or words.cols == 0:
            return split
        cdef double cycles = <double>(words.depth + words.cols) * self.multiplier.size / BYTES_PER_CYCLE
        split.threads = threads_for(
            (cycles + self.weigh.cycles) * space.outer * (space.rows + FETCH_ROWS) * space.cols, threads
        )
        split.rows = block_rows(
            space.rows, 4 * MOST_ROWS, self.multiplier.kernel.rows, space.outer, split.threads, FETCH_ROWS
        )
        split.tasks = space.outer * ceiling(space.rows, split.rows)
        cdef AttentionLayout at = self.layout(words, split.rows)
        split.scratch = at.rest + max(
            self.multiplier.scratch(at.rows, max(words.depth, space.cols), at.packs),
            self.weigh.scratch(space.cols),
            self.epilogue.scratch(self.multiplier.width),
        )
        return split

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const AttentionWords* words = <const AttentionWords*>frame.words
        cdef const Space* space = &words.space
        cdef AttentionLayout at = self.layout(words, frame.split.rows)
        cdef Py_ssize_t size = self.multiplier.size, down = ceiling(space.rows, frame.split.rows)
        cdef Py_ssize_t row = task % down * frame.split.rows, col
        cdef Py_ssize_t end = min(row + frame.split.rows, space.rows)
        cdef Block memory[MOST_OPERANDS]
        locate(space, frame.buffers, task // down, memory)

        cdef Block keys = Block(memory[1].data, words.keys_row, memory[1].step)
        cdef Block values = Block(memory[2].data, words.values_row, memory[2].step)
        if at.packs:
            self.multiplier.pack(scratch + at.keys, keys, words.depth, space.cols)
            self.multiplier.pack(scratch + at.values, values, space.cols, words.cols)
            keys = Block(scratch + at.keys, 0, words.depth * size)
            values = Block(scratch + at.values, 0, space.cols * size)

        cdef Block scores = Block(scratch + at.scores, at.score_row, size)
        cdef Panel panel
        cdef Patch patch
        panel.left, panel.taps, panel.packed, panel.cold = <const char**>scratch, 1, at.packs, False
        while row < end:
            panel.rows, panel.depth, col = min(at.rows, end - row), words.depth, 0
            point_at_rows(panel.left, moved(memory[0], row, 0), panel.rows)
            while col < space.cols:
                panel.cols = min(self.multiplier.width, space.cols - col)
                panel.right, panel.sums = moved(keys, 0, col), moved(scores, 0, col)
                self.multiplier.multiply(&panel, scratch + at.rest)
                col += panel.cols

            patch = Patch(&memory[3], scores, row, 0, panel.rows, space.cols)
            self.weigh.run(&patch, scratch + at.rest)

            panel.depth, col = space.cols, 0
            point_at_rows(panel.left, scores, panel.rows)
            while col < words.cols:
                panel.cols = min(self.multiplier.width, words.cols - col)
                panel.right = moved(values, 0, col)
                panel.sums = sums_at(scratch + at.sums, panel.cols, size)
                self.multiplier.multiply(&panel, scratch + at.rest)
                patch = Patch(&memory[3 + self.weigh_operands], panel.sums, row, col, panel.rows, panel.cols)
                self.epilogue.run(&patch, scratch + at.rest)
                col += panel.cols
            row += panel.rows
