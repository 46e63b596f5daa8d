cimport cython

from .memory cimport Tile


cdef extern from "superinstructions/superinstructions.h":
    enum:
        MAX_BLOCKS


@cython.final
cdef class Superinstruction:
    cdef const void* interpreter
    cdef const short[::1] code
    cdef const unsigned char[::1] sizes  # Of each tile's items.
    cdef Py_ssize_t burst  # A power of two.

    # Returns false, having done nothing, unless the tiles fall into whole bursts.
    cdef bint run(self, const Tile* tiles, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil
