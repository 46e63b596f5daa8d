"""Runs a plan's kernels in one call, without the GIL."""

cimport cython
from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from libc.limits cimport LLONG_MAX
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from .kernel cimport BadIndex, Frame, Kernel, Partition, Place, zeroed
from .memory cimport (
    CACHE_LINE, CHECKED, U8, Memory, Tile, Type, allocate, memory_of, part_of, round_up, type_of
)
from .platform cimport IEEE_MODE, atomic_read, atomic_write, get_float_mode, set_float_mode
from .threads cimport MAX_THREADS, now, run_tasks

import threading
from array import array

import numpy as np

cdef enum:
    # How often a long run lets Python's signal handlers run, Ctrl-C's among them.
    SIGNAL_NANOSECONDS = 100_000_000
    SMALL_ARENA_BYTES = 64 << 20
    MAX_IDLE_ARENAS = 8
    # Copying an array of the caller's through the arena is quicker, up to this size, than making its views.
    STAGED_BYTES = 8192

# Arenas serve every model in turn. These wait for a run.
cdef list small_arenas = [], large_arenas = []
cdef object empty = np.empty


class IndexFault(Exception):
    """An index was out of range. The arguments are the kernel's number, the index and the axis's size."""


cdef struct Job:
    PyObject* kernel
    PyObject* frame
    Partition partition
    Tile scratch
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
    cdef Tile scratch = part_of(job.scratch, thread * job.partition.scratch)
    (<Kernel>job.kernel).run(<Frame>job.frame, job.partition, task, scratch)
    if thread == 0 and job.partition.tasks > 1:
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


