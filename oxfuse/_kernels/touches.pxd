cimport cython

from .call cimport Block
from .program cimport Patch
from .strips cimport PANEL_BYTES, Exit, Touch, TouchKind

cdef enum:
    MOST_TOUCHES = 8  # backends/cpu/touches.py has the same number.

# What one task needs to apply them.
ctypedef struct Touching:
    Exit exit
    Touch touches[MOST_TOUCHES]
    char repeated[MOST_TOUCHES][PANEL_BYTES]


@cython.final
cdef class Touches:
    cdef TouchKind kinds[MOST_TOUCHES]
    cdef int operands[MOST_TOUCHES]
    cdef int count
    cdef int destination

    cdef void begin(self, Touching* state, const Block* memory, int size) noexcept nogil
    cdef const Exit* exit_at(self, Touching* state, const Patch* patch, Py_ssize_t col) noexcept nogil
