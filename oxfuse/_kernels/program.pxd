cimport cython

from .call cimport Block
from .loops cimport Found

# Where an instruction finds an operand or puts its result. backends/cpu/programs.py has the same numbers.
cdef enum:
    MEMORY  # One of the step's operands.
    REGISTER  # A block in scratch memory.
    COLUMN  # A register with one element for each row.
    TILE  # The block that a product has just computed.

# How much of the block an instruction covers.
cdef enum:
    ELEMENTS, ROWS, REDUCTION

ctypedef struct Place:
    int kind
    int number
    int size  # Of an item.

ctypedef struct Instruction:
    Found found
    int reach
    int arity
    Place result
    Place operands[3]

# The part of a step's rows and columns that a program runs on.
ctypedef struct Patch:
    const Block* memory
    Block tile
    Py_ssize_t row
    Py_ssize_t col
    Py_ssize_t rows
    Py_ssize_t cols


@cython.final
cdef class Program:
    cdef Instruction* code
    cdef Py_ssize_t length
    cdef Py_ssize_t registers
    cdef Py_ssize_t widest
    cdef Py_ssize_t elements  # As many as keep every register in the first-level cache.
    cdef double cycles  # For each element, roughly.

    cdef Py_ssize_t register_bytes(self, Py_ssize_t cols, Py_ssize_t least_rows) noexcept nogil
    cdef Py_ssize_t scratch(self, Py_ssize_t cols, Py_ssize_t least_rows=*) noexcept nogil
    cdef void run(self, const Patch* patch, char* scratch, Py_ssize_t least_rows=*) noexcept nogil
