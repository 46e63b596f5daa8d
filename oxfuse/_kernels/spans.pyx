"""Applies operations on dense elements to blocks."""

from cpython.mem cimport PyMem_RawCalloc
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    CHUNK = 256  # Elements in a temporary, which stays in the first-level cache.

cdef tuple NUMBERS = (
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64"
)


cdef int number_index(object dtype) except -2:
    return NUMBERS.index(dtype.name) if dtype.name in NUMBERS else -1


cdef int item_index(int size) except -1:
    return (1, 2, 4, 8).index(size)


cdef Span* new_span(Apply apply, int arity, int size, int op=0, const void* data=NULL) except NULL:
    cdef Span* span = <Span*>PyMem_RawCalloc(1, sizeof(Span))
    if span == NULL:
        raise MemoryError
    span.apply, span.arity, span.op, span.data = apply, arity, op, data
    span.sizes[:] = [size, size, size]
    return span


cdef Span* chain(const Span* first, const Span* second) except NULL:
    cdef Span* span = new_span(apply_chain, second.arity, first.sizes[0])
    span.first, span.second = first, second
    return span


cdef void apply_chain(const Span* span, char* out, char** x, Py_ssize_t count) noexcept nogil:
    cdef uint64_t temporaries[3][CHUNK]
    cdef char* between[3]
    cdef int k
    for k in range(span.arity):
        between[k] = <char*>temporaries[k]
        span.first.apply(span.first, between[k], &x[k], count)
    span.second.apply(span.second, out, between, count)


cdef inline void fill(item* out, item value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = value


cdef void repeat(void* out, const void* value, int size, Py_ssize_t count) noexcept nogil:
    if size == 1:
        fill(<uint8_t*>out, (<uint8_t*>value)[0], count)
    elif size == 2:
        fill(<uint16_t*>out, (<uint16_t*>value)[0], count)
    elif size == 4:
        fill(<uint32_t*>out, (<uint32_t*>value)[0], count)
    else:
        fill(<uint64_t*>out, (<uint64_t*>value)[0], count)


cdef void each_element(const Call* call) noexcept nogil:
    """An elementwise span, a chunk at a time. An operand with no step is repeated into a temporary."""
    cdef const Span* span = <const Span*>call.detail
    cdef Call flat = flattened(call, span.arity, span.sizes)
    cdef uint64_t temporaries[3][CHUNK]
    cdef char* x[3]
    cdef char* out
    cdef Py_ssize_t i, start, count
    cdef int k
    for i in range(flat.rows):
        for k in range(span.arity):
            x[k] = flat.operands[k].data + i * flat.operands[k].row
            if flat.operands[k].step == 0:
                repeat(temporaries[k], x[k], span.sizes[k], min(flat.cols, <Py_ssize_t>CHUNK))
                x[k] = <char*>temporaries[k]
        out = flat.result.data + i * flat.result.row
        start = 0
        while start < flat.cols:
            count = min(flat.cols - start, <Py_ssize_t>CHUNK)
            span.apply(span, out + start * flat.result.step, x, count)
            for k in range(span.arity):
                x[k] += count * flat.operands[k].step
            start += count


cdef void each_row(const Call* call) noexcept nogil:
    """A reduction or a scan, on whole rows."""
    cdef const Span* span = <const Span*>call.detail
    cdef char* x
    cdef Py_ssize_t i
    for i in range(call.rows):
        x = call.operands[0].data + i * call.operands[0].row
        span.apply(span, call.result.data + i * call.result.row, &x, call.cols)
