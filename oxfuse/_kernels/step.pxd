# A step is one stage of a run, cut into tasks that threads share. Whatever depends on the sizes of
# the symbols comes to it as words, which the backend's lowering wrote in the order given here.

from .call cimport Block

cdef enum:
    CACHE_LINE = 64
    # Fused groups keep to fewer, which leaves room for the operands of products.
    MOST_OPERANDS = 80
    # A thread is worth waking for about this many cycles of work.
    CYCLES_PER_THREAD = 6000

# How a step is shared out for one binding.
ctypedef struct Split:
    Py_ssize_t tasks
    Py_ssize_t threads
    Py_ssize_t rows  # Of a block.
    Py_ssize_t cols
    Py_ssize_t scratch  # Bytes for each thread.

ctypedef struct Frame:
    char** buffers
    const Py_ssize_t* words
    Split split

ctypedef struct BadIndex:
    Py_ssize_t index
    Py_ssize_t size

# The words of a loop nest. The outer axes' sizes follow, and then each operand's Operand and outer strides.
ctypedef struct Space:
    Py_ssize_t axes
    Py_ssize_t operands
    Py_ssize_t outer  # The product of the outer sizes.
    Py_ssize_t rows
    Py_ssize_t cols

# All in bytes.
ctypedef struct Operand:
    Py_ssize_t buffer
    Py_ssize_t offset
    Py_ssize_t row
    Py_ssize_t step


cdef class Step:
    cdef Split split(self, const Py_ssize_t* words, Py_ssize_t threads) noexcept nogil
    # Runs on one thread before the tasks, and ends the run if it returns true.
    cdef bint refuses(self, const Frame* frame, BadIndex* bad) noexcept nogil
    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil


cdef inline Py_ssize_t ceiling(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    """How many pieces of `size` cover `count`."""
    return (count + size - 1) // size


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t size) noexcept nogil:
    return ceiling(count, size) * size


cdef inline Py_ssize_t threads_for(double cycles, Py_ssize_t threads) noexcept nogil:
    return <Py_ssize_t>max(1.0, min(cycles / <double>CYCLES_PER_THREAD, <double>threads))


cdef inline Py_ssize_t share(Py_ssize_t count, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    """Where a part starts, when `count` things are dealt evenly into `parts`."""
    return count // parts * part + min(part, count % parts)


cdef inline Block moved(Block block, Py_ssize_t row, Py_ssize_t col) noexcept nogil:
    block.data += row * block.row + col * block.step
    return block


cdef inline Py_ssize_t operand_words(const Space* space) noexcept nogil:
    return sizeof(Operand) // sizeof(Py_ssize_t) + space.axes


cdef inline const Py_ssize_t* after(const Space* space) noexcept nogil:
    """The first word that is not the space's."""
    return <const Py_ssize_t*>(space + 1) + space.axes + space.operands * operand_words(space)


cdef inline void locate(const Space* space, char** buffers, Py_ssize_t outer, Block* blocks) noexcept nogil:
    """Each operand's rows and columns at one position of the outer axes."""
    cdef const Py_ssize_t* sizes = <const Py_ssize_t*>(space + 1)
    cdef const Py_ssize_t* first = sizes + space.axes
    cdef Py_ssize_t length = operand_words(space)
    cdef const Operand* operand
    cdef Py_ssize_t axis, position, k
    for k in range(space.operands):
        operand = <const Operand*>(first + k * length)
        blocks[k] = Block(buffers[operand.buffer] + operand.offset, operand.row, operand.step)
    for axis in range(space.axes - 1, -1, -1):
        position = outer % sizes[axis]
        outer //= sizes[axis]
        for k in range(space.operands):
            blocks[k].data += position * first[(k + 1) * length - space.axes + axis]
