"""The innermost kernel of a product, for each instruction set and type. strips.h describes a strip."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from .platform cimport cpu_has_i8mm, cpu_has_vnni
from .spans cimport item, item_index


cdef extern from "strips/strips.h":
    const StripKernel portable_f32_strips[]
    const StripKernel portable_f64_strips[]
    const StripKernel avx2_f32_strips[]
    const StripKernel avx2_f64_strips[]
    const StripKernel avx512_f32_strips[]
    const StripKernel avx512_f64_strips[]
    const StripKernel neon_f32_strips[]
    const StripKernel neon_f64_strips[]
    const StripKernel vnni_strips[]
    const StripKernel i8mm_strips[]


ctypedef void (*Multiply)(const Strip* strip) noexcept nogil


cdef inline void integer_strip(const Strip* strip, item* sums) noexcept nogil:
    """One row. Sums that wrap are the same with and without a sign."""
    cdef const char* right = strip.right
    cdef const item* left
    cdef item factor
    cdef Py_ssize_t tap, k, j
    cdef Py_ssize_t cols = strip.bytes // sizeof(item)
    if not strip.resume:
        memset(sums, 0, strip.bytes)
    for tap in range(strip.taps):
        left = <const item*>(strip.left[tap] + strip.skip)
        for k in range(strip.depth):
            factor = left[k]
            for j in range(cols):
                sums[j] += factor * (<const item*>right)[j]
            right += strip.right_row


cdef void strip_of_bytes(const Strip* strip) noexcept nogil:
    integer_strip(strip, <uint8_t*>strip.sums)


cdef void strip_of_shorts(const Strip* strip) noexcept nogil:
    integer_strip(strip, <uint16_t*>strip.sums)


cdef void strip_of_ints(const Strip* strip) noexcept nogil:
    integer_strip(strip, <uint32_t*>strip.sums)


cdef void strip_of_longs(const Strip* strip) noexcept nogil:
    integer_strip(strip, <uint64_t*>strip.sums)


cdef StripKernel find_strips(str isa, object dtype, StripKind kind) except *:
    cdef int size = dtype.itemsize
    cdef Multiply[4] integers = [strip_of_bytes, strip_of_shorts, strip_of_ints, strip_of_longs]
    cdef StripKernel by_row
    if dtype.kind != "f" and kind == DENSE:
        by_row.multiply, by_row.rows = integers[item_index(size)], 1
        return by_row
    if isa == "avx512" and dtype.kind != "f" and cpu_has_vnni():
        return vnni_strips[<int>kind]
    if isa == "avx512":
        return (&avx512_f32_strips[0] if size == 4 else &avx512_f64_strips[0])[<int>kind]
    if isa == "avx2":
        return (&avx2_f32_strips[0] if size == 4 else &avx2_f64_strips[0])[<int>kind]
    if isa == "neon" and dtype.kind != "f" and cpu_has_i8mm():
        return i8mm_strips[<int>kind]
    if isa == "neon":
        return (&neon_f32_strips[0] if size == 4 else &neon_f64_strips[0])[<int>kind]
    return (&portable_f32_strips[0] if size == 4 else &portable_f64_strips[0])[<int>kind]
