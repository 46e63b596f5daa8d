# A loop applies one primitive to a tile. The thread must be in the IEEE mode, and `rows` is at least 1.
#
# Elementwise: the result's step is its item size; an operand's is its item size or 0. Any `row`
#   goes. The result may be exactly an operand of the same item size, step and row. `cols` >= 1.
# Copy: the same, but both steps are free (also negative).
# Reductions: the operand's step is its item size. Each row gives the element at `result.row`
#   times its number. `cols` may be 0, or longer than a chunk.
# Scans: along each row, both steps being the item size. The result may be exactly the operand.

cimport cython

from .memory cimport Memory, Tile, Type


cdef struct Call:
    Py_ssize_t rows
    Py_ssize_t cols
    Tile result
    Tile operands[3]


cdef class Loop:
    cdef int arity
    cdef Py_ssize_t sizes[3]  # Of the operands' items.
    cdef Py_ssize_t result_size
    cdef Type type  # Of the last operand.
    cdef Type result_type

    cdef void run(self, const Call* call) noexcept nogil


# One row of an elementwise loop, in items: where it starts in the result and in the operands a, b and c.
cdef struct Row:
    Py_ssize_t count
    Py_ssize_t out
    Py_ssize_t a
    Py_ssize_t b
    Py_ssize_t c
    # An operand without a step is one element, repeated. At least one operand has a step.
    bint a_step
    bint b_step
    bint c_step


cdef class Elementwise(Loop):
    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil


cdef extern from "call.h" nogil:
    ctypedef struct Block:
        char* data
        Py_ssize_t row
        Py_ssize_t step

    ctypedef struct VectorCall "Call":
        Py_ssize_t rows
        Py_ssize_t cols
        Block result
        Block operands[3]

    ctypedef void (*VectorFunction "Loop")(const VectorCall* call) noexcept nogil


@cython.final
cdef class Copy(Loop):
    # For this item size, or NULL: for rows with a step of the size or of 0, and for transposing.
    cdef VectorFunction move
    cdef VectorFunction transpose

    cdef void copy(self, Tile to, Tile source, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil


# The first `count` items of a tile become `value`, cut to `size` bytes.
cdef void fill(Tile to, unsigned long long value, Py_ssize_t size, Py_ssize_t count) noexcept nogil
# The bits of a tile's first item.
cdef unsigned long long first_item(Tile tile, Py_ssize_t size) noexcept nogil
