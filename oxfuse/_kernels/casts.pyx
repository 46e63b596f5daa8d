"""Casts and bitcasts (rules 1 and 11).

NumPy's own numbers convert directly. Narrow types go by way of float32, and those of one byte
through tables, so that the corners of their many formats are defined in one place.
"""

from libc.math cimport fabs
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memmove

from .spans cimport Apply, Span, chain, highest, item, item_index, lowest, new_span, number, number_index

import numpy as np

from oxfuse.numerics import casts as contract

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

cdef object UINT8 = np.dtype(np.uint8), FLOAT32 = np.dtype(np.float32)
cdef list tables = []  # Keeps alive what spans point at.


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


cdef void move(const Span* span, char* out, char** x, Py_ssize_t count) noexcept nogil:
    memmove(out, x[0], count * span.sizes[0])


cdef void convert(const Span* _span, other* out, number** x, Py_ssize_t count) noexcept nogil:
    cdef const number* a = x[0]
    cdef other low = lowest(<other>0), high = highest(<other>0)
    cdef Py_ssize_t j
    for j in range(count):
        if other is float and (number is int64_t or number is uint64_t):
            out[j] = <float>odd_double(a[j])  # On ARM, Clang vectorises the plain cast as two roundings.
        elif not (number is float or number is double) or other is float or other is double:
            out[j] = <other>a[j]
        elif number is float and (sizeof(other) < 4 or other is int32_t):
            out[j] = <other>saturated(a[j], <int32_t>low, <int32_t>high)
        elif <number>low < a[j] < <number>high:  # Where `high` rounds, it is to the first float too large.
            out[j] = <other>a[j]
        else:
            out[j] = high if a[j] > 0 else low if a[j] < 0 else 0


cdef void is_nonzero(const Span* _span, uint8_t* out, number** x, Py_ssize_t count) noexcept nogil:
    cdef const number* a = x[0]
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = a[j] != 0


cdef void round_to_odd(const Span* _span, int32_t* out, number** x, Py_ssize_t count) noexcept nogil:
    """Float32 whose last bit remembers any loss, so that narrowing it rounds as if only once."""
    cdef const number* a = x[0]
    cdef double wide, near
    cdef Py_ssize_t j
    for j in range(count):
        wide = odd_double(a[j])
        near = <float>wide
        out[j] = (bits_of(<float>near) - (fabs(near) > fabs(wide))) | (near != wide)


cdef void from_bfloat16(const Span* _span, uint32_t* out, uint16_t** x, Py_ssize_t count) noexcept nogil:
    cdef const uint16_t* a = x[0]
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = <uint32_t>a[j] << 16


cdef void to_bfloat16(const Span* _span, uint16_t* out, int32_t** x, Py_ssize_t count) noexcept nogil:
    cdef const int32_t* a = x[0]
    cdef int32_t rounded
    cdef Py_ssize_t j
    for j in range(count):
        rounded = (a[j] + 0x7FFF + (a[j] >> 16 & 1)) >> 16
        out[j] = pick(a[j] & 0x7FFFFFFF > 0x7F800000, 0x7FC0, rounded)


cdef enum:
    REBIAS = (127 - 15) << 23  # Between the exponents of float32 and float16.
    HALF_NORMAL = REBIAS + (1 << 23)  # The smallest normal float16, as float32 bits.


cdef void from_float16(const Span* _span, int32_t* out, int16_t** x, Py_ssize_t count) noexcept nogil:
    cdef const int16_t* a = x[0]
    cdef int32_t magnitude, normal, subnormal
    cdef Py_ssize_t j
    for j in range(count):
        magnitude = a[j] & 0x7FFF
        normal = (magnitude << 13) + pick(magnitude >= 0x7C00, 2 * REBIAS, REBIAS)
        subnormal = bits_of(<float>magnitude * <float>(2.0**-24))
        out[j] = pick(magnitude < 0x400, subnormal, normal) | (<int32_t>a[j] >> 15 << 31)


cdef void to_float16(const Span* _span, uint16_t* out, int32_t** x, Py_ssize_t count) noexcept nogil:
    cdef const int32_t* a = x[0]
    cdef int32_t magnitude, normal, subnormal, code
    cdef Py_ssize_t j
    for j in range(count):
        magnitude = a[j] & 0x7FFFFFFF
        normal = (magnitude - REBIAS + 0xFFF + (magnitude >> 13 & 1)) >> 13
        # Floats just above one half are as far apart as float16's subnormals, so the sum rounds.
        subnormal = bits_of(float_of(magnitude) + <float>0.5) - bits_of(0.5)
        code = pick(magnitude < HALF_NORMAL, subnormal, pick(normal < 0x7C00, normal, 0x7C00))
        out[j] = pick(magnitude > 0x7F800000, 0x7E00, code | (a[j] >> 16 & 0x8000))


cdef void look_up_byte(const Span* span, item* out, uint8_t** x, Py_ssize_t count) noexcept nogil:
    cdef const item* table = <const item*>span.data
    cdef const uint8_t* a = x[0]
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = table[a[j]]


