"""Several elementwise loops as one, which passes values on in the processor's registers."""

cimport cython

from .loops cimport Block
from .memory cimport address

from array import array

from oxfuse._kernels.processor import instruction_sets


cdef extern from "superinstructions/superinstructions.h" nogil:
    enum:
        MAX_TEMPORARIES, MAX_REPEATED, WAYS

    ctypedef struct MicroOp:
        pass

    ctypedef struct Interpreter:
        const char** names
        Py_ssize_t burst
        void (*run)(const MicroOp*, int, const Block*, int, Py_ssize_t, Py_ssize_t) noexcept nogil

    const Interpreter avx2_f32_interpreter, avx512_f32_interpreter, neon_f32_interpreter
    const Interpreter avx2_f64_interpreter, avx512_f64_interpreter, neon_f64_interpreter

BLOCKS, TEMPORARIES = MAX_BLOCKS, MAX_TEMPORARIES


cdef const Interpreter* find_interpreter(str isa, Py_ssize_t width) except? NULL:
    if isa not in instruction_sets():
        raise ValueError(f"{isa!r} is not an instruction set of this processor")
    if isa == "avx512":
        return &avx512_f32_interpreter if width == 4 else &avx512_f64_interpreter
    if isa == "avx2":
        return &avx2_f32_interpreter if width == 4 else &avx2_f64_interpreter
    if isa == "neon":
        return &neon_f32_interpreter if width == 4 else &neon_f64_interpreter
    return NULL


def micro_ops(str isa):
    """The code of each, with the accumulator as its first operand. The portable path has none."""
    cdef const Interpreter* interpreter = find_interpreter(isa, 4)
    cdef int i = 0
    codes = {}
    while interpreter and interpreter.names[i]:
        codes[interpreter.names[i].decode("ascii")] = 3 * i
        i += 1
    return codes


cdef class Superinstruction:
    cdef bint run(self, const Tile* tiles, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
        return False


@cython.final
cdef class MicroProgram(Superinstruction):
    """It declines tiles that do not fall into whole bursts."""

    cdef const Interpreter* interpreter
    cdef const short[::1] code
    cdef const unsigned char[::1] sizes  # Of each tile's items.

    def __init__(self, str isa, Py_ssize_t width, code, sizes):
        """`code` has the three numbers of each micro-op, for lanes of `width` bytes."""
        cdef const Interpreter* interpreter = find_interpreter(isa, width)
        if not interpreter or len(sizes) > MAX_BLOCKS:
            raise ValueError(f"{isa} has no superinstruction of {len(sizes)} tiles")
        self.interpreter, self.burst = interpreter, interpreter.burst
        self.code, self.sizes = array("h", code), bytes(sizes)

    cdef bint run(self, const Tile* tiles, Py_ssize_t rows, Py_ssize_t cols) noexcept nogil:
        cdef Block blocks[MAX_BLOCKS]
        cdef int k, count = self.sizes.shape[0]
        cdef int apart = 0, repeated = 0
        for k in range(count):
            blocks[k] = Block(address(tiles[k], rows, cols, self.sizes[k]), tiles[k].row, tiles[k].step)
            apart += tiles[k].row != cols * tiles[k].step
            repeated += tiles[k].row == 0 and tiles[k].step >= 4
        if not apart:
            rows, cols = 1, rows * cols
        cdef bint divides = cols * WAYS >= self.burst and not cols & (cols - 1) and rows * cols >= self.burst
        if cols & (self.burst - 1) and not (divides and apart == repeated <= MAX_REPEATED):
            return False
        self.interpreter.run(
            <const MicroOp*>&self.code[0], self.code.shape[0] // 3, blocks, count, rows, cols
        )
        return True
