"""Loops that make the byte codes of a quantized tensor, or read them. Each does the work of several nodes."""

cimport cython
from libc.stdint cimport uint8_t

from .loops cimport Block, Call, Loop, VectorCall
from .memory cimport Memory, Tile, address

from oxfuse._kernels.processor import instruction_sets


cdef extern from "codes/codes.h" nogil:
    ctypedef struct Affine:
        float scale
        float zero

    ctypedef struct Coding:
        bint has_scale
        Affine own
        Affine terms[2]
        const uint8_t* table

    ctypedef void (*CodeRoutine)(const VectorCall* call, const Coding* coding) noexcept nogil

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


cdef inline Block block_of(Tile tile, const Call* call, Py_ssize_t size) noexcept nogil:
    return Block(address(tile, call.rows, call.cols, size), tile.row, size)


@cython.final
cdef class CodeLoop(Loop):
    """Its first operand has a step. A scale, if it has one, and then a zero point may follow: a float32 each.

    `to_uint8` and `to_int8` give `round(x / scale) + zero`, and `to_shifted_int8` the latter plus 128.
    `from_uint8` and `from_int8` give `(x - zero) * scale`. `look_up` gives each byte's entry of `table`.
    `add_to_uint8` and so on decode two operands that have steps, add them and encode the sum. Their scales
    and zero points are the three pairs in `constants`.
    """

    cdef CodeRoutine routine
    cdef Coding coding
    cdef uint8_t table[256]
    cdef int tiles  # The operands that have a step.

    def __init__(
        self, str name, operands, result, str isa, *, bint has_scale=False, const uint8_t[::1] table=None,
        constants=None,
    ):
        super().__init__(operands, result)
        self.routine, self.tiles = find_routine(isa, name), 1 if constants is None else 2
        self.coding.has_scale, self.coding.own, self.coding.table = has_scale, Affine(1, 0), &self.table[0]
        if constants is not None:
            self.coding.terms[0], self.coding.terms[1], self.coding.own = [
                {"scale": scale, "zero": zero} for scale, zero in constants
            ]
        if table is not None:
            if table.shape[0] != 256:
                raise ValueError(f"a table of {table.shape[0]} entries does not cover a byte")
            for i in range(256):
                self.table[i] = table[i]

    cdef void run(self, const Call* call) noexcept nogil:
        cdef Coding coding = self.coding
        cdef VectorCall given
        cdef bint joined = call.result.row == call.cols * self.result_size
        cdef int k
        if self.tiles == 1 and coding.has_scale:
            coding.own.scale = number_at(call.operands[1])
        if self.tiles == 1 and self.arity > 1 + coding.has_scale:
            coding.own.zero = number_at(call.operands[self.arity - 1])
        given.result = block_of(call.result, call, self.result_size)
        for k in range(2):
            given.operands[k] = block_of(call.operands[min(k, self.tiles - 1)], call, self.sizes[0])
            joined &= given.operands[k].row == call.cols * self.sizes[0]
        given.rows, given.cols = 1 if joined else call.rows, call.rows * call.cols if joined else call.cols
        self.routine(&given, &coding)
