"""The kernels of `eigh`, `svd` and `schur`: a reduction by reflections, and then the QR iteration."""

cimport cython
from libc.math cimport fabs, sqrt

from .matrices cimport (
    LINE,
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
    fill,
    get,
    is_zero,
    minus,
    mirrored,
    negated_product,
    new_matrix,
    normalize,
    over,
    plus,
    pointer,
    put,
    put_real,
    real_at,
    rescale,
    scaled,
    set_identity,
    size_of,
    subtract,
    subtract_and_sum,
    times,
)
from .memory cimport Memory
from .reflections cimport (
    Reflector,
    Reflectors,
    add_reflector,
    multiply_out,
    new_reflectors,
    reflect_columns,
    reflect_rows,
    reflector_for,
    triangularize,
)

# ops/matrices/definitions/ explains these.
cdef double EPSILON = 2.0**-53, FLOOR = 2.0**-300, ILL_CONDITIONED = 2.0**-30
cdef double TINY = 2.0**-400, LIFT = 2.0**600

cdef enum:
    SWEEPS_PER_ROW = 30
    SPARE_SWEEPS = 300
    EXCEPTIONAL = 10
    STALLED = 30

cdef enum:
    PANEL = 32
    MAX_WAITING = 32

cdef struct Rotation:
    double cosine, sine, length

# A diagonal and the one beside it, which ends in a zero, as columns. The cosines and sines of some sweeps
# wait in `turns`, to be applied to the rows of the `bases`.
cdef struct Band:
    Matrix d, e
    Matrix bases[2]
    Matrix turns[2]
    Py_ssize_t waiting
    Py_ssize_t los[MAX_WAITING]
    Py_ssize_t his[MAX_WAITING]

ctypedef void (*Sweep)(Band* band, double[::1] x, Py_ssize_t lo, Py_ssize_t hi) noexcept nogil


cdef inline Rotation rotation(double f, double g) noexcept nogil:
    cdef double scale = 1, length
    if fabs(f) < TINY and fabs(g) < TINY:
        if f == 0 and g == 0:
            return Rotation(1, 0, 0)
        f, g, scale = f * LIFT, g * LIFT, 1 / LIFT
    length = sqrt(f * f + g * g)
    return Rotation(f / length, g / length, length * scale)


cdef inline double wilkinson(double a, double b, double z) noexcept nogil:
    cdef double g = (a - z) / (2 * b), root = sqrt(g * g + 1)
    return z - b / (g - root if g < 0 else g + root)


cdef inline void note(Band* band, int side, Py_ssize_t k, Rotation turn) noexcept nogil:
    put_real(band.turns[side], band.waiting * band.d.rows + k, 0, turn.cosine)
    put_real(band.turns[side], band.waiting * band.d.rows + k, 1, turn.sine)


cdef void tridiagonal_sweep(Band* band, double[::1] x, Py_ssize_t lo, Py_ssize_t hi) noexcept nogil:
    cdef Py_ssize_t d = band.d.offset, e = band.e.offset, k
    cdef double f = x[d + lo] - wilkinson(x[d + hi - 1], x[e + hi - 1], x[d + hi]), g = x[e + lo], t
    cdef Rotation turn
    for k in range(lo, hi):
        turn = rotation(f, g)
        note(band, 0, k, turn)
        if k > lo:
            x[e + k - 1] = turn.length
        t = (x[d + k + 1] - x[d + k]) * turn.sine + 2 * x[e + k] * turn.cosine
        f, g = turn.cosine * t - x[e + k], turn.sine * x[e + k + 1]
        x[d + k] += turn.sine * t
        x[d + k + 1] -= turn.sine * t
        x[e + k] = f
        x[e + k + 1] *= turn.cosine


cdef void bidiagonal_sweep(Band* band, double[::1] x, Py_ssize_t lo, Py_ssize_t hi) noexcept nogil:
    cdef Py_ssize_t d = band.d.offset, e = band.e.offset, k
    cdef double f = x[d + lo], g = x[e + lo], weight = 1, least = fabs(f), most = 0, a, b, z, after
    cdef Rotation left, right
    for k in range(lo, hi + 1):
        least, most = min(least, fabs(x[d + k])), max(most, fabs(x[d + k]), fabs(x[e + k]))
    cdef bint shifted = least > ILL_CONDITIONED * most
    if shifted:
        a, b, z = x[d + hi - 1], x[e + hi - 1], x[d + hi]
        f, g = f * f - wilkinson(a * a + b * b, z * b, z * z), f * g
    for k in range(lo, hi):
        a, b, z, after = x[d + k], x[e + k], x[d + k + 1], x[e + k + 1]
        right = rotation(f, g)
        left = rotation(right.cosine * a + right.sine * b, right.sine * z)
        note(band, 0, k, left)
        note(band, 1, k, right)
        if k > lo:
            x[e + k - 1] = weight * right.length
        b, z = right.cosine * b - right.sine * a if shifted else 0, right.cosine * z
        x[d + k], x[d + k + 1] = left.length, left.cosine * z - left.sine * b
        x[e + k], x[e + k + 1] = left.cosine * b + left.sine * z, left.cosine * after
        if shifted:
            f, g = x[e + k], left.sine * after
        else:
            f, g, weight = z, after, left.sine


