"""The elementwise operations that need no intrinsics: those on integers (rule 11), and a few more."""

cimport cython
from cython cimport floating
from libc.math cimport fmod
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from .loops cimport Elementwise, Row
from .memory cimport F32, I8, I16, I32, U8, U16, U32, U64, Memory, item


cdef extern from *:
    """
    /* A loop is vectorised only where it is inlined, and so knows its operation. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """

ctypedef fused integer:
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum Op:
    # These give the same bits with and without a sign, so the unsigned loop serves both.
    ADD, SUBTRACT, MULTIPLY, AND, OR, XOR, SHIFT_LEFT, NEGATIVE, EQUAL
    DIVIDE, REMAINDER, MAXIMUM, MINIMUM, SHIFT_RIGHT, ABS, LESS, LESS_EQUAL

INTEGER_OPS = {
    "add": ADD, "subtract": SUBTRACT, "multiply": MULTIPLY, "bitwise_and": AND, "bitwise_or": OR,
    "bitwise_xor": XOR, "shift_left": SHIFT_LEFT, "negative": NEGATIVE, "equal": EQUAL,
    "divide": DIVIDE, "remainder": REMAINDER, "maximum": MAXIMUM, "minimum": MINIMUM,
    "shift_right": SHIFT_RIGHT, "abs": ABS, "less": LESS, "less_equal": LESS_EQUAL,
}


cdef inline integer quotient(integer a, integer b) noexcept nogil:
    # The processor would trap on the lowest value over -1.
    if b < 0 and b == <integer>-1:
        return -a
    return a // b if b != 0 else 0


cdef inline integer combine(Op op, integer a, integer b) noexcept nogil:
    if op == ADD:
        return a + b
    if op == SUBTRACT:
        return a - b
    if op == MULTIPLY:
        return a * b
    if op == AND:
        return a & b
    if op == OR:
        return a | b
    if op == XOR:
        return a ^ b
    if op == SHIFT_LEFT:
        return a << b if <uint64_t>b < 8 * sizeof(integer) else 0
    if op == SHIFT_RIGHT:
        return a >> b if <uint64_t>b < 8 * sizeof(integer) else <integer>-(a < 0)
    if op == NEGATIVE:
        return -a
    if op == ABS:
        return -a if a < 0 else a
    if op == DIVIDE:
        return quotient(a, b)
    if op == REMAINDER:
        return a - quotient(a, b) * b if b != 0 else 0
    return max(a, b) if op == MAXIMUM else min(a, b)


cdef inline void each(
    Op op, integer[::1] out, const integer[::1] a, const integer[::1] b, Row at
) noexcept nogil:
    """Callers give `op` as a constant, so that the compiler makes a vector loop for it."""
    cdef integer x = a[at.a], y = b[at.b]
    cdef Py_ssize_t j
    if not at.b_step:
        for j in range(at.count):
            out[at.out + j] = combine(op, a[at.a + j], y)
    elif not at.a_step:
        for j in range(at.count):
            out[at.out + j] = combine(op, x, b[at.b + j])
    else:
        for j in range(at.count):
            out[at.out + j] = combine(op, a[at.a + j], b[at.b + j])


cdef inline bint holds(Op op, integer a, integer b) noexcept nogil:
    return a == b if op == EQUAL else a < b if op == LESS else a <= b


cdef inline void compare(
    Op op, uint8_t[::1] out, const integer[::1] a, const integer[::1] b, Row at
) noexcept nogil:
    cdef integer x = a[at.a], y = b[at.b]
    cdef Py_ssize_t j
    if not at.b_step:
        for j in range(at.count):
            out[at.out + j] = holds(op, a[at.a + j], y)
    elif not at.a_step:
        for j in range(at.count):
            out[at.out + j] = holds(op, x, b[at.b + j])
    else:
        for j in range(at.count):
            out[at.out + j] = holds(op, a[at.a + j], b[at.b + j])


cdef void wrapping(Op op, item[::1] out, uint8_t[::1] flags, item[::1] a, item[::1] b, Row at) noexcept nogil:
    if op == ADD:
        each(ADD, out, a, b, at)
    elif op == SUBTRACT:
        each(SUBTRACT, out, a, b, at)
    elif op == MULTIPLY:
        each(MULTIPLY, out, a, b, at)
    elif op == AND:
        each(AND, out, a, b, at)
    elif op == OR:
        each(OR, out, a, b, at)
    elif op == XOR:
        each(XOR, out, a, b, at)
    elif op == SHIFT_LEFT:
        each(SHIFT_LEFT, out, a, b, at)
    elif op == NEGATIVE:
        each(NEGATIVE, out, a, b, at)
    else:
        compare(EQUAL, flags, a, b, at)


cdef void ordered(
    Op op, integer[::1] out, uint8_t[::1] flags, integer[::1] a, integer[::1] b, Row at
) noexcept nogil:
    if op == MAXIMUM:
        each(MAXIMUM, out, a, b, at)
    elif op == MINIMUM:
        each(MINIMUM, out, a, b, at)
    elif op == SHIFT_RIGHT:
        each(SHIFT_RIGHT, out, a, b, at)
    elif op == ABS:
        each(ABS, out, a, b, at)
    elif op == DIVIDE:
        each(DIVIDE, out, a, b, at)
    elif op == REMAINDER:
        each(REMAINDER, out, a, b, at)
    elif op == LESS:
        compare(LESS, flags, a, b, at)
    else:
        compare(LESS_EQUAL, flags, a, b, at)


