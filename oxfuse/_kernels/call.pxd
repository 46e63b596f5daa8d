cdef extern from "call.h" nogil:
    ctypedef struct Block:
        char* data
        Py_ssize_t row
        Py_ssize_t step

    ctypedef struct Call:
        Py_ssize_t rows
        Py_ssize_t cols
        Block result
        Block operands[3]
        const void* detail

    ctypedef void (*Loop)(const Call* call) noexcept nogil
