"""Casts and bitcasts (rules 1 and 11). backends/cpu/loops.py chains them for the narrow types."""

cimport cython
from libc.math cimport fabs
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .loops cimport Elementwise, Row
from .memory cimport (
    F32, I8, I16, I32, I64, U8, U16, U32, U64, Memory, Type, highest, item, lowest, memory_of, number
)

# A second name for `number`, so that the two types of a conversion vary apart.
ctypedef fused other:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    float
    double

cdef enum:
    REBIAS = (127 - 15) << 23  # Between the exponents of float32 and float16.
    HALF_NORMAL = REBIAS + (1 << 23)  # The smallest normal float16, as float32 bits.


cdef inline int32_t bits_of(float x) noexcept nogil:
    cdef int32_t bits
    memcpy(&bits, &x, 4)
    return bits


cdef inline float float_of(int32_t bits) noexcept nogil:
    cdef float x
    memcpy(&x, &bits, 4)
    return x


cdef inline int32_t pick(bint condition, int32_t yes, int32_t no) noexcept nogil:
    """Masks, because the compiler does not vectorise float operations that it has moved into a branch."""
    return (-<int32_t>condition & yes) | (~-<int32_t>condition & no)


cdef inline int32_t saturated(float x, int32_t low, int32_t high) noexcept nogil:
    cdef float inside = float_of(pick((x > <float>low) & (x < <float>high), bits_of(x), 0))
    return <int32_t>inside | pick(x >= <float>high, high, 0) | pick(x <= <float>low, low, 0)


cdef inline double odd_double(number value) noexcept nogil:
    """The value, with the bits that a double lacks folded into one, so that it can still round once."""
    if number is int64_t or number is uint64_t:
        if fabs(<double>value) >= 2.0**53:
            value = (value | ((value & 0x7FF) + 0x7FF)) >> 11 << 11
    return <double>value


cdef void convert(other[::1] out, const number[::1] a, Row at) noexcept nogil:
    cdef other low = lowest(<other>0), high = highest(<other>0)
    cdef number x
    cdef Py_ssize_t j
    for j in range(at.count):
        x = a[at.a + j]
        if other is float and (number is int64_t or number is uint64_t):
            # On ARM, Clang vectorises the plain cast as two roundings.
            out[at.out + j] = <float>odd_double(x)
        elif not (number is float or number is double) or other is float or other is double:
            out[at.out + j] = <other>x
        elif number is float and (sizeof(other) < 4 or other is int32_t):
            out[at.out + j] = <other>saturated(x, <int32_t>low, <int32_t>high)
        elif <number>low < x < <number>high:  # Where `high` rounds, it is to the first float too large.
            out[at.out + j] = <other>x
        else:
            out[at.out + j] = high if x > 0 else low if x < 0 else 0


cdef void is_nonzero(uint8_t[::1] out, const number[::1] a, Row at) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(at.count):
        out[at.out + j] = a[at.a + j] != 0


cdef void round_to_odd(uint32_t[::1] out, const number[::1] a, Row at) noexcept nogil:
    cdef double wide, near
    cdef Py_ssize_t j
    for j in range(at.count):
        wide = odd_double(a[at.a + j])
        near = <float>wide
        out[at.out + j] = (bits_of(<float>near) - (fabs(near) > fabs(wide))) | (near != wide)


cdef enum Rounding:
    NEAREST, NONZERO, ODD


cdef inline void convert_from(
    const number[::1] a, Memory out, Type target, Rounding rounding, Row at
) noexcept nogil:
    if rounding == NONZERO:
        is_nonzero(out.u8, a, at)
    elif rounding == ODD:
        round_to_odd(out.u32, a, at)
    elif target == U8:
        convert(out.u8, a, at)
    elif target == U16:
        convert(out.u16, a, at)
    elif target == U32:
        convert(out.u32, a, at)
    elif target == U64:
        convert(out.u64, a, at)
    elif target == I8:
        convert(out.i8, a, at)
    elif target == I16:
        convert(out.i16, a, at)
    elif target == I32:
        convert(out.i32, a, at)
    elif target == I64:
        convert(out.i64, a, at)
    elif target == F32:
        convert(out.f32, a, at)
    else:
        convert(out.f64, a, at)


@cython.final
cdef class Convert(Elementwise):
    """From one of NumPy's numbers to another, or to bool."""

    cdef Rounding rounding

    def __init__(self, source, target, bint to_odd=False):
        """With `to_odd`, a float32's last bit remembers any loss, so that narrowing it rounds only once."""
        super().__init__([source], target)
        self.rounding = NONZERO if target.kind == "b" else ODD if to_odd else NEAREST

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if self.type == U8:
            convert_from(a.u8, out, self.result_type, self.rounding, at)
        elif self.type == U16:
            convert_from(a.u16, out, self.result_type, self.rounding, at)
        elif self.type == U32:
            convert_from(a.u32, out, self.result_type, self.rounding, at)
        elif self.type == U64:
            convert_from(a.u64, out, self.result_type, self.rounding, at)
        elif self.type == I8:
            convert_from(a.i8, out, self.result_type, self.rounding, at)
        elif self.type == I16:
            convert_from(a.i16, out, self.result_type, self.rounding, at)
        elif self.type == I32:
            convert_from(a.i32, out, self.result_type, self.rounding, at)
        elif self.type == I64:
            convert_from(a.i64, out, self.result_type, self.rounding, at)
        elif self.type == F32:
            convert_from(a.f32, out, self.result_type, self.rounding, at)
        else:
            convert_from(a.f64, out, self.result_type, self.rounding, at)


