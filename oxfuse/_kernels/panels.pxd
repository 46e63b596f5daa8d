cimport cython

from .call cimport Block
from .loops cimport Found
from .strips cimport Exit, StripKernel, StripKind

cdef enum:
    # The steps of k that every strip takes before any goes on. That much of a panel stays in the
    # second-level cache, and of a strip's left operand in the first.
    SLICE_DEPTH = 512
    MOST_STREAMS = 3

# Any number of rows of a product, one panel wide at most.
ctypedef struct Panel:
    const char** left  # For each row, where each of its `taps` stretches of `depth` elements starts.
    Py_ssize_t taps
    Py_ssize_t depth
    Py_ssize_t skip  # Bytes to add to each of those pointers.
    Block right
    bint packed  # Then only `right.data` counts.
    # Each strip fetches `ahead_step` bytes for each step of k, starting `ahead` bytes after the slice.
    Py_ssize_t ahead
    Py_ssize_t ahead_step
    Py_ssize_t rows
    Py_ssize_t cols
    Block sums  # Its rows have room for whole cache lines.
    # Without one, the results stay in `sums`. With one, k is at most a run and the kernel a vector kernel.
    const Exit* exit
    # What will be read or written next to these results, and is fetched while they are computed.
    Block streams[MOST_STREAMS]
    Py_ssize_t stream_count


@cython.final
cdef class Multiplier:
    cdef StripKernel kernel
    cdef StripKind kind
    cdef bint of_bytes
    cdef Py_ssize_t run  # The steps of k in one chain.
    cdef Found copy
    cdef Found add
    cdef Py_ssize_t size  # Of an item.
    cdef Py_ssize_t width  # The columns of a panel.

    cdef Py_ssize_t packed_bytes(self, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil
    cdef void pack(self, char* to, Block right, Py_ssize_t depth, Py_ssize_t cols) noexcept nogil
    cdef Py_ssize_t scratch(self, Py_ssize_t rows, Py_ssize_t depth, bint packed) noexcept nogil
    cdef void multiply(self, const Panel* panel, char* scratch) noexcept nogil
    cdef void run_strips(
        self, const Panel* panel, Block sums, Py_ssize_t start, Py_ssize_t count, char* scratch
    ) noexcept nogil
