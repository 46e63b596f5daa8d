cimport cython

from .memory cimport Memory, Tile


cdef extern from "decoding/decoding.h" nogil:
    enum:
        PANEL_COLUMNS, GROUP, SUPERBLOCK

    ctypedef struct Factors:
        const char* values
        const char* supers
        int size

    ctypedef struct EncodedPanel:
        const char* codes
        Factors scales
        Factors offsets
        Py_ssize_t block

    ctypedef struct FewRows:
        const float** left
        int rows
        int cols
        char* sums
        Py_ssize_t sums_row

    ctypedef void (*Multiply)(
        const EncodedPanel*, Py_ssize_t, Py_ssize_t, const FewRows*
    ) noexcept nogil

    ctypedef struct DecodingKernels:
        void (*decode)(const EncodedPanel*, Py_ssize_t, Py_ssize_t, float*) noexcept nogil
        Multiply multiply[3]


@cython.final
cdef class Decoder:
    cdef DecodingKernels kernels
    cdef list memories
    # Each has a row for each panel.
    cdef Tile codes, scales, scale_supers, offsets, offset_supers
    cdef Py_ssize_t block, bits

    cdef EncodedPanel panel_at(self, Py_ssize_t col, Py_ssize_t end) noexcept nogil
    # `start` is a multiple of GROUP, and `count` is rounded up to one. `col` lies in the panel.
    cdef void decode(self, Py_ssize_t col, Py_ssize_t start, Py_ssize_t count, Tile rows) noexcept nogil
    # Returns false, having done nothing, unless it pays to multiply these rows in registers.
    cdef bint multiply(self, Py_ssize_t col, Py_ssize_t start, Py_ssize_t count, FewRows few) noexcept nogil
