"""Runs a list of steps in one call, without the GIL."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from libc.limits cimport LLONG_MAX
from libc.stdint cimport uint64_t

from .platform cimport IEEE_MODE, atomic_read, atomic_write, get_float_mode, set_float_mode
from .pool cimport MOST_THREADS, now, run_tasks
from .repetition cimport Repetition, data_of
from .step cimport CACHE_LINE, BadIndex, Frame, Split, Step, round_up

import threading

import numpy as np

cdef enum:
    # How often a long run lets Python's signal handlers run, Ctrl-C's among them.
    SIGNAL_NANOSECONDS = 100_000_000


class IndexFault(Exception):
    """An index was out of range. The arguments are the step's number, the index and the axis's size."""


ctypedef struct Job:
    PyObject* step
    Frame frame
    char* scratch
    Py_ssize_t stopped
    Py_ssize_t* cancelled  # Set by any thread of the caller's.
    char gap[128]  # The workers read what is above, and never what is below.
    long long signals_due
    PyObject* raised  # A list, for what a signal handler raises.


cdef void run_task(void* argument, Py_ssize_t task, Py_ssize_t thread) noexcept nogil:
    cdef Job* job = <Job*>argument
    if atomic_read(job.cancelled):
        atomic_write(&job.stopped, True)
    if atomic_read(&job.stopped):
        return
    (<Step>job.step).work(&job.frame, task, job.scratch + thread * job.frame.split.scratch)
    if thread == 0 and job.frame.split.tasks > 1:
        poll_signals(job)


cdef inline void poll_signals(Job* job) noexcept nogil:
    if not job.stopped and now() > job.signals_due:
        handle_signals(job)


cdef void handle_signals(Job* job) noexcept with gil:
    try:
        PyErr_CheckSignals()
        # Other threads never get signals, so they need not compete for the GIL again.
        listens = threading.current_thread() is threading.main_thread()
        job.signals_due = now() + SIGNAL_NANOSECONDS if listens else LLONG_MAX
    except BaseException as error:
        (<list>job.raised).append(error)
        atomic_write(&job.stopped, True)
    set_float_mode(IEEE_MODE)


cdef void* allocate(Py_ssize_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count, size)
    if memory == NULL:
        raise MemoryError
    return memory


@cython.final
cdef class Binding:
    """What the steps need to know about one set of sizes."""

    cdef const Py_ssize_t[::1] words
    cdef Split* splits
    cdef Py_ssize_t[::1] slots  # Where each starts in the arena, and then where the scratch memory does.
    cdef readonly Py_ssize_t arena_bytes

    def __dealloc__(self):
        PyMem_Free(self.splits)


@cython.final
cdef class Workspace:
    """The memory of one run at a time."""

    cdef char** buffers
    cdef object arena
    cdef char* start
    cdef Py_ssize_t capacity

    def __dealloc__(self):
        PyMem_Free(self.buffers)

    cdef int reserve(self, Py_ssize_t size) except -1:
        if self.arena is None or size > self.capacity:
            self.arena = None  # The old one goes first, so that the two never add up.
            self.arena = np.empty(size + CACHE_LINE, np.uint8)
            self.start = <char*>round_up(<Py_ssize_t>data_of(self.arena, size), CACHE_LINE)
            self.capacity = size
        return 0


@cython.final
cdef class Executor:
    """Buffers are numbered: the caller's arrays, then the slots of the arena, then the constants.

    The words of a binding start with the bytes of each array and slot.
    """

    cdef tuple steps
    cdef tuple constants
    cdef list idle
    cdef PyObject** pointers
    cdef const Py_ssize_t[::1] first_words
    cdef Py_ssize_t count, arrays, slots, threads

    def __init__(
        self, steps, const Py_ssize_t[::1] first_words not None, Py_ssize_t arrays, Py_ssize_t slots,
        constants, threads,
    ):
        self.steps, self.constants, self.idle = tuple(steps), tuple(constants), []
        self.first_words = first_words
        self.count, self.arrays, self.slots = len(self.steps), arrays, slots
        self.threads = min(threads, MOST_THREADS)
        self.pointers = <PyObject**>allocate(self.count, sizeof(PyObject*))
        for i, step in enumerate(self.steps):
            self.pointers[i] = <PyObject*><Step?>step

    def __dealloc__(self):
        PyMem_Free(self.pointers)

    def bind(self, const Py_ssize_t[::1] words not None):
        cdef Binding binding = Binding()
        cdef Split* split
        cdef Py_ssize_t i, used = 0, scratch = 0
        binding.words, binding.slots = words, np.empty(self.slots + 1, np.intp)
        binding.splits = <Split*>allocate(self.count, sizeof(Split))
        for i in range(self.slots):
            binding.slots[i] = used
            used += round_up(words[self.arrays + i], CACHE_LINE)
        for i in range(self.count):
            split = &binding.splits[i]
            split[0] = (<Step>self.pointers[i]).split(&words[self.first_words[i]], self.threads)
            split.threads = min(split.threads, split.tasks)
            split.scratch = round_up(split.scratch, CACHE_LINE)
            scratch = max(scratch, split.threads * split.scratch)
        binding.slots[self.slots], binding.arena_bytes = used, used + scratch
        return binding

    cdef Workspace workspace(self):
        if self.idle:
            return self.idle.pop()
        cdef Workspace workspace = Workspace()
        workspace.buffers = <char**>allocate(self.arrays + self.slots + len(self.constants), sizeof(char*))
        for i, constant in enumerate(self.constants, self.arrays + self.slots):
            workspace.buffers[i] = data_of(constant, 0)
        return workspace

    def run(
        self, Binding binding not None, list arrays not None, double[::1] times=None, Repetition loop=None,
        Py_ssize_t[::1] cancelled=None,
    ):
        """`arrays` are the inputs and then the outputs, contiguous and aligned.

        `times` gets the clock before each step and after the last. Once `cancelled[0]` is set, no more
        tasks start. Returns whether the run was completed.
        """
        if len(arrays) != self.arrays or (times is not None and times.shape[0] != self.count + 1):
            raise ValueError("the arrays do not fit this executor")
        cdef Workspace workspace = self.workspace()
        cdef double* clock = NULL if times is None else &times[0]
        cdef BadIndex bad
        cdef Py_ssize_t i, done
        cdef list raised = []
        cdef uint64_t mode
        cdef Job job
        try:
            workspace.reserve(binding.arena_bytes)
            for i in range(self.arrays):
                workspace.buffers[i] = data_of(arrays[i], binding.words[i])
            for i in range(self.slots):
                workspace.buffers[self.arrays + i] = workspace.start + binding.slots[i]
            job.frame.buffers, job.scratch = workspace.buffers, workspace.start + binding.slots[self.slots]
            job.stopped, job.signals_due, job.raised = False, now() + SIGNAL_NANOSECONDS, <PyObject*>raised
            job.cancelled = &job.stopped if cancelled is None else &cancelled[0]
            with nogil:
                mode = get_float_mode()
                set_float_mode(IEEE_MODE)
                done = self.run_steps(binding, &job, clock, &bad)
                while loop is not None and done == self.count and not job.stopped and loop.again():
                    if loop.counter[0] % 16 == 0:  # The clock costs as much as a small step.
                        poll_signals(&job)
                    done = self.run_steps(binding, &job, NULL, &bad)
                set_float_mode(mode)
        finally:
            self.idle.append(workspace)
        if raised:
            raise raised.pop()
        if done < self.count and not job.stopped:
            raise IndexFault(done, bad.index, bad.size)
        return not job.stopped

    cdef Py_ssize_t run_steps(self, Binding binding, Job* job, double* clock, BadIndex* bad) noexcept nogil:
        """Returns how many steps ran."""
        cdef Py_ssize_t i = 0
        if clock:
            clock[0] = now() * 1e-9
        while i < self.count and not job.stopped:
            job.step = self.pointers[i]
            job.frame.words, job.frame.split = &binding.words[self.first_words[i]], binding.splits[i]
            if (<Step>job.step).refuses(&job.frame, bad):
                break
            run_tasks(run_task, job, job.frame.split.tasks, job.frame.split.threads)
            i += 1
            if clock:
                clock[i] = now() * 1e-9
        return i