@cython.final
cdef class IntegerLoop(Elementwise):
    cdef Op op

    def __init__(self, operands, result, str op):
        super().__init__(operands, result)
        self.op = INTEGER_OPS[op]

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if self.op in (EQUAL, LESS, LESS_EQUAL):  # The result has no view of the operands' type.
            self.dispatch(a, out, a, b, at)
        else:
            self.dispatch(out, out, a, b, at)

    cdef inline void dispatch(self, Memory out, Memory flags, Memory a, Memory b, Row at) noexcept nogil:
        if self.op <= EQUAL and self.sizes[0] == 1:
            wrapping(self.op, out.u8, flags.u8, a.u8, b.u8, at)
        elif self.op <= EQUAL and self.sizes[0] == 2:
            wrapping(self.op, out.u16, flags.u8, a.u16, b.u16, at)
        elif self.op <= EQUAL and self.sizes[0] == 4:
            wrapping(self.op, out.u32, flags.u8, a.u32, b.u32, at)
        elif self.op <= EQUAL:
            wrapping(self.op, out.u64, flags.u8, a.u64, b.u64, at)
        elif self.type == U8:
            ordered(self.op, out.u8, flags.u8, a.u8, b.u8, at)
        elif self.type == U16:
            ordered(self.op, out.u16, flags.u8, a.u16, b.u16, at)
        elif self.type == U32:
            ordered(self.op, out.u32, flags.u8, a.u32, b.u32, at)
        elif self.type == U64:
            ordered(self.op, out.u64, flags.u8, a.u64, b.u64, at)
        elif self.type == I8:
            ordered(self.op, out.i8, flags.u8, a.i8, b.i8, at)
        elif self.type == I16:
            ordered(self.op, out.i16, flags.u8, a.i16, b.i16, at)
        elif self.type == I32:
            ordered(self.op, out.i32, flags.u8, a.i32, b.i32, at)
        else:
            ordered(self.op, out.i64, flags.u8, a.i64, b.i64, at)


cdef inline void look_up_truth(
    uint8_t[::1] out, const uint8_t[::1] a, const uint8_t[::1] b, Row at, int table, bint a_step, bint b_step
) noexcept nogil:
    cdef uint8_t neither = table & 1, only_b = table >> 1 & 1, only_a = table >> 2 & 1, both = table >> 3
    cdef uint8_t first_a = a[at.a], first_b = b[at.b], no_a, no_b
    cdef Py_ssize_t j
    for j in range(at.count):
        no_a = <uint8_t>-((a[at.a + j] if a_step else first_a) == 0)
        no_b = <uint8_t>-((b[at.b + j] if b_step else first_b) == 0)
        out[at.out + j] = no_a & (no_b & neither | ~no_b & only_b) | ~no_a & (no_b & only_a | ~no_b & both)


TRUTH_TABLES = {
    "bitwise_and": 0b1000, "minimum": 0b1000, "bitwise_or": 0b1110, "maximum": 0b1110, "bitwise_xor": 0b0110,
    "equal": 0b1001, "less": 0b0010, "less_equal": 0b1011,
}


@cython.final
cdef class Logic(Elementwise):
    """Of two booleans. A caller's true may be any byte but 0."""

    cdef int table  # Bit 2a + b is the result.
    cdef readonly str name

    def __init__(self, operands, result, str op):
        super().__init__(operands, result)
        self.table, self.name = TRUTH_TABLES[op], op

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if not at.b_step:
            look_up_truth(out.u8, a.u8, b.u8, at, self.table, True, False)
        elif not at.a_step:
            look_up_truth(out.u8, a.u8, b.u8, at, self.table, False, True)
        else:
            look_up_truth(out.u8, a.u8, b.u8, at, self.table, True, True)


cdef void remainder(floating[::1] out, const floating[::1] a, const floating[::1] b, Row at) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(at.count):
        # Always exact, so no library has a last bit to choose.
        out[at.out + j] = <floating>fmod(a[at.a + j * at.a_step], b[at.b + j * at.b_step])


@cython.final
cdef class FloatRemainder(Elementwise):
    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if self.type == F32:
            remainder(out.f32, a.f32, b.f32, at)
        else:
            remainder(out.f64, a.f64, b.f64, at)


cdef inline void choose(
    item[::1] out, const uint8_t[::1] condition, const item[::1] yes, const item[::1] no, Row at,
    bint a_step, bint b_step, bint c_step,
) noexcept nogil:
    cdef item mask, first_yes = yes[at.b], first_no = no[at.c]
    cdef uint8_t first_condition = condition[at.a]
    cdef Py_ssize_t j
    for j in range(at.count):
        mask = <item>-((condition[at.a + j] if a_step else first_condition) != 0)
        out[at.out + j] = (
            (yes[at.b + j] if b_step else first_yes) & mask
            | (no[at.c + j] if c_step else first_no) & ~mask
        )


cdef void where(
    item[::1] out, const uint8_t[::1] condition, const item[::1] yes, const item[::1] no, Row at
) noexcept nogil:
    """The usual layouts get a loop each."""
    if at.a_step and at.b_step and at.c_step:
        choose(out, condition, yes, no, at, True, True, True)
    elif at.a_step and at.b_step:
        choose(out, condition, yes, no, at, True, True, False)
    elif at.a_step and at.c_step:
        choose(out, condition, yes, no, at, True, False, True)
    elif at.b_step and not (at.a_step or at.c_step):
        choose(out, condition, yes, no, at, False, True, False)
    else:
        choose(out, condition, yes, no, at, at.a_step, at.b_step, at.c_step)


@cython.final
cdef class Where(Elementwise):
    """For items of one or two bytes. Larger ones have vector loops."""

    cdef void apply(self, Memory out, Memory a, Memory b, Memory c, Row at) noexcept nogil:
        if self.result_size == 1:
            where(out.u8, a.u8, b.u8, c.u8, at)
        else:
            where(out.u16, a.u8, b.u16, c.u16, at)
