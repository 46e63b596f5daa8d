cimport cython
from cpython.object cimport PyObject

from .memory cimport Memory, Tile

cdef enum:
    # Of one kernel. Fusion keeps to fewer, which leaves room for attention's two programs.
    MAX_OPERANDS = 80
    # A thread is worth waking for about this many cycles of work.
    CYCLES_PER_THREAD = 6000


@cython.final
cdef class Size:
    cdef int index


# Where a buffer lies in one run.
cdef struct Place:
    PyObject* memory
    Py_ssize_t offset


@cython.final
cdef class Frame:
    cdef const Py_ssize_t[::1] sizes
    cdef Place* buffers


# Every field but the buffer's number is the index of a Size, which counts bytes.
cdef struct Strided:
    int buffer
    int offset
    int row
    int step


@cython.final
cdef class Operand:
    cdef Strided at
    cdef tuple outer


cdef struct Extent:
    Py_ssize_t outer  # The product of the outer axes.
    Py_ssize_t rows
    Py_ssize_t cols


@cython.final
cdef class LoopNest:
    cdef int axes, count, rows, cols
    cdef Strided* operands
    cdef int* outer  # For each axis its size, and then each operand's stride.

    cdef Extent extent(self, Frame frame) noexcept nogil
    cdef void locate(self, Frame frame, Py_ssize_t outer, Tile* tiles) noexcept nogil


# How a kernel's work is shared out at one set of sizes.
cdef struct Partition:
    Py_ssize_t tasks
    Py_ssize_t threads
    Py_ssize_t rows  # Of a tile.
    Py_ssize_t cols
    Py_ssize_t scratch  # Bytes for each thread.

cdef struct BadIndex:
    Py_ssize_t index
    Py_ssize_t size


cdef class Kernel:
    # This may read the frame's sizes, but not its buffers.
    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil
    # Runs on one thread before the tasks, and ends the run if it returns true.
    cdef bint finds_fault(self, Frame frame, BadIndex* bad) noexcept nogil
    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil


cdef void* zeroed(Py_ssize_t count, size_t size) except NULL


cdef inline Tile tile_at(Frame frame, Strided at) noexcept nogil:
    cdef Place place = frame.buffers[at.buffer]
    cdef Py_ssize_t offset = place.offset + frame.sizes[at.offset]
    return Tile(place.memory, offset, frame.sizes[at.row], frame.sizes[at.step])


cdef inline Py_ssize_t threads_for(double cycles, Py_ssize_t threads) noexcept nogil:
    return <Py_ssize_t>max(1.0, min(cycles / <double>CYCLES_PER_THREAD, <double>threads))


cdef inline Py_ssize_t share(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    """Where a part starts, when `count` things are dealt evenly into `parts`."""
    return count // parts * part + min(part, count % parts)
