"""Kernels that follow or make indices. Their operands and results are in row-major order."""

cimport cython
from libc.math cimport signbit
from libc.stdint cimport int32_t, int64_t, uint64_t

from .decoding cimport PANEL_COLUMNS, Decoder
from .kernel cimport BadIndex, Frame, Kernel, Operand, Partition, Size, Strided, share, threads_for, tile_at
from .loops cimport Call, Copy, Loop
from .memory cimport F32, I8, I16, I32, I64, U8, U16, U32, U64, Memory, Tile, item, moved, number, part_of
from .platform cimport prefetch

from array import array

ctypedef fused index:
    int32_t
    int64_t

cdef enum:
    LONG_ROW_BYTES = 256  # From here on, a vector loop repays its call.
    LONG_UPDATE = 8  # Likewise, in items, for a scatter.
    LONG_ADDITION = 64
    WAYS = 4
    # One pick in so many items of a table this large misses the cache, so it is asked for some picks ahead.
    SPARSE = 8
    FAR_BYTES = 4 << 20
    AHEAD = 256
    DECODED_ROWS = 64  # Of a panel, at a time.


cdef inline Py_ssize_t position(Py_ssize_t given, Py_ssize_t size) noexcept nogil:
    """Indices have been checked, but another thread of the caller's may have written to them since."""
    return min(<size_t>(given + size if given < 0 else given), <size_t>(size - 1))


cdef bint find_bad_index(
    const index[::1] indices, Py_ssize_t offset, Py_ssize_t count, Py_ssize_t size, BadIndex* bad
) noexcept nogil:
    cdef Py_ssize_t i, first = offset // sizeof(index), signs = 0
    # With no branch in it, the loop that usually settles the matter is vectorised.
    for i in range(first, first + count):
        signs |= (size + indices[i]) | (size - 1 - indices[i])
    if signs >= 0:
        return False
    for i in range(first, first + count):
        if not -size <= indices[i] < size:
            bad[0] = BadIndex(indices[i], size)
            return True
    return False


# The same picks from each of some tables. The first three count bytes.
cdef struct Picks:
    Py_ssize_t result
    Py_ssize_t table
    Py_ssize_t indices
    Py_ssize_t count
    Py_ssize_t size
    Py_ssize_t inner
    Py_ssize_t tables


cdef void gather(item[::1] out, const item[::1] table, const index[::1] indices, Picks at) noexcept nogil:
    cdef Py_ssize_t o = at.result // sizeof(item), t = at.table // sizeof(item)
    cdef Py_ssize_t k = at.indices // sizeof(index), i, j, row, _
    if at.inner == 1 and at.size * sizeof(item) >= FAR_BYTES and at.size >= SPARSE * at.count:
        for _ in range(at.tables):
            for i in range(at.count):
                prefetch(&table[t + position(indices[k + min(i + AHEAD, at.count - 1)], at.size)])
                out[o + i] = table[t + position(indices[k + i], at.size)]
            o, t = o + at.count, t + at.size
    elif at.inner == 1:
        for _ in range(at.tables // WAYS):  # Columns of a matrix: each index is read once for several rows.
            for i in range(at.count):
                row = t + position(indices[k + i], at.size)
                for j in range(WAYS):
                    out[o + j * at.count + i] = table[row + j * at.size]
            o, t = o + WAYS * at.count, t + WAYS * at.size
        for _ in range(at.tables % WAYS):
            for i in range(at.count // WAYS):
                for j in range(WAYS):
                    out[o + WAYS * i + j] = table[t + position(indices[k + WAYS * i + j], at.size)]
            for i in range(at.count - at.count % WAYS, at.count):
                out[o + i] = table[t + position(indices[k + i], at.size)]
            o, t = o + at.count, t + at.size
    else:
        for _ in range(at.tables):
            for i in range(at.count):
                row = t + position(indices[k + i], at.size) * at.inner
                for j in range(at.inner):
                    out[o + i * at.inner + j] = table[row + j]
            o, t = o + at.count * at.inner, t + at.size * at.inner


cdef inline void gather_items(
    Memory out, Memory table, const index[::1] indices, Py_ssize_t size, Picks at
) noexcept nogil:
    if size == 1:
        gather(out.u8, table.u8, indices, at)
    elif size == 2:
        gather(out.u16, table.u16, indices, at)
    elif size == 4:
        gather(out.u32, table.u32, indices, at)
    else:
        gather(out.u64, table.u64, indices, at)


cdef inline void gather_short_rows(
    Memory out, Memory table, Tile indices, Py_ssize_t size, Picks at
) noexcept nogil:
    if indices.step == 8:
        gather_items(out, table, (<Memory>indices.memory).i64, size, at)
    else:
        gather_items(out, table, (<Memory>indices.memory).i32, size, at)


cdef class IndexedKernel(Kernel):
    """`count` indices into an axis of `size` rows, each of `inner` items."""

    cdef Strided indices, result
    cdef int count, size, inner

    def __init__(
        self, *, Operand indices not None, Operand result not None, Size count not None, Size size not None,
        Size inner not None,
    ):
        """The step of `indices` tells int32 from int64."""
        self.indices, self.result = indices.at, result.at
        self.count, self.size, self.inner = count.index, size.index, inner.index

    cdef bint finds_fault(self, Frame frame, BadIndex* bad) noexcept nogil:
        cdef Tile indices = tile_at(frame, self.indices)
        cdef Py_ssize_t count = frame.sizes[self.count], size = frame.sizes[self.size]
        if indices.step == 8:
            return find_bad_index((<Memory>indices.memory).i64, indices.offset, count, size, bad)
        return find_bad_index((<Memory>indices.memory).i32, indices.offset, count, size, bad)


cdef inline Py_ssize_t row_at(Tile indices, Py_ssize_t i, Py_ssize_t size) noexcept nogil:
    if indices.step == 8:
        return position((<Memory>indices.memory).i64[indices.offset // 8 + i], size)
    return position((<Memory>indices.memory).i32[indices.offset // 4 + i], size)


@cython.final
cdef class GatherKernel(IndexedKernel):
    """The same indices pick from each of `outer` tables."""

    cdef Strided table
    cdef int outer
    cdef Copy copy

    def __init__(self, Copy copy not None, *, Operand table not None, Size outer not None, **indexing):
        super().__init__(**indexing)
        self.copy, self.table, self.outer = copy, table.at, outer.index

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Py_ssize_t row_bytes = frame.sizes[self.inner] * self.copy.result_size
        cdef Py_ssize_t picks = frame.sizes[self.outer] * frame.sizes[self.count] if row_bytes else 0
        threads = threads_for(picks * (2 + row_bytes / 8.0), threads)
        return Partition(min(picks, threads), threads, 0, 0, 0)

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Tile table = tile_at(frame, self.table), result = tile_at(frame, self.result)
        cdef Tile indices = tile_at(frame, self.indices)
        cdef Py_ssize_t count = frame.sizes[self.count], picks = frame.sizes[self.outer] * count
        cdef Py_ssize_t pick = share(picks, task, partition.tasks), i, row, top, first
        cdef Py_ssize_t end = share(picks, task + 1, partition.tasks), size = self.copy.result_size
        cdef Picks at
        at.size, at.inner = frame.sizes[self.size], frame.sizes[self.inner]
        table.row = result.row = at.inner * size
        while pick < end:
            at.count = min(end - pick, count - pick % count)
            at.tables = (end - pick) // count if at.count == count and table.row < LONG_ROW_BYTES else 1
            at.indices = indices.offset + pick % count * indices.step
            at.table = moved(table, pick // count * at.size, 0).offset
            at.result = moved(result, pick, 0).offset
            if table.row >= LONG_ROW_BYTES:
                top, first = pick // count * at.size, pick % count
                for i in range(at.count):
                    row = top + row_at(indices, first + i, at.size)
                    self.copy.copy(moved(result, pick + i, 0), moved(table, row, 0), 1, at.inner)
            else:
                gather_short_rows(<Memory>result.memory, <Memory>table.memory, indices, size, at)
            pick += at.count * at.tables


@cython.final
cdef class PickKernel(IndexedKernel):
    """Makes one row of a table the result's buffer, for the rest of this run."""

    cdef Strided table

    def __init__(self, *, Operand table not None, **indexing):
        super().__init__(**indexing)
        self.table = table.at

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Tile table = tile_at(frame, self.table)
        cdef Py_ssize_t row = row_at(tile_at(frame, self.indices), 0, frame.sizes[self.size])
        frame.buffers[self.result.buffer].memory = table.memory
        frame.buffers[self.result.buffer].offset = table.offset + row * frame.sizes[self.inner] * table.step


cdef bint from_the_front(int64_t[::1] out, const index[::1] indices, Picks at) noexcept nogil:
    """Whether all are in range. Whatever follows checks them again, so a loop without `position` is safe."""
    cdef Py_ssize_t o = at.result // 8, k = at.indices // sizeof(index), i
    cdef uint64_t given, place, size = at.size, signs = 0
    for i in range(at.count):
        given = indices[k + i]
        out[o + i] = place = given + (size & -(given >> 63))
        signs |= place | (size - 1 - place)
    return signs >> 63 == 0


@cython.final
cdef class PositionsKernel(IndexedKernel):
    """Writes each index as an int64 that counts from the front. The pass that checks them does it."""

    cdef bint finds_fault(self, Frame frame, BadIndex* bad) noexcept nogil:
        cdef bint fit
        cdef Tile result = tile_at(frame, self.result), indices = tile_at(frame, self.indices)
        cdef Picks at = Picks(result.offset, 0, indices.offset, frame.sizes[self.count], 0, 1, 1)
        at.size = frame.sizes[self.size]
        if indices.step == 8:
            fit = from_the_front((<Memory>result.memory).i64, (<Memory>indices.memory).i64, at)
        else:
            fit = from_the_front((<Memory>result.memory).i64, (<Memory>indices.memory).i32, at)
        return not fit and IndexedKernel.finds_fault(self, frame, bad)


@cython.final
cdef class DecodingGatherKernel(IndexedKernel):
    """Picks rows of an encoded weight. Each is a column of a panel, all of which is decoded."""

    cdef Decoder decoder
    cdef Copy copy

    def __init__(self, Copy copy not None, Decoder decoder not None, **indexing):
        super().__init__(**indexing)
        self.copy, self.decoder = copy, decoder

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        cdef Py_ssize_t count = frame.sizes[self.count]
        threads = threads_for(8.0 * count * frame.sizes[self.inner], threads)
        return Partition(min(count, threads), threads, 0, 0, DECODED_ROWS * PANEL_COLUMNS * 4)

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Tile result = tile_at(frame, self.result), indices = tile_at(frame, self.indices), column
        cdef Py_ssize_t count = frame.sizes[self.count], inner = frame.sizes[self.inner], i, row, k, steps
        result.row = inner * result.step
        for i in range(share(count, task, partition.tasks), share(count, task + 1, partition.tasks)):
            row, k = row_at(indices, i, frame.sizes[self.size]), 0
            column = part_of(scratch, row % PANEL_COLUMNS * 4, 0, PANEL_COLUMNS * 4)
            while k < inner:
                steps = min(inner - k, <Py_ssize_t>DECODED_ROWS)
                self.decoder.decode(row, k, steps, scratch)
                self.copy.copy(moved(result, i, k), column, 1, steps)
                k += steps


cdef enum Combination:
    COPY, ADD, MULTIPLY, MAXIMUM, MINIMUM

COMBINATIONS = {None: COPY, "add": ADD, "multiply": MULTIPLY, "maximum": MAXIMUM, "minimum": MINIMUM}


cdef inline number combined(Combination how, number old, number new) noexcept nogil:
    if how == COPY:
        return new
    if how == ADD:
        return old + new
    if how == MULTIPLY:
        return old * new
    if number is float or number is double:
        if old != old or new != new:
            return old + new
        if old == new:
            return new if (signbit(old) != 0) == (how == MAXIMUM) else old
    return max(old, new) if how == MAXIMUM else min(old, new)


cdef void scatter(
    Combination how, number[::1] out, const number[::1] updates, Tile indices, Picks at
) noexcept nogil:
    """`at.table` is where the updates start."""
    cdef Py_ssize_t o = at.result // sizeof(number), u = at.table // sizeof(number), i, j, row
    if at.inner == 1:
        for i in range(at.count):
            row = o + row_at(indices, i, at.size)
            out[row] = combined(how, out[row], updates[u + i])
        return
    for i in range(at.count):
        row = o + row_at(indices, i, at.size) * at.inner
        if how == ADD:  # The usual case gets a vector loop.
            for j in range(at.inner):
                out[row + j] += updates[u + i * at.inner + j]
        else:
            for j in range(at.inner):
                out[row + j] = combined(how, out[row + j], updates[u + i * at.inner + j])


@cython.final
cdef class ScatterKernel(IndexedKernel):
    """Updates rows of the result in place. They go in order, so this runs on one thread."""

    cdef Strided updates
    cdef Loop combine
    cdef Combination how

    def __init__(self, Loop combine not None, op, *, Operand updates not None, **indexing):
        """`combine` applies the primitive `op` to a long row and its update, or else copies the update."""
        super().__init__(**indexing)
        self.combine, self.how, self.updates = combine, COMBINATIONS[op], updates.at

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        return Partition(frame.sizes[self.inner] > 0, 1, 0, 0, 0)

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Tile result = tile_at(frame, self.result), indices = tile_at(frame, self.indices)
        cdef Tile update = tile_at(frame, self.updates)
        cdef Py_ssize_t size = frame.sizes[self.size], row_bytes = frame.sizes[self.inner] * update.step, i
        cdef Call call
        cdef Picks at = Picks(result.offset, update.offset, 0, frame.sizes[self.count], size, 0)
        call.rows, call.cols = 1, frame.sizes[self.inner]
        if call.cols < (LONG_ADDITION if self.how == ADD else LONG_UPDATE):
            at.inner = call.cols
            self.scatter_short_rows(<Memory>result.memory, <Memory>update.memory, indices, at)
            return
        for i in range(at.count):
            call.result = part_of(result, row_at(indices, i, size) * row_bytes, 0, update.step)
            call.operands[0] = call.result
            call.operands[self.combine.arity - 1] = update
            self.combine.run(&call)
            update.offset += row_bytes

    cdef inline void scatter_short_rows(
        self, Memory out, Memory updates, Tile indices, Picks at
    ) noexcept nogil:
        if self.combine.type == U8:
            scatter(self.how, out.u8, updates.u8, indices, at)
        elif self.combine.type == U16:
            scatter(self.how, out.u16, updates.u16, indices, at)
        elif self.combine.type == U32:
            scatter(self.how, out.u32, updates.u32, indices, at)
        elif self.combine.type == U64:
            scatter(self.how, out.u64, updates.u64, indices, at)
        elif self.combine.type == I8:
            scatter(self.how, out.i8, updates.i8, indices, at)
        elif self.combine.type == I16:
            scatter(self.how, out.i16, updates.i16, indices, at)
        elif self.combine.type == I32:
            scatter(self.how, out.i32, updates.i32, indices, at)
        elif self.combine.type == I64:
            scatter(self.how, out.i64, updates.i64, indices, at)
        elif self.combine.type == F32:
            scatter(self.how, out.f32, updates.f32, indices, at)
        else:
            scatter(self.how, out.f64, updates.f64, indices, at)


@cython.final
cdef class NumbersKernel(Kernel):
    """Writes `count` int64s: the given sizes, or else 0, 1, 2 and so on."""

    cdef Strided result
    cdef int count
    cdef const int[::1] values
    cdef bint counts

    def __init__(self, *, Operand result not None, Size count not None, values=()):
        cdef Size value
        self.result, self.count, self.counts = result.at, count.index, not values
        self.values = array("i", [value.index for value in values])

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Tile result = tile_at(frame, self.result)
        self.write((<Memory>result.memory).i64, result.offset // 8, frame.sizes[self.count], frame)

    cdef inline void write(
        self, int64_t[::1] out, Py_ssize_t first, Py_ssize_t count, Frame frame
    ) noexcept nogil:
        cdef Py_ssize_t i
        if self.counts:
            for i in range(count):
                out[first + i] = i
        else:
            for i in range(count):
                out[first + i] = frame.sizes[self.values[i]]


cdef inline void write_places(int64_t[::1] out, Tile to, Tile numbers, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t o = to.offset // 8, first = numbers.offset // 8, step = numbers.step // 8, j
    if step == 1:  # The usual case gets a vector loop.
        for j in range(count):
            out[o + j] = first + j
    else:
        for j in range(count):
            out[o + j] = first + j * step


@cython.final
cdef class Count(Loop):
    """Gives what a tile of the int64s 0, 1, 2 and so on holds. Its place says that, so nothing is read."""

    cdef void run(self, const Call* call) noexcept nogil:
        cdef Py_ssize_t i
        cdef Tile to
        for i in range(call.rows):
            to = moved(call.result, i, 0)
            write_places((<Memory>to.memory).i64, to, moved(call.operands[0], i, 0), call.cols)