cdef bint transfer(object given, char* staged, Py_ssize_t size, bint inwards) except -1:
    """Copy an array to the arena or back, if it is `size` contiguous bytes."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(given, &buffer, PyBUF_STRIDES)
    cdef bint fits = buffer.len == size and PyBuffer_IsContiguous(&buffer, b"C")
    if fits:
        memcpy(staged if inwards else <char*>buffer.buf, <char*>buffer.buf if inwards else staged, size)
    PyBuffer_Release(&buffer)
    return fits


cdef struct Move:
    PyObject* target
    PyObject* source
    Py_ssize_t advance  # In the target, for each iteration.


cdef inline void move(uint8_t[::1] target, const uint8_t[::1] source, Py_ssize_t first) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(source.shape[0]):
        target[first + j] = source[j]


@cython.final
cdef class Repetition:
    """What happens between two iterations of a loop that runs in one call."""

    cdef int64_t count
    cdef int64_t[::1] counter
    cdef const uint8_t[::1] go_on
    cdef Move* moves
    cdef Py_ssize_t move_count
    cdef list memories

    def __init__(self, count, counter, go_on, carried, stacked):
        """`counter` and `go_on` are scalars. The others are pairs of a target and a result.

        A carried result replaces its target, and a stacked one becomes the next of its target's rows.
        """
        self.count, self.counter, self.go_on = count, counter.reshape(1), memory_of(go_on, U8).u8
        self.move_count, self.memories = len(carried) + len(stacked), []
        self.moves = <Move*>zeroed(self.move_count, sizeof(Move))
        for i, (target, result) in enumerate([*carried, *stacked]):
            stacks = i >= len(carried)
            if target.nbytes != result.nbytes * (count if stacks else 1):
                raise ValueError("a loop's result does not fit its target")
            to, source = memory_of(target, U8), memory_of(result, U8)
            self.memories += to, source
            self.moves[i] = Move(<PyObject*>to, <PyObject*>source, result.nbytes * stacks)

    def __dealloc__(self):
        PyMem_Free(self.moves)

    cdef bint again(self) noexcept nogil:
        """End an iteration, and say whether another follows."""
        cdef Move each
        for each in self.moves[:self.move_count]:
            move((<Memory>each.target).u8, (<Memory>each.source).u8, self.counter[0] * each.advance)
        self.counter[0] += 1
        return self.counter[0] < self.count and self.go_on[0]


@cython.final
cdef class Binding:
    """What the kernels need to know about one set of sizes."""

    cdef const Py_ssize_t[::1] sizes
    cdef const Py_ssize_t[::1] buffer_bytes
    cdef Partition* partitions
    cdef Py_ssize_t scratch_bytes
    cdef readonly Py_ssize_t arena_bytes
    cdef readonly list outputs
    cdef bint in_place

    def __dealloc__(self):
        PyMem_Free(self.partitions)

    def new_outputs(self):
        return [empty(shape, dtype) for shape, dtype in self.outputs]


@cython.final
cdef class Executor:
    """Buffers are numbered: the caller's inputs and outputs, the slots of the arena, and the constants."""

    cdef tuple kernels
    cdef PyObject** pointers
    cdef const int[::1] types  # Of the caller's arrays.
    cdef list constants
    cdef list idle_frames
    cdef Py_ssize_t count, arrays, slots, threads, last_arena_bytes

    def __init__(self, kernels, *, dtypes, Py_ssize_t slots, constants, threads):
        """`dtypes` are those of the inputs and outputs."""
        self.kernels, self.idle_frames = tuple(kernels), []
        self.types = array("i", [type_of(dtype) for dtype in dtypes])
        self.constants = [memory_of(constant, type_of(constant.dtype)) for constant in constants]
        self.count, self.arrays, self.slots = len(self.kernels), len(dtypes), slots
        self.threads = min(threads, MAX_THREADS)
        self.pointers = <PyObject**>zeroed(self.count, sizeof(PyObject*))
        for i, kernel in enumerate(self.kernels):
            self.pointers[i] = <PyObject*><Kernel?>kernel

    def __dealloc__(self):
        PyMem_Free(self.pointers)
        if self.last_arena_bytes > SMALL_ARENA_BYTES and large_arenas is not None:
            large_arenas.clear()

    def bind(self, const Py_ssize_t[::1] sizes not None, *, buffer_bytes, outputs, skipped=()):
        """`buffer_bytes` covers all but the constants. `outputs` are pairs of a shape and a type.

        `skipped` numbers the kernels that copy an input to an output which will be the same array.
        """
        if len(buffer_bytes) != self.arrays + self.slots:
            raise ValueError("the buffers do not fit this executor")
        cdef Binding binding = Binding()
        cdef Frame frame = Frame()
        cdef Partition* partition
        cdef Py_ssize_t i
        binding.sizes = frame.sizes = sizes
        binding.buffer_bytes, binding.outputs = np.array(buffer_bytes, np.intp), list(outputs)
        binding.in_place = bool(skipped)
        binding.partitions = <Partition*>zeroed(self.count, sizeof(Partition))
        for i in range(self.count):
            partition = &binding.partitions[i]
            partition[0] = (<Kernel>self.pointers[i]).partition(frame, self.threads)
            if i in skipped:
                partition.tasks = 0
            partition.threads = min(partition.threads, partition.tasks)
            partition.scratch = round_up(partition.scratch, CACHE_LINE)
            binding.scratch_bytes = max(binding.scratch_bytes, partition.threads * partition.scratch)
        binding.arena_bytes = binding.scratch_bytes
        for i in range(self.arrays + self.slots):
            if i >= self.arrays or binding.buffer_bytes[i] <= STAGED_BYTES:
                binding.arena_bytes += round_up(binding.buffer_bytes[i], CACHE_LINE)
        return binding

    cdef Frame take_frame(self):
        if self.idle_frames:
            return self.idle_frames.pop()
        cdef Frame frame = Frame()
        frame.buffers = <Place*>zeroed(self.arrays + self.slots + len(self.constants), sizeof(Place))
        for i, constant in enumerate(self.constants, self.arrays + self.slots):
            frame.buffers[i] = Place(<PyObject*>constant, 0)
        return frame

    cdef Memory take_arena(self, Py_ssize_t size):
        cdef list idle = small_arenas if size <= SMALL_ARENA_BYTES else large_arenas
        cdef Memory arena = idle.pop() if idle else None
        if arena is None or arena.size < size:
            arena = None  # The old one goes first, so that the two never add up.
            arena = allocate(size)
        return arena

    cdef void give_back(self, Memory arena, Py_ssize_t used):
        """A large arena is kept only while one run of a model after another needs about as much."""
        cdef list idle = small_arenas if arena.size <= SMALL_ARENA_BYTES else large_arenas
        cdef bint shrank = 2 * used < self.last_arena_bytes, grew = used > 2 * self.last_arena_bytes
        if shrank and self.last_arena_bytes > SMALL_ARENA_BYTES:
            large_arenas.clear()
        if len(idle) < MAX_IDLE_ARENAS and (idle is small_arenas or not (shrank or grew)):
            idle.append(arena)
        self.last_arena_bytes = used

    cdef list place_buffers(
        self, Frame frame, Binding binding, list arrays, Memory arena, bint stages, Job* job
    ):
        """Returns the memories, which must outlive the run."""
        cdef list memories = []
        cdef Memory memory
        cdef Py_ssize_t i, size, offset = 0, inputs = self.arrays - len(binding.outputs)
        cdef bint in_arena
        for i in range(self.arrays + self.slots):
            size = binding.buffer_bytes[i]
            in_arena = stages and size <= STAGED_BYTES if i < self.arrays else not CHECKED
            if in_arena and (i >= inputs or transfer(arrays[i], arena.start + offset, size, True)):
                frame.buffers[i] = Place(<PyObject*>arena, offset)
                offset += round_up(size, CACHE_LINE)
                continue
            # The checked build gives each slot its own memory, so that its ends are bounds.
            memory = memory_of(arrays[i], <Type>self.types[i]) if i < self.arrays else allocate(size)
            if memory.size != size:
                raise ValueError(f"a buffer has {memory.size} bytes, not {size}")
            memories.append(memory)
            frame.buffers[i] = Place(<PyObject*>memory, 0)
        job.scratch = Tile(<PyObject*>arena, offset, 0, 0)
        if CHECKED:
            memory = allocate(binding.scratch_bytes)
            memories.append(memory)
            job.scratch = Tile(<PyObject*>memory, 0, 0, 0)
        return memories

    def run(
        self, Binding binding not None, list arrays not None, double[::1] times=None, Repetition loop=None,
        Py_ssize_t[::1] cancelled=None,
    ):
        """`arrays` are the inputs and then the binding's new outputs.

        `times` gets the clock before each kernel and after the last. Once `cancelled[0]` is set, no more
        tasks start. Returns whether the run was completed.
        """
        if len(arrays) != self.arrays or (times is not None and times.shape[0] != self.count + 1):
            raise ValueError("the arrays do not fit this executor")
        cdef Memory arena = self.take_arena(0 if CHECKED else binding.arena_bytes)
        cdef Frame frame = self.take_frame()
        cdef bint timed = times is not None
        cdef BadIndex bad
        cdef Py_ssize_t done, i
        cdef list raised = []
        cdef uint64_t mode
        cdef Job job
        cdef bint stages = loop is None and not (CHECKED or binding.in_place)
        _memories = self.place_buffers(frame, binding, arrays, arena, stages, &job)
        frame.sizes, job.frame = binding.sizes, <PyObject*>frame
        job.stopped, job.signals_due, job.raised = False, now() + SIGNAL_NANOSECONDS, <PyObject*>raised
        job.cancelled = &job.stopped if cancelled is None else &cancelled[0]
        with nogil:
            mode = get_float_mode()
            set_float_mode(IEEE_MODE)
            done = self.run_kernels(binding, &job, times, timed, &bad)
            while loop is not None and done == self.count and not job.stopped and loop.again():
                if loop.counter[0] % 16 == 0:  # The clock costs as much as a small kernel.
                    poll_signals(&job)
                done = self.run_kernels(binding, &job, times, False, &bad)
            set_float_mode(mode)
        for i in range(self.arrays - len(binding.outputs), self.arrays):
            if frame.buffers[i].memory == <PyObject*>arena:
                transfer(arrays[i], arena.start + frame.buffers[i].offset, binding.buffer_bytes[i], False)
        self.idle_frames.append(frame)
        self.give_back(arena, binding.arena_bytes)
        if raised:
            raise raised.pop()
        if done < self.count and not job.stopped:
            raise IndexFault(done, bad.index, bad.size)
        return not job.stopped

    cdef Py_ssize_t run_kernels(
        self, Binding binding, Job* job, double[::1] times, bint timed, BadIndex* bad
    ) noexcept nogil:
        """Returns how many ran."""
        cdef Py_ssize_t i = 0
        if timed:
            times[0] = now() * 1e-9
        while i < self.count and not job.stopped:
            job.kernel, job.partition = self.pointers[i], binding.partitions[i]
            if (<Kernel>job.kernel).finds_fault(<Frame>job.frame, bad):
                break
            run_tasks(run_task, job, job.partition.tasks, job.partition.threads)
            i += 1
            if timed:
                times[i] = now() * 1e-9
        return i
