"""Reductions and scans that take a row's elements one after another (rules 5, 9 and 11)."""

cimport cython
from libc.math cimport signbit
from libc.stdint cimport uint8_t, uint64_t

from .loops cimport Call, Loop
from .memory cimport F32, I8, I16, I32, I64, U8, U16, U32, U64, Memory, highest, lowest, number

cdef enum Op:
    SUM, PROD, MAX, MIN, ARGMAX, ARGMIN, CUMULATIVE_SUM, CUMULATIVE_PROD

FOLD_OPS = {
    "sum": SUM, "prod": PROD, "max": MAX, "min": MIN, "argmax": ARGMAX, "argmin": ARGMIN,
    "cumulative_sum": CUMULATIVE_SUM, "cumulative_prod": CUMULATIVE_PROD,
}

# What sums and products accumulate in. Integers wrap the same at any width.
ctypedef fused wide:
    uint64_t
    double


cdef inline void accumulate(
    Op op, number[::1] out, Py_ssize_t o, const number[::1] x, Py_ssize_t a, Py_ssize_t count, wide total
) noexcept nogil:
    """`total` is the value that leaves a first element as it is."""
    cdef Py_ssize_t j
    if op == PROD:
        for j in range(count):
            total *= <wide>x[a + j]
        out[o] = <number>total
    elif op == CUMULATIVE_PROD:
        for j in range(count):
            total *= <wide>x[a + j]
            out[o + j] = <number>total
    else:
        for j in range(count):
            total += <wide>x[a + j]
            out[o + j] = <number>total


cdef inline Py_ssize_t first_extreme(
    const number[::1] x, Py_ssize_t a, Py_ssize_t count, bint largest
) noexcept nogil:
    cdef number best = x[a], value
    cdef Py_ssize_t j, index = 0
    for j in range(count):
        value = x[a + j]
        if value < best if largest else value > best:
            continue
        if number is float or number is double:
            if value != value:
                return j
            if value == best and (signbit(best) != 0) == largest and (signbit(value) != 0) != largest:
                best, index = value, j
        if value != best:
            best, index = value, j
    return index


cdef inline number reduce_integers(Op op, const number[::1] x, Py_ssize_t a, Py_ssize_t count) noexcept nogil:
    cdef number result = 0
    cdef Py_ssize_t j
    if op == SUM:
        for j in range(count):
            result += x[a + j]
    elif op == MAX:
        result = lowest(result)
        for j in range(count):
            result = max(result, x[a + j])
    else:
        result = highest(result)
        for j in range(count):
            result = min(result, x[a + j])
    return result


cdef void fold(Op op, number[::1] out, const number[::1] x, const Call* call) noexcept nogil:
    cdef Py_ssize_t i, o, a, size = sizeof(number)
    for i in range(call.rows):
        o = call.result.offset + i * call.result.row
        a = (call.operands[0].offset + i * call.operands[0].row) // size
        if op == ARGMAX:
            (<Memory>call.result.memory).i64[o // 8] = first_extreme(x, a, call.cols, True)
        elif op == ARGMIN:
            (<Memory>call.result.memory).i64[o // 8] = first_extreme(x, a, call.cols, False)
        elif number is float or number is double:
            accumulate(op, out, o // size, x, a, call.cols, <double>(-0.0 if op == CUMULATIVE_SUM else 1.0))
        elif op == SUM or op == MAX or op == MIN:
            out[o // size] = reduce_integers(op, x, a, call.cols)
        else:
            accumulate(op, out, o // size, x, a, call.cols, <uint64_t>(op != CUMULATIVE_SUM))


cdef void fold_booleans(Op op, Memory out, const uint8_t[::1] x, const Call* call) noexcept nogil:
    """Each extreme is a search for the first true or the first false."""
    cdef bint wanted = op == MAX or op == ARGMAX
    cdef Py_ssize_t i, j, o, a
    for i in range(call.rows):
        o, a = call.result.offset + i * call.result.row, call.operands[0].offset + i * call.operands[0].row
        j = 0
        while j < call.cols and (x[a + j] != 0) != wanted:
            j += 1
        if op == MAX or op == MIN:
            out.u8[o] = (j < call.cols) == wanted
        else:
            out.i64[o // 8] = j if j < call.cols else 0


@cython.final
cdef class Fold(Loop):
    cdef Op op
    cdef bint of_booleans

    def __init__(self, source, result, str op):
        super().__init__([source], result)
        self.op, self.of_booleans = FOLD_OPS[op], source.kind == "b"

    cdef void run(self, const Call* call) noexcept nogil:
        if self.of_booleans:
            fold_booleans(self.op, <Memory>call.result.memory, (<Memory>call.operands[0].memory).u8, call)
        elif self.op == ARGMAX or self.op == ARGMIN:  # The result has no view of the operand's type.
            self.dispatch(<Memory>call.operands[0].memory, <Memory>call.operands[0].memory, call)
        else:
            self.dispatch(<Memory>call.result.memory, <Memory>call.operands[0].memory, call)

    cdef void dispatch(self, Memory out, Memory x, const Call* call) noexcept nogil:
        if self.type == U8:
            fold(self.op, out.u8, x.u8, call)
        elif self.type == U16:
            fold(self.op, out.u16, x.u16, call)
        elif self.type == U32:
            fold(self.op, out.u32, x.u32, call)
        elif self.type == U64:
            fold(self.op, out.u64, x.u64, call)
        elif self.type == I8:
            fold(self.op, out.i8, x.i8, call)
        elif self.type == I16:
            fold(self.op, out.i16, x.i16, call)
        elif self.type == I32:
            fold(self.op, out.i32, x.i32, call)
        elif self.type == I64:
            fold(self.op, out.i64, x.i64, call)
        elif self.type == F32:
            fold(self.op, out.f32, x.f32, call)
        else:
            fold(self.op, out.f64, x.f64, call)
