"""What this processor can run, and its floating-point mode."""

from libc.stdint cimport uint64_t

from .platform cimport (
    IEEE_MODE, cpu_has_amx, cpu_has_avx2, cpu_has_avx512, cpu_has_neon, get_float_mode, set_float_mode
)


def instruction_sets():
    """The vector instruction sets that this processor runs, slowest first."""
    present = {"portable": True, "avx2": cpu_has_avx2(), "avx512": cpu_has_avx512(), "neon": cpu_has_neon()}
    return tuple([name for name in present if present[name]])


def has_amx():
    """Whether this processor and its system have AMX for products of bytes, beside AVX-512."""
    return cpu_has_avx512() and cpu_has_amx()


def enter_ieee_mode():
    """Make this thread round to nearest and keep subnormals. Returns the mode it had."""
    cdef uint64_t mode = get_float_mode()
    set_float_mode(IEEE_MODE)
    return mode


def restore_mode(uint64_t mode):
    """Give this thread a mode that `enter_ieee_mode` returned."""
    set_float_mode(mode)
