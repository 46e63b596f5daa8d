"""Runs a plan's kernels in one call, without the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from libc.limits cimport LLONG_MAX
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .kernel cimport BadIndex, Frame, Kernel, Partition, Place, Size, zeroed
from .memory cimport CACHE_LINE, CHECKED, Memory, Tile, Type, allocate, memory_of, part_of, round_up, type_of
from .platform cimport IEEE_MODE, atomic_read, atomic_write, get_float_mode, set_float_mode
from .threads cimport MAX_THREADS, now, run_tasks

import threading
from array import array
from itertools import accumulate

import numpy as np

cdef enum:
    # How often a long run lets Python's signal handlers run, Ctrl-C's among them.
    SIGNAL_NANOSECONDS = 100_000_000
    SMALL_ARENA_BYTES = 64 << 20
    MAX_IDLE_ARENAS = 8

cdef Py_ssize_t ADDRESSABLE = 2**62

# Arenas serve every model in turn. These wait for a run.
cdef list small_arenas = [], large_arenas = []
cdef object empty = np.empty


class IndexFault(Exception):
    """An index was out of range. The arguments are the kernel's number, the index and the axis's size."""


cdef void start_job(Job* job, list raised, Py_ssize_t* cancelled) noexcept:
    job.stopped, job.signals_due, job.raised = False, now() + SIGNAL_NANOSECONDS, <PyObject*>raised
    job.cancelled, job.backwards = cancelled if cancelled else &job.stopped, False


cdef inline Py_ssize_t mirrored(Py_ssize_t task, Py_ssize_t tasks, Py_ssize_t threads) noexcept nogil:
    """The task that lies as far from the end of a thread's share as this one does from its start.

    A loop whose weights overflow a cache so starts each iteration on those that it has read last.
    """
    cdef Py_ssize_t length = tasks // threads, longer = tasks % threads * (length + 1)
    if task < longer:
        return task + length - 2 * (task % (length + 1))
    return task + length - 1 - 2 * ((task - longer) % length)


cdef void run_task(void* argument, Py_ssize_t task, Py_ssize_t thread) noexcept nogil:
    cdef Job* job = <Job*>argument
    if atomic_read(job.cancelled):
        atomic_write(&job.stopped, True)
    if atomic_read(&job.stopped):
        return
    if job.backwards and job.partition.tasks > job.partition.threads:
        task = mirrored(task, job.partition.tasks, max(job.partition.threads, 1))
    cdef Tile scratch = part_of(job.scratch, thread * job.partition.scratch)
    (<Kernel>job.kernel).run(<Frame>job.frame, job.partition, task, scratch)
    if thread == 0 and job.partition.tasks > 1:
        poll_signals(job)


cdef void poll_signals(Job* job) noexcept nogil:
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


cdef bint transfer(object given, char* staged, Py_ssize_t size, bint inwards) except -1:
    """Copy an array to the arena or back, if it is `size` contiguous bytes."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(given, &buffer, PyBUF_STRIDES)
    cdef bint fits = buffer.len == size and PyBuffer_IsContiguous(&buffer, b"C")
    if fits:
        memcpy(staged if inwards else <char*>buffer.buf, <char*>buffer.buf if inwards else staged, size)
    PyBuffer_Release(&buffer)
    return fits


cdef int raise_fault(Py_ssize_t kernel, BadIndex bad) except -1 with gil:
    raise IndexFault(kernel, bad.index, bad.size)


cdef int raise_too_large() except -1 with gil:
    raise MemoryError(f"the run needs more than {ADDRESSABLE} bytes")


cdef object indices_of(sizes):
    cdef Size size
    return array("i", [size.index for size in sizes])


@cython.final
cdef class ArenaLease:
    """How one model borrows arenas."""

    def __dealloc__(self):
        if self.last_bytes > SMALL_ARENA_BYTES and large_arenas is not None:
            large_arenas.clear()

    cdef Memory take(self, Py_ssize_t size):
        cdef list idle = small_arenas if size <= SMALL_ARENA_BYTES else large_arenas
        cdef Memory arena = idle.pop() if idle else None
        if arena is None or arena.size < size:
            arena = None  # The old one goes first, so that the two never add up.
            arena = allocate(size)
        return arena

    cdef void put_aside(self, Memory arena):
        cdef list idle = small_arenas if arena.size <= SMALL_ARENA_BYTES else large_arenas
        if len(idle) < MAX_IDLE_ARENAS:
            idle.append(arena)

    cdef void give_back(self, Memory arena, Py_ssize_t used):
        """A large arena is kept only while one run after another needs about as much."""
        cdef bint shrank = 2 * used < self.last_bytes, grew = used > 2 * self.last_bytes
        if shrank and self.last_bytes > SMALL_ARENA_BYTES:
            large_arenas.clear()
        if arena.size <= SMALL_ARENA_BYTES or not (shrank or grew):
            self.put_aside(arena)
        self.last_bytes = used


