cdef extern from "strips/strips.h" nogil:
    enum:
        PANEL_BYTES

    ctypedef struct Strip:
        const char** left
        Py_ssize_t left_row
        Py_ssize_t skip
        Py_ssize_t taps
        Py_ssize_t depth
        const char* right
        Py_ssize_t right_row
        char* sums
        Py_ssize_t sums_row
        int rows
        int bytes
        bint resume
        const char* ahead
        Py_ssize_t ahead_step

    ctypedef enum StripKind:
        DENSE, BYTES, SMALL_BYTES, DEPTHWISE, WINDOW_SUM, WINDOW_MAX

    ctypedef struct StripKernel:
        void (*multiply)(const Strip* strip) noexcept nogil
        int rows


# `dtype` is that of the sums. Integers have no strips by channel.
cdef StripKernel find_strips(str isa, object dtype, StripKind kind) except *


cdef inline bint by_channel(StripKind kind) noexcept nogil:
    return kind >= DEPTHWISE
