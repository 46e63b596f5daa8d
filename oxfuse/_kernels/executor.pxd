cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t

from .formulas cimport Formulas
from .kernel cimport Frame, Partition
from .memory cimport Memory, Tile

cdef enum:
    # Copying an array of the caller's is quicker, up to this size, than making its views.
    STAGED_BYTES = 8192


# The kernel in hand, and what may stop the run.
cdef struct Job:
    PyObject* kernel
    PyObject* frame
    Partition partition
    Tile scratch
    bint backwards  # Whether each thread takes its tasks from last to first.
    Py_ssize_t stopped
    Py_ssize_t* cancelled  # Set by any thread of the caller's.
    char gap[128]  # The workers read what is above, and never what is below.
    long long signals_due
    PyObject* raised  # A list, for what a signal handler raises.


cdef void start_job(Job* job, list raised, Py_ssize_t* cancelled) noexcept
cdef void poll_signals(Job* job) noexcept nogil
cdef bint transfer(object given, char* staged, Py_ssize_t size, bint inwards) except -1


@cython.final
cdef class ArenaLease:
    cdef Py_ssize_t last_bytes

    cdef Memory take(self, Py_ssize_t size)
    cdef void put_aside(self, Memory arena)
    cdef void give_back(self, Memory arena, Py_ssize_t used)


@cython.final
cdef class Binding:
    cdef Py_ssize_t[::1] sizes
    cdef uint8_t[::1] skipped  # For each kernel.
    cdef Partition* partitions
    cdef Py_ssize_t scratch_bytes
    cdef Py_ssize_t arena_bytes  # Of the slots and the scratch memory.
    cdef Py_ssize_t staged_bytes
    cdef readonly list outputs
    cdef bint in_place


@cython.final
cdef class Executor:
    cdef tuple kernels
    cdef PyObject** pointers
    cdef Formulas formulas
    cdef const int[::1] types  # Of the caller's arrays.
    cdef const int[::1] buffer_bytes  # Like the next, the indices of Sizes.
    cdef const int[::1] shapes  # Of all outputs, one after another.
    cdef const int[::1] shape_starts
    cdef list output_dtypes, constants, idle_frames
    cdef ArenaLease lease
    cdef Py_ssize_t count, inputs, arrays, slots, threads

    cdef Binding new_binding(self)
    cdef Frame new_frame(self)
    cdef int fill(self, Binding binding, Frame frame) except -1 nogil
    cdef void place_slots(self, Frame frame, Binding binding, Memory arena, Job* job) noexcept nogil
    cdef list place_slots_apart(self, Frame frame, Binding binding, Job* job)
    cdef list place_buffers(self, Frame frame, Binding binding, list arrays, Memory arena, Job* job)
    cdef int run_kernels(self, Binding binding, Frame frame, Job* job, double* times) except -1 nogil
