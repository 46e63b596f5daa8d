cimport cython
from cpython.object cimport PyObject

from .loops cimport Copy, Loop
from .memory cimport Tile


cdef extern from "contract.h":
    enum:
        CHUNK

cdef extern from "microkernels/microkernels.h" nogil:
    enum:
        PANEL_BYTES

    cpdef enum PostOpKind:
        ADD, MULTIPLY, AT_LEAST, AT_MOST, INTEGER_ADD, INTEGER_SUBTRACT, TO_FLOAT

    cpdef enum KernelKind:
        DENSE, NARROW, TALL, TINY, BYTES, SMALL_BYTES, DEPTHWISE, DEPTHWISE_BYTES, SUM_POOL, MAX_POOL

    ctypedef struct PostOp:
        PostOpKind kind
        const char* data
        Py_ssize_t row

    ctypedef struct Store:
        const PostOp* post_ops
        int count
        char* results
        Py_ssize_t results_row

    ctypedef struct KernelArgs:
        const char** left
        Py_ssize_t left_tap
        Py_ssize_t skip
        Py_ssize_t taps
        Py_ssize_t depth
        const char* gathered
        Py_ssize_t gathered_row
        const char* right
        Py_ssize_t right_row
        char* sums
        Py_ssize_t sums_row
        int rows
        int bytes
        bint resume
        Py_ssize_t row
        Store store
        const char* ahead
        Py_ssize_t ahead_step

    ctypedef struct MicroKernel:
        void (*run)(const KernelArgs* args) noexcept nogil
        int mr

    ctypedef struct TileUnit:
        MicroKernel kernel
        void (*enter)() noexcept nogil
        void (*leave)() noexcept nogil
        void (*gather)(
            char*, Py_ssize_t, const char**, Py_ssize_t, Py_ssize_t, Py_ssize_t, Py_ssize_t
        ) noexcept nogil


cdef enum:
    # The steps of k that all of a panel's rows take before any goes on. That much of the panel stays in
    # the second-level cache, and of a micro-kernel's left operand in the first.
    KC = 512
    # For so few rows that decoding is much of the work, what is decoded stays in the first-level cache.
    SHORT_KC = 64
    FEW_CALLS = 3
    MAX_STREAMS = 3

# Any number of rows of a GEMM, one panel wide at most.
cdef struct Panel:
    # An indirection table: for each row, the address of each of its `taps` pieces of `depth` elements.
    # Those of one tap lie side by side.
    Tile left
    Py_ssize_t taps
    Py_ssize_t depth
    Py_ssize_t skip  # Bytes to add to each of those addresses.
    Tile gathered  # For a tile unit, those rows as `gather` copies them.
    Tile right
    bint packed  # Then the strides of `right` do not count.
    PyObject* decoder  # If there is one, the right operand is its columns from `col` on.
    Py_ssize_t col
    # Each call fetches `ahead_step` bytes for each step of k, starting `ahead` bytes after what it reads.
    Py_ssize_t ahead
    Py_ssize_t ahead_step
    Py_ssize_t rows
    Py_ssize_t cols
    Tile sums  # Its rows have room for whole cache lines.
    # Without one, the results stay in `sums`. With one, k is at most a chunk and the kernel uses vectors.
    const Store* store
    # What will be read or written next to these results, and is fetched while they are computed.
    Tile streams[MAX_STREAMS]
    Py_ssize_t stream_count


@cython.final
cdef class MacroKernel:
    cdef MicroKernel micro
    cdef const TileUnit* unit  # If the micro-kernel is one's.
    cdef readonly KernelKind kind
    cdef bint of_bytes
    cdef bint by_channel
    cdef Py_ssize_t chunk  # The steps of k in one chain.
    cdef Copy copy
    cdef Loop add
    cdef readonly Py_ssize_t size  # Of a sum.
    cdef readonly Py_ssize_t width  # The columns of a panel.
    cdef MicroKernel tiny  # It stands in for `micro` once subnormals have been met. It may be absent.

    cdef Py_ssize_t packed_bytes(self, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil
    cdef void pack(self, Tile to, Tile right, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil
    cdef Py_ssize_t scratch(self, Py_ssize_t rows, Py_ssize_t depth, bint packed) noexcept nogil
    cdef Py_ssize_t gathered_bytes(self, Py_ssize_t rows, Py_ssize_t depth) noexcept nogil
    cdef void gather(self, Panel* panel, Tile to) noexcept nogil
    cdef void multiply(self, const Panel* panel, Tile scratch) noexcept nogil
    cdef void multiply_chunk(
        self, const Panel* panel, Tile sums, Py_ssize_t start, Py_ssize_t count, Tile scratch
    ) noexcept nogil
