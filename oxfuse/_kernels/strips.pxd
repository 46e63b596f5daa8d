cdef extern from "strips/strips.h" nogil:
    enum:
        PANEL_BYTES

    ctypedef enum TouchKind:
        ADD, MULTIPLY, AT_LEAST, AT_MOST, INTEGER_SUBTRACT, TO_FLOAT

    ctypedef struct Touch:
        TouchKind kind
        const char* data
        Py_ssize_t row

    ctypedef struct Exit:
        const Touch* touches
        int count
        char* results
        Py_ssize_t results_row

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
        Py_ssize_t row
        Exit exit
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
