"""Stable sorts, whole or of the first few: a radix sort from the highest bits, finished by insertion."""

cimport cython
from libc.stdint cimport int64_t, uint64_t

from .kernel cimport Frame, Kernel, Operand, Partition, Size, Strided, share, threads_for, tile_at
from .keys cimport key_at
from .memory cimport F32, F64, I32, I64, Memory, Tile, Type, ceiling, number, type_of

cdef enum:
    FEW = 24  # Up to this many entries are sorted by insertion.
    MAX_DIGIT_BITS = 11
    # A digit of more than FEW entries has five bits or more.
    MAX_LEVELS = 64 // 5 + 1
    SCANNED = 32  # Elements that are compared with a bound at once.
    ELEMENTS_PER_TASK = 1 << 18


cdef inline int bit_length(uint64_t x) noexcept nogil:
    cdef int length = 0, half = 32
    while half:
        if x >> half:
            x, length = x >> half, length + half
        half //= 2
    return length + <int>x


cdef inline void insert(
    uint64_t[::1] words, Py_ssize_t first, Py_ssize_t at, uint64_t key, uint64_t place
) noexcept nogil:
    """Among the sorted entries from `first` up to `at`, which is overwritten."""
    while at > first and words[at - 2] > key:
        words[at], words[at + 1] = words[at - 2], words[at - 1]
        at -= 2
    words[at], words[at + 1] = key, place


cdef void distribute(
    uint64_t[::1] words, Py_ssize_t first, Py_ssize_t count, Py_ssize_t wanted, Py_ssize_t spare,
    Py_ssize_t ends,
) noexcept nogil:
    """Orders the entries as far as buckets of FEW. It stops after the last wanted one's."""
    cdef uint64_t low = words[first], high = low, key
    cdef Py_ssize_t i, to, size, start = 0
    for i in range(count):
        low, high = min(low, words[first + 2 * i]), max(high, words[first + 2 * i])
    if low == high:
        return
    cdef int shift = max(bit_length(high - low) - min(bit_length(count), <int>MAX_DIGIT_BITS), 0)
    cdef Py_ssize_t buckets = ((high - low) >> shift) + 1
    for i in range(buckets):
        words[ends + i] = 0
    for i in range(count):
        words[ends + ((words[first + 2 * i] - low) >> shift)] += 1
    for i in range(buckets):
        size = words[ends + i]
        words[ends + i], start = start, start + size
    for i in range(count):
        key = words[first + 2 * i]
        to = words[ends + ((key - low) >> shift)]
        words[ends + ((key - low) >> shift)] = to + 1
        words[spare + 2 * to], words[spare + 2 * to + 1] = key, words[first + 2 * i + 1]
    for i in range(2 * count):
        words[first + i] = words[spare + i]
    start = 0
    for i in range(buckets if shift else 0):
        if start >= wanted:
            break
        size = words[ends + i] - start
        if size > FEW:
            distribute(words, first + 2 * start, size, wanted - start, spare, ends + buckets)
        start += size


cdef Py_ssize_t sorting_words(Py_ssize_t count) noexcept nogil:
    return 4 * count + MAX_LEVELS * min(2 * count, <Py_ssize_t>1 << MAX_DIGIT_BITS)


cdef void sort_entries(
    uint64_t[::1] words, Py_ssize_t first, Py_ssize_t count, Py_ssize_t wanted
) noexcept nogil:
    cdef Py_ssize_t i
    if count > FEW:
        distribute(words, first, count, wanted, first + 2 * count, first + 4 * count)
    for i in range(1, min(count, wanted + FEW)):
        insert(words, first, first + 2 * i, words[first + 2 * i], words[first + 2 * i + 1])


cdef inline Py_ssize_t skip_losers(
    const number[::1] x, Py_ssize_t i, Py_ssize_t end, Py_ssize_t rival, bint descending
) noexcept nogil:
    """The first element from `i` on that may come before the rival, or else `end`."""
    cdef number bound = x[rival]
    cdef Py_ssize_t j
    cdef int losers
    while i + SCANNED <= end:
        losers = 0
        if descending:
            for j in range(SCANNED):
                losers += x[i + j] <= bound
        else:
            for j in range(SCANNED):
                losers += x[i + j] >= bound
        if losers < SCANNED:
            break
        i += SCANNED
    while i < end and (x[i] <= bound if descending else x[i] >= bound):
        i += 1
    return i