cdef void from_bfloat16(uint32_t[::1] out, const uint16_t[::1] a, Row at) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(at.count):
        out[at.out + j] = <uint32_t>a[at.a + j] << 16


cdef void to_bfloat16(uint16_t[::1] out, const uint32_t[::1] a, Row at) noexcept nogil:
    cdef int32_t x
    cdef Py_ssize_t j
    for j in range(at.count):
        x = a[at.a + j]
        out[at.out + j] = pick(x & 0x7FFFFFFF > 0x7F800000, 0x7FC0, (x + 0x7FFF + (x >> 16 & 1)) >> 16)


cdef void from_float16(uint32_t[::1] out, const uint16_t[::1] a, Row at) noexcept nogil:
    cdef int32_t x, magnitude, normal, subnormal
    cdef Py_ssize_t j
    for j in range(at.count):
        x = a[at.a + j]
        magnitude = x & 0x7FFF
        normal = (magnitude << 13) + pick(magnitude >= 0x7C00, 2 * REBIAS, REBIAS)
        subnormal = bits_of(<float>magnitude * <float>(2.0**-24))
        out[at.out + j] = pick(magnitude < 0x400, subnormal, normal) | (x >> 15 << 31)


cdef void to_float16(uint16_t[::1] out, const uint32_t[::1] a, Row at) noexcept nogil:
    cdef int32_t x, magnitude, normal, subnormal, code
    cdef Py_ssize_t j
    for j in range(at.count):
        x = a[at.a + j]
        magnitude = x & 0x7FFFFFFF
        normal = (magnitude - REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13
        # Floats just above one half are as far apart as float16's subnormals, so the sum rounds.
        subnormal = bits_of(float_of(magnitude) + <float>0.5) - bits_of(0.5)
        code = pick(magnitude < HALF_NORMAL, subnormal, pick(normal < 0x7C00, normal, 0x7C00))
        out[at.out + j] = pick(magnitude > 0x7F800000, 0x7E00, code | (x >> 16 & 0x8000))


@cython.final
cdef class ConvertHalf(Elementwise):
    """Between float32 and float16 or bfloat16, either way."""

    cdef bint is_bfloat16

    def __init__(self, source, target):
        super().__init__([source], target)
        self.is_bfloat16 = "bfloat16" in (source.name, target.name)

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if self.type == F32 and self.is_bfloat16:
            to_bfloat16(out.u16, a.u32, at)
        elif self.type == F32:
            to_float16(out.u16, a.u32, at)
        elif self.is_bfloat16:
            from_bfloat16(out.u32, a.u16, at)
        else:
            from_float16(out.u32, a.u16, at)


cdef void look_up_byte(item[::1] out, const item[::1] table, const uint8_t[::1] a, Row at) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(at.count):
        out[at.out + j] = table[a[at.a + j]]


cdef void look_up_float(
    uint8_t[::1] out, const uint8_t[::1] table, const uint32_t[::1] a, Row at
) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(at.count):
        out[at.out + j] = table[a[at.a + j] >> 16 | (a[at.a + j] & 0xFFFF != 0)]


@cython.final
cdef class LookUp(Elementwise):
    """From a type of one byte, by its bits, or from float32 to such a type.

    A float32's index is the upper half of its bits, rounded to odd, which is enough for any type of one byte.
    """

    cdef Memory table

    def __init__(self, source, table):
        super().__init__([source], table.dtype)
        if (source.itemsize, table.size) not in ((1, 1 << 8), (4, 1 << 16)):
            raise ValueError(f"a table of {table.size} entries does not cover {source}")
        self.table = memory_of(table, self.result_type)

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if self.type == F32:
            look_up_float(out.u8, self.table.u8, a.u32, at)
        elif self.result_size == 1:
            look_up_byte(out.u8, self.table.u8, a.u8, at)
        elif self.result_size == 2:
            look_up_byte(out.u16, self.table.u16, a.u8, at)
        elif self.result_size == 4:
            look_up_byte(out.u32, self.table.u32, a.u8, at)
        else:
            look_up_byte(out.u64, self.table.u64, a.u8, at)


cdef void read_half_bits(uint16_t[::1] out, const uint16_t[::1] a, int fraction_bits, Row at) noexcept nogil:
    cdef uint16_t infinity = 0x7FFF >> fraction_bits << fraction_bits, quiet = infinity | infinity >> 1
    cdef Py_ssize_t j
    for j in range(at.count):
        out[at.out + j] = quiet if a[at.a + j] & 0x7FFF > infinity else a[at.a + j]


@cython.final
cdef class HalfBits(Elementwise):
    """A bitcast from a float of two bytes. Every NaN reads as the positive quiet one."""

    cdef int fraction_bits

    def __init__(self, source, target):
        super().__init__([source], target)
        self.fraction_bits = 7 if source.name == "bfloat16" else 10

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        read_half_bits(out.u16, a.u16, self.fraction_bits, at)
