"""The base of every kernel, and how a kernel finds its operands.

A kernel runs one step of a plan, cut into tasks that threads share. It is made once, for all sizes: whatever
depends on a symbol is a Size, which each run looks up in its Frame.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free


cdef void* zeroed(Py_ssize_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count, size)
    if memory == NULL:
        raise MemoryError
    return memory


@cython.final
cdef class Size:
    """An entry in the table of numbers that a binding fills in."""

    def __init__(self, int index):
        self.index = index


@cython.final
cdef class Frame:
    """The sizes and the buffers of one run."""

    def __dealloc__(self):
        PyMem_Free(self.buffers)


@cython.final
cdef class Operand:
    """A strided view of a buffer. The offset and the strides count bytes."""

    def __init__(self, int buffer, *, Size offset not None, Size row not None, Size step not None, outer=()):
        self.at, self.outer = Strided(buffer, offset.index, row.index, step.index), tuple(outer)


@cython.final
cdef class LoopNest:
    """Any number of outer axes around the rows and columns that tiles are cut from."""

    def __init__(self, *, outer, Size rows not None, Size cols not None, operands):
        cdef Operand operand
        cdef Size size
        if len(operands) > MAX_OPERANDS:
            raise ValueError(f"a kernel takes at most {MAX_OPERANDS} operands, not {len(operands)}")
        self.axes, self.count, self.rows, self.cols = len(outer), len(operands), rows.index, cols.index
        self.operands = <Strided*>zeroed(self.count, sizeof(Strided))
        self.outer = <int*>zeroed(self.axes * (self.count + 1), sizeof(int))
        for k, operand in enumerate(operands):
            self.operands[k] = operand.at
        for axis, sizes in enumerate(zip(outer, *[operand.outer for operand in operands], strict=True)):
            for k, size in enumerate(sizes):
                self.outer[axis * (self.count + 1) + k] = size.index

    def __dealloc__(self):
        PyMem_Free(self.operands)
        PyMem_Free(self.outer)

    cdef Extent extent(self, Frame frame) noexcept nogil:
        cdef Extent extent = Extent(1, frame.sizes[self.rows], frame.sizes[self.cols])
        cdef int axis
        for axis in range(self.axes):
            extent.outer *= frame.sizes[self.outer[axis * (self.count + 1)]]
        return extent

    cdef void locate(self, Frame frame, Py_ssize_t outer, Tile* tiles) noexcept nogil:
        """Each operand's rows and columns at one position of the outer axes."""
        cdef Py_ssize_t size, position
        cdef int axis, k, first
        for k in range(self.count):
            tiles[k] = tile_at(frame, self.operands[k])
        for axis in range(self.axes - 1, -1, -1):
            first = axis * (self.count + 1)
            size = frame.sizes[self.outer[first]]
            position, outer = outer % size, outer // size
            for k in range(self.count):
                tiles[k].offset += position * frame.sizes[self.outer[first + 1 + k]]


cdef class Kernel:
    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        return Partition(1, 1, 0, 0, 0)

    cdef bint finds_fault(self, Frame frame, BadIndex* bad) noexcept nogil:
        return False

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        pass
