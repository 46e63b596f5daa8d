"""Hash tables: the positions of numbers and of strings, the counts of n-grams, and rows as dicts."""

cimport cython
from cpython.dict cimport PyDict_GetItemWithError
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from .keys cimport key_at
from .memory cimport Memory, Type, memory_of, type_of
from .platform cimport IEEE_MODE, get_float_mode, set_float_mode

import os

import numpy as np

cdef object empty = np.empty, int64 = np.dtype(np.int64)
# Unknown to whoever chooses the keys, who therefore cannot make them collide. No result depends on it.
cdef uint64_t MULTIPLIER = int.from_bytes(os.urandom(8), "little") | 1


@cython.final
cdef class Table:
    """From at most `count` keys to numbers that are not negative, by open addressing."""

    cdef int64_t[::1] slots  # Pairs of a key and its number, which is -1 where the slot is free.
    cdef int shift

    def __init__(self, count):
        bits = (4 * count).bit_length() + 1 if count < 4096 else (2 * count).bit_length()
        self.slots, self.shift = np.full(2 << bits, -1, np.int64), 64 - bits

    cdef inline Py_ssize_t slot(self, uint64_t key) noexcept nogil:
        cdef uint64_t mixed = key * MULTIPLIER
        cdef Py_ssize_t at = 2 * ((mixed ^ mixed >> 32) * MULTIPLIER >> self.shift)
        while self.slots[at] != <int64_t>key and self.slots[at + 1] >= 0:
            at = (at + 2) & (self.slots.shape[0] - 1)
        return at

    cdef inline int64_t get(self, uint64_t key) noexcept nogil:
        return self.slots[self.slot(key) + 1]

    cdef inline void set(self, uint64_t key, int64_t number) noexcept nogil:
        cdef Py_ssize_t at = self.slot(key)
        self.slots[at], self.slots[at + 1] = key, number


@cython.final
cdef class Positions:
    """Finds the position of an element's last equal in a vector of keys, or else -1. NaN finds NaN."""

    cdef dict strings
    cdef Table numbers
    # In its place, where the keys lie close together: the position of each from `lowest` on, and then -1.
    cdef int64_t[::1] nearby
    cdef uint64_t lowest
    cdef Type type

    def __init__(self, keys):
        cdef Py_ssize_t i
        if keys.dtype.hasobject:
            self.strings = dict(zip(keys.tolist(), range(len(keys))))
            return
        self.type, self.lowest = type_of(keys.dtype), ~<uint64_t>0
        cdef Memory memory = memory_of(keys, self.type)
        cdef uint64_t highest = 0
        for i in range(len(keys)):
            self.lowest = min(self.lowest, key_at(memory, self.type, i))
            highest = max(highest, key_at(memory, self.type, i))
        if highest - self.lowest < <uint64_t>(4 * len(keys) + 256):
            self.nearby = np.full(highest - self.lowest + 2, -1, np.int64)
            for i in range(len(keys)):
                self.nearby[key_at(memory, self.type, i) - self.lowest] = i
        else:
            self.numbers = Table(len(keys))
            for i in range(len(keys)):
                self.numbers.set(key_at(memory, self.type, i), i)

    def of(self, x):
        """For an array of the keys' type."""
        if self.strings is not None:
            return self.of_strings(x.ravel().tolist()).reshape(x.shape)
        result = empty(x.shape, int64)
        cdef int64_t[::1] found = result.reshape(-1)
        cdef Memory memory = memory_of(x, self.type)
        cdef Type type = self.type
        cdef uint64_t lowest = self.lowest, beyond
        cdef Py_ssize_t i
        with nogil:
            if self.numbers is None:
                beyond = self.nearby.shape[0] - 1
                for i in range(found.shape[0]):
                    found[i] = self.nearby[min(key_at(memory, type, i) - lowest, beyond)]
            else:
                for i in range(found.shape[0]):
                    found[i] = self.numbers.get(key_at(memory, type, i))
        return result

    cpdef of_strings(self, list strings):
        result = empty(len(strings), int64)
        cdef int64_t[::1] found = result
        cdef PyObject* position
        cdef Py_ssize_t i
        for i in range(found.shape[0]):
            position = PyDict_GetItemWithError(self.strings, strings[i])
            found[i] = -1 if position == NULL else <object>position
        return result


