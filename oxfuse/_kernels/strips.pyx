"""The innermost kernel of a product, for each instruction set and type. strips.h describes a strip."""

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from .spans cimport item, item_index


cdef extern from "strips/strips.h":
    ctypedef struct StripTable:
        Multiply kinds[4]
        int rows

    const StripTable portable_f32_strips, avx2_f32_strips, avx512_f32_strips
    const StripTable portable_f64_strips, avx2_f64_strips, avx512_f64_strips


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
    cdef const StripTable* table
    if dtype.kind != "f":
        return StripKernel(integers[item_index(size)], 1)
    if isa == "avx512":
        table = &avx512_f32_strips if size == 4 else &avx512_f64_strips
    elif isa == "avx2":
        table = &avx2_f32_strips if size == 4 else &avx2_f64_strips
    else:
        table = &portable_f32_strips if size == 4 else &portable_f64_strips
    return StripKernel(table.kinds[<int>kind], table.rows)
