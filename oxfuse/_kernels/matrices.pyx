"""What the kernels of the factorizations share: matrices in scratch memory, and the loop over a batch.

Each kernel is a faster form of its definition in ops/matrices/definitions/, and has the same bits. It works
on one matrix at a time, in float64, and threads share out the batch.
"""

from cpython.object cimport PyObject
from libc.math cimport INFINITY, NAN, fabs
from libc.stdint cimport int64_t

from .kernel cimport Frame, Kernel, Operand, Partition, Size, share, threads_for, tile_at
from .memory cimport Memory, Tile, ceiling, round_up

from oxfuse._kernels.processor import instruction_sets


cdef extern from "matrices/matrices.h" nogil:
    const Routines portable_matrix_routines, avx2_matrix_routines
    const Routines avx512_matrix_routines, neon_matrix_routines

cdef enum:
    # A block of a complex left operand, which is packed as a real one of twice the size.
    PACKED_ROWS = 24
    PACKED_DEPTH = 64
    MAX_TASK_CYCLES = 20_000_000

cdef union Bits:
    double number
    int64_t word

ctypedef fused other_real:
    float
    double


cdef const Routines* find_routines(str isa) except NULL:
    if isa not in instruction_sets():
        raise ValueError(f"{isa!r} is not an instruction set of this processor")
    if isa == "avx512":
        return &avx512_matrix_routines
    if isa == "avx2":
        return &avx2_matrix_routines
    return &neon_matrix_routines if isa == "neon" else &portable_matrix_routines


