"""Attention, with whole rows of scores: a streaming softmax would rescale, and so change bits."""

cimport cython

from .call cimport Block
from .panels cimport Multiplier, Panel
from .products cimport BYTES_PER_CYCLE, FETCH_ROWS, block_rows, point_at_rows, sums_at, table_bytes
from .program cimport Patch, Program
from .step cimport (
    CACHE_LINE, MOST_OPERANDS, Frame, Space, Split, Step, ceiling, locate, moved, round_up, threads_for
)
from .strips cimport PANEL_BYTES

cdef enum:
    # As many queries go at a time as have this many bytes of scores.
    SCORE_BYTES = 12 * 1024
    # A task packs its head's keys and values, which this many queries amply repay.
    MOST_QUERIES = 768

# Its operands are the queries, the keys, the values, and then those of the two programs.
# The columns of the space are the keys.
ctypedef struct AttentionWords:
    Py_ssize_t depth
    Py_ssize_t keys_row
    Py_ssize_t values_row
    Py_ssize_t cols  # Of the values and the result.
    Space space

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
            space.rows, MOST_QUERIES, self.multiplier.kernel.rows, space.outer, split.threads, FETCH_ROWS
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
        panel.left, panel.taps, panel.packed = <const char**>scratch, 1, at.packs
        panel.skip = panel.ahead = panel.ahead_step = panel.stream_count = 0
        panel.exit = NULL
        while row < end:
            panel.rows, panel.depth, col = min(at.rows, end - row), words.depth, 0
            point_at_rows(panel.left, moved(memory[0], row, 0), panel.rows)
            while col < space.cols:
                panel.cols = min(self.multiplier.width, space.cols - col)
                panel.right = moved(keys, 0, col)
                panel.sums = moved(scores, 0, col)
                self.multiplier.multiply(&panel, scratch + at.rest)
                col += panel.cols

            patch.memory, patch.tile = &memory[3], scores
            patch.row, patch.col, patch.rows, patch.cols = row, 0, panel.rows, space.cols
            self.weigh.run(&patch, scratch + at.rest)

            panel.depth, col = space.cols, 0
            point_at_rows(panel.left, scores, panel.rows)
            while col < words.cols:
                panel.cols = min(self.multiplier.width, words.cols - col)
                panel.right = moved(values, 0, col)
                panel.sums = sums_at(scratch + at.sums, panel.cols, size)
                self.multiplier.multiply(&panel, scratch + at.rest)
                patch.memory, patch.tile = &memory[3 + self.weigh_operands], panel.sums
                patch.col, patch.cols = col, panel.cols
                self.epilogue.run(&patch, scratch + at.rest)
                col += panel.cols
            row += panel.rows
