"""The kernel of `weighted_take`, on `outer` tables of `size` rows of `inner` elements. It stores no term.

Short rows would leave vectors nearly empty, so then some tables are packed side by side.
"""

cimport cython

from .kernel cimport Frame, Kernel, Operand, Partition, Size, Strided, share, threads_for, tile_at
from .loops cimport Block, Call, Copy, Loop
from .memory cimport CACHE_LINE, Tile, address, ceiling, moved, part_of, round_up

from oxfuse._kernels.processor import instruction_sets


cdef extern from "weighted_gather/taps.h" nogil:
    ctypedef struct Taps:
        Block result, table, indices, weights
        Py_ssize_t count, picks, size, cols
        bint from_left

    ctypedef void (*Weigh)(const Taps* taps) noexcept nogil

    const Weigh portable_f32_weigh, avx2_f32_weigh, avx512_f32_weigh, neon_f32_weigh
    const Weigh portable_f64_weigh, avx2_f64_weigh, avx512_f64_weigh, neon_f64_weigh

cdef enum:
    SHORT_ROW = 8
    PACKED_TABLES = 16
    # A tap on a nearly empty vector costs as much as packing this many elements.
    MAX_PACKED_PER_TAP = 4
    CONVERTED = 256  # Bytes of each table at a time.
    MAX_TASK_CYCLES = 20_000_000


cdef Weigh find_weigh(str isa, Py_ssize_t size) except NULL:
    if isa not in instruction_sets():
        raise ValueError(f"{isa!r} is not an instruction set of this processor")
    if isa == "avx512":
        return avx512_f32_weigh if size == 4 else avx512_f64_weigh
    if isa == "avx2":
        return avx2_f32_weigh if size == 4 else avx2_f64_weigh
    if isa == "neon":
        return neon_f32_weigh if size == 4 else neon_f64_weigh
    return portable_f32_weigh if size == 4 else portable_f64_weigh


