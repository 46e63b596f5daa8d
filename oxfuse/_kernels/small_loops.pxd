cimport cython
from cpython.object cimport PyObject

from .executor cimport Job
from .memory cimport Memory


# What one run of a machine changes.
@cython.final
cdef class Registers:
    cdef Memory memory
    cdef PyObject** tables  # Memories. The first is `memory`, and the caller sets the others.
    cdef PyObject** states  # For each callee.
    cdef list owned_states


@cython.final
cdef class Machine:
    cdef const int[:, ::1] code
    cdef bytes image
    cdef tuple callees
    cdef PyObject** pointers
    cdef Py_ssize_t tables
    cdef object fault

    cdef Registers new_registers(self)
    cdef int run(self, Registers registers, Job* job) except -1 nogil
    cdef int refuse(self, int site, Py_ssize_t index, Py_ssize_t size) except -1 with gil
