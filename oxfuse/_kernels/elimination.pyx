"""The kernels of `lu`, `solve`, `solve_triangular` and `cholesky`.

Each element takes its updates as one chain in the order of the steps, so blocks change no bit.
"""

cimport cython
from libc.math cimport INFINITY, sqrt

from .matrices cimport (
    Matrix,
    MatrixKernel,
    Number,
    Work,
    adjoint,
    block,
    clear_below_diagonal,
    copy,
    corner,
    divide,
    fill,
    get,
    imaginary,
    is_zero,
    mirrored,
    new_matrix,
    pointer,
    put,
    put_real,
    real,
    real_at,
    size_of,
    subtract,
    upside_down,
)
from .memory cimport Memory, round_up

cdef enum:
    PANEL = 8  # Columns that are eliminated one at a time.
    BAND = 24  # Rows that take the updates of all earlier ones together.
    MAX_ORDER_IN_LANES = 8
    MAX_COLS_IN_LANES = 24


cdef inline void swap_rows(Matrix a, Py_ssize_t i, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t j
    cdef double kept
    for _ in range(1 + a.is_complex):
        for j in range(a.cols):
            kept = real_at(a, i, j)
            put_real(a, i, j, real_at(a, k, j))
            put_real(a, k, j, kept)
        a = imaginary(a)


cdef inline void update_rows(
    Work* work, Matrix b, Matrix lower, Py_ssize_t first, Py_ssize_t row, Py_ssize_t count
) noexcept nogil:
    """`count` rows of `b` from `row` on take the updates of the rows before them, from `first` on."""
    subtract(
        work,
        block(b, row, 0, count, b.cols),
        block(lower, row, first, count, row - first),
        block(b, first, 0, row - first, b.cols),
    )


cdef void substitute(Work* work, Matrix lower, Matrix b, bint unit) noexcept nogil:
    cdef Py_ssize_t i, first = 0
    for i in range(b.rows):
        if i % BAND == 0:
            first = i
            update_rows(work, b, lower, 0, i, min(b.rows - i, <Py_ssize_t>BAND))
        update_rows(work, b, lower, first, i, 1)
        if not unit:
            divide(block(b, i, 0, 1, b.cols), get(lower, i, i))


cdef inline Py_ssize_t pivot_row(Matrix a, Py_ssize_t k) noexcept nogil:
    cdef Py_ssize_t i, chosen = k
    cdef double best = -1, size
    for i in range(k, a.rows):
        size = size_of(get(a, i, k))
        if not size <= best:
            chosen, best = i, size
            if size != size:
                break
    return chosen


cdef void eliminate(Work* work, Matrix a, Matrix order, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Factors the columns from `first` to `end`, by halves. Whole rows are swapped, and those of `order`."""
    cdef Py_ssize_t steps = min(end, a.rows) - first, k, chosen
    cdef Py_ssize_t middle = first + min(round_up((end - first) // 2, PANEL), steps)
    if end - first > PANEL and steps > 0:
        eliminate(work, a, order, first, middle)
        substitute(work, corner(a, first, first), block(a, first, middle, middle - first, end - middle), True)
        update_rows(work, block(a, 0, middle, a.rows, end - middle), a, first, middle, a.rows - middle)
        eliminate(work, a, order, middle, end)
        return
    for k in range(first, first + steps):
        chosen = pivot_row(a, k)
        if chosen != k:
            swap_rows(a, k, chosen)
            swap_rows(order, k, chosen)
        divide(block(a, k + 1, k, a.rows - k - 1, 1), Number(1, 0) if is_zero(get(a, k, k)) else get(a, k, k))
        update_rows(work, block(a, 0, k + 1, a.rows, end - k - 1), a, k, k + 1, a.rows - k - 1)


@cython.final
cdef class LuKernel(MatrixKernel):
    cdef bint compute(self, Work* work) noexcept nogil:
        cdef Matrix given = work.stacks[0], order = work.stacks[2]
        cdef Matrix a = new_matrix(work, given.rows, given.cols, work.is_complex)
        cdef Py_ssize_t i
        if work.memory == NULL:
            return True
        copy(a, given)
        for i in range(a.rows):
            put_real(order, i, 0, i)
        eliminate(work, a, order, 0, a.cols)
        copy(work.stacks[1], a)
        return True


cdef inline bint fits_lanes(Work* work) noexcept nogil:
    cdef Py_ssize_t order = work.stacks[1].rows, cols = order + work.stacks[1].cols
    return order <= MAX_ORDER_IN_LANES and cols <= MAX_COLS_IN_LANES and not work.is_complex


cdef inline void move_lanes(
    Work* work, real[::1] elements, double[::1] vectors, int k, Matrix system, bint inwards
) noexcept nogil:
    """Between the matrices of stack k and the lanes. Like `copy`, it leaves no -0."""
    cdef Matrix a = work.stacks[k]
    cdef Py_ssize_t count = work.count, stride = work.strides[k], i, j, lane, there, here
    for i in range(a.rows):
        for j in range(a.cols):
            there, here = a.offset + i * a.row + j * a.step, system.offset + i * system.row + j * system.step
            for lane in range(count):
                if inwards:
                    vectors[here + lane] = elements[there + lane * stride] + 0.0
                else:
                    elements[there + lane * stride] = <real>vectors[here + lane] + <real>0


cdef inline void move_stack(Work* work, int k, Matrix system, bint inwards) noexcept nogil:
    if work.stacks[k].is_float32:
        move_lanes(work, (<Memory>work.stacks[k].memory).f32, (<Memory>work.memory).f64, k, system, inwards)
    else:
        move_lanes(work, (<Memory>work.stacks[k].memory).f64, (<Memory>work.memory).f64, k, system, inwards)


cdef void solve_in_lanes(Work* work) noexcept nogil:
    cdef Py_ssize_t order = work.stacks[1].rows, cols = order + work.stacks[1].cols
    cdef Py_ssize_t lanes = work.routines.lanes
    cdef Matrix vectors = new_matrix(work, 1, order * cols * lanes, False), system = vectors
    if work.memory == NULL:
        return
    if work.count < lanes:  # Whatever lay in the other lanes might be subnormal, and so slow.
        fill(vectors, 0)
    system.row, system.step = cols * lanes, lanes
    move_stack(work, 0, system, True)
    move_stack(work, 1, corner(system, 0, order), True)
    work.routines.solve_lanes(pointer(vectors), order, cols)
    move_stack(work, 2, corner(system, 0, order), False)


@cython.final
cdef class SolveKernel(MatrixKernel):
    cdef Py_ssize_t together(self, Work* work) noexcept nogil:
        return work.routines.lanes if fits_lanes(work) else 1

    cdef bint compute(self, Work* work) noexcept nogil:
        if fits_lanes(work):
            solve_in_lanes(work)
            return True
        cdef Py_ssize_t order = work.stacks[1].rows, i
        cdef Matrix a = new_matrix(work, order, order, work.is_complex)
        cdef Matrix b = new_matrix(work, order, work.stacks[1].cols, work.is_complex)
        if work.memory == NULL:
            return True
        copy(a, work.stacks[0])
        copy(b, work.stacks[1])
        eliminate(work, a, b, 0, order)
        substitute(work, a, b, True)
        for i in range(order // 2):
            swap_rows(b, i, order - 1 - i)
        substitute(work, mirrored(upside_down(a)), b, False)
        copy(work.stacks[2], upside_down(b))
        return True


@cython.final
cdef class TriangularKernel(MatrixKernel):
    cdef bint lower, unit

    def __init__(self, isa, *, bint lower, bint unit, **stacks):
        super().__init__(isa, **stacks)
        self.lower, self.unit = lower, unit

    cdef bint compute(self, Work* work) noexcept nogil:
        cdef Py_ssize_t order = work.stacks[1].rows
        cdef Matrix a = new_matrix(work, order, order, work.is_complex)
        cdef Matrix b = new_matrix(work, order, work.stacks[1].cols, work.is_complex)
        if work.memory == NULL:
            return True
        copy(a, work.stacks[0])
        copy(b, work.stacks[1] if self.lower else upside_down(work.stacks[1]))
        substitute(work, a if self.lower else mirrored(upside_down(a)), b, self.unit)
        copy(work.stacks[2], b if self.lower else upside_down(b))
        return True


@cython.final
cdef class CholeskyKernel(MatrixKernel):
    cdef bint compute(self, Work* work) noexcept nogil:
        """It makes the upper factor, whose updates go along rows."""
        cdef Py_ssize_t order = work.stacks[0].rows, i, first = 0
        cdef Matrix u = new_matrix(work, order, order, work.is_complex)
        cdef double pivot
        if work.memory == NULL:
            return True
        copy(u, adjoint(work.stacks[0]))
        for i in range(order):
            if i % BAND == 0:
                first = i
                update_rows(work, corner(u, 0, i), adjoint(u), 0, i, min(order - i, <Py_ssize_t>BAND))
            update_rows(work, corner(u, 0, i), adjoint(u), first, i, 1)
            pivot = real_at(u, i, i)
            if not 0 < pivot < INFINITY:
                return False
            put(u, i, i, Number(sqrt(pivot), 0))
            divide(block(u, i, i + 1, 1, order - i - 1), get(u, i, i))
        clear_below_diagonal(u)
        copy(work.stacks[1], adjoint(u))
        return True
