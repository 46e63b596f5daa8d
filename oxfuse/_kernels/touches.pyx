"""The start of a product's epilogue, which the register tiles apply themselves."""

cimport cython

from .spans cimport repeat
from .step cimport moved
from .strips cimport ADD, AT_LEAST, AT_MOST, INTEGER_SUBTRACT, MULTIPLY, TO_FLOAT


cdef dict KINDS = {
    "add": ADD, "multiply": MULTIPLY, "maximum": AT_LEAST, "minimum": AT_MOST,
    "subtract": INTEGER_SUBTRACT, "cast": TO_FLOAT,
}


@cython.final
cdef class Touches:
    def __init__(self, touches, destination=None):
        """Each touch is an operation and the number of its operand, which has dense rows or is one number.

        The results go straight to the operand `destination`, or else to the tile.
        """
        if len(touches) > MOST_TOUCHES:
            raise ValueError(f"a tile takes at most {MOST_TOUCHES} touches, not {len(touches)}")
        self.count, self.destination = len(touches), -1 if destination is None else destination
        for i, (op, operand) in enumerate(touches):
            self.kinds[i], self.operands[i] = KINDS[op], operand

    cdef void begin(self, Touching* state, const Block* memory, int size) noexcept nogil:
        cdef int i
        state.exit.touches, state.exit.count = state.touches, self.count
        for i in range(self.count):
            state.touches[i] = Touch(self.kinds[i], &state.repeated[i][0], memory[self.operands[i]].row)
            if self.kinds[i] != TO_FLOAT and memory[self.operands[i]].step == 0:
                repeat(state.repeated[i], memory[self.operands[i]].data, size, PANEL_BYTES // size)

    cdef const Exit* exit_at(self, Touching* state, const Patch* patch, Py_ssize_t col) noexcept nogil:
        """For the panel that starts `col` columns into a patch."""
        cdef Block block
        cdef int i
        if self.count == 0 and self.destination < 0:
            return NULL
        for i in range(self.count):
            block = patch.memory[self.operands[i]]
            if block.step:
                state.touches[i].data = moved(block, patch.row, patch.col + col).data
        if self.destination < 0:
            block = moved(patch.tile, 0, col)
        else:
            block = moved(patch.memory[self.destination], patch.row, patch.col + col)
        state.exit.results, state.exit.results_row = block.data, block.row
        return &state.exit
