"""Packing and blocking for products (rule 2).

A packed right operand is a row of panels, each with all of its k in order. Every panel's rows are
PANEL_BYTES long, except the last one's, which are as many cache lines as they need.
"""

cimport cython
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport uint32_t
from libc.string cimport memset

from .call cimport Call
from .loops cimport find_loop
from .platform cimport prefetch
from .step cimport CACHE_LINE, ceiling, moved, round_up
from .strips cimport (
    BYTES, DENSE, DEPTHWISE, PANEL_BYTES, SMALL_BYTES, WINDOW_MAX, WINDOW_SUM, Exit, Strip, by_channel,
    find_strips
)

cdef enum:
    RUN = 16384

cdef dict KINDS = {
    "dense": DENSE, "bytes": BYTES, "small_bytes": SMALL_BYTES,
    "depthwise": DEPTHWISE, "window_sum": WINDOW_SUM, "window_max": WINDOW_MAX,
}


cdef void pack_bytes(Block to, Block right, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil:
    """Gather each element from four rows of bytes. `right.row` spans all four."""
    cdef Py_ssize_t line = right.row // 4, step = right.step, k, j
    cdef const unsigned char* source
    cdef uint32_t* target
    for k in range(depth):
        source, target = <const unsigned char*>right.data + k * right.row, <uint32_t*>(to.data + k * to.row)
        for j in range(cols):
            target[j] = (
                source[j * step] | source[j * step + line] << 8 | source[j * step + 2 * line] << 16
                | <uint32_t>source[j * step + 3 * line] << 24
            )


cdef inline void fetch_streams(const Panel* panel, Py_ssize_t row, Py_ssize_t rows) noexcept nogil:
    cdef Block stream
    cdef Py_ssize_t k, i, line
    for k in range(panel.stream_count):
        stream = moved(panel.streams[k], row, 0)
        for i in range(rows):
            for line in range(ceiling(panel.cols * stream.step, CACHE_LINE)):
                prefetch(stream.data + i * stream.row + line * CACHE_LINE)


@cython.final
cdef class Multiplier:
    """Products of one type and kind on one instruction set."""

    def __init__(self, str isa, dtype, str kind="dense"):
        self.kind = KINDS[kind]
        # Rule 5 adds a window in one go, and the order of integers does not matter.
        self.run = RUN if self.kind in (DENSE, DEPTHWISE) else PY_SSIZE_T_MAX
        self.copy = find_loop(isa, "copy", dtype, dtype)
        self.add = find_loop(isa, "add", dtype, dtype)
        self.kernel = find_strips(isa, dtype, self.kind)
        self.size, self.of_bytes = dtype.itemsize, self.kind in (BYTES, SMALL_BYTES)
        self.width = PANEL_BYTES // self.size

    def packed_size(self, Py_ssize_t column_bytes, Py_ssize_t cols):
        """The bytes that `pack_matrix` writes."""
        return self.packed_bytes(column_bytes // self.size, cols)

    def pack_matrix(self, const unsigned char[:, :, :] matrix not None, unsigned char[::1] out not None):
        """Pack a right operand, given as the bytes of each element."""
        cdef Py_ssize_t lines = 4 if self.of_bytes else 1
        cdef Py_ssize_t depth = matrix.shape[0] // lines, cols = matrix.shape[1]
        if matrix.shape[2] * lines != self.size or out.shape[0] != self.packed_bytes(depth, cols):
            raise ValueError("the matrix and its packed form do not match")
        if out.shape[0] == 0:
            return
        cdef Block right = Block(<char*>&matrix[0, 0, 0], matrix.strides[0] * lines, matrix.strides[1])
        with nogil:
            self.pack(<char*>&out[0], right, depth, cols)

    cdef Py_ssize_t packed_bytes(self, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil:
        return depth * round_up(cols * self.size, CACHE_LINE)

    cdef void pack(self, char* to, Block right, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil:
        cdef Call call
        cdef Py_ssize_t col = 0, row_bytes
        call.rows, call.detail = depth, self.copy.detail
        while depth and col < cols:
            call.cols = min(self.width, cols - col)
            row_bytes = round_up(call.cols * self.size, CACHE_LINE)
            if row_bytes != call.cols * self.size:
                memset(to, 0, depth * row_bytes)  # Stray subnormals in the spare lanes would be slow.
            call.result, call.operands[0] = Block(to, row_bytes, self.size), moved(right, 0, col)
            if self.of_bytes:
                pack_bytes(call.result, call.operands[0], depth, call.cols)
            else:
                self.copy.loop(&call)
            to, col = to + depth * row_bytes, col + call.cols

    cdef Py_ssize_t scratch(self, Py_ssize_t rows, Py_ssize_t depth, bint packed) noexcept nogil:
        """What `multiply` needs: a packed slice, and the sums of a later run."""
        cdef Py_ssize_t lines = 0 if packed else min(depth, <Py_ssize_t>SLICE_DEPTH)
        return (lines + (rows if depth > self.run else 0)) * PANEL_BYTES

    cdef void multiply(self, const Panel* panel, char* scratch) noexcept nogil:
        cdef Py_ssize_t total = panel.taps * panel.depth, start = self.run
        cdef Block later = Block(scratch + self.scratch(0, total, panel.packed), PANEL_BYTES, self.size)
        cdef Call call
        self.run_strips(panel, panel.sums, 0, min(total, self.run), scratch)
        while start < total:
            self.run_strips(panel, later, start, min(total - start, self.run), scratch)
            call.rows, call.cols, call.detail = panel.rows, panel.cols, self.add.detail
            call.result, call.operands[0], call.operands[1] = panel.sums, panel.sums, later
            self.add.loop(&call)
            start += self.run

    cdef void run_strips(
        self, const Panel* panel, Block sums, Py_ssize_t start, Py_ssize_t count, char* scratch
    ) noexcept nogil:
        """One chain for each result, over `count` steps of k."""
        cdef Py_ssize_t strips = ceiling(panel.rows, self.kernel.rows)
        # Dense strips are about equally tall, since a short one wastes loads. The others want full height.
        cdef Py_ssize_t height = self.kernel.rows if by_channel(self.kind) else ceiling(panel.rows, strips)
        cdef Py_ssize_t shorter = 0 if by_channel(self.kind) else strips * height - panel.rows
        cdef Py_ssize_t row_bytes = round_up(panel.cols * self.size, CACHE_LINE)
        cdef Py_ssize_t end = start + count, tap = 0, steps, i
        # Packing does not pay for a few rows, if the operand's own rows will do.
        cdef bint usable = panel.right.step == self.size and row_bytes == panel.cols * self.size
        cdef Strip strip
        strip.left_row, strip.sums_row, strip.bytes = panel.taps, sums.row, panel.cols * self.size
        strip.resume, strip.taps, strip.depth, strip.skip = False, 0, 0, 0
        strip.ahead_step = panel.ahead_step
        while start < end or not strip.resume:
            # A slice is some whole taps or a part of one, and all slices are about as long.
            steps = end - start
            if steps:
                steps = ceiling(steps, ceiling(steps, SLICE_DEPTH))
                tap, strip.skip = start // panel.depth, start % panel.depth
                strip.depth = min(steps, panel.depth - strip.skip)
                strip.taps = steps // strip.depth if strip.skip == 0 else 1
                strip.skip = strip.skip * self.size + panel.skip
                steps = strip.taps * strip.depth
            strip.right_row = row_bytes
            if panel.packed:
                strip.right = panel.right.data + start * row_bytes
            elif usable and strips <= 2 and not self.of_bytes:
                strip.right, strip.right_row = moved(panel.right, start, 0).data, panel.right.row
            else:
                self.pack(scratch, moved(panel.right, start, 0), steps, panel.cols)
                strip.right = scratch
            strip.left, strip.sums = panel.left + tap, sums.data
            strip.ahead = strip.right + steps * row_bytes + panel.ahead
            strip.row, strip.exit = 0, Exit(NULL, 0, sums.data, sums.row)
            if panel.exit and start + steps == end:
                strip.exit = panel.exit[0]
            for i in range(strips):
                strip.rows = min(height - (i >= strips - shorter), panel.rows - strip.row)
                if start + steps == end:
                    fetch_streams(panel, strip.row, strip.rows)
                self.kernel.multiply(&strip)
                strip.row += strip.rows
                strip.left += strip.rows * panel.taps
                strip.sums += strip.rows * sums.row
                strip.ahead += strip.ahead_step * steps
            start, strip.resume = start + steps, True
