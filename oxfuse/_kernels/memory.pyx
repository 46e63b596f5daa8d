"""The typed memoryviews through which every Cython loop reads and writes.

A memoryview cannot be made without the GIL, and slicing one costs an atomic operation. So a buffer gets its
views once, before a run, and a loop gets offsets into them.
"""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

BOUNDS_ARE_CHECKED = CHECKED

cdef dict TYPES = {
    "int8": I8, "int16": I16, "int32": I32, "int64": I64, "float32": F32, "float64": F64,
    1: U8, 2: U16, 4: U32, 8: U64,
}


cdef Type type_of(object dtype) except *:
    return TYPES.get(dtype.name, TYPES[dtype.itemsize])


@cython.final
@cython.no_gc
cdef class Items:
    """Exports an array's bytes as one type after another. That is many times quicker than ndarray.view."""

    cdef object array
    cdef char* start
    cdef char* format
    cdef Py_ssize_t length, count, size

    cdef inline Items of(self, char* format, Py_ssize_t size):
        self.format, self.size, self.count = format, size, self.length // size
        return self

    def __getbuffer__(self, Py_buffer* view, int flags):
        # Read-only arrays pass as writable. A plan writes to no input or weight.
        view.obj, view.buf, view.len, view.readonly = self, self.start, self.count * self.size, False
        view.format, view.itemsize, view.ndim = self.format, self.size, 1
        view.shape, view.strides, view.suboffsets, view.internal = &self.count, &self.size, NULL, NULL


@cython.final
@cython.no_gc
cdef class Memory:
    """Views of one buffer: as its element type, and as unsigned integers of that width."""


cdef Memory memory_of(object array, Type type):
    """The array's own memory if it is contiguous and aligned, and else that of a copy."""
    cdef Memory memory = Memory.__new__(Memory)
    cdef Items items = Items.__new__(Items)
    cdef bint every = type == EVERY_TYPE
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    cdef bint usable = PyBuffer_IsContiguous(&buffer, b"C") and <size_t>buffer.buf % buffer.itemsize == 0
    items.array, items.start, items.length = array, <char*>buffer.buf, buffer.len
    PyBuffer_Release(&buffer)
    if not usable:
        return memory_of(array.copy(), type)

    memory.start, memory.size = items.start, items.length
    if every or type in (U8, I8) or CHECKED:
        memory.u8 = items.of("B", 1)
    if every or type in (U16, I16):
        memory.u16 = items.of("H", 2)
    if every or type in (U32, I32, F32):
        memory.u32 = items.of("I", 4)
    if every or type in (U64, I64, F64):
        memory.u64 = items.of("Q", 8)
    if every or type == I8:
        memory.i8 = items.of("b", 1)
    if every or type == I16:
        memory.i16 = items.of("h", 2)
    if every or type == I32:
        memory.i32 = items.of("i", 4)
    if every or type == I64:
        memory.i64 = items.of("q", 8)
    if every or type == F32:
        memory.f32 = items.of("f", 4)
    if every or type == F64:
        memory.f64 = items.of("d", 8)
    return memory


cdef Memory tile_of(object matrix, Tile* tile):
    low, high = byte_bounds(matrix)
    size = matrix.itemsize
    corner = matrix[tuple([slice(None, None, -1 if stride < 0 else 1) for stride in matrix.strides])]
    spanned = as_strided(corner.view(f"u{size}"), [(high - low) // size], [size])
    cdef Memory memory = memory_of(spanned if matrix.size else np.empty(0), EVERY_TYPE)
    tile[0] = Tile(<PyObject*>memory, matrix.ctypes.data - low, matrix.strides[0], matrix.strides[1])
    return memory


cdef Memory allocate(Py_ssize_t size):
    """New memory for any type, which starts a cache line."""
    return memory_of(aligned_bytes(size), EVERY_TYPE)


def aligned_bytes(Py_ssize_t size):
    """An array of uninitialized bytes that starts a cache line."""
    block = np.empty(size + CACHE_LINE, np.uint8)
    cdef Py_ssize_t first = -<size_t>memory_of(block, U8).start % CACHE_LINE
    return block[first : first + size]