@cython.final
cdef class SortKernel(Kernel):
    """For each of `lines`, the places of the first `count` of its `size` rows of `width` keys."""

    cdef Strided keys, result
    cdef int lines, size, width, count
    cdef Type type
    cdef Py_ssize_t itemsize
    cdef uint64_t flip  # Turns a descending order into an ascending one.

    def __init__(
        self, dtype, bint descending, *, Operand keys not None, Operand result not None, shape, Size count
    ):
        cdef Size lines, size, width
        lines, size, width = shape
        self.type, self.itemsize, self.flip = type_of(dtype), dtype.itemsize, -<uint64_t>descending
        self.keys, self.result, self.count = keys.at, result.at, count.index
        self.lines, self.size, self.width = lines.index, size.index, width.index

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        """Its `rows` are how many entries a line holds at once."""
        cdef Py_ssize_t count = frame.sizes[self.count], size = frame.sizes[self.size], held = size
        cdef Py_ssize_t lines = frame.sizes[self.lines] if count else 0
        if frame.sizes[self.width] == 1:
            held = count if count <= FEW else min(3 * count, size)
        threads = threads_for(lines * (size + 50.0 * held) * frame.sizes[self.width], threads)
        cdef Py_ssize_t tasks = min(lines, max(threads, ceiling(lines * size, ELEMENTS_PER_TASK)))
        return Partition(tasks, threads, held, 0, 8 * sorting_words(held))

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Tile keys = tile_at(frame, self.keys), result = tile_at(frame, self.result)
        cdef Py_ssize_t lines = frame.sizes[self.lines], size = frame.sizes[self.size]
        cdef Py_ssize_t width = frame.sizes[self.width], count = frame.sizes[self.count]
        cdef Py_ssize_t first = scratch.offset // 8, start = keys.offset // self.itemsize, line
        for line in range(share(lines, task, partition.tasks), share(lines, task + 1, partition.tasks)):
            self.order(
                (<Memory>scratch.memory).u64, first, partition.rows, <Memory>keys.memory,
                start + line * size * width, size, width, count,
            )
            write_places(
                (<Memory>result.memory).i64, result.offset // 8 + line * count, (<Memory>scratch.memory).u64,
                first, count,
            )

    cdef inline void order(
        self, uint64_t[::1] words, Py_ssize_t first, Py_ssize_t room, Memory x, Py_ssize_t start,
        Py_ssize_t size, Py_ssize_t width, Py_ssize_t count,
    ) noexcept nogil:
        cdef Py_ssize_t i, column, held = count, last = first + 2 * count - 2
        cdef uint64_t key, flip = self.flip
        cdef Type type = self.type
        for i in range(room):
            words[first + 2 * i + 1] = i
        for column in range(width - 1, -1, -1):
            for i in range(room):
                key = key_at(x, type, start + words[first + 2 * i + 1] * width + column)
                words[first + 2 * i] = key ^ flip
            sort_entries(words, first, room, room if column else count)
        # The rest of the line matters only where it beats the last of the best so far.
        i = room
        while i < size:
            if size > SCANNED:
                i = self.skip(x, start + i, start + size, start + words[last + 1]) - start
            if i < size and (key := key_at(x, type, start + i) ^ flip) < words[last]:
                if room == count:
                    insert(words, first, last, key, i)
                else:
                    words[first + 2 * held], words[first + 2 * held + 1] = key, i
                    held += 1
                    if held == room:
                        sort_entries(words, first, held, count)
                        held = count
            i += 1
        if held > count:
            sort_entries(words, first, held, count)

    cdef inline Py_ssize_t skip(
        self, Memory x, Py_ssize_t i, Py_ssize_t end, Py_ssize_t rival
    ) noexcept nogil:
        cdef bint descending = self.flip != 0
        if self.type == F32:
            return skip_losers(x.f32, i, end, rival, descending)
        if self.type == F64:
            return skip_losers(x.f64, i, end, rival, descending)
        if self.type == I32:
            return skip_losers(x.i32, i, end, rival, descending)
        return skip_losers(x.i64, i, end, rival, descending) if self.type == I64 else i


cdef inline void write_places(
    int64_t[::1] out, Py_ssize_t start, const uint64_t[::1] words, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        out[start + i] = words[first + 2 * i + 1]
