cimport cython
from libc.stdint cimport int64_t

ctypedef struct Move:
    char* to
    const char* source
    size_t bytes
    size_t advance  # Of `to`, for each iteration.


@cython.final
cdef class Repetition:
    cdef int64_t count
    cdef int64_t* counter
    cdef const char* go_on
    cdef Move* moves
    cdef Py_ssize_t move_count
    cdef tuple arrays

    # Ends an iteration, and says whether another follows.
    cdef bint again(self) noexcept nogil


cdef char* data_of(object array, Py_ssize_t expected) except? NULL
