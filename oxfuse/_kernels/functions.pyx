"""The correctly rounded float32 functions of rule 6, for each instruction set."""

from libc.stdint cimport uint64_t

from .platform cimport IEEE_MODE, cpu_has_avx2, cpu_has_avx512, cpu_has_neon, get_float_mode, set_float_mode


cdef extern from "functions/functions.h":
    ctypedef struct Routine:
        const char* name
        void* apply

    const Routine portable_routines[]
    const Routine avx2_routines[]
    const Routine avx512_routines[]
    const Routine neon_routines[]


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
