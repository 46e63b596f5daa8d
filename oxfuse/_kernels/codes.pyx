"""Loops that make the byte codes of a quantized tensor, or read them. Each does the work of several nodes."""

cimport cython
from libc.stdint cimport uint8_t

from .loops cimport Call, Loop
from .memory cimport Memory, Tile, address, moved

from oxfuse._kernels.processor import instruction_sets


cdef extern from "codes/codes.h" nogil:
    ctypedef struct Coding:
        bint has_scale
        float scale
        float zero
        const uint8_t* table

    ctypedef void (*CodeRoutine)(
        char* to, const char* source, Py_ssize_t count, const Coding* coding
    ) noexcept nogil

    ctypedef struct NamedCodeRoutine:
        const char* name
        CodeRoutine routine

    const NamedCodeRoutine portable_code_routines[]
    const NamedCodeRoutine avx2_code_routines[]
    const NamedCodeRoutine avx512_code_routines[]
    const NamedCodeRoutine neon_code_routines[]


cdef CodeRoutine find_routine(str isa, str name) except NULL:
    cdef const NamedCodeRoutine* named = portable_code_routines
    if isa not in instruction_sets():
        raise ValueError(f"{isa!r} is not an instruction set of this processor")
    if isa == "avx512":
        named = avx512_code_routines
    elif isa == "avx2":
        named = avx2_code_routines
    elif isa == "neon":
        named = neon_code_routines
    while named.name != NULL:
        if named.name.decode("ascii") == name:
            return named.routine
        named += 1
    raise ValueError(f"there is no loop {name!r} for codes")


cdef inline float number_at(Tile tile) noexcept nogil:
    return (<Memory>tile.memory).f32[tile.offset // 4]


@cython.final
cdef class CodeLoop(Loop):
    """Its first operand has a step. The others are one float32 each: a scale if it has one, and a zero point.

    `to_uint8` and `to_int8` give `round(x / scale) + zero`, and `to_shifted_int8` the latter plus 128.
    `from_uint8` and `from_int8` give `(x - zero) * scale`. `look_up` gives the entry of a table for each byte.
    """

    cdef CodeRoutine routine
    cdef bint has_scale
    cdef uint8_t table[256]

    def __init__(
        self, str name, operands, result, str isa, const uint8_t[::1] table=None, bint has_scale=False
    ):
        super().__init__(operands, result)
        self.routine, self.has_scale = find_routine(isa, name), has_scale
        if table is not None:
            if table.shape[0] != 256:
                raise ValueError(f"a table of {table.shape[0]} entries does not cover a byte")
            for i in range(256):
                self.table[i] = table[i]

    cdef void run(self, const Call* call) noexcept nogil:
        cdef Coding coding = Coding(self.has_scale, 1, 0, &self.table[0])
        cdef Tile out = call.result, x = call.operands[0]
        cdef Py_ssize_t rows = call.rows, cols = call.cols, i
        if self.has_scale:
            coding.scale = number_at(call.operands[1])
        if self.arity > 1 + self.has_scale:
            coding.zero = number_at(call.operands[self.arity - 1])
        if out.row == cols * self.result_size and x.row == cols * self.sizes[0]:
            rows, cols, out.step, x.step = 1, rows * cols, self.result_size, self.sizes[0]
        for i in range(rows):
            self.routine(
                address(moved(out, i, 0), 1, cols, self.result_size),
                address(moved(x, i, 0), 1, cols, self.sizes[0]),
                cols,
                &coding,
            )
