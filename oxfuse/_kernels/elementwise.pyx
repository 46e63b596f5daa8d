"""The elementwise operations that need no intrinsics: those on integers (rule 11), and a few more."""

from cython cimport floating
from libc.math cimport fmod
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .casts cimport find_cast
from .functions cimport Function, find_function
from .spans cimport Apply, Span, chain, item, item_index, new_span, number_index

import numpy as np

from oxfuse.numerics.functions import FUNCTIONS

ctypedef fused integer:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    ADD, SUBTRACT, MULTIPLY, AND, OR, XOR, SHIFT_LEFT, NEGATIVE, EQUAL
    DIVIDE, REMAINDER, MAXIMUM, MINIMUM, SHIFT_RIGHT, ABS, LESS, LESS_EQUAL

# These give the same bits with and without a sign, so one routine serves both.
cdef dict WRAPPING = {
    "add": ADD, "subtract": SUBTRACT, "multiply": MULTIPLY, "bitwise_and": AND, "bitwise_or": OR,
    "bitwise_xor": XOR, "shift_left": SHIFT_LEFT, "negative": NEGATIVE, "equal": EQUAL,
}
cdef dict ORDERED = {
    "divide": DIVIDE, "remainder": REMAINDER, "maximum": MAXIMUM, "minimum": MINIMUM,
    "shift_right": SHIFT_RIGHT, "abs": ABS, "less": LESS, "less_equal": LESS_EQUAL,
}
cdef set LOGICAL = {
    "bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum", "equal", "less", "less_equal"
}


cdef void wrapping(const Span* span, item* out, item** x, Py_ssize_t count) noexcept nogil:
    cdef const item* a = x[0]
    cdef const item* b = x[span.arity - 1]
    cdef Py_ssize_t j
    if span.op == ADD:
        for j in range(count):
            out[j] = a[j] + b[j]
    elif span.op == SUBTRACT:
        for j in range(count):
            out[j] = a[j] - b[j]
    elif span.op == MULTIPLY:
        for j in range(count):
            out[j] = a[j] * b[j]
    elif span.op == AND:
        for j in range(count):
            out[j] = a[j] & b[j]
    elif span.op == OR:
        for j in range(count):
            out[j] = a[j] | b[j]
    elif span.op == XOR:
        for j in range(count):
            out[j] = a[j] ^ b[j]
    elif span.op == SHIFT_LEFT:
        for j in range(count):
            out[j] = a[j] << b[j] if b[j] < 8 * sizeof(item) else 0
    elif span.op == NEGATIVE:
        for j in range(count):
            out[j] = -a[j]
    else:
        for j in range(count):
            (<uint8_t*>out)[j] = a[j] == b[j]


cdef inline integer quotient(integer a, integer b) noexcept nogil:
    # The processor would trap on the lowest value over -1.
    if b < 0 and b == <integer>-1:
        return -a
    return a // b if b != 0 else 0


cdef void ordered(const Span* span, integer* out, integer** x, Py_ssize_t count) noexcept nogil:
    cdef const integer* a = x[0]
    cdef const integer* b = x[span.arity - 1]
    cdef Py_ssize_t j
    if span.op == DIVIDE:
        for j in range(count):
            out[j] = quotient(a[j], b[j])
    elif span.op == REMAINDER:
        for j in range(count):
            out[j] = a[j] - quotient(a[j], b[j]) * b[j] if b[j] != 0 else 0
    elif span.op == MAXIMUM:
        for j in range(count):
            out[j] = max(a[j], b[j])
    elif span.op == MINIMUM:
        for j in range(count):
            out[j] = min(a[j], b[j])
    elif span.op == SHIFT_RIGHT:
        for j in range(count):
            out[j] = a[j] >> b[j] if <uint64_t>b[j] < 8 * sizeof(integer) else <integer>-(a[j] < 0)
    elif span.op == ABS:
        for j in range(count):
            out[j] = -a[j] if a[j] < 0 else a[j]
    elif span.op == LESS:
        for j in range(count):
            (<uint8_t*>out)[j] = a[j] < b[j]
    else:
        for j in range(count):
            (<uint8_t*>out)[j] = a[j] <= b[j]


cdef void float_remainder(const Span* _span, floating* out, floating** x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = <floating>fmod(x[0][j], x[1][j])  # Always exact, so no library has a last bit to choose.


cdef void float_equal(const Span* _span, uint8_t* out, float** x, Py_ssize_t count) noexcept nogil:
    cdef const float* a = x[0]
    cdef const float* b = x[1]
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = a[j] == b[j]


cdef void where(const Span* _span, item* out, item** x, Py_ssize_t count) noexcept nogil:
    cdef const uint8_t* condition = <uint8_t*>x[0]
    cdef const item* yes = x[1]
    cdef const item* no = x[2]
    cdef item mask
    cdef Py_ssize_t j
    for j in range(count):
        mask = <item>-(condition[j] != 0)
        out[j] = (yes[j] & mask) | (no[j] & ~mask)


cdef void function(const Span* span, float* out, float** x, Py_ssize_t count) noexcept nogil:
    (<Function>span.data)(x[0], out, count)


cdef Apply[4] WRAPPING_BY_ITEM = [
    <Apply>wrapping[uint8_t], <Apply>wrapping[uint16_t], <Apply>wrapping[uint32_t], <Apply>wrapping[uint64_t]
]
cdef Apply[2] FLOAT_REMAINDER = [<Apply>float_remainder[float], <Apply>float_remainder[double]]
cdef Apply[8] ORDERED_BY_NUMBER = [
    <Apply>ordered[int8_t], <Apply>ordered[int16_t], <Apply>ordered[int32_t], <Apply>ordered[int64_t],
    <Apply>ordered[uint8_t], <Apply>ordered[uint16_t], <Apply>ordered[uint32_t], <Apply>ordered[uint64_t],
]


cdef Span* find_elementwise(str isa, str op, object dtype) except? NULL:
    cdef int size = dtype.itemsize, arity = 1 if op in ("negative", "abs") else 2
    cdef Span* span
    if op == "where":  # Larger items have vector loops.
        span = new_span(<Apply>where[uint8_t] if size == 1 else <Apply>where[uint16_t], 3, size)
        span.sizes[0] = 1
        return span
    if dtype == np.bool_:
        if op not in LOGICAL:
            return NULL
        return chain(find_cast(dtype, np.dtype(np.uint8)), find_elementwise(isa, op, np.dtype(np.uint8)))
    if number_index(dtype) < 0:
        if op != "equal":
            return NULL
        # Float32 holds every value of a narrow type.
        return chain(find_cast(dtype, np.dtype(np.float32)), new_span(<Apply>float_equal, 2, 4))
    if dtype.kind != "f":
        if op in WRAPPING:
            return new_span(WRAPPING_BY_ITEM[item_index(size)], arity, size, WRAPPING[op])
        if op in ORDERED:
            return new_span(ORDERED_BY_NUMBER[number_index(dtype)], arity, size, ORDERED[op])
        return NULL
    if op == "remainder":
        return new_span(FLOAT_REMAINDER[size == 8], 2, size)
    if op in FUNCTIONS and size == 4:
        return new_span(<Apply>function, 1, size, 0, <void*>find_function(isa, op))
    return NULL