cdef inline Py_ssize_t reserve(Work* work, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t offset = work.used
    work.used += round_up(count, LINE)
    return offset


cdef Matrix new_matrix(Work* work, Py_ssize_t rows, Py_ssize_t cols, bint is_complex) noexcept nogil:
    cdef Matrix a = matrix_at(work, work.used, rows, cols, is_complex)
    reserve(work, rows * a.row)
    return a


cdef inline void copy_part(
    real[::1] to, Matrix target, const other_real[::1] given, Matrix source, double sign
) noexcept nogil:
    """Adding +0 leaves no -0, whose sign would show which terms a kernel has skipped."""
    cdef Py_ssize_t i, j, first = 0, last
    if target.step == 1 and source.step == 1 and target.cols > LINE:
        for i in range(target.rows):
            for j in range(target.cols):
                to[target.offset + i * target.row + j] = (
                    <real>(sign * given[source.offset + i * source.row + j]) + <real>0
                )
        return
    while first < target.cols:
        last = min(first + LINE, target.cols)
        for i in range(target.rows):
            for j in range(first, last):
                to[target.offset + i * target.row + j * target.step] = (
                    <real>(sign * given[source.offset + i * source.row + j * source.step]) + <real>0
                )
        first = last


cdef inline void convert_part(Matrix target, Matrix source, double sign) noexcept nogil:
    cdef PyObject* to = target.memory
    cdef PyObject* given = source.memory
    if target.is_float32:
        copy_part[float, double]((<Memory>to).f32, target, (<Memory>given).f64, source, sign)
    elif source.is_float32:
        copy_part[double, float]((<Memory>to).f64, target, (<Memory>given).f32, source, sign)
    else:
        copy_part[double, double]((<Memory>to).f64, target, (<Memory>given).f64, source, sign)


cdef inline Matrix real_part(Matrix a) noexcept nogil:
    a.is_complex = False
    return a


cdef void copy(Matrix target, Matrix source) noexcept nogil:
    """As much of the source as the target has room for."""
    convert_part(target, source, 1)
    if target.is_complex and source.is_complex:
        convert_part(imaginary(target), imaginary(source), -1 if source.conjugate else 1)
    elif target.is_complex:
        fill(real_part(imaginary(target)), 0)


cdef void fill(Matrix a, double value) noexcept nogil:
    cdef Py_ssize_t i, j
    for _ in range(1 + a.is_complex):
        for i in range(a.rows):
            for j in range(a.cols):
                if a.is_float32:
                    (<Memory>a.memory).f32[a.offset + i * a.row + j * a.step] = <float>value
                else:
                    put_real(a, i, j, value)
        a = imaginary(a)


cdef void set_identity(Matrix a) noexcept nogil:
    cdef Py_ssize_t i
    fill(a, 0)
    for i in range(min(a.rows, a.cols)):
        put_real(a, i, i, 1)


cdef void clear_below_diagonal(Matrix a) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(1, a.rows):
        fill(block(a, i, 0, 1, min(i, a.cols)), 0)


cdef void rescale(Matrix a, double factor) noexcept nogil:
    cdef Py_ssize_t i, j
    for _ in range(1 + a.is_complex):
        for i in range(a.rows):
            for j in range(a.cols):
                put_real(a, i, j, real_at(a, i, j) * factor)
        a = imaginary(a)


cdef double scale_for(double magnitude) noexcept nogil:
    cdef Bits bits
    bits.number = magnitude
    bits.word = (2046 - max(min(bits.word >> 52, 2045), 1)) << 52
    return bits.number


cdef double normalize(Matrix a) noexcept nogil:
    # Magnitudes sort as their bits do, with NaN above infinity.
    cdef Bits largest, size
    cdef Matrix part = a
    cdef Py_ssize_t i, j
    largest.word = 0
    for _ in range(1 + a.is_complex):
        for i in range(a.rows):
            for j in range(a.cols):
                size.number = fabs(real_at(part, i, j))
                largest.word = max(largest.word, size.word)
        part = imaginary(part)
    if not largest.number < INFINITY:
        return 0
    cdef double factor = scale_for(largest.number)
    rescale(a, factor)
    return factor


cdef inline Matrix interleaved(Matrix a) noexcept nogil:
    """A complex matrix as a real one of twice the rows."""
    a.rows, a.row, a.is_complex = 2 * a.rows, a.imag, False
    return a


cdef void subtract_packed(Work* work, Matrix c, Matrix a, Matrix b) noexcept nogil:
    """Each element of `a` becomes the block [[re, -im], [im, re]]."""
    cdef Matrix packed = matrix_at(work, work.packed, 2 * a.rows, 2 * a.cols, False)
    cdef Py_ssize_t i, k
    cdef Number x
    for i in range(a.rows):
        for k in range(a.cols):
            x = get(a, i, k)
            put_real(packed, 2 * i, 2 * k, x.re)
            put_real(packed, 2 * i, 2 * k + 1, -x.im)
            put_real(packed, 2 * i + 1, 2 * k, x.im)
            put_real(packed, 2 * i + 1, 2 * k + 1, x.re)
    subtract(work, interleaved(c), packed, interleaved(b))


cdef void subtract_complex(Work* work, Matrix c, Matrix a, Matrix b) noexcept nogil:
    cdef Py_ssize_t i, k = 0, rows, depth
    while k < a.cols:
        i, depth = 0, min(a.cols - k, <Py_ssize_t>PACKED_DEPTH)
        while i < c.rows:
            rows = min(c.rows - i, <Py_ssize_t>PACKED_ROWS)
            subtract_packed(
                work, block(c, i, 0, rows, c.cols), block(a, i, k, rows, depth), block(b, k, 0, depth, c.cols)
            )
            i += rows
        k += depth


cdef Matrix negated_product(Work* work, Matrix a, Matrix b, Py_ssize_t first) noexcept nogil:
    cdef Matrix total = matrix_at(work, work.sums, a.rows, b.cols, work.is_complex), chain = total
    cdef Py_ssize_t chunk = CHUNK // (1 + work.is_complex), k = 0, depth, i, j
    while True:
        depth = min(a.cols - k, chunk - ((first + k) & (chunk - 1)))
        fill(chain, 0)
        subtract(work, chain, block(a, 0, k, a.rows, depth), block(b, k, 0, depth, b.cols))
        if k:
            for i in range(total.rows):
                for j in range(total.cols):
                    put(total, i, j, plus(get(total, i, j), get(chain, i, j)))
        k, chain.offset = k + depth, work.partial
        if k == a.cols:
            return total


cdef Matrix subtract_and_sum(
    Work* work, Matrix c, Matrix a, Matrix b, Matrix v, Py_ssize_t first
) noexcept nogil:
    if c.is_complex or first + c.rows > CHUNK or c.cols < LINE:
        subtract(work, c, a, b)
        return negated_product(work, adjoint(v), c, first)
    cdef Matrix sums = matrix_at(work, work.sums, 1, c.cols, False)
    cdef Update update = update_of(c, a, b)
    work.routines.subtract_and_sum(&update, pointer(v), pointer(sums))
    return sums


cdef class MatrixKernel(Kernel):
    def __init__(self, str isa, *, operands, results, Size batch not None, bint is_float32):
        """Each of `operands` and `results` is an Operand, whose outer strides go along the batch and
        the parts, the Sizes of its rows and columns, and whether it is complex.
        """
        cdef Operand operand
        cdef Size rows, cols, batch_stride, part_stride
        self.routines, self.operands, self.count = find_routines(isa), len(operands), len(operands + results)
        self.batch, self.is_float32 = batch.index, is_float32
        if self.count > MAX_STACKS:
            raise ValueError(f"a factorization has at most {MAX_STACKS} operands and results")
        for k, (operand, rows, cols, is_complex) in enumerate(operands + results):
            batch_stride, part_stride = operand.outer
            self.stacks[k] = Stack(
                operand.at, batch_stride.index, part_stride.index, rows.index, cols.index, is_complex
            )

    cdef Py_ssize_t together(self, Work* work) noexcept nogil:
        return 1

    cdef bint compute(self, Work* work) noexcept nogil:
        return False

    cdef void start(self, Frame frame, Work* work) noexcept nogil:
        """Fills in all but the buffers, and reserves the temporaries."""
        cdef int shift = 2 if self.is_float32 else 3
        cdef Py_ssize_t k, longest = 0
        cdef Stack stack
        work.routines, work.is_complex = self.routines, self.stacks[0].is_complex
        for k in range(self.count):
            stack = self.stacks[k]
            work.strides[k] = frame.sizes[stack.batch_stride] >> shift
            work.stacks[k] = Matrix(
                NULL, 0, frame.sizes[stack.rows], frame.sizes[stack.cols], frame.sizes[stack.at.row] >> shift,
                frame.sizes[stack.at.step] >> shift, frame.sizes[stack.part_stride] >> shift,
                stack.is_complex, False, self.is_float32,
            )
            longest = max(longest, work.stacks[k].rows, work.stacks[k].cols)
        longest = (1 + work.is_complex) * (longest + 2 * LINE)
        work.packed = reserve(work, work.is_complex * 2 * PACKED_ROWS * (2 * PACKED_DEPTH + LINE))
        work.partial = reserve(work, longest)
        work.sums = reserve(work, longest)
        work.vector = reserve(work, longest)

    cdef Partition partition(self, Frame frame, Py_ssize_t threads) noexcept nogil:
        """Its `rows` are the matrices that go together."""
        cdef Work work
        work.memory, work.used = NULL, 0
        self.start(frame, &work)
        self.compute(&work)
        cdef Py_ssize_t batch = frame.sizes[self.batch], together = self.together(&work)
        cdef double rows = work.stacks[0].rows, cols = work.stacks[0].cols
        cdef double cycles = batch * (100 + rows * cols * (4 + min(rows, cols) / 4)) / together
        threads = threads_for(cycles, threads)
        cdef Py_ssize_t tasks = max(threads, <Py_ssize_t>(cycles / <double>MAX_TASK_CYCLES))
        return Partition(min(tasks, ceiling(batch, together)), threads, together, 0, 8 * work.used)

    cdef void run(self, Frame frame, Partition partition, Py_ssize_t task, Tile scratch) noexcept nogil:
        cdef Py_ssize_t batch = frame.sizes[self.batch], groups = ceiling(batch, partition.rows), k
        cdef Py_ssize_t first = share(groups, task, partition.tasks) * partition.rows
        cdef Py_ssize_t end = min(share(groups, task + 1, partition.tasks) * partition.rows, batch)
        cdef Tile tile
        cdef Work work
        work.memory, work.used = scratch.memory, scratch.offset // 8
        self.start(frame, &work)
        cdef Py_ssize_t reserved = work.used
        for k in range(self.count):
            tile = tile_at(frame, self.stacks[k].at)
            work.stacks[k].memory = tile.memory
            work.stacks[k].offset = (tile.offset >> (2 if self.is_float32 else 3)) + first * work.strides[k]
        while first < end:
            work.used, work.count = reserved, min(partition.rows, end - first)
            if not self.compute(&work):
                for k in range(self.operands, self.count):
                    fill(work.stacks[k], NAN)
            first += work.count
            for k in range(self.count):
                work.stacks[k].offset += work.count * work.strides[k]
