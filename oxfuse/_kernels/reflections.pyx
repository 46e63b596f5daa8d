"""Householder reflections, and the kernel of `qr`.

Columns do not affect each other, so a panel of them takes every reflection while it is in the cache.
"""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt

from .matrices cimport (
    CHUNK,
    Matrix,
    MatrixKernel,
    Number,
    Work,
    adjoint,
    block,
    clear_below_diagonal,
    conj,
    copy,
    corner,
    divide,
    fill,
    get,
    is_zero,
    matrix_at,
    negated_product,
    new_matrix,
    normalize,
    pointer,
    put,
    put_real,
    real_at,
    scale_for,
    scaled,
    set_identity,
    subtract,
    subtract_and_sum,
    times,
)

cdef enum:
    PANEL = 32


cdef Reflectors new_reflectors(
    Work* work, Py_ssize_t count, Py_ssize_t length, Py_ssize_t shift
) noexcept nogil:
    cdef Matrix vectors = new_matrix(work, count * length, 1, work.is_complex)
    return Reflectors(vectors, new_matrix(work, count, 1, work.is_complex), length, shift)


cdef inline Matrix vector_from(Reflectors kept, Py_ssize_t k, Py_ssize_t top) noexcept nogil:
    """A vector has a zero in the row before its first."""
    return block(kept.vectors, k * kept.length + top, 0, kept.length - top, 1)


cdef inline Reflector kept_at(Reflectors kept, Py_ssize_t k) noexcept nogil:
    return Reflector(vector_from(kept, k, k + kept.shift), get(kept.taus, k, 0), 0, k + kept.shift)


cdef Reflector reflector_for(Work* work, Matrix x, Matrix v, Py_ssize_t first) noexcept nogil:
    copy(v, x)
    cdef double scale = normalize(v)
    cdef Number alpha = get(v, 0, 0)
    put(v, 0, 0, Number(0, 0))
    cdef double tail = -real_at(negated_product(work, adjoint(v), v, first), 0, 0)
    if tail == 0 and alpha.im == 0:
        return Reflector(v, Number(0, 0), alpha.re / scale, first)
    cdef double beta = sqrt(alpha.re * alpha.re + alpha.im * alpha.im + tail)
    beta = beta if alpha.re < 0 else -beta
    divide(v, Number(alpha.re - beta, alpha.im))
    put(v, 0, 0, Number(1, 0))
    return Reflector(v, Number((beta - alpha.re) / beta, -alpha.im / beta), beta / scale, first)


cdef Reflector add_reflector(Work* work, Reflectors kept, Py_ssize_t k, Matrix x) noexcept nogil:
    cdef Reflector h = reflector_for(work, x, kept_at(kept, k).v, k + kept.shift)
    put(kept.taus, k, 0, h.tau)
    if k > 0:
        put(h.v, -1, 0, Number(0, 0))
    return h


cdef inline void multiply(Matrix target, Matrix a, Number factor) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(a.rows):
        for j in range(a.cols):
            if a.is_complex:
                put(target, i, j, times(factor, get(a, i, j)))
            else:
                put_real(target, i, j, factor.re * real_at(a, i, j))


cdef inline bint is_triple(Reflector h) noexcept nogil:
    """Whether it is real, and has three terms in one chunk."""
    return h.v.rows == 3 and not h.v.is_complex and h.first + 3 <= CHUNK


cdef void reflect_rows(Work* work, Reflector h, Matrix c) noexcept nogil:
    if is_zero(h.tau) or c.cols == 0:
        return
    if is_triple(h):
        work.routines.reflect_triples(pointer(c), c.row, 1, c.cols, pointer(h.v), h.tau.re)
        return
    cdef Matrix w = negated_product(work, adjoint(h.v), c, h.first)
    multiply(w, w, scaled(conj(h.tau), -1))
    subtract(work, c, h.v, w)


cdef void reflect_columns(Work* work, Reflector h, Matrix c) noexcept nogil:
    if is_zero(h.tau):
        return
    if is_triple(h):
        work.routines.reflect_triples(pointer(c), 1, c.row, c.rows, pointer(h.v), h.tau.re)
        return
    cdef Matrix w = negated_product(work, c, h.v, h.first)
    cdef Matrix row = matrix_at(work, work.vector, 1, c.cols, work.is_complex)
    multiply(w, w, scaled(h.tau, -1))
    copy(row, adjoint(h.v))
    subtract(work, c, w, row)


