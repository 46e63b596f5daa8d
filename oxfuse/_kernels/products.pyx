"""The step that multiplies matrices. Threads split the results, never k."""

from .panels cimport MOST_STREAMS
from .program cimport Patch
from .step cimport CACHE_LINE, MOST_OPERANDS, Frame, ceiling, locate, moved, threads_for
from .strips cimport PANEL_BYTES, by_channel
from .touches cimport Touching

cdef enum:
    # A block's rows share each slice of the right operand, and their sums stay in cache meanwhile.
    MOST_ROWS = 192
    MOST_POINTERS = 16384
    # A block's panels stay in the second-level cache, and the sums of a few of its rows in the first.
    MOST_PANELS = 16
    RIGHT_BYTES = 160 * 1024
    TILE_BYTES = 12 * 1024
    # Sums that go straight to their destination need no room, and taller tiles take fewer calls.
    DIRECT_TILE_BYTES = 48 * 1024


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


cdef inline void find_streams(
    Panel* panel, const Patch* patch, Py_ssize_t col, Py_ssize_t operands
) noexcept nogil:
    """The epilogue's operands that have a dense row for each row of results."""
    cdef Py_ssize_t k
    panel.stream_count = 0
    for k in range(operands):
        if patch.memory[k].row and 0 < patch.memory[k].step <= 8 and panel.stream_count < MOST_STREAMS:
            panel.streams[panel.stream_count] = moved(patch.memory[k], patch.row, patch.col + col)
            panel.stream_count += 1


cdef class Product(Step):
    """A matrix product whose results pass through an epilogue. A task is a block of rows and panels."""

    def __init__(
        self, Multiplier multiplier not None, Touches touches not None, Program epilogue not None, bint packed
    ):
        self.multiplier, self.touches, self.epilogue, self.packed = multiplier, touches, epilogue, packed

    cdef Py_ssize_t spare_bytes(self, const ProductWords* words) noexcept nogil:
        """The scratch memory that `find_rows` needs."""
        return 0

    cdef void find_rows(
        self, const ProductWords* words, Block left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel,
        char* spare,
    ) noexcept nogil:
        """Fill in `panel.left`."""
        point_at_rows(panel.left, moved(left, row, 0), panel.rows)

    cdef Py_ssize_t block_cols(self, const ProductWords* words, Py_ssize_t threads) noexcept nogil:
        """Shallow panels go several to a block, so that results leave in long stretches."""
        cdef const Space* space = &words.space
        cdef Py_ssize_t panels = ceiling(space.cols, self.multiplier.width), most = MOST_PANELS
        if not self.packed and not by_channel(self.multiplier.kind):
            return self.multiplier.width
        most = min(most, RIGHT_BYTES // (max(words.taps * words.depth, 1) * PANEL_BYTES))
        if threads > 1:
            most = min(most, space.outer * ceiling(space.rows, PACK_ROWS) * panels // (2 * threads))
        return ceiling(panels, ceiling(panels, max(most, 1))) * self.multiplier.width

    cdef Py_ssize_t tile_rows(self, const Split* split) noexcept nogil:
        """The rows that are finished together. One deep panel is used by all of a block's rows in turn."""
        cdef Py_ssize_t strip = self.multiplier.kernel.rows
        if split.cols == self.multiplier.width:
            return split.rows
        cdef Py_ssize_t room = TILE_BYTES if self.touches.destination < 0 else DIRECT_TILE_BYTES
        return min(max(room // (split.cols * self.multiplier.size * strip), 1) * strip, split.rows)

    cdef Split split(self, const Py_ssize_t* given, Py_ssize_t threads) noexcept nogil:
        cdef const ProductWords* words = <const ProductWords*>given
        cdef const Space* space = &words.space
        cdef Py_ssize_t depth = words.taps * words.depth, strip = self.multiplier.kernel.rows
        cdef Split split = Split(0, 1, 0, 0, 0)
        if space.outer == 0 or space.rows == 0 or space.cols == 0:
            return split
        cdef double cycles = <double>depth * self.multiplier.size / BYTES_PER_CYCLE + self.epilogue.cycles
        split.threads = threads_for(cycles * space.outer * (space.rows + 1) * space.cols, threads)
        split.cols = self.block_cols(words, split.threads)
        cdef Py_ssize_t others = space.outer * ceiling(space.cols, split.cols)
        cdef Py_ssize_t most = max(min(MOST_POINTERS // max(words.taps, 1), <Py_ssize_t>MOST_ROWS), strip)
        split.rows = block_rows(
            space.rows, most, strip, others, split.threads, FETCH_ROWS if self.packed else PACK_ROWS
        )
        split.tasks = others * ceiling(space.rows, split.rows)
        split.scratch = table_bytes(split.rows * words.taps) + self.spare_bytes(words)
        split.scratch += self.tile_rows(&split) * split.cols * self.multiplier.size
        split.scratch += max(
            self.multiplier.scratch(split.rows, depth, self.packed), self.epilogue.scratch(split.cols)
        )
        return split

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const ProductWords* words = <const ProductWords*>frame.words
        cdef const Space* space = &words.space
        cdef const Split* split = &frame.split
        cdef Py_ssize_t across = ceiling(space.cols, split.cols), down = ceiling(space.rows, split.rows)
        cdef Py_ssize_t outer = task // (across * down), size = self.multiplier.size
        cdef Py_ssize_t width = self.multiplier.width, height = self.tile_rows(split), col
        cdef Block memory[MOST_OPERANDS]
        cdef Patch patch = Patch(&memory[2], Block(NULL, 0, 0), 0, 0, 0, 0)
        cdef Panel panel
        cdef Touching touching
        locate(space, frame.buffers, outer, memory)
        self.touches.begin(&touching, patch.memory, size)
        patch.row, patch.col = task // across % down * split.rows, task % across * split.cols
        patch.cols = min(split.cols, space.cols - patch.col)

        panel.left, panel.taps, panel.depth = <const char**>scratch, words.taps, words.depth
        panel.rows, panel.packed = min(split.rows, space.rows - patch.row), self.packed
        scratch += table_bytes(split.rows * words.taps)
        self.find_rows(words, memory[0], outer, patch.row, &panel, scratch)
        scratch += self.spare_bytes(words)
        patch.tile = sums_at(scratch, patch.cols, size)
        scratch += height * split.cols * size

        # The block's strips share the fetching of the next block's panels.
        cdef Py_ssize_t end = patch.row + panel.rows, depth = words.taps * words.depth
        cdef Py_ssize_t strips = ceiling(panel.rows, self.multiplier.kernel.rows)
        panel.ahead = (patch.cols - 1) // width * depth * PANEL_BYTES
        panel.ahead_step = min(ceiling(PANEL_BYTES, strips), CACHE_LINE // 2) if self.packed else 0
        while patch.row < end:
            panel.rows = patch.rows = min(height, end - patch.row)
            col = 0
            while col < patch.cols:
                panel.cols, panel.sums = min(width, patch.cols - col), moved(patch.tile, 0, col)
                panel.skip = (patch.col + col) * size if by_channel(self.multiplier.kind) else 0
                panel.right = moved(memory[1], 0, patch.col + col)
                panel.right.row = words.right_row
                find_streams(&panel, &patch, col, space.operands - 2)
                panel.exit = self.touches.exit_at(&touching, &patch, col)
                self.multiplier.multiply(&panel, scratch)
                col += width
            self.epilogue.run(&patch, scratch)
            patch.row += height
            panel.left += height * words.taps
            panel.ahead += height // self.multiplier.kernel.rows * panel.ahead_step * depth
