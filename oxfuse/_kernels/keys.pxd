"""Numbers as unsigned integers in the order of rule 9: NaN is largest, and the zeros are equal."""

from libc.stdint cimport int64_t, uint32_t, uint64_t

from .memory cimport F32, F64, I8, I16, I32, I64, U8, U16, U32, Memory, Type

# The bits of a float32 or a float64.
ctypedef fused word:
    uint32_t
    uint64_t


cdef inline word float_key(word bits) noexcept nogil:
    """Zero lies in the middle, NaN is all ones, and no float has the key 0."""
    cdef int width = 8 * sizeof(word)
    cdef word sign = <word>1 << (width - 1), magnitude = bits & ~sign, negative = -(bits >> (width - 1))
    cdef word infinity = sign - (<word>1 << (23 if width == 32 else 52))
    return (sign + (magnitude ^ negative) - negative) | -<word>(magnitude > infinity)


cdef inline uint64_t signed_key(int64_t x) noexcept nogil:
    return <uint64_t>x ^ (<uint64_t>1 << 63)


cdef inline uint64_t key_at(Memory x, Type type, Py_ssize_t i) noexcept nogil:
    if type == F32:
        return float_key[uint32_t](x.u32[i])
    if type == I64:
        return signed_key(x.i64[i])
    if type == F64:
        return float_key[uint64_t](x.u64[i])
    if type == I32:
        return signed_key(x.i32[i])
    if type == I16:
        return signed_key(x.i16[i])
    if type == I8:
        return signed_key(x.i8[i])
    return x.u8[i] if type == U8 else x.u16[i] if type == U16 else x.u32[i] if type == U32 else x.u64[i]
