from cpython.object cimport PyObject
from libc.math cimport fabs

from .kernel cimport Frame, Kernel, Strided
from .memory cimport Memory, Tile, address, ceiling


cdef extern from "matrices/matrices.h" nogil:
    ctypedef struct Update:
        double* c
        const double* a
        const double* b
        Py_ssize_t c_row, a_row, a_step, b_row, rows, cols, depth

    ctypedef struct Routines:
        void (*subtract)(const Update*) noexcept nogil
        void (*subtract_and_sum)(const Update*, const double*, double*) noexcept nogil
        void (*reflect_triples)(
            double*, Py_ssize_t, Py_ssize_t, Py_ssize_t, const double*, double
        ) noexcept nogil
        void (*rotate)(double*, Py_ssize_t, Py_ssize_t, const double*, Py_ssize_t) noexcept nogil
        void (*solve_lanes)(double*, Py_ssize_t, Py_ssize_t) noexcept nogil
        Py_ssize_t lanes

cdef enum:
    CHUNK = 16384  # Of rule 2.
    LINE = 8  # Doubles in a cache line.
    MAX_STACKS = 4

ctypedef fused real:
    float
    double

cdef struct Number:
    double re, im

# Strides count elements. Only `copy` takes float32, and only a matrix that is read may be `conjugate`.
cdef struct Matrix:
    PyObject* memory
    Py_ssize_t offset, rows, cols, row, step
    Py_ssize_t imag  # From a real part to its imaginary part.
    bint is_complex, conjugate, is_float32

# One call of `MatrixKernel.compute`.
cdef struct Work:
    const Routines* routines
    Matrix stacks[MAX_STACKS]  # The first matrix of each operand, and then of each result.
    Py_ssize_t strides[MAX_STACKS]  # To their next matrices.
    Py_ssize_t count  # Of the matrices in each.
    bint is_complex
    # The scratch memory. While it is NULL, `compute` only makes its matrices, to show how much it needs.
    PyObject* memory
    Py_ssize_t used
    Py_ssize_t packed, partial, sums, vector  # Offsets of temporaries. A vector of the stacks fits in each.

# Where a stack [batch, parts, rows, cols] lies. The integers are indices of Sizes.
cdef struct Stack:
    Strided at
    int batch_stride, part_stride, rows, cols
    bint is_complex


cdef class MatrixKernel(Kernel):
    cdef const Routines* routines
    cdef Stack stacks[MAX_STACKS]
    cdef int operands, count, batch
    cdef bint is_float32

    cdef void start(self, Frame frame, Work* work) noexcept nogil
    # The most matrices that `compute` takes at once.
    cdef Py_ssize_t together(self, Work* work) noexcept nogil
    # If it returns false, the results are NaN.
    cdef bint compute(self, Work* work) noexcept nogil


cdef Matrix new_matrix(Work* work, Py_ssize_t rows, Py_ssize_t cols, bint is_complex) noexcept nogil
cdef void copy(Matrix target, Matrix source) noexcept nogil
cdef void fill(Matrix a, double value) noexcept nogil
cdef void set_identity(Matrix a) noexcept nogil
cdef void clear_below_diagonal(Matrix a) noexcept nogil
cdef void rescale(Matrix a, double factor) noexcept nogil
# The power of two that brings a finite magnitude to [1, 2), or as near as a normal number can.
cdef double scale_for(double magnitude) noexcept nogil
# Scales by `scale_for` the largest part, and returns that factor, or 0 if some part is not finite.
cdef double normalize(Matrix a) noexcept nogil
cdef void subtract_complex(Work* work, Matrix c, Matrix a, Matrix b) noexcept nogil
# -(a @ b) by rule 2, a vector, in `work.sums`. Its terms are those from number `first` on of a longer chain.
cdef Matrix negated_product(Work* work, Matrix a, Matrix b, Py_ssize_t first) noexcept nogil
# `subtract` for one or two terms, and then `negated_product` of the adjoint of v and the new c.
cdef Matrix subtract_and_sum(
    Work* work, Matrix c, Matrix a, Matrix b, Matrix v, Py_ssize_t first
) noexcept nogil


cdef inline Matrix matrix_at(
    Work* work, Py_ssize_t offset, Py_ssize_t rows, Py_ssize_t cols, bint is_complex
) noexcept nogil:
    """Each row of real parts is followed by that of imaginary parts."""
    # Long rows take an odd number of cache lines, so that a column spreads over the cache's sets.
    cdef Py_ssize_t plane = cols if cols <= LINE else (ceiling(cols, LINE) | 1) * LINE
    cdef Py_ssize_t row = plane * (1 + is_complex)
    return Matrix(work.memory, offset, rows, cols, row, 1, plane, is_complex, False, False)