@cython.final
cdef class NGrams:
    """A trie of n-grams. Tokens are numbers below `vocabulary`, and each is also the node that it starts."""

    cdef Table edges
    cdef int64_t[::1] columns  # Of each node, or -1.
    cdef Py_ssize_t vocabulary, width, depth, strides

    def __init__(self, tables, Py_ssize_t vocabulary, Py_ssize_t width, skips):
        """`tables` are pairs: some n-grams as rows, and the columns that count them, below `width`."""
        cdef const int64_t[:, ::1] grams
        cdef const int64_t[::1] columns
        cdef Py_ssize_t i, k, node, nodes = vocabulary
        cdef uint64_t edge
        edges = sum([rows.size - len(rows) for rows, _ in tables])
        self.edges, self.columns = Table(edges), np.full(vocabulary + edges, -1, np.int64)
        self.vocabulary, self.width = vocabulary, width
        self.depth = max([rows.shape[1] for rows, _ in tables if len(rows)], default=0)
        self.strides = min(skips + 1, 2**62) if self.depth > 1 else 1
        for grams, columns in tables:
            for i in range(grams.shape[0]):
                node = grams[i, 0]
                for k in range(1, grams.shape[1]):
                    edge = node * vocabulary + grams[i, k]
                    if (node := self.edges.get(edge)) < 0:
                        self.edges.set(edge, nodes)
                        node, nodes = nodes, nodes + 1
                self.columns[node] = columns[i]

    cdef inline Py_ssize_t child(self, Py_ssize_t node, int64_t token) noexcept nogil:
        return self.edges.get(node * self.vocabulary + token) if token >= 0 else -1

    def count(self, const int64_t[::1] tokens, lengths, int64_t pad):
        """Rows of `lengths` tokens follow each other. Each counts as if padded to the longest.

        -1 is a token that no n-gram has.
        """
        result = np.zeros((len(lengths), self.width), np.float32)
        cdef float[:, ::1] out = result
        cdef Tally tally = Tally(self.width)
        cdef Py_ssize_t row = 0, first = 0, length, padded, stride, longest = max(lengths, default=0)
        for length in lengths:
            padded = longest if pad >= 0 else length
            for stride in range(1, min(self.strides, padded) + 1):
                with nogil:
                    self.count_row(tally, tokens, first, length, padded, pad, stride)
                PyErr_CheckSignals()
            tally.empty_into(out, row)
            row, first = row + 1, first + length
        return result

    cdef void count_row(
        self, Tally tally, const int64_t[::1] tokens, Py_ssize_t first, Py_ssize_t length, Py_ssize_t padded,
        int64_t pad, Py_ssize_t stride,
    ) noexcept nogil:
        cdef Py_ssize_t start, i, node, size, times
        # The padding is the same from every start, so one start stands for all.
        for start in range(min(length + 1, padded)):
            i, size, node = start, 1, tokens[first + start] if start < length else pad
            while node >= 0:
                times = 1 if start < length else padded - i
                if self.columns[node] >= 0 and (size > 1 or stride == 1):
                    tally.add(self.columns[node], times)
                i, size = i + stride, size + 1
                if size > self.depth or i >= padded:
                    break
                node = self.child(node, tokens[first + i] if i < length else pad)


@cython.final
cdef class Tally:
    """Exact counts of the columns of one row. Emptying it costs only the columns that occurred."""

    cdef int64_t[::1] words  # The counts, and then the columns that have one.
    cdef Py_ssize_t width, used

    def __init__(self, Py_ssize_t width):
        self.words, self.width = empty(2 * width + 1, int64), width
        self.words[:width] = 0

    cdef inline void add(self, Py_ssize_t column, int64_t times) noexcept nogil:
        self.words[self.width + self.used] = column
        self.used += self.words[column] == 0
        self.words[column] += times

    cdef void empty_into(self, float[:, ::1] out, Py_ssize_t row) noexcept:
        cdef Py_ssize_t i, column
        cdef uint64_t mode = get_float_mode()
        set_float_mode(IEEE_MODE)
        for i in range(self.used):
            column = self.words[self.width + i]
            out[row, column], self.words[column] = self.words[column], 0
        set_float_mode(mode)
        self.used = 0


def zipped(rows, tuple keys):
    """Each row of a matrix as a dict."""
    # A list for each row would keep the garbage collector busy.
    cdef list values = rows.ravel().tolist(), maps = []
    cdef dict entries = None
    cdef Py_ssize_t row, i, width = len(keys)
    if len(values) != len(rows) * width:
        raise ValueError(f"the rows do not fit {width} keys")
    for row in range(len(rows)):
        entries = {} if entries is None else entries.copy()  # A copy has its keys in place already.
        for i in range(width):
            entries[keys[i]] = values[row * width + i]
        maps.append(entries)
    return maps
