"""Reductions and scans that take a row's elements one after another (rules 5, 9 and 11)."""

from libc.math cimport signbit
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .spans cimport Apply, Span, highest, lowest, new_span, number, number_index

cdef enum:
    SUM, PROD, MAX, MIN, ARGMAX, ARGMIN, CUMULATIVE_SUM, CUMULATIVE_PROD

cdef dict FOLDS = {
    "sum": SUM, "prod": PROD, "max": MAX, "min": MIN, "argmax": ARGMAX, "argmin": ARGMIN,
    "cumulative_sum": CUMULATIVE_SUM, "cumulative_prod": CUMULATIVE_PROD,
}

# What sums and products accumulate in. Integers wrap the same at any width.
ctypedef fused wide:
    uint64_t
    double


cdef inline void accumulate(
    int op, number* out, const number* x, Py_ssize_t count, wide total
) noexcept nogil:
    """`total` is the value that leaves a first element as it is."""
    cdef Py_ssize_t j
    if op == PROD:
        for j in range(count):
            total *= <wide>x[j]
        out[0] = <number>total
    elif op == CUMULATIVE_PROD:
        for j in range(count):
            total *= <wide>x[j]
            out[j] = <number>total
    else:
        for j in range(count):
            total += <wide>x[j]
            out[j] = <number>total


cdef inline Py_ssize_t first_extreme(const number* x, Py_ssize_t count, bint largest) noexcept nogil:
    cdef number best = x[0]
    cdef Py_ssize_t j, index = 0
    for j in range(count):
        if x[j] < best if largest else x[j] > best:
            continue
        if number is float or number is double:
            if x[j] != x[j]:
                return j
            if x[j] == best and (signbit(best) != 0) == largest and (signbit(x[j]) != 0) != largest:
                best, index = x[j], j
        if x[j] != best:
            best, index = x[j], j
    return index


cdef inline number reduce_integers(int op, const number* x, Py_ssize_t count) noexcept nogil:
    cdef number result = 0
    cdef Py_ssize_t j
    if op == SUM:
        for j in range(count):
            result += x[j]
    elif op == MAX:
        result = lowest(result)
        for j in range(count):
            result = max(result, x[j])
    else:
        result = highest(result)
        for j in range(count):
            result = min(result, x[j])
    return result


cdef void fold(const Span* span, number* out, number** x, Py_ssize_t count) noexcept nogil:
    cdef int op = span.op
    if op == ARGMAX:
        (<int64_t*>out)[0] = first_extreme(x[0], count, True)
    elif op == ARGMIN:
        (<int64_t*>out)[0] = first_extreme(x[0], count, False)
    elif number is float or number is double:
        accumulate(op, out, x[0], count, <double>(-0.0 if op == CUMULATIVE_SUM else 1.0))
    elif op == SUM or op == MAX or op == MIN:
        out[0] = reduce_integers(op, x[0], count)
    else:
        accumulate(op, out, x[0], count, <uint64_t>(op != CUMULATIVE_SUM))


cdef void fold_booleans(const Span* span, uint8_t* out, uint8_t** x, Py_ssize_t count) noexcept nogil:
    """Each extreme is a search for the first true or the first false."""
    cdef bint wanted = span.op == MAX or span.op == ARGMAX
    cdef Py_ssize_t j = 0
    while j < count and (x[0][j] != 0) != wanted:
        j += 1
    if span.op == MAX or span.op == MIN:
        out[0] = (j < count) == wanted
    else:
        (<int64_t*>out)[0] = j if j < count else 0


cdef Apply[10] FOLD_BY_NUMBER = [
    <Apply>fold[int8_t], <Apply>fold[int16_t], <Apply>fold[int32_t], <Apply>fold[int64_t],
    <Apply>fold[uint8_t], <Apply>fold[uint16_t], <Apply>fold[uint32_t], <Apply>fold[uint64_t],
    <Apply>fold[float], <Apply>fold[double],
]


cdef Span* find_fold(str op, object dtype) except? NULL:
    if dtype.kind == "b" and op in ("max", "min", "argmax", "argmin"):
        return new_span(<Apply>fold_booleans, 1, 1, FOLDS[op])
    if op in FOLDS and number_index(dtype) >= 0:
        return new_span(FOLD_BY_NUMBER[number_index(dtype)], 1, dtype.itemsize, FOLDS[op])
    return NULL
