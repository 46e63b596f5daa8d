from .matrices cimport Matrix, Number, Work


# I - tau v v^H, on the rows or columns from `first` on. It turned a vector into `beta` and zeros.
cdef struct Reflector:
    Matrix v
    Number tau
    double beta
    Py_ssize_t first

# Room for reflectors on `length` rows. Number k starts at row `k + shift`.
cdef struct Reflectors:
    Matrix vectors, taus
    Py_ssize_t length, shift

cdef Reflectors new_reflectors(
    Work* work, Py_ssize_t count, Py_ssize_t length, Py_ssize_t shift
) noexcept nogil
# Its adjoint clears the column `x` below the first element. `v` is room of that shape.
cdef Reflector reflector_for(Work* work, Matrix x, Matrix v, Py_ssize_t first) noexcept nogil
# The same, which is kept as number k.
cdef Reflector add_reflector(Work* work, Reflectors kept, Py_ssize_t k, Matrix x) noexcept nogil
# H^H c and c H, where `c` has just the rows or the columns that H acts on.
cdef void reflect_rows(Work* work, Reflector h, Matrix c) noexcept nogil
cdef void reflect_columns(Work* work, Reflector h, Matrix c) noexcept nogil
# Leaves R on and above the diagonal.
cdef void triangularize(Work* work, Matrix a, Reflectors kept) noexcept nogil
# H_0 H_1 ... c. It skips the zeros of an identity.
cdef void multiply_out(Work* work, Reflectors kept, Matrix c, bint is_identity) noexcept nogil
