cimport cython
from cpython.object cimport PyObject

from .memory cimport Tile

# Where an instruction finds an operand or puts its result.
cpdef enum Bank:
    MEMORY  # One of the kernel's operands.
    REGISTER  # A tile in scratch memory.
    COLUMN  # A register with one element for each row.
    ACCUMULATORS  # The tile that a GEMM has just computed.

# How much of the tile an instruction covers.
cpdef enum Reach:
    ELEMENTS, ROWS, REDUCTION

cdef struct Location:
    Bank bank
    int number
    int size  # Of an item.

# A superinstruction, which can stand for the `length` instructions from its own on.
cdef struct Shortcut:
    PyObject* superinstruction
    int length
    int count
    Location* tiles

cdef struct Instruction:
    Shortcut shortcut
    PyObject* loop
    Reach reach
    int arity
    Location result
    Location operands[3]

# The part of a kernel's rows and columns that bytecode runs on.
cdef struct Region:
    const Tile* memory
    Tile accumulators
    Py_ssize_t row
    Py_ssize_t col
    Py_ssize_t rows
    Py_ssize_t cols


@cython.final
cdef class Bytecode:
    cdef list loops
    cdef Instruction* code
    cdef Py_ssize_t length
    cdef Py_ssize_t registers
    cdef Py_ssize_t widest
    cdef Py_ssize_t elements  # As many as keep every register in the first-level cache.
    cdef double cycles  # For each element, roughly.

    cdef Py_ssize_t register_bytes(self, Py_ssize_t cols, Py_ssize_t min_rows) noexcept nogil
    cdef Py_ssize_t scratch(self, Py_ssize_t cols, Py_ssize_t min_rows=*) noexcept nogil
    cdef void run(self, const Region* region, Tile scratch, Py_ssize_t min_rows=*) noexcept nogil
