"""The loops around the C micro-kernels: packing the right operand, and blocking k (rule 2).

A packed right operand is a row of panels, each with all of its k in order. Every panel's rows are
PANEL_BYTES long, except the last one's, which are as many cache lines as they need.
"""

cimport cython
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport uint8_t, uint32_t

from .decoding cimport GROUP, Decoder, FewRows
from .loops cimport Call, fill
from .memory cimport (
    CACHE_LINE, EVERY_TYPE, Memory, address, address_of_bytes, ceiling, memory_of, moved, part_of, round_up,
    tile_of
)
from .platform cimport cpu_has_i8mm, cpu_has_vnni, prefetch, request_amx, take_subnormal_flag


cdef extern from "microkernels/microkernels.h":
    const MicroKernel portable_f32_kernels[]
    const MicroKernel portable_f64_kernels[]
    const MicroKernel avx2_f32_kernels[]
    const MicroKernel avx2_f64_kernels[]
    const MicroKernel avx512_f32_kernels[]
    const MicroKernel avx512_f64_kernels[]
    const MicroKernel neon_f32_kernels[]
    const MicroKernel neon_f64_kernels[]
    const MicroKernel vnni_kernels[]
    const MicroKernel i8mm_kernels[]
    const MicroKernel integer_kernels[]
    const TileUnit amx_unit


PANEL_ROW_BYTES = PANEL_BYTES


cdef MicroKernel find_microkernel(str isa, object dtype, KernelKind kind) except *:
    """`dtype` is that of the sums."""
    cdef int size = dtype.itemsize
    if dtype.kind != "f" and kind == DENSE:
        return integer_kernels[<int>(1, 2, 4, 8).index(size)]
    if isa == "avx512" and dtype.kind != "f" and cpu_has_vnni():
        return vnni_kernels[<int>kind]
    if isa == "avx512":
        return (&avx512_f32_kernels[0] if size == 4 else &avx512_f64_kernels[0])[<int>kind]
    if isa == "avx2":
        return (&avx2_f32_kernels[0] if size == 4 else &avx2_f64_kernels[0])[<int>kind]
    if isa == "neon" and dtype.kind != "f" and cpu_has_i8mm():
        return i8mm_kernels[<int>kind]
    if isa == "neon":
        return (&neon_f32_kernels[0] if size == 4 else &neon_f64_kernels[0])[<int>kind]
    return (&portable_f32_kernels[0] if size == 4 else &portable_f64_kernels[0])[<int>kind]


cdef void pack_bytes(
    uint32_t[::1] out, const uint8_t[::1] x, Tile to, Tile right, Py_ssize_t depth, Py_ssize_t cols
) noexcept nogil:
    """Gather each element from four rows of bytes. `right.row` spans all four."""
    cdef Py_ssize_t line = right.row // 4, k, j, o, a
    for k in range(depth):
        o = (to.offset + k * to.row) // 4
        for j in range(cols):
            a = right.offset + k * right.row + j * right.step
            out[o + j] = x[a] | x[a + line] << 8 | x[a + 2 * line] << 16 | <uint32_t>x[a + 3 * line] << 24


cdef inline Py_ssize_t gathered_row(Py_ssize_t depth) noexcept nogil:
    """An odd number of cache lines spreads a tile's rows over the sets of the cache."""
    return (ceiling(4 * depth, CACHE_LINE) | 1) * CACHE_LINE


cdef inline const char** table_of(const Panel* panel) noexcept nogil:
    cdef Py_ssize_t size = (panel.taps - 1) * panel.left.step + panel.rows * 8 if panel.taps else 0
    return <const char**>address_of_bytes(panel.left, size)


cdef inline void fetch_streams(const Panel* panel, Py_ssize_t row, Py_ssize_t rows) noexcept nogil:
    cdef Tile stream
    cdef const char* first
    cdef Py_ssize_t k, i, line
    for k in range(panel.stream_count):
        stream = moved(panel.streams[k], row, 0)
        first = address_of_bytes(stream, 0)
        for i in range(rows):
            for line in range(ceiling(panel.cols * stream.step, CACHE_LINE)):
                prefetch(first + i * stream.row + line * CACHE_LINE)


