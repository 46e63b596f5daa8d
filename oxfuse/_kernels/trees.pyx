"""Walks decision trees, in the form that backends/cpu/trees.py gives them.

A walk is one row's way down one tree. A block of rows meets a few trees at a time. All of those walks take a
few steps without a branch, so that they overlap, and then the finished ones are dropped.
"""

cimport cython
from libc.math cimport signbit
from libc.stdint cimport uint32_t

from .kernel cimport Frame, Kernel, Operand, Partition, Size, Strided, threads_for, tile_at
from .keys cimport float_key, word
from .memory cimport U32, U64, Memory, Tile, ceiling, memory_of, moved

# The words of a node, which alternate with those of its sibling. A key passes its test if `key - low < span`.
# The child for a key that fails starts at `children`, and the other one a word later. A leaf has no span,
# leads to itself, and has its first vote in the place of `low`.
cdef enum:
    LOW = 0
    SPAN = 2
    COLUMN = 4
    CHILDREN = 6
    PAIR_WORDS = 8

cdef enum:
    WALKS = 1024  # At a time.
    LANES = 8  # Walks whose steps alternate.
    IDLE_WALK = WALKS  # It fills the lanes that are left over, and stays at node 0, which is a leaf.
    LIST_WORDS = WALKS + 2 * LANES
    STEPS = 3  # Between two looks at which walks have finished, after the first.
    MAX_ROWS = 128
    BLOCK_BYTES = 256 << 10  # For the keys and the accumulators of a block of rows.

cdef enum Combine:
    ADD, MINIMUM, MAXIMUM

# Where the parts of a thread's scratch memory start, in their own elements.
cdef struct Block:
    Py_ssize_t rows
    Py_ssize_t places  # Of each walk, the node that it has reached.
    Py_ssize_t row_keys  # Of each walk, where its row's keys start.
    Py_ssize_t unfinished
    Py_ssize_t keys  # [rows, columns]
    Py_ssize_t sums  # [accumulators, rows]


cdef void read_keys(
    word[::1] keys, Py_ssize_t first, const word[::1] bits, Tile x, Py_ssize_t rows,
    const uint32_t[::1] features,
) noexcept nogil:
    cdef Py_ssize_t row, start, column, columns = features.shape[0]
    for row in range(rows):
        start = (x.offset + row * x.row) // sizeof(word)
        for column in range(columns):
            keys[first + row * columns + column] = float_key(bits[start + features[column]])


cdef inline void walk(
    const word[::1] nodes, const word[::1] keys, uint32_t[::1] walks, Block block, Py_ssize_t count,
    Py_ssize_t steps, bint raw, bint one_row,
) noexcept nogil:
    """Moves each walk's place from a root to a leaf. If `raw`, the keys are still the bits of floats."""
    cdef Py_ssize_t i, lane, left, each, passes, _
    cdef Py_ssize_t at[LANES]
    cdef Py_ssize_t row[LANES]
    cdef word key
    for i in range(count):
        walks[block.unfinished + i] = i
    while count:
        for lane in range(LANES):
            walks[block.unfinished + count + lane] = IDLE_WALK
        i = left = 0
        while i < count:
            for lane in range(LANES):
                each = walks[block.unfinished + i + lane]
                at[lane] = walks[block.places + each]
                row[lane] = 0 if one_row else walks[block.row_keys + each]
            for _ in range(steps):
                for lane in range(LANES):
                    key = keys[block.keys + row[lane] + nodes[at[lane] + COLUMN]]
                    key = (float_key(key) if raw else key) - nodes[at[lane] + LOW]
                    passes = key < nodes[at[lane] + SPAN]
                    at[lane] = nodes[at[lane] + CHILDREN] + passes
            for lane in range(LANES):
                each = walks[block.unfinished + i + lane]
                walks[block.places + each], walks[block.unfinished + left] = at[lane], each
                left += nodes[at[lane] + SPAN] != 0
            i += LANES
        count, steps = left, STEPS


