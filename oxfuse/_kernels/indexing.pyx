"""Steps that follow or make indices. Their operands and results are in row-major order."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .call cimport Block, Call
from .loops cimport Found, find_loop
from .spans cimport item
from .step cimport BadIndex, Frame, Split, Step, share, threads_for

ctypedef struct Dense:
    Py_ssize_t buffer
    Py_ssize_t offset

# A scatter's updates follow these.
ctypedef struct TakeWords:
    Dense table
    Dense indices
    Dense result
    Py_ssize_t outer
    Py_ssize_t size  # Of the indexed axis.
    Py_ssize_t count  # Of the indices.
    Py_ssize_t bytes  # That one index picks.

ctypedef struct VectorWords:
    Dense result
    Py_ssize_t count


cdef inline char* address(const Frame* frame, Dense dense) noexcept nogil:
    return frame.buffers[dense.buffer] + dense.offset


cdef inline Py_ssize_t index_at(const char* indices, Py_ssize_t i, bint wide) noexcept nogil:
    return (<const int64_t*>indices)[i] if wide else (<const int32_t*>indices)[i]


cdef inline Py_ssize_t position(Py_ssize_t index, Py_ssize_t size) noexcept nogil:
    """Indices have been checked, but another thread of the caller's may have written to them since."""
    return min(<size_t>(index + size if index < 0 else index), <size_t>(size - 1))


cdef inline void take_items(
    item* to, const item* table, Py_ssize_t size, const char* indices, bint wide, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(to + i, table + position(index_at(indices, i, wide), size), sizeof(item))


cdef class Take(Step):
    cdef bint wide

    def __init__(self, bint wide):
        """`wide` says that the indices are int64, and not int32."""
        self.wide = wide

    cdef Split split(self, const Py_ssize_t* given, Py_ssize_t threads) noexcept nogil:
        cdef const TakeWords* words = <const TakeWords*>given
        cdef Py_ssize_t picks = words.outer * words.count if words.bytes else 0
        threads = threads_for(picks * (2 + words.bytes / 8.0), threads)
        return Split(min(picks, threads), threads, 0, 0, 0)

    cdef bint refuses(self, const Frame* frame, BadIndex* bad) noexcept nogil:
        cdef const TakeWords* words = <const TakeWords*>frame.words
        cdef const char* indices = address(frame, words.indices)
        cdef Py_ssize_t i, index
        for i in range(words.count):
            index = index_at(indices, i, self.wide)
            if not -words.size <= index < words.size:
                bad[0] = BadIndex(index, words.size)
                return True
        return False

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const TakeWords* words = <const TakeWords*>frame.words
        cdef Py_ssize_t size = words.size, nbytes = words.bytes, count, row, i
        cdef Py_ssize_t pick = share(words.outer * words.count, task, frame.split.tasks)
        cdef Py_ssize_t end = share(words.outer * words.count, task + 1, frame.split.tasks)
        cdef const char* indices
        cdef const char* table
        cdef char* to
        while pick < end:
            count = min(end - pick, words.count - pick % words.count)
            indices = address(frame, words.indices) + pick % words.count * (8 if self.wide else 4)
            table = address(frame, words.table) + pick // words.count * size * nbytes
            to = address(frame, words.result) + pick * nbytes
            if nbytes == 1:
                take_items(<uint8_t*>to, <const uint8_t*>table, size, indices, self.wide, count)
            elif nbytes == 2:
                take_items(<uint16_t*>to, <const uint16_t*>table, size, indices, self.wide, count)
            elif nbytes == 4:
                take_items(<uint32_t*>to, <const uint32_t*>table, size, indices, self.wide, count)
            elif nbytes == 8:
                take_items(<uint64_t*>to, <const uint64_t*>table, size, indices, self.wide, count)
            else:
                for i in range(count):
                    row = position(index_at(indices, i, self.wide), size)
                    memcpy(to + i * nbytes, table + row * nbytes, nbytes)
            pick += count


@cython.final
cdef class Scatter(Take):
    """Updates go in order, so this runs on one thread. `outer` is 1."""

    cdef Found combine
    cdef bint replaces
    cdef Py_ssize_t size

    def __init__(self, bint wide, str isa, str combine, dtype):
        """`combine` is an elementwise primitive, or "copy"."""
        self.wide, self.size, self.replaces = wide, dtype.itemsize, combine == "copy"
        self.combine = find_loop(isa, combine, dtype, dtype)

    cdef Split split(self, const Py_ssize_t* given, Py_ssize_t threads) noexcept nogil:
        return Split((<const TakeWords*>given).bytes > 0, 1, 0, 0, 0)

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const TakeWords* words = <const TakeWords*>frame.words
        cdef char* result = address(frame, words.result)
        cdef const char* indices = address(frame, words.indices)
        cdef Block update = Block(address(frame, (<const Dense*>(words + 1))[0]), 0, self.size)
        cdef Call call
        cdef Py_ssize_t i
        memcpy(result, address(frame, words.table), words.size * words.bytes)
        call.rows, call.cols, call.detail = 1, words.bytes // self.size, self.combine.detail
        call.result = update
        for i in range(words.count):
            call.result.data = result + position(index_at(indices, i, self.wide), words.size) * words.bytes
            if self.replaces:
                memcpy(call.result.data, update.data, words.bytes)
            else:
                call.operands[0], call.operands[1] = call.result, update
                self.combine.loop(&call)
            update.data += words.bytes


@cython.final
cdef class Iota(Step):
    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const VectorWords* words = <const VectorWords*>frame.words
        cdef int64_t* to = <int64_t*>address(frame, words.result)
        cdef Py_ssize_t i
        for i in range(words.count):
            to[i] = i


@cython.final
cdef class CopyWords(Step):
    """Its result is the words that follow its VectorWords."""

    cdef void work(self, const Frame* frame, Py_ssize_t task, char* scratch) noexcept nogil:
        cdef const VectorWords* words = <const VectorWords*>frame.words
        memcpy(address(frame, words.result), words + 1, words.count * sizeof(int64_t))