@cython.final
cdef class Binding:
    """What the kernels need to know about one set of sizes."""

    def __dealloc__(self):
        PyMem_Free(self.partitions)

    def new_outputs(self):
        return [empty(shape, dtype) for shape, dtype in self.outputs]


@cython.final
cdef class Executor:
    """Buffers are numbered: the caller's inputs and outputs, the slots of the arena, and the constants."""

    def __init__(
        self, kernels, Formulas formulas not None, *, dtypes, buffer_bytes, shapes, constants, threads
    ):
        """`formulas` compute every Size.

        `dtypes` are those of the inputs and outputs, and `shapes` those of the outputs. `buffer_bytes` covers
        all but the constants.
        """
        self.kernels, self.formulas, self.idle_frames, self.lease = tuple(kernels), formulas, [], ArenaLease()
        self.count, self.arrays, self.inputs = len(self.kernels), len(dtypes), len(dtypes) - len(shapes)
        self.slots, self.threads = len(buffer_bytes) - self.arrays, min(threads, MAX_THREADS)
        self.types = array("i", [type_of(dtype) for dtype in dtypes])
        self.buffer_bytes, self.output_dtypes = indices_of(buffer_bytes), list(dtypes[self.inputs:])
        self.shapes = indices_of([size for shape in shapes for size in shape])
        self.shape_starts = array("i", accumulate(map(len, shapes), initial=0))
        self.constants = [memory_of(constant, type_of(constant.dtype)) for constant in constants]
        self.pointers = <PyObject**>zeroed(self.count, sizeof(PyObject*))
        for i, kernel in enumerate(self.kernels):
            self.pointers[i] = <PyObject*><Kernel?>kernel

    def __dealloc__(self):
        PyMem_Free(self.pointers)

    def bind(self, symbols, skipped=()):
        """`skipped` numbers the kernels that copy an input to an output which will be the same array."""
        cdef Binding binding = self.new_binding()
        cdef Frame frame = Frame()
        cdef Py_ssize_t i
        frame.sizes = binding.sizes
        for i, name in enumerate(self.formulas.symbols, self.formulas.first_symbol):
            binding.sizes[i] = symbols[name]
        self.fill(binding, frame)
        for i in skipped:
            binding.skipped[i] = binding.in_place = True
        for i in range(self.arrays):
            if binding.sizes[self.buffer_bytes[i]] <= STAGED_BYTES:
                binding.staged_bytes += round_up(binding.sizes[self.buffer_bytes[i]], CACHE_LINE)
        binding.outputs = []
        for i, dtype in enumerate(self.output_dtypes):
            shape = [binding.sizes[k] for k in self.shapes[self.shape_starts[i]:self.shape_starts[i + 1]]]
            binding.outputs.append((tuple(shape), dtype))
        return binding

    cdef Binding new_binding(self):
        cdef Binding binding = Binding()
        binding.sizes, binding.skipped = self.formulas.new_table(), bytearray(self.count)
        binding.partitions = <Partition*>zeroed(self.count, sizeof(Partition))
        return binding

    cdef Frame new_frame(self):
        cdef Frame frame = Frame()
        frame.buffers = <Place*>zeroed(self.arrays + self.slots + len(self.constants), sizeof(Place))
        for i, constant in enumerate(self.constants, self.arrays + self.slots):
            frame.buffers[i] = Place(<PyObject*>constant, 0)
        return frame

    cdef int fill(self, Binding binding, Frame frame) except -1 nogil:
        """Work out the rest of a binding from its symbols. The frame has the binding's sizes."""
        cdef Partition* partition
        cdef Py_ssize_t i, size, total = 0
        self.formulas.evaluate(binding.sizes)
        binding.arena_bytes = binding.scratch_bytes = 0
        for i in range(self.arrays + self.slots):
            size = binding.sizes[self.buffer_bytes[i]]
            if size >= ADDRESSABLE - total:
                raise_too_large()
            total += size
            if i >= self.arrays:
                binding.arena_bytes += round_up(size, CACHE_LINE)
        for i in range(self.count):
            partition = &binding.partitions[i]
            partition[0] = (<Kernel>self.pointers[i]).partition(frame, self.threads)
            partition.threads = min(partition.threads, partition.tasks)
            partition.scratch = round_up(partition.scratch, CACHE_LINE)
            binding.scratch_bytes = max(binding.scratch_bytes, partition.threads * partition.scratch)
        binding.arena_bytes += binding.scratch_bytes
        return 0

    cdef void place_slots(self, Frame frame, Binding binding, Memory arena, Job* job) noexcept nogil:
        """They start the arena, and the scratch memory follows."""
        cdef Py_ssize_t i, offset = 0
        for i in range(self.arrays, self.arrays + self.slots):
            frame.buffers[i] = Place(<PyObject*>arena, offset)
            offset += round_up(binding.sizes[self.buffer_bytes[i]], CACHE_LINE)
        job.scratch = Tile(<PyObject*>arena, offset, 0, 0)

    cdef list place_slots_apart(self, Frame frame, Binding binding, Job* job):
        """The checked build gives each slot its own memory, so that its ends are bounds."""
        cdef list memories = [allocate(binding.scratch_bytes)]
        cdef Py_ssize_t i
        job.scratch = Tile(<PyObject*>memories[0], 0, 0, 0)
        for i in range(self.arrays, self.arrays + self.slots):
            memory = allocate(binding.sizes[self.buffer_bytes[i]])
            memories.append(memory)
            frame.buffers[i] = Place(<PyObject*>memory, 0)
        return memories

    cdef list place_buffers(self, Frame frame, Binding binding, list arrays, Memory arena, Job* job):
        """Returns the memories, which must outlive the run."""
        cdef list memories = self.place_slots_apart(frame, binding, job) if CHECKED else []
        cdef Memory memory
        cdef Py_ssize_t i, size, offset = binding.arena_bytes
        cdef bint staged
        if not CHECKED:
            self.place_slots(frame, binding, arena, job)
        for i in range(self.arrays):
            size = binding.sizes[self.buffer_bytes[i]]
            staged = size <= STAGED_BYTES and not (CHECKED or binding.in_place)
            if staged and (i >= self.inputs or transfer(arrays[i], arena.start + offset, size, True)):
                frame.buffers[i] = Place(<PyObject*>arena, offset)
                offset += round_up(size, CACHE_LINE)
                continue
            memory = memory_of(arrays[i], <Type>self.types[i])
            if memory.size != size:
                raise ValueError(f"a buffer has {memory.size} bytes, not {size}")
            memories.append(memory)
            frame.buffers[i] = Place(<PyObject*>memory, 0)
        return memories

    def run(
        self, Binding binding not None, list arrays not None, double[::1] times=None,
        Py_ssize_t[::1] cancelled=None,
    ):
        """`arrays` are the inputs and then the binding's new outputs.

        `times` gets the clock before each kernel and after the last. Once `cancelled[0]` is set, no more
        tasks start. Returns whether the run was completed.
        """
        if len(arrays) != self.arrays or (times is not None and times.shape[0] != self.count + 1):
            raise ValueError("the arrays do not fit this executor")
        cdef Py_ssize_t i, size, used = binding.arena_bytes + binding.staged_bytes
        cdef Memory arena = self.lease.take(0 if CHECKED else used)
        cdef Frame frame = self.idle_frames.pop() if self.idle_frames else self.new_frame()
        cdef double* clock = NULL if times is None else &times[0]
        cdef list raised = []
        cdef Job job
        _memories = self.place_buffers(frame, binding, arrays, arena, &job)
        frame.sizes = binding.sizes
        start_job(&job, raised, NULL if cancelled is None else &cancelled[0])
        cdef uint64_t mode = get_float_mode()
        try:
            with nogil:
                set_float_mode(IEEE_MODE)
                self.run_kernels(binding, frame, &job, clock)
        finally:
            set_float_mode(mode)
        for i in range(self.inputs, self.arrays):
            if frame.buffers[i].memory == <PyObject*>arena:
                size = binding.sizes[self.buffer_bytes[i]]
                transfer(arrays[i], arena.start + frame.buffers[i].offset, size, False)
        self.idle_frames.append(frame)
        self.lease.give_back(arena, used)
        if raised:
            raise raised.pop()
        return not job.stopped

    cdef int run_kernels(self, Binding binding, Frame frame, Job* job, double* times) except -1 nogil:
        """Until the end, or until the job is stopped."""
        cdef Py_ssize_t i = 0
        cdef BadIndex bad
        job.frame = <PyObject*>frame
        if times:
            times[0] = now() * 1e-9
        while i < self.count and not job.stopped:
            if not binding.skipped[i]:
                job.kernel, job.partition = self.pointers[i], binding.partitions[i]
                if (<Kernel>job.kernel).finds_fault(frame, &bad):
                    raise_fault(i, bad)
                run_tasks(run_task, job, job.partition.tasks, job.partition.threads)
            i += 1
            if times:
                times[i] = now() * 1e-9
        return 0
