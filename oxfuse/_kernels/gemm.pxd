from libc.stdint cimport uint64_t

from .decoding cimport Decoder
from .fused cimport Bytecode, Region
from .kernel cimport Extent, Frame, Kernel, LoopNest, Partition
from .memory cimport CACHE_LINE, Memory, Tile, address, address_of_bytes, moved, part_of, round_up
from .microkernels cimport MacroKernel, Panel, PostOp, PostOpKind, Store

cpdef enum:
    MAX_POST_OPS = 8

cdef enum:
    # Bringing a panel in for a block costs about as much as this many rows of it.
    FETCH_ROWS = 6
    PACK_ROWS = 24
    # Of results, for each step of k.
    BYTES_PER_CYCLE = 64


cdef class GemmKernel(Kernel):
    cdef LoopNest nest
    cdef MacroKernel macro
    cdef Bytecode epilogue
    cdef Decoder decoder
    cdef int taps, depth, right_row
    cdef bint packed
    cdef PostOpKind post_op_kinds[MAX_POST_OPS]
    cdef int post_op_operands[MAX_POST_OPS]
    cdef int post_op_count
    cdef int destination

    cdef Py_ssize_t block_cols(self, Extent extent, Py_ssize_t terms, Py_ssize_t threads) noexcept nogil
    cdef Py_ssize_t tile_rows(self, const Partition* partition) noexcept nogil
    cdef Py_ssize_t padding_bytes(self, Frame frame) noexcept nogil
    cdef void find_rows(
        self, Frame frame, Tile left, Py_ssize_t outer, Py_ssize_t row, const Panel* panel, Tile padding
    ) noexcept nogil
    cdef void repeat_scalars(self, PostOp* post_ops, const Tile* memory, Tile scratch) noexcept nogil
    cdef Store store_at(
        self, PostOp* post_ops, const Region* region, Py_ssize_t col, Py_ssize_t cols
    ) noexcept nogil


cdef Py_ssize_t block_rows(
    Py_ssize_t rows, Py_ssize_t most, Py_ssize_t mr, Py_ssize_t others, Py_ssize_t threads,
    Py_ssize_t overhead,
) noexcept nogil


cdef inline Py_ssize_t table_bytes(Py_ssize_t entries) noexcept nogil:
    return round_up(entries * sizeof(uint64_t), CACHE_LINE)


cdef inline Tile sums_at(Tile scratch, Py_ssize_t cols, Py_ssize_t size) noexcept nogil:
    return part_of(scratch, 0, round_up(cols * size, CACHE_LINE), size)


cdef inline void point_at(
    uint64_t[::1] table, Py_ssize_t first, Tile left, Py_ssize_t rows, Py_ssize_t size
) noexcept nogil:
    """Put in a table the addresses of some rows of `size` bytes."""
    cdef uint64_t row = <uint64_t>address(part_of(left, 0, left.row, 1), rows, size, 1)
    cdef Py_ssize_t i
    for i in range(rows):
        table[first + i], row = row, row + left.row


cdef inline void point_at_rows(const Panel* panel, Tile left, Py_ssize_t size) noexcept nogil:
    """Fill in the indirection table for the rows of a matrix."""
    point_at((<Memory>panel.left.memory).u64, panel.left.offset // 8, left, panel.rows, panel.depth * size)
