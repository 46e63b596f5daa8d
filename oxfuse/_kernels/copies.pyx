"""Copies between blocks of any strides."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .call cimport Block
from .spans cimport item

cdef enum:
    SHORT = 8  # Fewer columns than this fill no square, and do not pay for starting a row.
    STRIP = 64  # Columns whose cache lines all survive until the next row needs them.


cdef inline void turn(Call* call) noexcept nogil:
    """Exchange rows and columns in both blocks, which changes only the order of the work."""
    call.rows, call.cols = call.cols, call.rows
    call.result.row, call.result.step = call.result.step, call.result.row
    call.operands[0].row, call.operands[0].step = call.operands[0].step, call.operands[0].row


cdef void copy_rows(const Call* call, item* _like) noexcept nogil:
    """Into dense rows, from a step of at most two items: the compiler vectorises these."""
    cdef Block to = call.result, source = call.operands[0]
    cdef Py_ssize_t i, j, cols = call.cols
    cdef item* out
    cdef const item* x
    cdef item value
    for i in range(call.rows):
        out, x = <item*>(to.data + i * to.row), <item*>(source.data + i * source.row)
        if source.step == 0:
            value = x[0]
            for j in range(cols):
                out[j] = value
        elif source.step == sizeof(item):
            memcpy(out, x, cols * sizeof(item))
        else:
            for j in range(cols):
                out[j] = x[2 * j]


cdef void copy_strided(const Call* call, item* _like) noexcept nogil:
    cdef Block to = call.result, source = call.operands[0]
    cdef Py_ssize_t i, start = 0, width, rows = call.rows, cols = call.cols
    cdef char* out
    cdef const char* x
    while start < cols:
        width = min(cols - start, <Py_ssize_t>STRIP)
        for i in range(rows):
            out = to.data + i * to.row + start * to.step
            x = source.data + i * source.row + start * source.step
            for _ in range(width):
                memcpy(out, x, sizeof(item))
                out += to.step
                x += source.step
        start += width


cdef inline void copy_items(Call* call, const Copier* copier, item* like) noexcept nogil:
    cdef Py_ssize_t size = sizeof(item)
    cdef Block* to = &call.result
    cdef Block* source = &call.operands[0]
    if call.cols == 1 or (to.step != size and to.row == size and call.rows > 1):
        turn(call)
    if to.row == call.cols * to.step and source.row == call.cols * source.step:
        call.rows, call.cols = 1, call.rows * call.cols
    if to.step == size and (source.step in (0, size) or (source.step == 2 * size and call.cols >= SHORT)):
        if copier.move != NULL and source.step <= size:
            copier.move(call)
        else:
            copy_rows(call, like)
    elif (
        copier.transpose != NULL and to.step == size and source.row == size
        and min(call.rows, call.cols) >= SHORT and (to.row | source.step) % size == 0
    ):
        copier.transpose(call)
    else:
        if call.cols < SHORT and call.cols < call.rows:
            turn(call)
        copy_strided(call, like)


cdef void copy(const Call* call) noexcept nogil:
    cdef const Copier* copier = <const Copier*>call.detail
    cdef Call own = call[0]
    if copier.size == 4:
        copy_items(&own, copier, <uint32_t*>NULL)
    elif copier.size == 8:
        copy_items(&own, copier, <uint64_t*>NULL)
    elif copier.size == 2:
        copy_items(&own, copier, <uint16_t*>NULL)
    else:
        copy_items(&own, copier, <uint8_t*>NULL)