@cython.final
cdef class MacroKernel:
    """Multiplies panels of one type and kind on one instruction set."""

    def __init__(self, KernelKind kind, dtype, str isa, Loop add not None, bint amx=False):
        """`add` adds two sums, which are of `dtype`. With `amx`, bytes use that if Linux permits."""
        self.kind, self.micro = kind, find_microkernel(isa, dtype, kind)
        if kind == DENSE and dtype.kind == "f":
            self.tiny = find_microkernel(isa, dtype, TINY)
        self.of_bytes = kind in (BYTES, SMALL_BYTES)
        if amx and self.of_bytes and request_amx():
            self.unit, self.micro = &amx_unit, amx_unit.kernel
        self.by_channel = kind in (DEPTHWISE, DEPTHWISE_BYTES, SUM_POOL, MAX_POOL)
        # Rule 5 adds a window in one go, and the order of integers does not matter.
        self.chunk = CHUNK if kind in (DENSE, NARROW, TALL, DEPTHWISE) else PY_SSIZE_T_MAX
        self.copy, self.add = Copy(dtype, isa), add
        self.size, self.width = dtype.itemsize, PANEL_BYTES // dtype.itemsize

    def packed_size(self, Py_ssize_t depth, Py_ssize_t cols):
        """The bytes that `pack_matrix` writes."""
        return self.packed_bytes(depth // 4 if self.of_bytes else depth, cols)

    def pack_matrix(self, matrix, out):
        """Pack a right operand of any strides."""
        cdef Py_ssize_t lines = 4 if self.of_bytes else 1
        cdef Py_ssize_t depth = matrix.shape[0] // lines, cols = matrix.shape[1]
        if matrix.itemsize * lines != self.size or out.nbytes != self.packed_bytes(depth, cols):
            raise ValueError("the matrix and its packed form do not match")
        cdef Tile right
        cdef Memory _source = tile_of(matrix, &right), target = memory_of(out, EVERY_TYPE)
        right.row *= lines
        with nogil:
            self.pack(Tile(<PyObject*>target, 0, 0, 0), right, depth, cols)

    cdef Py_ssize_t packed_bytes(self, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil:
        return depth * round_up(cols * self.size, CACHE_LINE)

    cdef void pack(self, Tile to, Tile right, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil:
        cdef Py_ssize_t count
        to.step = self.size
        while depth and cols > 0:
            count = min(self.width, cols)
            to.row = round_up(count * self.size, CACHE_LINE)
            if to.row != count * self.size:
                fill(to, 0, 1, depth * to.row)  # Stray subnormals in the spare lanes would be slow.
            if self.of_bytes:
                pack_bytes((<Memory>to.memory).u32, (<Memory>right.memory).u8, to, right, depth, count)
            else:
                self.copy.copy(to, right, depth, count)
            to, right, cols = moved(to, depth, 0), moved(right, 0, count), cols - count

    cdef Py_ssize_t scratch(self, Py_ssize_t rows, Py_ssize_t depth, bint packed) noexcept nogil:
        """What `multiply` needs: KC packed rows, and the sums of a later chunk."""
        cdef Py_ssize_t lines = 0 if packed else min(round_up(depth, GROUP), <Py_ssize_t>KC)
        return (lines + (rows if depth > self.chunk else 0)) * PANEL_BYTES

    cdef Py_ssize_t gathered_bytes(self, Py_ssize_t rows, Py_ssize_t depth) noexcept nogil:
        return round_up(rows, self.micro.mr) * gathered_row(depth) if self.unit else 0

    cdef void gather(self, Panel* panel, Tile to) noexcept nogil:
        """A tile unit loads rows that are evenly spaced. One such copy serves any number of panels."""
        cdef Py_ssize_t depth = panel.taps * panel.depth
        cdef char* first = address_of_bytes(to, self.gathered_bytes(panel.rows, depth))
        panel.gathered = part_of(to, 0, gathered_row(depth), self.size)
        self.unit.gather(
            first, panel.gathered.row, table_of(panel), panel.left.step // 8, panel.rows, panel.taps,
            panel.depth * self.size,
        )

    cdef void multiply(self, const Panel* panel, Tile scratch) noexcept nogil:
        cdef Py_ssize_t total = panel.taps * panel.depth, start = self.chunk
        cdef Tile later = part_of(scratch, self.scratch(0, total, panel.packed), PANEL_BYTES, self.size)
        cdef Call call
        self.multiply_chunk(panel, panel.sums, 0, min(total, self.chunk), scratch)
        while start < total:
            self.multiply_chunk(panel, later, start, min(total - start, self.chunk), scratch)
            call.rows, call.cols = panel.rows, panel.cols
            call.result, call.operands[0], call.operands[1] = panel.sums, panel.sums, later
            self.add.run(&call)
            start += self.chunk

    cdef void multiply_chunk(
        self, const Panel* panel, Tile sums, Py_ssize_t start, Py_ssize_t count, Tile scratch
    ) noexcept nogil:
        """One chain for each result, over `count` steps of k."""
        # The micro-kernel waits for each division here, which a panel of one row would feel.
        cdef Py_ssize_t calls = 1 if panel.rows == 1 else ceiling(panel.rows, self.micro.mr)
        # Dense calls are about equally tall, since a short one wastes loads. The others want full height.
        cdef bint full = self.by_channel or self.unit or self.kind == TALL or calls == 1
        cdef Py_ssize_t height = self.micro.mr if full else ceiling(panel.rows, calls)
        cdef Py_ssize_t shorter = 0 if full else calls * height - panel.rows
        cdef Py_ssize_t row_bytes = round_up(panel.cols * self.size, CACHE_LINE)
        cdef Py_ssize_t end = start + count, tap = 0, steps, i
        # Packing does not pay for a few rows, if the operand's own rows will do.
        cdef bint usable = panel.right.step == self.size and row_bytes == panel.cols * self.size
        cdef bint has_right = self.kind != SUM_POOL and self.kind != MAX_POOL
        cdef const char** table = table_of(panel)
        cdef bint wary = calls > 1 and self.tiny.run != NULL and take_subnormal_flag()
        cdef MicroKernel micro = self.tiny if wary else self.micro
        cdef Tile right
        cdef KernelArgs args
        args.left_tap, args.sums_row, args.bytes = panel.left.step // 8, sums.row, panel.cols * self.size
        args.resume, args.taps, args.depth, args.skip = False, 0, 0, 0
        args.ahead_step, args.gathered, args.gathered_row = panel.ahead_step, NULL, 0
        cdef Py_ssize_t kc = SHORT_KC if panel.decoder and calls <= FEW_CALLS else KC
        if self.unit and panel.packed:
            kc = count
        cdef char* first_sum = address(part_of(sums, 0, sums.row, 1), panel.rows, row_bytes, 1)
        cdef FewRows few = FewRows(<const float**>table, panel.rows, panel.cols, first_sum, sums.row)
        if panel.decoder and (<Decoder>panel.decoder).multiply(panel.col, start, count, few):
            start, args.resume = end, True  # The micro-kernel has only to store the sums.
        while True:
            # A block of k is some whole taps or a part of one, and all blocks are about as long.
            steps = end - start
            if start == 0 and 0 < steps == panel.depth <= kc:
                args.taps, args.depth, args.skip = 1, steps, panel.skip
            elif steps:
                steps = ceiling(steps, ceiling(steps, kc))
                steps = min(round_up(steps, GROUP), end - start) if panel.decoder or self.unit else steps
                tap, args.skip = start // panel.depth, start % panel.depth
                args.depth = min(steps, panel.depth - args.skip)
                args.taps = steps // args.depth if args.skip == 0 else 1
                args.skip = args.skip * self.size + panel.skip
                steps = args.taps * args.depth
            if panel.decoder:
                right = part_of(scratch, 0, PANEL_BYTES, 1)
                if steps:
                    (<Decoder>panel.decoder).decode(panel.col, start, steps, right)
            elif panel.packed:
                right = part_of(panel.right, start * row_bytes, row_bytes, 1)
            elif usable and calls <= 2 and not self.of_bytes:
                right = part_of(panel.right, start * panel.right.row, panel.right.row, 1)
            else:
                right = part_of(scratch, 0, row_bytes, 1)
                self.pack(right, moved(panel.right, start, 0), steps, panel.cols)
            args.right, args.right_row = address(right, steps * has_right, row_bytes, 1), right.row
            args.left = table + tap * args.left_tap
            if self.unit:
                args.gathered = address_of_bytes(moved(panel.gathered, 0, start), 0)
                args.gathered_row = panel.gathered.row
            args.sums = first_sum
            args.ahead = args.right + steps * row_bytes + panel.ahead
            args.row, args.store = 0, Store(NULL, 0, args.sums, sums.row)
            if panel.store and start + steps == end:
                args.store = panel.store[0]
            for i in range(calls):
                args.rows = min(height - (i >= calls - shorter), panel.rows - args.row)
                if start + steps == end:
                    fetch_streams(panel, args.row, args.rows)
                micro.run(&args)
                args.row += args.rows
                args.left += args.rows
                args.gathered += args.rows * args.gathered_row
                args.sums += args.rows * sums.row
                args.ahead += args.ahead_step * steps
            start, args.resume = start + steps, True
            if start == end:
                break