cdef inline bint is_negligible(double size, double beside, double floor) noexcept nogil:
    return size <= max(EPSILON * beside, floor)


cdef void rotate_bases(Work* work, Band* band) noexcept nogil:
    """A panel of columns takes all the waiting sweeps while it is in the cache."""
    cdef Py_ssize_t side, first, sweep, count, width
    cdef Matrix basis, rows, turns
    for side in range(2):
        basis, first = band.bases[side], 0
        while first < basis.cols:
            width = min(basis.cols - first, <Py_ssize_t>PANEL)
            for sweep in range(band.waiting):
                count = band.his[sweep] - band.los[sweep]
                rows = block(basis, band.los[sweep], first, count + 1, width)
                turns = block(band.turns[side], sweep * basis.rows + band.los[sweep], 0, count, 2)
                work.routines.rotate(pointer(rows), rows.row, rows.cols, pointer(turns), count)
            first += PANEL
    band.waiting = 0


cdef bint diagonalize(Work* work, Band* band, Sweep sweep) noexcept nogil:
    cdef Py_ssize_t order = band.d.rows, hi = order - 1, lo, k, side
    cdef Matrix d = band.d, e = band.e
    cdef double beside
    for side in range(2):
        set_identity(band.bases[side])
    for _ in range(SWEEPS_PER_ROW * order + SPARE_SWEEPS):
        for k in range(hi):
            beside = fabs(real_at(d, k, 0)) + fabs(real_at(d, k + 1, 0))
            if is_negligible(fabs(real_at(e, k, 0)), beside, FLOOR):
                put_real(e, k, 0, 0)
        while hi > 0 and real_at(e, hi - 1, 0) == 0:
            hi -= 1
        if hi <= 0 or band.waiting == MAX_WAITING:
            rotate_bases(work, band)
        if hi <= 0:
            return True
        lo = hi - 1
        while lo > 0 and real_at(e, lo - 1, 0) != 0:
            lo -= 1
        sweep(band, (<Memory>work.memory).f64, lo, hi)
        band.los[band.waiting], band.his[band.waiting] = lo, hi
        band.waiting += 1
    return False


cdef void start_band(Work* work, Band* band, Py_ssize_t order, int bases) noexcept nogil:
    cdef int side
    band.waiting = 0
    band.d = new_matrix(work, order, 1, False)
    band.e = new_matrix(work, order, 1, False)
    for side in range(2):
        band.bases[side] = new_matrix(work, order, order if side < bases else 0, False)
        band.turns[side] = new_matrix(work, MAX_WAITING * order, 2, False)


cdef void tridiagonalize(Work* work, Matrix a, Reflectors kept, Band* band, Matrix pair) noexcept nogil:
    """`pair` is room for two rows: the adjoints of w and v in the update `a -= v w^H + w v^H`.

    A step's update waits for the next step, whose product with v is then made in the same pass.
    """
    cdef Py_ssize_t order = a.rows, k, j, rest, left
    cdef Matrix y, w, factors = mirrored(adjoint(pair))
    cdef Reflector h
    cdef double half
    fill(band.e, 0)
    fill(pair, 0)
    for k in range(order):
        subtract(work, block(a, k, k, 1, order - k), block(factors, k, 0, 1, 2), corner(pair, 0, k))
        put_real(band.d, k, 0, real_at(a, k, k))
        rest = order - k - 1
        if rest == 0:
            break
        h = add_reflector(work, kept, k, adjoint(block(a, k, k + 1, 1, rest)))
        put_real(band.e, k, 0, h.beta)
        left = (k + 1) // LINE * LINE  # A few finished columns keep the rows aligned.
        y = subtract_and_sum(
            work, corner(a, k + 1, left), corner(factors, k + 1, 0), corner(pair, 0, left), h.v, h.first
        )
        for j in range(k + 1, order):
            put(pair, 0, j, times(scaled(conj(h.tau), -1), get(y, 0, j - left)))
            put(pair, 1, j, conj(get(h.v, j - k - 1, 0)))
        w = block(pair, 0, k + 1, 1, rest)
        half = times(h.tau, get(negated_product(work, w, h.v, h.first), 0, 0)).re * -0.5
        for j in range(k + 1, order):
            put(pair, 0, j, minus(get(pair, 0, j), scaled(get(pair, 1, j), half)))