cdef inline Block block_of(Tile tile, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
    return Block(address(tile, rows, cols, tile.step), tile.row, tile.step)


cdef inline Tile with_row(Tile tile, Py_ssize_t items) noexcept nogil:
    return part_of(tile, 0, items * tile.step, tile.step)


@cython.final
cdef class WeightedGatherKernel(Kernel):
    cdef Strided table, indices, weights, result
    cdef int outer, size, inner, taps, picks
    cdef bint from_left
    cdef Weigh weigh
    cdef Copy copy
    cdef Loop convert

    def __init__(
        self, str isa, Copy copy not None, Loop convert, *, Operand table not None, Operand indices not None,
        Operand weights not None, Operand result not None, Size outer not None, Size size not None,
        Size inner not None, Size taps not None, Size picks not None, bint from_left,
    ):
        """Everything is in row-major order. `copy` is for the result's type, and `convert` for bytes."""
        self.weigh, self.copy, self.convert = find_weigh(isa, copy.result_size), copy, convert
        self.table, self.indices, self.weights, self.result = table.at, indices.at, weights.at, result.at
        self.outer, self.size, self.inner = outer.index, size.index, inner.index
        self.taps, self.picks, self.from_left = taps.index, picks.index, from_left

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        """Its `rows` are the tables that are packed together, if any are."""
        cdef Py_ssize_t outer = frame.sizes[self.outer], size = frame.sizes[self.size]
        cdef Py_ssize_t inner = frame.sizes[self.inner], picks = frame.sizes[self.picks]
        cdef Py_ssize_t units = outer * picks
        cdef double taps = (frame.sizes[self.taps] + 1.0) * picks, cycles = taps * outer * (3 + inner / 4.0)
        cdef Partition partition = Partition(0, threads_for(cycles, threads), 0, 0, 0)
        cdef bint pays = outer * inner >= SHORT_ROW and taps * MAX_PACKED_PER_TAP >= size
        if units == 0 or inner == 0:
            return partition
        if (inner < SHORT_ROW and pays) or self.convert is not None:
            partition.rows = min(outer, <Py_ssize_t>PACKED_TABLES) if inner < SHORT_ROW else 1
            partition.scratch = 2 * CACHE_LINE + self.copy.result_size * partition.rows * (
                (size + picks) * inner + CONVERTED
            )
            units = ceiling(outer, partition.rows)
        partition.tasks = min(max(partition.threads, <Py_ssize_t>(cycles / <double>MAX_TASK_CYCLES)), units)
        partition.threads = min(partition.threads, partition.tasks)
        return partition

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Py_ssize_t outer = frame.sizes[self.outer], size = frame.sizes[self.size]
        cdef Py_ssize_t inner = frame.sizes[self.inner], picks = frame.sizes[self.picks], first, count
        cdef Py_ssize_t units = ceiling(outer, partition.rows) if partition.rows else outer * picks
        cdef Py_ssize_t unit = share(units, task, partition.tasks)
        cdef Py_ssize_t end = share(units, task + 1, partition.tasks)
        cdef Tile tables = with_row(tile_at(frame, self.table), size * inner), table
        cdef Tile results = with_row(tile_at(frame, self.result), picks * inner)
        while unit < end:
            if partition.rows:
                first, unit = unit * partition.rows, unit + 1
                count = min(partition.rows, outer - first)
                self.run_packed(frame, moved(results, first, 0), moved(tables, first, 0), count, scratch)
            else:
                first = unit % picks
                count = min(end - unit, picks - first)
                table = moved(tables, unit // picks, 0)
                self.pick(frame, moved(results, 0, unit * inner), table, inner, first, count)
                unit += count

    cdef void run_packed(
        self, Frame frame, Tile results, Tile tables, Py_ssize_t count, Tile scratch
    ) noexcept nogil:
        cdef Py_ssize_t item = results.step, inner = frame.sizes[self.inner], start = 0
        cdef Py_ssize_t picks = frame.sizes[self.picks]
        cdef Py_ssize_t length = frame.sizes[self.size] * inner, made = picks * inner
        cdef Tile packed = part_of(scratch, 0, item, count * item)
        cdef Tile sums = part_of(packed, round_up(length * packed.step, CACHE_LINE), item, packed.step)
        cdef Call call
        if self.convert is None:
            self.copy.copy(packed, tables, count, length)
        else:
            call.result = part_of(sums, round_up(made * packed.step, CACHE_LINE), CONVERTED * item, item)
            while start < length:
                call.rows, call.cols = count, min(length - start, <Py_ssize_t>CONVERTED)
                call.operands[0] = moved(tables, 0, start)
                self.convert.run(&call)
                self.copy.copy(moved(packed, 0, start), call.result, count, call.cols)
                start += CONVERTED
        self.pick(frame, part_of(sums, 0, 0, item), part_of(packed, 0, 0, item), count * inner, 0, picks)
        self.copy.copy(results, sums, count, made)

    cdef void pick(
        self, Frame frame, Tile result, Tile table, Py_ssize_t cols, Py_ssize_t first, Py_ssize_t count
    ) noexcept nogil:
        """`count` rows of the result, from pick number `first` on."""
        cdef Tile indices = with_row(tile_at(frame, self.indices), frame.sizes[self.picks])
        cdef Tile weights = with_row(tile_at(frame, self.weights), frame.sizes[self.picks])
        cdef Taps taps
        taps.count, taps.size = frame.sizes[self.taps], frame.sizes[self.size]
        taps.picks, taps.cols, taps.from_left = count, cols, self.from_left
        taps.result = block_of(with_row(result, cols), count, cols)
        taps.table = block_of(with_row(table, cols), taps.size, cols)
        taps.indices = block_of(moved(indices, 0, first), taps.count, count)
        taps.weights = block_of(moved(weights, 0, first), taps.count, count)
        self.weigh(&taps)
