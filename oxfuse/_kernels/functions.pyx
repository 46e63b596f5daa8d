"""The correctly rounded float32 functions of rule 6 for each instruction set, and rule 8's estimate."""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from .memory cimport Tile, address, moved
from .platform cimport IEEE_MODE, cpu_has_avx2, cpu_has_avx512, cpu_has_neon, get_float_mode, set_float_mode
from .superinstructions cimport Superinstruction

from oxfuse._kernels.processor import instruction_sets


cdef extern from "functions/functions.h":
    ctypedef struct Routine:
        const char* name
        void* apply

    const Routine portable_routines[]
    const Routine avx2_routines[]
    const Routine avx512_routines[]
    const Routine neon_routines[]
    const Scalar scalar_routines[]

    ctypedef bint (*Powers)(const float*, const double*, Py_ssize_t, float*, Py_ssize_t) noexcept nogil

    const Powers portable_powers, avx2_powers, avx512_powers, neon_powers

cdef enum:
    MAX_POWERS = 4096  # In a tile.


cdef Function find_function(str isa, str name) except NULL:
    cdef const Routine* routine
    if isa == "portable":
        routine = portable_routines
    elif isa == "avx2" and cpu_has_avx2():
        routine = avx2_routines
    elif isa == "avx512" and cpu_has_avx512():
        routine = avx512_routines
    elif isa == "neon" and cpu_has_neon():
        routine = neon_routines
    else:
        raise ValueError(f"{isa!r} is not an instruction set of this processor")
    while routine.name != NULL:
        if routine.name.decode("ascii") == name:
            return <Function>routine.apply
        routine += 1
    raise ValueError(f"{name!r} is not a function of rule 6")


cdef const Scalar* scalar_functions() noexcept:
    return scalar_routines


@cython.final
cdef class PowerEstimate(Superinstruction):
    """Its tiles are float32 bases, float64 exponents and the results. It declines if any is in doubt."""

    cdef Powers estimate

    def __init__(self, str isa):
        if isa not in instruction_sets():
            raise ValueError(f"{isa!r} is not an instruction set of this processor")
        self.burst, self.estimate = 1, portable_powers
        if isa == "avx512":
            self.estimate = avx512_powers
        elif isa != "portable":
            self.estimate = avx2_powers if isa == "avx2" else neon_powers

    cdef bint run(self, const Tile* tiles, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
        # The results may take the operands' place, so they wait here until all are sure.
        cdef float powers[MAX_POWERS + 64]
        cdef Tile x = tiles[0], y = tiles[1], out = tiles[2]
        cdef Py_ssize_t i
        if x.step != 4 or not 0 < rows * cols <= MAX_POWERS:
            return False
        if x.row == out.row == 4 * cols and y.row == y.step * cols:
            rows, cols = 1, rows * cols
        for i in range(rows):
            if not self.estimate(
                <float*>address(moved(x, i, 0), 1, cols, 4), <double*>address(moved(y, i, 0), 1, cols, 8),
                y.step // 8, &powers[i * cols], cols,
            ):
                return False
        for i in range(rows):
            memcpy(address(moved(out, i, 0), 1, cols, 4), &powers[i * cols], 4 * cols)
        return True


def evaluate(str isa, str name, const float[::1] x not None, float[::1] out not None):
    """Write the function `name` of `x` to `out`, which is either `x` itself or apart from it."""
    cdef Function function = find_function(isa, name)
    cdef uint64_t mode
    if x.shape[0] != out.shape[0]:
        raise ValueError(f"x has {x.shape[0]} elements but out has {out.shape[0]}")
    if x.shape[0] == 0:
        return
    with nogil:
        mode = get_float_mode()
        set_float_mode(IEEE_MODE)
        function(&x[0], &out[0], x.shape[0])
        set_float_mode(mode)
