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
        DENSE, DEPTHWISE, WINDOW_SUM, WINDOW_MAX


ctypedef void (*Multiply)(const Strip* strip) noexcept nogil

ctypedef struct StripKernel:
    Multiply multiply
    int rows  # The most in one strip.


# Integers have only dense strips.
cdef StripKernel find_strips(str isa, object dtype, StripKind kind) except *