cdef inline Matrix block(
    Matrix a, Py_ssize_t i, Py_ssize_t j, Py_ssize_t rows, Py_ssize_t cols
) noexcept nogil:
    a.offset += i * a.row + j * a.step
    a.rows, a.cols = rows, cols
    return a


cdef inline Matrix corner(Matrix a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    """`a[i:, j:]`."""
    return block(a, i, j, a.rows - i, a.cols - j)


cdef inline Matrix adjoint(Matrix a) noexcept nogil:
    a.rows, a.cols, a.row, a.step, a.conjugate = a.cols, a.rows, a.step, a.row, not a.conjugate
    return a


cdef inline Matrix upside_down(Matrix a) noexcept nogil:
    a.offset += (a.rows - 1) * a.row
    a.row = -a.row
    return a


cdef inline Matrix mirrored(Matrix a) noexcept nogil:
    return adjoint(upside_down(adjoint(a)))


cdef inline double real_at(Matrix a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    return (<Memory>a.memory).f64[a.offset + i * a.row + j * a.step]


cdef inline void put_real(Matrix a, Py_ssize_t i, Py_ssize_t j, double x) noexcept nogil:
    (<Memory>a.memory).f64[a.offset + i * a.row + j * a.step] = x


cdef inline Matrix imaginary(Matrix a) noexcept nogil:
    a.offset += a.imag
    return a


cdef inline Number get(Matrix a, Py_ssize_t i, Py_ssize_t j) noexcept nogil:
    cdef double im = real_at(imaginary(a), i, j) if a.is_complex else 0
    return Number(real_at(a, i, j), -im if a.conjugate else im)


cdef inline void put(Matrix a, Py_ssize_t i, Py_ssize_t j, Number x) noexcept nogil:
    put_real(a, i, j, x.re)
    if a.is_complex:
        put_real(imaginary(a), i, j, x.im)


cdef inline bint is_zero(Number x) noexcept nogil:
    return x.re == 0 and x.im == 0


cdef inline double size_of(Number x) noexcept nogil:
    return fabs(x.re) + fabs(x.im)


cdef inline Number conj(Number x) noexcept nogil:
    return Number(x.re, -x.im)


cdef inline Number plus(Number a, Number b) noexcept nogil:
    return Number(a.re + b.re, a.im + b.im)


cdef inline Number minus(Number a, Number b) noexcept nogil:
    return Number(a.re - b.re, a.im - b.im)


cdef inline Number scaled(Number x, double factor) noexcept nogil:
    return Number(x.re * factor, x.im * factor)


cdef inline Number times(Number a, Number b) noexcept nogil:
    return Number(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re)


cdef inline Number over(Number a, Number b) noexcept nogil:
    cdef double ratio, length
    if fabs(b.im) <= fabs(b.re):
        ratio = b.im / b.re
        length = b.re + b.im * ratio
        return Number((a.re + a.im * ratio) / length, (a.im - a.re * ratio) / length)
    ratio = b.re / b.im
    length = b.im + b.re * ratio
    return Number((a.im + a.re * ratio) / length, (a.im * ratio - a.re) / length)


cdef inline void divide(Matrix a, Number by) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(a.rows):
        for j in range(a.cols):
            if a.is_complex:
                put(a, i, j, over(get(a, i, j), by))
            else:
                put_real(a, i, j, real_at(a, i, j) / by.re)


cdef inline double* pointer(Matrix a) noexcept nogil:
    return <double*>address(Tile(a.memory, 8 * a.offset, 8 * a.row, 8 * a.step), a.rows, a.cols, 8)


cdef inline Update update_of(Matrix c, Matrix a, Matrix b) noexcept nogil:
    return Update(pointer(c), pointer(a), pointer(b), c.row, a.row, a.step, b.row, c.rows, c.cols, a.cols)


cdef inline void subtract(Work* work, Matrix c, Matrix a, Matrix b) noexcept nogil:
    """c -= a @ b. Both b and c are blocks of what `matrix_at` lays out."""
    cdef Update update
    if c.rows == 0 or c.cols == 0 or a.cols == 0:
        return
    if c.is_complex:
        subtract_complex(work, c, a, b)
    else:
        update = update_of(c, a, b)
        work.routines.subtract(&update)
