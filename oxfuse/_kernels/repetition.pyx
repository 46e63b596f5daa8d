"""What happens between two iterations of a loop that runs in one call."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy


cdef char* data_of(object array, Py_ssize_t expected) except? NULL:
    """The memory of a contiguous array. It stays valid while the array lives."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef char* data = <char*>view.buf
    cdef Py_ssize_t length = view.len
    PyBuffer_Release(&view)
    if length < expected:
        raise ValueError(f"a buffer has {length} bytes, not {expected}")
    return data


@cython.final
cdef class Repetition:
    def __init__(self, count, counter, go_on, carried, stacked):
        """`counter` and `go_on` are scalars. The others are pairs of a target and a result.

        A carried result replaces its target, and a stacked one becomes the next of its target's rows.
        """
        self.arrays = counter, go_on, *carried, *stacked
        self.count, self.move_count = count, len(carried) + len(stacked)
        self.counter, self.go_on = <int64_t*>data_of(counter, sizeof(int64_t)), data_of(go_on, 1)
        self.moves = <Move*>PyMem_Calloc(self.move_count, sizeof(Move))
        if self.moves == NULL:
            raise MemoryError
        for i, (target, result) in enumerate(self.arrays[2:]):
            size, stacks = result.nbytes, i >= len(carried)
            self.moves[i].to = data_of(target, size * count if stacks else size)
            self.moves[i].source = data_of(result, size)
            self.moves[i].bytes, self.moves[i].advance = size, size * stacks

    def __dealloc__(self):
        PyMem_Free(self.moves)

    cdef bint again(self) noexcept nogil:
        cdef Py_ssize_t i
        for i in range(self.move_count):
            memcpy(self.moves[i].to, self.moves[i].source, self.moves[i].bytes)
            self.moves[i].to += self.moves[i].advance
        self.counter[0] += 1
        return self.counter[0] < self.count and self.go_on[0]