@cython.final
cdef class EighKernel(MatrixKernel):
    cdef bint compute(self, Work* work) noexcept nogil:
        cdef Py_ssize_t order = work.stacks[0].rows, i, j
        cdef bint with_vectors = work.stacks[2].cols > 0
        cdef Matrix a = new_matrix(work, order, order, work.is_complex)
        cdef Matrix pair = new_matrix(work, 2, order, work.is_complex)
        cdef Reflectors kept = new_reflectors(work, max(order - 1, 0), order, 1)
        cdef Band band
        start_band(work, &band, order, with_vectors)
        if work.memory == NULL:
            return True
        copy(a, work.stacks[0])
        for i in range(order):
            put(a, i, i, Number(real_at(a, i, i), 0))
            for j in range(i):
                put(a, j, i, conj(get(a, i, j)))
        cdef double scale = normalize(a)
        if scale == 0:
            return False
        tridiagonalize(work, a, kept, &band, pair)
        if not diagonalize(work, &band, tridiagonal_sweep):
            return False
        rescale(band.d, 1 / scale)
        copy(work.stacks[1], band.d)
        if with_vectors:
            copy(a, adjoint(band.bases[0]))
            multiply_out(work, kept, a, False)
            copy(work.stacks[2], a)
        return True


cdef void bidiagonalize(Work* work, Matrix a, Reflectors left, Reflectors right, Band* band) noexcept nogil:
    cdef Py_ssize_t k
    cdef Reflector h
    fill(band.e, 0)
    for k in range(a.rows):
        h = add_reflector(work, left, k, block(a, k, k, a.rows - k, 1))
        put_real(band.d, k, 0, h.beta)
        if k + 1 < a.rows:
            reflect_rows(work, h, corner(a, k, k + 1))
            h = add_reflector(work, right, k, adjoint(block(a, k, k + 1, 1, a.rows - k - 1)))
            put_real(band.e, k, 0, h.beta)
            reflect_columns(work, h, corner(a, k + 1, k + 1))


@cython.final
cdef class SvdKernel(MatrixKernel):
    cdef bint compute(self, Work* work) noexcept nogil:
        cdef Py_ssize_t rows = work.stacks[0].rows, order = work.stacks[0].cols, wanted = work.stacks[2].cols
        cdef Matrix a = new_matrix(work, rows, max(order, wanted), work.is_complex)
        cdef Matrix square = block(a, 0, 0, order, order), u = block(a, 0, 0, rows, wanted)
        cdef Reflectors tall = new_reflectors(work, order if rows > order else 0, rows, 0)
        cdef Reflectors left = new_reflectors(work, order, order, 0)
        cdef Reflectors right = new_reflectors(work, max(order - 1, 0), order, 1)
        cdef Band band
        start_band(work, &band, order, 2 if wanted else 0)
        if work.memory == NULL:
            return True
        a.cols = order
        copy(a, work.stacks[0])
        cdef double scale = normalize(a)
        if scale == 0:
            return False
        if rows > order:
            triangularize(work, a, tall)
            clear_below_diagonal(square)
        bidiagonalize(work, square, left, right, &band)
        if not diagonalize(work, &band, bidiagonal_sweep):
            return False
        rescale(band.d, 1 / scale)
        copy(work.stacks[1], band.d)
        if wanted:
            copy(square, adjoint(band.bases[1]))
            multiply_out(work, right, square, False)
            copy(work.stacks[3], square)
            set_identity(u)
            copy(square, adjoint(band.bases[0]))
            multiply_out(work, left, square, False)
            multiply_out(work, tall, u, False)
            copy(work.stacks[2], u)
        return True


cdef void transform(
    Work* work, Matrix t, Matrix basis, Reflector h, Py_ssize_t k, Py_ssize_t rows, bint clears
) noexcept nogil:
    """H^H t H, where H starts at k, and only `rows` rows have anything in its columns."""
    cdef Py_ssize_t size = h.v.rows
    if clears:
        fill(block(t, k, k - 1, size, 1), 0)
        put_real(t, k, k - 1, h.beta)
    reflect_rows(work, h, block(t, k, k, size, t.cols - k))
    reflect_columns(work, h, block(t, 0, k, rows, size))
    reflect_rows(work, h, block(basis, k, 0, size, basis.cols))


