# A span is an operation on elements that lie side by side. The loops here apply one to a block, so
# that the operation itself need not know about rows or broadcasting.

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .call cimport Call

ctypedef fused item:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused number:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

ctypedef void (*Apply)(const Span* span, char* out, char** x, Py_ssize_t count) noexcept nogil

cdef struct Span:
    Apply apply
    int arity
    int sizes[3]  # Of the operands' items.
    int op  # Which operation, where `apply` has several.
    const void* data  # Whatever else `apply` needs.
    const Span* first
    const Span* second


cdef extern from "loops/loops.h" nogil:
    Call flattened(const Call* call, int arity, const int* sizes)


# Spans are never freed: `find_loop` makes each one once.
cdef Span* new_span(Apply apply, int arity, int size, int op=*, const void* data=*) except NULL
# `first` on each operand, then `second` on the results.
cdef Span* chain(const Span* first, const Span* second) except NULL

cdef void repeat(void* out, const void* value, int size, Py_ssize_t count) noexcept nogil

# These take a span as their detail.
cdef void each_element(const Call* call) noexcept nogil
cdef void each_row(const Call* call) noexcept nogil

# Where a dtype stands in `number`, or -1, and where an item size stands in `item`.
cdef int number_index(object dtype) except -2
cdef int item_index(int size) except -1


cdef inline number highest(number _like) noexcept nogil:
    """The largest value of an integer type."""
    cdef bint is_signed = <number>-1 < 0
    return <number>(~<uint64_t>0 >> (64 - 8 * sizeof(number) + is_signed))


cdef inline number lowest(number like) noexcept nogil:
    """The smallest value of an integer type."""
    return <number>(-highest(like) - 1)
