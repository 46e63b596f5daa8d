"""The step that multiplies matrices. Threads split the results, never k."""

from .program cimport Patch
from .step cimport MOST_OPERANDS, Frame, Split, ceiling, locate, moved, threads_for
from .strips cimport PANEL_BYTES, by_channel

cdef enum:
    # A block's rows share each slice of the right operand, and their sums stay in cache meanwhile.
    MOST_ROWS = 192
    MOST_POINTERS = 16384
    # Where channels do not mix, finding the rows costs as much as a panel, so several panels share them.
    CHANNEL_PANELS = 16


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


cdef class Product(Step):
    """A matrix product whose results pass through an epilogue. A task is a block of rows and panels."""

    def __init__(self, Multiplier multiplier not None, Program epilogue not None, bint packed):
        self.multiplier, self.epilogue, self.packed = multiplier, epilogue, packed

    cdef Py_ssize_t spare_bytes(self, const ProductWords* words) noexcept nogil:
        """The scratch memory that `find_rows` needs."""
        return 0

    cdef void find_rows(
        self, const ProductWords* words, Block left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel,
        char* spare,
    ) noexcept nogil:
        """Fill in `panel.left`."""
        point_at_rows(panel.left, moved(left, row, 0), panel.rows)

    cdef Split split(self, const Py_ssize_t* given, Py_ssize_t threads) noexcept nogil:
        cdef const ProductWords* words = <const ProductWords*>given
        cdef const Space* space = &words.space
        cdef Py_ssize_t depth = words.taps * words.depth, strip = self.multiplier.kernel.rows
        cdef bint dense = not by_channel(self.multiplier.kind)
        cdef Split split = Split(0, 1, 0, self.multiplier.width * (1 if dense else CHANNEL_PANELS), 0)
        if space.outer == 0 or space.rows == 0 or space.cols == 0:
            return split
        cdef Py_ssize_t others = space.outer * ceiling(space.cols, split.cols)
        cdef Py_ssize_t most = max(min(MOST_POINTERS // max(words.taps, 1), <Py_ssize_t>MOST_ROWS), strip)
        cdef double cycles = <double>depth * self.multiplier.size / BYTES_PER_CYCLE + self.epilogue.cycles
        split.threads = threads_for(cycles * space.outer * (space.rows + 1) * space.cols, threads)
        split.rows = block_rows(
            space.rows, most, strip, others, split.threads, FETCH_ROWS if self.packed else PACK_ROWS
        )
        split.tasks = others * ceiling(space.rows, split.rows)
        split.scratch = table_bytes(split.rows * words.taps) + self.spare_bytes(words)
        split.scratch += split.rows * PANEL_BYTES + max(
            self.multiplier.scratch(split.rows, depth, self.packed),
            self.epilogue.scratch(self.multiplier.width),
        )
        return split

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const ProductWords* words = <const ProductWords*>frame.words
        cdef const Space* space = &words.space
        cdef const Split* split = &frame.split
        cdef Py_ssize_t across = ceiling(space.cols, split.cols), down = ceiling(space.rows, split.rows)
        cdef Py_ssize_t outer = task // (across * down), size = self.multiplier.size
        cdef Block memory[MOST_OPERANDS]
        cdef Patch patch = Patch(&memory[2], Block(NULL, 0, 0), 0, 0, 0, 0)
        cdef Panel panel
        locate(space, frame.buffers, outer, memory)
        patch.row, patch.col = task // across % down * split.rows, task % across * split.cols

        panel.left, panel.taps, panel.depth = <const char**>scratch, words.taps, words.depth
        panel.rows = patch.rows = min(split.rows, space.rows - patch.row)
        panel.packed, panel.cold = self.packed, self.packed and not by_channel(self.multiplier.kind)
        scratch += table_bytes(split.rows * words.taps)
        self.find_rows(words, memory[0], outer, patch.row, &panel, scratch)
        cdef char* sums = scratch + self.spare_bytes(words)
        scratch = sums + split.rows * PANEL_BYTES

        cdef Py_ssize_t end = min(patch.col + split.cols, space.cols)
        while patch.col < end:
            panel.cols = patch.cols = min(self.multiplier.width, end - patch.col)
            panel.skip = patch.col * size if by_channel(self.multiplier.kind) else 0
            panel.right = Block(moved(memory[1], 0, patch.col).data, words.right_row, memory[1].step)
            panel.sums = sums_at(sums, panel.cols, size)
            patch.tile = panel.sums
            self.multiplier.multiply(&panel, scratch)
            self.epilogue.run(&patch, scratch)
            patch.col += patch.cols