cdef inline Number nearer_eigenvalue(Number a, Number coupling, Number z) noexcept nogil:
    """Of a block with the diagonal `a`, `z`, whose other elements have the product `coupling`."""
    cdef Number half = scaled(minus(a, z), 0.5), square = plus(times(half, half), coupling)
    cdef double larger = sqrt((rotation(square.re, square.im).length + fabs(square.re)) * 0.5)
    cdef double smaller = square.im / (2 * larger) if larger != 0 else 0
    cdef Number root = Number(smaller, larger) if square.re < 0 else Number(larger, smaller)
    cdef Number gap = minus(half, root) if times(conj(half), root).re < 0 else plus(half, root)
    return z if is_zero(gap) else minus(z, over(coupling, gap))


cdef void start_bulge(Matrix t, Py_ssize_t lo, Py_ssize_t hi, Py_ssize_t stalled, Matrix x) noexcept nogil:
    cdef Number shift, other, top = get(t, lo, lo)
    cdef double size = size_of(get(t, hi, hi - 1)) + size_of(get(t, hi - 1, hi - 2))
    if stalled and stalled % EXCEPTIONAL == 0:
        shift = plus(get(t, hi, hi), Number(0.75 * size, 0.625 * size))
    else:
        shift = nearer_eigenvalue(
            get(t, hi - 1, hi - 1), times(get(t, hi - 1, hi), get(t, hi, hi - 1)), get(t, hi, hi)
        )
    shift = minus(top, shift)
    other = shift if t.is_complex else conj(shift)
    put(x, 0, 0, plus(over(times(shift, other), get(t, lo + 1, lo)), get(t, lo, lo + 1)))
    put(x, 1, 0, plus(minus(get(t, lo + 1, lo + 1), top), plus(shift, other)))
    put(x, 2, 0, get(t, lo + 2, lo + 1))


cdef inline bint is_coupled(Matrix t, Py_ssize_t k) noexcept nogil:
    return not is_zero(get(t, k, k - 1))


cdef bint francis_sweeps(Work* work, Matrix t, Matrix basis, Matrix x, Matrix v) noexcept nogil:
    cdef Py_ssize_t hi = t.rows - 1, before = -1, stalled = 0, lo, k
    cdef double floor, beside
    for _ in range(SWEEPS_PER_ROW * t.rows + SPARE_SWEEPS):
        floor = FLOOR if stalled < STALLED else 2 * EPSILON
        for k in range(1, t.rows):
            beside = size_of(get(t, k - 1, k - 1)) + size_of(get(t, k, k))
            if is_negligible(size_of(get(t, k, k - 1)), beside, floor):
                put(t, k, k - 1, Number(0, 0))
        while hi > 1 and not (is_coupled(t, hi) and is_coupled(t, hi - 1)):
            hi -= 1
        if hi <= 1:
            return True
        lo = hi - 2
        while lo > 0 and is_coupled(t, lo):
            lo -= 1
        stalled, before = stalled + 1 if hi == before else 0, hi
        start_bulge(t, lo, hi, stalled, x)
        for k in range(lo, hi):
            v.rows = min(3, hi + 1 - k)
            transform(
                work, t, basis, reflector_for(work, x if k == lo else corner(t, k, k - 1), v, 0), k,
                min(k + 3, hi) + 1, k > lo,
            )
    return False


@cython.final
cdef class SchurKernel(MatrixKernel):
    cdef bint compute(self, Work* work) noexcept nogil:
        """`basis` is the adjoint of the Schur vectors, so that they are reflected along rows."""
        cdef Py_ssize_t order = work.stacks[0].rows, k
        cdef Matrix t = new_matrix(work, order, order, work.is_complex)
        cdef Matrix basis = new_matrix(work, order, work.stacks[2].cols, work.is_complex)
        cdef Matrix x = new_matrix(work, 3, 1, work.is_complex)
        cdef Matrix v = new_matrix(work, order, 1, work.is_complex)
        if work.memory == NULL:
            return True
        copy(t, work.stacks[0])
        cdef double scale = normalize(t)
        if scale == 0:
            return False
        set_identity(basis)
        for k in range(1, order - 1):
            v.rows = order - k
            transform(work, t, basis, reflector_for(work, corner(t, k, k - 1), v, k), k, order, True)
        if not francis_sweeps(work, t, basis, x, v):
            return False
        rescale(t, 1 / scale)
        copy(work.stacks[1], t)
        copy(work.stacks[2], adjoint(basis))
        return True