cdef inline double extreme(double a, double b, bint lowest) noexcept nogil:
    """By rule 9."""
    if a == b:
        return b if (signbit(b) != 0) == lowest else a
    return b if b != b or (b < a if lowest else b > a) else a


@cython.final
cdef class TreesKernel(Kernel):
    cdef Memory nodes
    cdef bint wide, raw
    cdef Combine combine
    cdef double neutral
    cdef const uint32_t[::1] features, ballots, totals
    cdef const uint32_t[:, ::1] merges
    cdef const double[::1] weights
    cdef Py_ssize_t trees, steps, accumulators
    cdef Strided x, result
    cdef int rows

    def __init__(
        self, tables, combine, double neutral, *, Operand x not None, Operand result not None,
        Size rows not None,
    ):
        self.wide, self.raw, self.steps = tables.nodes.itemsize == 8, tables.raw, tables.steps
        self.combine = {"add": ADD, "minimum": MINIMUM, "maximum": MAXIMUM}[combine]
        self.nodes, self.neutral = memory_of(tables.nodes, U64 if self.wide else U32), neutral
        self.trees, self.features, self.ballots = tables.trees, tables.features, tables.ballots
        self.weights, self.merges, self.totals = tables.weights, tables.merges, tables.totals
        self.accumulators, self.x, self.result, self.rows = tables.accumulators, x.at, result.at, rows.index

    cdef inline Py_ssize_t row_bytes(self) noexcept nogil:
        """A leaf reads the first key too, so there is room for one."""
        return max(self.features.shape[0], 1) * (8 if self.wide else 4) + self.accumulators * 8

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Py_ssize_t rows = frame.sizes[self.rows] if self.totals.shape[0] else 0
        threads = threads_for(rows * (20.0 * self.trees + self.row_bytes() / 4.0), threads)
        cdef Py_ssize_t most = min(<Py_ssize_t>MAX_ROWS, BLOCK_BYTES // self.row_bytes())
        if self.raw:  # So that a row's offset fits in 32 bits.
            most = min(most, (<Py_ssize_t>1 << 32) // max(frame.sizes[self.x.row], 1))
        cdef Py_ssize_t block = max(min(ceiling(rows, threads), most), 1)
        return Partition(ceiling(rows, block), threads, block, 0, 12 * LIST_WORDS + block * self.row_bytes())

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Py_ssize_t first = task * partition.rows, start = scratch.offset // 4
        cdef Py_ssize_t rows = min(partition.rows, frame.sizes[self.rows] - first)
        cdef Py_ssize_t sums = (start + 3 * LIST_WORDS) // 2, keys = sums + self.accumulators * rows
        cdef Block block = Block(rows, start, start + LIST_WORDS, start + 2 * LIST_WORDS, keys, sums)
        cdef Tile x = moved(tile_at(frame, self.x), first, 0)
        cdef Tile result = moved(tile_at(frame, self.result), first, 0)
        if self.wide:
            self.gather_votes(
                self.nodes.u64, (<Memory>x.memory).u64, x, (<Memory>scratch.memory).u64,
                <Memory>scratch.memory, block,
            )
            self.store((<Memory>result.memory).f64, result, (<Memory>scratch.memory).f64, block)
        else:
            block.keys *= 2
            self.gather_votes(
                self.nodes.u32, (<Memory>x.memory).u32, x, (<Memory>scratch.memory).u32,
                <Memory>scratch.memory, block,
            )
            self.store((<Memory>result.memory).f32, result, (<Memory>scratch.memory).f64, block)

    cdef inline void gather_votes(
        self, const word[::1] nodes, const word[::1] bits, Tile x, word[::1] keys, Memory scratch, Block block
    ) noexcept nogil:
        cdef Py_ssize_t together = min(WALKS // block.rows, self.trees), first = 0, trees
        cdef Py_ssize_t row_words = self.features.shape[0]
        if self.raw:
            block.keys, row_words = x.offset // sizeof(word), x.row // sizeof(word)
        else:
            read_keys(keys, block.keys, bits, x, block.rows, self.features)
        fill(scratch.f64, block.sums, self.accumulators * block.rows, self.neutral)
        spread(scratch.u32, block.row_keys, together, block.rows, 0, 0, row_words)
        scratch.u32[block.places + IDLE_WALK] = scratch.u32[block.row_keys + IDLE_WALK] = 0
        while first < self.trees:
            trees = min(together, self.trees - first)
            spread(scratch.u32, block.places, trees, block.rows, (1 + first) * PAIR_WORDS, PAIR_WORDS, 0)
            if self.raw:  # Three calls, so that no loop has the choices in it.
                walk(nodes, bits, scratch.u32, block, trees * block.rows, self.steps, True, False)
            elif block.rows == 1:
                walk(nodes, keys, scratch.u32, block, trees, self.steps, False, True)
            else:
                walk(nodes, keys, scratch.u32, block, trees * block.rows, self.steps, False, False)
            cast_votes(
                nodes, self.ballots, self.weights, self.combine, scratch.u32, scratch.f64, block, trees
            )
            first += trees

    cdef inline void store(
        self, cython.floating[::1] out, Tile result, double[::1] sums, Block block
    ) noexcept nogil:
        cdef Py_ssize_t i, row, to, source, targets = self.totals.shape[0]
        for i in range(self.merges.shape[0]):
            to = block.sums + self.merges[i, 0] * block.rows
            source = block.sums + self.merges[i, 1] * block.rows
            for row in range(block.rows):
                sums[to + row] += sums[source + row]
        to = result.offset // sizeof(out[0])
        for row in range(block.rows):
            for i in range(targets):
                out[to + row * targets + i] = sums[block.sums + self.totals[i] * block.rows + row]


cdef inline void fill(double[::1] sums, Py_ssize_t first, Py_ssize_t count, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(first, first + count):
        sums[i] = value


cdef inline void spread(
    uint32_t[::1] walks, Py_ssize_t first, Py_ssize_t trees, Py_ssize_t rows, uint32_t start,
    uint32_t per_tree, uint32_t per_row,
) noexcept nogil:
    """Gives each walk a number that grows with its tree and its row."""
    cdef Py_ssize_t tree, row
    if rows == 1:  # A loop of one turn would cost more than a walk's step.
        for tree in range(trees):
            walks[first + tree] = start + <uint32_t>tree * per_tree
        return
    for tree in range(trees):
        for row in range(rows):
            walks[first + tree * rows + row] = start + <uint32_t>tree * per_tree + <uint32_t>row * per_row


cdef void cast_votes(
    const word[::1] nodes, const uint32_t[::1] ballots, const double[::1] weights, Combine combine,
    const uint32_t[::1] walks, double[::1] sums, Block block, Py_ssize_t trees,
) noexcept nogil:
    """A ballot is twice the number of a vote's accumulator, plus 1 if the leaf has another vote."""
    cdef Py_ssize_t tree, row, vote, at
    cdef uint32_t ballot
    for tree in range(trees):
        for row in range(block.rows):
            vote, ballot = nodes[walks[block.places + tree * block.rows + row] + LOW], 1
            while ballot & 1:
                ballot = ballots[vote]
                at = block.sums + (ballot >> 1) * block.rows + row
                if combine == ADD:
                    sums[at] += weights[vote]
                else:
                    sums[at] = extreme(sums[at], weights[vote], combine == MINIMUM)
                vote += 1


def keys_of(numbers):
    """The keys that `read_keys` makes of a vector of floats."""
    keys = numbers.view(f"u{numbers.itemsize}").copy()
    _to_keys(keys)
    return keys


def _to_keys(word[::1] bits):
    cdef Py_ssize_t i
    for i in range(bits.shape[0]):
        bits[i] = float_key(bits[i])