cdef void reflect_in_turn(
    Work* work, Reflectors kept, Py_ssize_t count, Matrix c, bint backwards
) noexcept nogil:
    """The adjoints of the first `count` reflectors, or `backwards` those themselves.

    One pass over `c` applies a reflector and takes the products for the next.
    """
    if count == 0:
        return
    cdef Py_ssize_t k = count - 1 if backwards else 0, following, top
    cdef Reflector h = kept_at(kept, k)
    cdef Matrix w = matrix_at(work, work.vector, 1, c.cols, work.is_complex)
    cdef Matrix sums = negated_product(work, adjoint(h.v), corner(c, h.first, 0), h.first)
    while True:
        multiply(w, sums, scaled(h.tau if backwards else conj(h.tau), -1))
        following = k - 1 if backwards else k + 1
        if not 0 <= following < count:
            break
        top = min(k, following) + kept.shift
        sums = subtract_and_sum(
            work, corner(c, top, 0), vector_from(kept, k, top), w, vector_from(kept, following, top), top
        )
        k = following
        h = kept_at(kept, k)
    subtract(work, corner(c, h.first, 0), h.v, w)


cdef void triangularize(Work* work, Matrix a, Reflectors kept) noexcept nogil:
    cdef Py_ssize_t first = 0, end, done, k
    cdef Reflector h
    while first < a.cols:
        end = min(first + PANEL, a.cols)
        done = min(first, kept.taus.rows)
        reflect_in_turn(work, kept, done, block(a, 0, first, a.rows, end - first), False)
        for k in range(first, min(end, kept.taus.rows)):
            h = add_reflector(work, kept, k, block(a, k, k, a.rows - k, 1))
            reflect_rows(work, h, block(a, k, k + 1, a.rows - k, end - k - 1))
            put(a, k, k, Number(h.beta, 0))
        first = end


cdef void multiply_out(Work* work, Reflectors kept, Matrix c, bint is_identity) noexcept nogil:
    cdef Py_ssize_t first = 0, end, count
    while first < c.cols:
        end = min(first + PANEL, c.cols)
        count = min(kept.taus.rows, end) if is_identity else kept.taus.rows
        reflect_in_turn(work, kept, count, block(c, 0, first, c.rows, end - first), True)
        first = end


cdef bint normalize_columns(Matrix a, Matrix scales) noexcept nogil:
    """As `normalize` of each, but reading along rows."""
    cdef Py_ssize_t i, j
    cdef Number x
    fill(scales, 0)
    for i in range(a.rows):
        for j in range(a.cols):
            x = get(a, i, j)
            if not (fabs(x.re) < INFINITY and fabs(x.im) < INFINITY):
                return False
            put_real(scales, 0, j, max(real_at(scales, 0, j), fabs(x.re), fabs(x.im)))
    for j in range(a.cols):
        put_real(scales, 0, j, scale_for(real_at(scales, 0, j)))
    rescale_columns(a, scales)
    return True


cdef void rescale_columns(Matrix a, Matrix scales) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(a.rows):
        for j in range(a.cols):
            put(a, i, j, scaled(get(a, i, j), real_at(scales, 0, j)))


@cython.final
cdef class QrKernel(MatrixKernel):
    cdef bint compute(self, Work* work) noexcept nogil:
        cdef Py_ssize_t rows = work.stacks[0].rows, cols = work.stacks[0].cols, j
        cdef Matrix a = new_matrix(work, rows, cols, work.is_complex)
        cdef Matrix r = block(a, 0, 0, min(rows, cols), cols)
        cdef Matrix q = new_matrix(work, rows, work.stacks[1].cols, work.is_complex)
        cdef Matrix scales = new_matrix(work, 1, cols, False)
        cdef Reflectors kept = new_reflectors(work, r.rows, rows, 0)
        if work.memory == NULL:
            return True
        copy(a, work.stacks[0])
        if not normalize_columns(a, scales):
            return False
        triangularize(work, a, kept)
        clear_below_diagonal(r)
        for j in range(cols):
            put_real(scales, 0, j, 1 / real_at(scales, 0, j))
        rescale_columns(r, scales)
        copy(work.stacks[2], r)
        set_identity(q)
        multiply_out(work, kept, q, True)
        copy(work.stacks[1], q)
        return True