cdef void look_up_float(const Span* span, uint8_t* out, uint32_t** x, Py_ssize_t count) noexcept nogil:
    """The index is the upper half of the bits, rounded to odd: enough for any type of one byte."""
    cdef const uint8_t* table = <const uint8_t*>span.data
    cdef const uint32_t* a = x[0]
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = table[a[j] >> 16 | (a[j] & 0xFFFF != 0)]


cdef void read_float_bits(const Span* span, item* out, item** x, Py_ssize_t count) noexcept nogil:
    """`span.op` is the number of fraction bits. Every NaN reads as the positive quiet one."""
    cdef const item* a = x[0]
    cdef item magnitude = <item>-1 >> 1
    cdef item infinity = magnitude >> span.op << span.op, quiet = infinity | infinity >> 1
    cdef Py_ssize_t j
    for j in range(count):
        out[j] = quiet if a[j] & magnitude > infinity else a[j]


cdef Span* from_number_type(number* like, object target) except NULL:
    cdef Apply[10] conversions = [
        <Apply>convert[int8_t, number], <Apply>convert[int16_t, number],
        <Apply>convert[int32_t, number], <Apply>convert[int64_t, number],
        <Apply>convert[uint8_t, number], <Apply>convert[uint16_t, number],
        <Apply>convert[uint32_t, number], <Apply>convert[uint64_t, number],
        <Apply>convert[float, number], <Apply>convert[double, number],
    ]
    if number_index(target) >= 0:
        return new_span(conversions[number_index(target)], 1, sizeof(number))
    if target == np.bool_:
        return new_span(<Apply>is_nonzero[number], 1, sizeof(number))
    if number is not float and number is not double:
        if "int" in target.name:  # Integers wrap, so only their low byte counts.
            return chain(from_number_type(like, UINT8), tabulate(UINT8, target))
    if number is float:
        return narrowing(target)
    else:
        return chain(new_span(<Apply>round_to_odd[number], 1, sizeof(number)), narrowing(target))


ctypedef Span* (*Finder)(void* like, object target) except NULL

cdef Finder[10] FROM_NUMBER = [
    <Finder>from_number_type[int8_t], <Finder>from_number_type[int16_t],
    <Finder>from_number_type[int32_t], <Finder>from_number_type[int64_t],
    <Finder>from_number_type[uint8_t], <Finder>from_number_type[uint16_t],
    <Finder>from_number_type[uint32_t], <Finder>from_number_type[uint64_t],
    <Finder>from_number_type[float], <Finder>from_number_type[double],
]
cdef Apply[4] LOOK_UP_BYTE = [
    <Apply>look_up_byte[uint8_t], <Apply>look_up_byte[uint16_t],
    <Apply>look_up_byte[uint32_t], <Apply>look_up_byte[uint64_t],
]
cdef Apply[4] READ_FLOAT_BITS = [
    <Apply>read_float_bits[uint8_t], <Apply>read_float_bits[uint16_t],
    <Apply>read_float_bits[uint32_t], <Apply>read_float_bits[uint64_t],
]
cdef dict FRACTION_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


cdef Span* with_table(Apply apply, int size, object table) except NULL:
    tables.append(table)
    return new_span(apply, 1, size, 0, <const void*><size_t>table.ctypes.data)


cdef Span* tabulate(object source, object target, object rule=contract.cast) except NULL:
    """A rule on a type of one byte, as a table of its 256 results."""
    table = rule(np.arange(256, dtype=np.uint8).view(source), target)
    return with_table(LOOK_UP_BYTE[item_index(target.itemsize)], 1, table)


cdef Span* narrowing(object target) except NULL:
    """From float32 to a narrow type."""
    if target.itemsize == 2:
        return new_span(<Apply>to_float16 if target == np.float16 else <Apply>to_bfloat16, 1, 4)
    upper_halves = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    return with_table(<Apply>look_up_float, 4, contract.cast(upper_halves, target))


cdef Span* find_cast(object source, object target) except NULL:
    cdef Span* span
    if source == target:
        return new_span(move, 1, source.itemsize)
    if number_index(source) >= 0:
        return FROM_NUMBER[number_index(source)](NULL, target)
    if source == np.bool_:
        span, between = find_cast(UINT8, source), UINT8
    elif source.itemsize == 2:
        span = new_span(<Apply>from_float16 if source == np.float16 else <Apply>from_bfloat16, 1, 2)
        between = FLOAT32
    else:
        return tabulate(source, target)
    return span if target == between else chain(span, find_cast(between, target))


cdef Span* find_bitcast(object source, object target) except? NULL:
    cdef int size = source.itemsize
    if size != target.itemsize or np.bool_ in (source.type, target.type):
        return NULL
    if source.name in FRACTION_BITS:
        return new_span(READ_FLOAT_BITS[item_index(size)], 1, size, FRACTION_BITS[source.name])
    if size > 1:
        return new_span(move, 1, size)
    try:
        return tabulate(source, target, contract.bitcast)
    except TypeError:
        return NULL
