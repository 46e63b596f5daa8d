"""Runs a whole loop over tiny arrays, at about a nanosecond for each operation on one element.

Every value has a fixed place in one small memory. backends/cpu/small_code.py writes the instructions.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from cython cimport floating
from libc.math cimport fabs, fabsf, sqrt, sqrtf
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from .executor cimport Binding, Executor, Job, poll_signals
from .functions cimport Scalar, scalar_functions
from .kernel cimport Frame, Place, zeroed
from .loops cimport Call, Loop
from .memory cimport Memory, Tile, address_of_bytes, allocate
from .platform cimport atomic_read


cdef extern from * nogil:
    """
    /* The operations are quick only where they are inlined into the loop that picks them. */
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #if defined(__x86_64__) && !defined(__clang__)
    /* GCC would give the operations common tails, each at the price of one more jump. */
    #pragma GCC optimize("no-crossjumping", "no-tree-tail-merge", "no-tree-sink", "no-tree-pre", "no-tree-ch")
    #pragma GCC optimize("fp-contract=off", "wrapv", "no-strict-aliasing", "no-math-errno")
    #endif
    #ifdef __x86_64__
    /* As assembly, it needs no target of its own. No code has it unless its instruction set does. */
    #define FUSED(name, type, instruction) static inline type name(type a, type b, type c) { \\
        __asm__ volatile(instruction " %2, %1, %0" : "+x"(c) : "x"(a), "xm"(b)); return c; }
    FUSED(fused_f32, float, "vfmadd231ss")
    FUSED(fused_f64, double, "vfmadd231sd")
    #else
    #define fused_f32 __builtin_fmaf
    #define fused_f64 __builtin_fma
    #endif
    """
    float fused_f32(float a, float b, float c)
    double fused_f64(double a, double b, double c)

ctypedef fused word:
    uint32_t
    uint64_t

cdef enum:
    ITERATIONS_PER_POLL = 256

# An instruction's code is the sum of its family and its operation.
cdef enum Family:
    FLOAT32 = 0, FLOAT64 = 64, WORD32 = 128, WORD64 = 192, OTHER = 256

# The places of an operation on one element count items of their own type. Those of the others count bytes.
cdef struct Instruction:
    int code
    int out
    int a
    int b
    int c
    int d
    int e

cdef enum Op:
    ADD, SUBTRACT, MULTIPLY, EQUAL, LESS, LESS_EQUAL, MOVE, WHERE
    # For floats. A chain is `((a first b) second c) third d`, and SUBTRACT_FROM is `c - x`.
    DIVIDE, FMA, NEGATIVE, ABS, SQRT, MAXIMUM, MINIMUM, FROM_INT64, FROM_FLOAT, DOT, FUNCTION
    ADD_ADD, ADD_SUBTRACT, ADD_MULTIPLY, SUBTRACT_ADD, SUBTRACT_SUBTRACT, SUBTRACT_MULTIPLY
    MULTIPLY_ADD, MULTIPLY_SUBTRACT, MULTIPLY_SUBTRACT_FROM, MULTIPLY_MULTIPLY
    ADD_MULTIPLY_ADD, SUBTRACT_MULTIPLY_ADD, SUBTRACT_MULTIPLY_SUBTRACT, ADD_PRODUCTS, SUBTRACT_PRODUCTS
    # For words, which are compared with a sign and shifted without one.
    AND, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT
    COPY, INDEX, LOAD, STORE, CALL, JUMP, JUMP_UNLESS, ENTER, REPEAT, END

_SHARED = {
    "add": ADD, "subtract": SUBTRACT, "multiply": MULTIPLY, "equal": EQUAL, "less": LESS,
    "less_equal": LESS_EQUAL, "move": MOVE, "where": WHERE,
}
_LOGIC = {"bitwise_and": AND, "bitwise_or": OR, "bitwise_xor": XOR}
_REAL = _SHARED | {
    "divide": DIVIDE, "fma": FMA, "negative": NEGATIVE, "abs": ABS, "sqrt": SQRT, "maximum": MAXIMUM,
    "minimum": MINIMUM, "from_int64": FROM_INT64, "from_float": FROM_FLOAT, "dot": DOT, "add add": ADD_ADD,
    "add subtract": ADD_SUBTRACT, "add multiply": ADD_MULTIPLY, "subtract add": SUBTRACT_ADD,
    "subtract subtract": SUBTRACT_SUBTRACT, "subtract multiply": SUBTRACT_MULTIPLY,
    "multiply add": MULTIPLY_ADD, "multiply subtract": MULTIPLY_SUBTRACT,
    "multiply subtract_from": MULTIPLY_SUBTRACT_FROM, "multiply multiply": MULTIPLY_MULTIPLY,
    "add multiply add": ADD_MULTIPLY_ADD, "subtract multiply add": SUBTRACT_MULTIPLY_ADD,
    "subtract multiply subtract": SUBTRACT_MULTIPLY_SUBTRACT, "add products": ADD_PRODUCTS,
    "subtract products": SUBTRACT_PRODUCTS, "function": FUNCTION,
}
_WORDS = _SHARED | _LOGIC | {"shift_left": SHIFT_LEFT, "shift_right": SHIFT_RIGHT}
_OTHERS = _LOGIC | {
    "copy": COPY, "index": INDEX, "load": LOAD, "store": STORE, "call": CALL, "jump": JUMP,
    "jump_unless": JUMP_UNLESS, "enter": ENTER, "repeat": REPEAT, "end": END,
}
# By the names of its family and its operation.
OPCODES = {
    (name, op): <int>family + <int>code
    for name, family, ops in [
        ("float32", FLOAT32, _REAL), ("float64", FLOAT64, _REAL), ("word32", WORD32, _WORDS),
        ("word64", WORD64, _WORDS), ("other", OTHER, _OTHERS),
    ]
    for op, code in ops.items()
}
cdef const Scalar* functions = scalar_functions()
# The number of each, by its name.
FUNCTIONS = {}
while functions[len(FUNCTIONS)].name:
    FUNCTIONS[functions[len(FUNCTIONS)].name.decode("ascii")] = len(FUNCTIONS)


cdef inline floating fused(floating a, floating b, floating c) noexcept nogil:
    if floating is float:
        return fused_f32(a, b, c)
    else:
        return fused_f64(a, b, c)


cdef inline floating larger(floating a, floating b) noexcept nogil:
    if a == b:
        return a + b if a == 0 else a  # +0 is above -0.
    return a if a > b or a != a else b


cdef inline const Instruction* on_floats(
    const Instruction* i, int family, floating[::1] x, uint8_t[::1] flags, Memory memory
) noexcept nogil:
    """Runs instructions, and returns the first of another family."""
    cdef floating total
    cdef Py_ssize_t k
    cdef int op
    i -= 1  # With the step at the top, each operation jumps straight to the next one's dispatch.
    while True:
        i += 1
        op = i.code - family
        if op == ADD:
            x[i.out] = x[i.a] + x[i.b]
        elif op == SUBTRACT:
            x[i.out] = x[i.a] - x[i.b]
        elif op == MULTIPLY:
            x[i.out] = x[i.a] * x[i.b]
        elif op == DIVIDE:
            x[i.out] = x[i.a] / x[i.b]
        elif op == EQUAL:
            flags[i.out] = x[i.a] == x[i.b]
        elif op == LESS:
            flags[i.out] = x[i.a] < x[i.b]
        elif op == LESS_EQUAL:
            flags[i.out] = x[i.a] <= x[i.b]
        elif op == MOVE:
            x[i.out] = x[i.a]
        elif op == WHERE:
            x[i.out] = x[i.b if flags[i.a] else i.c]
        elif op == FMA:
            x[i.out] = fused(x[i.a], x[i.b], x[i.c])
        elif op == NEGATIVE:
            x[i.out] = -x[i.a]
        elif op == ABS:
            x[i.out] = fabsf(<float>x[i.a]) if floating is float else fabs(x[i.a])
        elif op == SQRT:
            x[i.out] = sqrtf(<float>x[i.a]) if floating is float else sqrt(x[i.a])
        elif op == MAXIMUM:
            x[i.out] = larger(x[i.a], x[i.b])
        elif op == MINIMUM:
            x[i.out] = -larger(-x[i.a], -x[i.b])
        elif op == FROM_INT64:
            x[i.out] = <floating>memory.i64[i.a]
        elif op == FROM_FLOAT:
            x[i.out] = <floating>memory.f64[i.a] if floating is float else <floating>memory.f32[i.a]
        elif op == DOT:  # Rule 2, for `e` terms that lie `c` and `d` apart.
            total = 0
            for k in range(i.e):
                total = fused(x[i.a + k * i.c], x[i.b + k * i.d], total)
            x[i.out] = total + <floating>0
        elif op == FUNCTION:
            if floating is float:
                x[i.out] = functions[i.b].of_float32(x[i.a])
            else:
                x[i.out] = functions[i.b].of_float64(x[i.a])
        elif op == ADD_ADD:
            x[i.out] = (x[i.a] + x[i.b]) + x[i.c]
        elif op == ADD_SUBTRACT:
            x[i.out] = (x[i.a] + x[i.b]) - x[i.c]
        elif op == ADD_MULTIPLY:
            x[i.out] = (x[i.a] + x[i.b]) * x[i.c]
        elif op == SUBTRACT_ADD:
            x[i.out] = (x[i.a] - x[i.b]) + x[i.c]
        elif op == SUBTRACT_SUBTRACT:
            x[i.out] = (x[i.a] - x[i.b]) - x[i.c]
        elif op == SUBTRACT_MULTIPLY:
            x[i.out] = (x[i.a] - x[i.b]) * x[i.c]
        elif op == MULTIPLY_ADD:
            x[i.out] = (x[i.a] * x[i.b]) + x[i.c]
        elif op == MULTIPLY_SUBTRACT:
            x[i.out] = (x[i.a] * x[i.b]) - x[i.c]
        elif op == MULTIPLY_SUBTRACT_FROM:
            x[i.out] = x[i.c] - (x[i.a] * x[i.b])
        elif op == MULTIPLY_MULTIPLY:
            x[i.out] = (x[i.a] * x[i.b]) * x[i.c]
        elif op == ADD_MULTIPLY_ADD:
            x[i.out] = (x[i.a] + x[i.b]) * x[i.c] + x[i.d]
        elif op == SUBTRACT_MULTIPLY_ADD:
            x[i.out] = (x[i.a] - x[i.b]) * x[i.c] + x[i.d]
        elif op == SUBTRACT_MULTIPLY_SUBTRACT:
            x[i.out] = (x[i.a] - x[i.b]) * x[i.c] - x[i.d]
        elif op == ADD_PRODUCTS:
            x[i.out] = x[i.a] * x[i.b] + x[i.c] * x[i.d]
        elif op == SUBTRACT_PRODUCTS:
            x[i.out] = x[i.a] * x[i.b] - x[i.c] * x[i.d]
        else:
            return i


cdef inline const Instruction* on_words(
    const Instruction* i, int family, word[::1] x, uint8_t[::1] flags
) noexcept nogil:
    cdef word bits = 8 * sizeof(word), sign = <word>1 << (bits - 1)
    cdef int op
    i -= 1
    while True:
        i += 1
        op = i.code - family
        if op == MOVE:
            x[i.out] = x[i.a]
        elif op == WHERE:
            x[i.out] = x[i.b if flags[i.a] else i.c]
        elif op == ADD:
            x[i.out] = x[i.a] + x[i.b]
        elif op == SUBTRACT:
            x[i.out] = x[i.a] - x[i.b]
        elif op == MULTIPLY:
            x[i.out] = x[i.a] * x[i.b]
        elif op == EQUAL:
            flags[i.out] = x[i.a] == x[i.b]
        elif op == LESS:
            flags[i.out] = (x[i.a] ^ sign) < (x[i.b] ^ sign)
        elif op == LESS_EQUAL:
            flags[i.out] = (x[i.a] ^ sign) <= (x[i.b] ^ sign)
        elif op == AND:
            x[i.out] = x[i.a] & x[i.b]
        elif op == OR:
            x[i.out] = x[i.a] | x[i.b]
        elif op == XOR:
            x[i.out] = x[i.a] ^ x[i.b]
        elif op == SHIFT_LEFT:
            x[i.out] = x[i.a] << x[i.b] if x[i.b] < bits else 0
        elif op == SHIFT_RIGHT:
            x[i.out] = x[i.a] >> x[i.b] if x[i.b] < bits else 0
        else:
            return i


cdef inline void copy(
    PyObject* to, Py_ssize_t start, PyObject* source, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    cdef char* y = address_of_bytes(Tile(to, start, 0, 0), count)
    cdef char* x = address_of_bytes(Tile(source, first, 0, 0), count)
    if count == 8:
        memcpy(y, x, 8)
    elif count == 4:
        memcpy(y, x, 4)
    else:
        memcpy(y, x, count)


cdef class Callee:
    """Work on whole arrays among the registers."""

    cdef object new_state(self, Memory memory):
        return None

    cdef int run(self, PyObject* memory, PyObject* state, Job* job) except -1 nogil:
        return 0


@cython.final
cdef class LoopCall(Callee):
    cdef Loop loop
    cdef Call call

    def __init__(self, Loop loop not None, Py_ssize_t rows, Py_ssize_t cols, tiles):
        """`tiles` has the offset, the row and the step of the result, and then of each operand."""
        if len(tiles) != 1 + loop.arity:
            raise ValueError(f"the loop takes {loop.arity} operands, not {len(tiles) - 1}")
        self.loop, self.call.rows, self.call.cols = loop, rows, cols
        for k, (offset, row, step) in enumerate(tiles):
            (&self.call.operands[k - 1] if k else &self.call.result)[0] = Tile(NULL, offset, row, step)

    cdef object new_state(self, Memory memory):
        cdef LoopCall placed = LoopCall.__new__(LoopCall)
        placed.call, placed.call.result.memory = self.call, <PyObject*>memory
        for k in range(3):
            placed.call.operands[k].memory = <PyObject*>memory
        return placed

    cdef int run(self, PyObject* memory, PyObject* state, Job* job) except -1 nogil:
        self.loop.run(&(<LoopCall>state).call)
        return 0


@cython.final
cdef class PlanState:
    cdef Frame frame
    cdef Memory arena


@cython.final
cdef class PlanCall(Callee):
    """Runs the kernels of an executor that has no symbols, and whose arrays lie at these offsets."""

    cdef Executor executor
    cdef Binding binding
    cdef tuple offsets

    def __init__(self, Executor executor not None, offsets):
        if len(offsets) != executor.arrays:
            raise ValueError("the arrays do not fit this executor")
        self.executor, self.binding, self.offsets = executor, executor.bind({}), tuple(offsets)

    cdef object new_state(self, Memory memory):
        cdef PlanState state = PlanState()
        state.frame, state.arena = self.executor.new_frame(), allocate(self.binding.arena_bytes)
        state.frame.sizes = self.binding.sizes
        for k, offset in enumerate(self.offsets):
            state.frame.buffers[k] = Place(<PyObject*>memory, offset)
        return state

    cdef int run(self, PyObject* memory, PyObject* state, Job* job) except -1 nogil:
        self.executor.place_slots((<PlanState>state).frame, self.binding, (<PlanState>state).arena, job)
        return self.executor.run_kernels(self.binding, (<PlanState>state).frame, job, NULL)


@cython.final
cdef class Registers:
    def __dealloc__(self):
        PyMem_Free(self.tables)
        PyMem_Free(self.states)


@cython.final
cdef class Machine:
    def __init__(self, code, bytes image not None, callees, *, Py_ssize_t tables, fault):
        """`code` has a row of 7 for each instruction, and `image` is the registers with their constants.

        There are `tables` large arrays, which stay where they are. `fault(site, index, size)` raises.
        """
        self.code, self.image, self.callees = code, image, tuple(callees)
        self.tables, self.fault = tables, fault
        ends = code[len(code) - 1, 0] == OPCODES["other", "end"]
        if self.code.shape[1] * sizeof(int) != sizeof(Instruction) or not ends:
            raise ValueError("these are not a machine's instructions")
        self.pointers = <PyObject**>zeroed(len(self.callees), sizeof(PyObject*))
        for k, callee in enumerate(self.callees):
            self.pointers[k] = <PyObject*><Callee?>callee

    def __dealloc__(self):
        PyMem_Free(self.pointers)

    cdef Registers new_registers(self):
        cdef Registers registers = Registers()
        cdef Callee callee
        registers.memory = allocate(len(self.image))
        memcpy(registers.memory.start, <const char*>self.image, len(self.image))
        registers.tables = <PyObject**>zeroed(1 + self.tables, sizeof(PyObject*))
        registers.tables[0] = <PyObject*>registers.memory
        registers.owned_states = [callee.new_state(registers.memory) for callee in self.callees]
        registers.states = <PyObject**>zeroed(len(self.callees), sizeof(PyObject*))
        for k, state in enumerate(registers.owned_states):
            registers.states[k] = <PyObject*>state
        return registers

    cdef int refuse(self, int site, Py_ssize_t index, Py_ssize_t size) except -1 with gil:
        self.fault(site, index, size)
        raise IndexError(index)

    cdef int run(self, Registers registers, Job* job) except -1 nogil:
        """Returns whether the job was stopped."""
        return interpret(
            self, registers, job, registers.memory.f32, registers.memory.f64, registers.memory.u32,
            registers.memory.u64, registers.memory.i64, registers.memory.u8,
        )


cdef int interpret(
    Machine machine, Registers registers, Job* job, float[::1] f32, double[::1] f64, uint32_t[::1] u32,
    uint64_t[::1] u64, int64_t[::1] i64, uint8_t[::1] flags,
) except -1 nogil:
    cdef const Instruction* start = <const Instruction*>&machine.code[0, 0]
    cdef const Instruction* i = start
    cdef PyObject* memory = registers.tables[0]
    cdef Py_ssize_t index, iterations = 0
    cdef int op
    while True:
        while i.code < OTHER:
            if i.code < FLOAT64:
                i = on_floats(i, FLOAT32, f32, flags, <Memory>memory)
            elif i.code < WORD32:
                i = on_floats(i, FLOAT64, f64, flags, <Memory>memory)
            elif i.code < WORD64:
                i = on_words(i, WORD32, u32, flags)
            else:
                i = on_words(i, WORD64, u64, flags)
        op = i.code - OTHER
        if op == AND:  # A caller's true may be any byte but 0.
            flags[i.out] = (flags[i.a] != 0) & (flags[i.b] != 0)
        elif op == OR:
            flags[i.out] = (flags[i.a] | flags[i.b]) != 0
        elif op == XOR:
            flags[i.out] = (flags[i.a] != 0) ^ (flags[i.b] != 0)
        elif op == COPY:
            copy(memory, i.out, memory, i.a, i.b)
        elif op == INDEX:  # Checks `a` against the size `b`, and counts it from the front.
            index = i64[i.a] + (i64[i.b] if i64[i.a] < 0 else 0)
            if not 0 <= index < i64[i.b]:
                machine.refuse(i.c, i64[i.a], i64[i.b])
            i64[i.out] = index
        elif op == LOAD:  # `e` bytes of the table `d`, from `a` and as many rows of `c` bytes as `b` says.
            copy(memory, i.out, registers.tables[i.d], i.a + i64[i.b] * i.c, i.e)
        elif op == STORE:
            copy(registers.tables[i.d], i.a + i64[i.b] * i.c, memory, i.out, i.e)
        elif op == CALL:
            (<Callee>machine.pointers[i.a]).run(memory, registers.states[i.a], job)
        elif op == JUMP:  # A jump goes on after the instruction `out`.
            i = start + i.out
        elif op == JUMP_UNLESS:
            i = i if flags[i.a] else start + i.out
        elif op == ENTER:  # A loop has the condition `a`, the counter `b` and the count `c`.
            i64[i.b] = 0
            i = i if flags[i.a] and i64[i.c] > 0 else start + i.out
        elif op == REPEAT:
            i64[i.b] += 1
            iterations += 1
            if iterations % ITERATIONS_PER_POLL == 0:
                poll_signals(job)
                if job.stopped or atomic_read(job.cancelled):
                    return True
            if flags[i.a] and i64[i.b] < i64[i.c]:
                i = start + i.out
        elif op == END:
            return job.stopped != 0
        i += 1
