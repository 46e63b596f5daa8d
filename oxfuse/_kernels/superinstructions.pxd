from .memory cimport Tile


cdef extern from "superinstructions/superinstructions.h":
    enum:
        MAX_BLOCKS


cdef class Superinstruction:
    cdef Py_ssize_t burst  # A power of two, which must divide the number of elements.

    # Either does the work of some instructions, or changes nothing and returns false.
    cdef bint run(self, const Tile* tiles, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil
