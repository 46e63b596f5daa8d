"""The base of every loop, the loops that hand a tile to C, and copies."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from .functions cimport Function, find_function
from .memory cimport address, item, tile_of, type_of
from .platform cimport IEEE_MODE, get_float_mode, set_float_mode

from oxfuse._kernels.processor import instruction_sets


cdef extern from "loops/loops.h":
    ctypedef struct NamedLoop:
        const char* name
        VectorFunction loop

    const NamedLoop portable_f32_loops[]
    const NamedLoop portable_f64_loops[]
    const NamedLoop avx2_f32_loops[]
    const NamedLoop avx2_f64_loops[]
    const NamedLoop avx512_f32_loops[]
    const NamedLoop avx512_f64_loops[]
    const NamedLoop neon_f32_loops[]
    const NamedLoop neon_f64_loops[]


cdef enum:
    SHORT = 8  # Fewer columns than this fill no square, and do not pay for starting a row.
    BAND = 64  # Columns whose cache lines all survive until the next row needs them.


cdef class Loop:
    def __init__(self, operands, result):
        """The element types of the operands and of the result."""
        if not 1 <= len(operands) <= 3:
            raise ValueError(f"a loop takes 1 to 3 operands, not {len(operands)}")
        self.arity, self.result_size, self.result_type = len(operands), result.itemsize, type_of(result)
        for k, operand in enumerate(operands):
            self.sizes[k], self.type = operand.itemsize, type_of(operand)

    cdef void run(self, const Call* call) noexcept nogil:
        pass

    def __call__(self, operands, out):
        """Run on matrices that are laid out as loops.pxd demands. This serves tests."""
        cdef Call call
        cdef uint64_t mode
        if len(operands) != self.arity:
            raise ValueError(f"the loop takes {self.arity} operands, not {len(operands)}")
        memories = [tile_of(out, &call.result)]
        for k, operand in enumerate(operands):
            memories.append(tile_of(operand, &call.operands[k]))
        call.rows, call.cols = operands[0].shape
        with nogil:
            mode = get_float_mode()
            set_float_mode(IEEE_MODE)
            self.run(&call)
            set_float_mode(mode)


cdef VectorFunction find_vector_function(str isa, str name, Py_ssize_t size) except? NULL:
    cdef const NamedLoop* named
    if isa not in instruction_sets():
        raise ValueError(f"{isa!r} is not an instruction set of this processor")
    if size != 4 and size != 8:
        return NULL
    if isa == "avx512":
        named = &avx512_f32_loops[0] if size == 4 else &avx512_f64_loops[0]
    elif isa == "avx2":
        named = &avx2_f32_loops[0] if size == 4 else &avx2_f64_loops[0]
    elif isa == "neon":
        named = &neon_f32_loops[0] if size == 4 else &neon_f64_loops[0]
    else:
        named = &portable_f32_loops[0] if size == 4 else &portable_f64_loops[0]
    while named.name != NULL and named.name.decode("ascii") != name:
        named += 1
    return named.loop


cdef inline Block block_of(Tile tile, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size) noexcept nogil:
    return Block(address(tile, rows, cols, size), tile.row, tile.step)


@cython.final
cdef class VectorLoop(Loop):
    cdef VectorFunction function
    cdef bint reduces
    cdef readonly str name

    cdef void run(self, const Call* call) noexcept nogil:
        cdef VectorCall given
        cdef int k
        given.rows, given.cols = call.rows, call.cols
        given.result = block_of(call.result, call.rows, 1 if self.reduces else call.cols, self.result_size)
        for k in range(self.arity):
            given.operands[k] = block_of(call.operands[k], call.rows, call.cols, self.sizes[k])
        self.function(&given)


def vector_loop(operands, result, str isa, str name, Py_ssize_t width):
    """The loop of simd/loops that has this name, for lanes of `width` bytes. None if there is none."""
    cdef VectorLoop loop = VectorLoop(operands, result)
    loop.function, loop.name = find_vector_function(isa, name, width), name
    loop.reduces = name in ("sum", "mean", "max", "min", "argmax", "argmin", "find")
    return loop if loop.function else None


cdef inline Py_ssize_t in_items(Py_ssize_t offset, Py_ssize_t size) noexcept nogil:
    """A shift, since dividing by a variable takes as long as a short row does."""
    return offset >> (size >> 1) - (size >> 3)


cdef class Elementwise(Loop):
    """A loop in Cython. It takes a tile apart into rows, so that a subclass has only `apply` to write."""

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        pass

    cdef void run(self, const Call* call) noexcept nogil:
        cdef Py_ssize_t rows = call.rows, cols = call.cols, i
        cdef Py_ssize_t sizes[3]
        cdef Tile x[3]
        cdef Tile out = call.result
        cdef bint joined = out.row == cols * out.step
        cdef Row at
        cdef int k
        for k in range(3):
            x[k], sizes[k] = call.operands[min(k, self.arity - 1)], self.sizes[min(k, self.arity - 1)]
            if cols == 1:  # A single column never takes its step, so choose the one that lets it join.
                x[k].step = sizes[k] if x[k].row == sizes[k] else 0
            joined &= x[k].row == cols * x[k].step
        if joined:
            rows, cols = 1, rows * cols
        at.a_step, at.b_step, at.c_step = x[0].step != 0, x[1].step != 0, x[2].step != 0
        at.count = cols
        if not (at.a_step or at.b_step or at.c_step):
            at.count, at.a_step, at.b_step, at.c_step = 1, True, True, True
        for i in range(rows):
            at.out = in_items(out.offset, self.result_size)
            at.a = in_items(x[0].offset + i * x[0].row, sizes[0])
            at.b = in_items(x[1].offset + i * x[1].row, sizes[1])
            at.c = in_items(x[2].offset + i * x[2].row, sizes[2])
            self.apply(<Memory>out.memory, <Memory>x[0].memory, <Memory>x[1].memory, <Memory>x[2].memory, at)
            if at.count < cols:
                fill(out, first_item(out, self.result_size), self.result_size, cols)
            out.offset += out.row


@cython.final
cdef class FunctionLoop(Elementwise):
    """One of rule 6's functions."""

    cdef Function function

    def __init__(self, operands, result, str isa, str name):
        super().__init__(operands, result)
        self.function = find_function(isa, name)

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        cdef char* x = address(Tile(<PyObject*>a, 4 * at.a, 0, 4), 1, at.count, 4)
        cdef char* y = address(Tile(<PyObject*>out, 4 * at.out, 0, 4), 1, at.count, 4)
        self.function(<const float*>x, <float*>y, at.count)


cdef inline void fill_items(item[::1] out, Py_ssize_t offset, item value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j, first = offset // sizeof(item)
    for j in range(count):
        out[first + j] = value


cdef void fill(Tile to, unsigned long long value, Py_ssize_t size, Py_ssize_t count) noexcept nogil:
    if size == 1:
        fill_items[uint8_t]((<Memory>to.memory).u8, to.offset, value, count)
    elif size == 2:
        fill_items[uint16_t]((<Memory>to.memory).u16, to.offset, value, count)
    elif size == 4:
        fill_items[uint32_t]((<Memory>to.memory).u32, to.offset, value, count)
    else:
        fill_items[uint64_t]((<Memory>to.memory).u64, to.offset, value, count)


cdef unsigned long long first_item(Tile tile, Py_ssize_t size) noexcept nogil:
    if size == 1:
        return (<Memory>tile.memory).u8[tile.offset]
    if size == 2:
        return (<Memory>tile.memory).u16[tile.offset // 2]
    if size == 4:
        return (<Memory>tile.memory).u32[tile.offset // 4]
    return (<Memory>tile.memory).u64[tile.offset // 8]


cdef inline Tile transposed(Tile tile) noexcept nogil:
    return Tile(tile.memory, tile.offset, tile.step, tile.row)


cdef void copy_items(
    item[::1] out, const item[::1] x, Tile to, Tile source, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    cdef Py_ssize_t size = sizeof(item), out_step = to.step // size, step = source.step // size
    cdef Py_ssize_t i, j, o, a, first = 0, count
    cdef item value
    # The compiler vectorises dense rows from a step of at most two items.
    cdef bint by_rows = out_step == 1 and 0 <= step <= 2 and cols >= SHORT
    while first < cols:
        count = cols if by_rows else min(cols - first, <Py_ssize_t>BAND)
        for i in range(rows):
            o = (to.offset + i * to.row) // size + first * out_step
            a = (source.offset + i * source.row) // size + first * step
            if not by_rows:
                for _ in range(count // 4):  # Counting would otherwise take as long as copying.
                    for j in range(4):
                        out[o + j * out_step] = x[a + j * step]
                    o, a = o + 4 * out_step, a + 4 * step
                for j in range(count % 4):
                    out[o + j * out_step] = x[a + j * step]
            elif step == 1:
                for j in range(count):
                    out[o + j] = x[a + j]
            elif step == 2:
                for j in range(count):
                    out[o + j] = x[a + 2 * j]
            else:
                value = x[a]
                for j in range(count):
                    out[o + j] = value
        first += count


cdef inline void copy_between(
    Memory out, Memory x, Tile to, Tile source, Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size
) noexcept nogil:
    if size == 1:
        copy_items(out.u8, x.u8, to, source, rows, cols)
    elif size == 2:
        copy_items(out.u16, x.u16, to, source, rows, cols)
    elif size == 4:
        copy_items(out.u32, x.u32, to, source, rows, cols)
    else:
        copy_items(out.u64, x.u64, to, source, rows, cols)


@cython.final
cdef class Copy(Loop):
    """Between tiles of any strides."""

    def __init__(self, dtype, str isa):
        super().__init__([dtype], dtype)
        self.move = find_vector_function(isa, "move", dtype.itemsize)
        self.transpose = find_vector_function(isa, "transpose", dtype.itemsize)

    cdef void run(self, const Call* call) noexcept nogil:
        self.copy(call.result, call.operands[0], call.rows, call.cols)

    cdef void copy(self, Tile to, Tile source, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
        cdef Py_ssize_t size = self.result_size
        cdef VectorFunction function = NULL
        cdef VectorCall call
        # Exchanging rows and columns in both tiles changes only the order of the work.
        if cols == 1 or (to.step != size and to.row == size and rows > 1):
            to, source, rows, cols = transposed(to), transposed(source), cols, rows
        if to.row == cols * to.step and source.row == cols * source.step:
            rows, cols = 1, rows * cols
        if to.step == size and source.step in (0, size):
            function = self.move
        elif to.step == size and source.row == size and min(rows, cols) >= SHORT:
            function = self.transpose
        if function:
            call.rows, call.cols = rows, cols
            call.result, call.operands[0] = block_of(to, rows, cols, size), block_of(source, rows, cols, size)
            function(&call)
            return
        if cols < SHORT and cols < rows:
            to, source, rows, cols = transposed(to), transposed(source), cols, rows
        copy_between(<Memory>to.memory, <Memory>source.memory, to, source, rows, cols, size)
