"""Finds the loop of each primitive that a fused program can hold."""

from libc.stdint cimport uint64_t

from .call cimport Block, Call
from .casts cimport find_bitcast, find_cast
from .copies cimport Copier, copy
from .elementwise cimport find_elementwise
from .folds cimport find_fold
from .platform cimport IEEE_MODE, get_float_mode, set_float_mode
from .spans cimport Span, each_element, each_row

from oxfuse._kernels.processor import instruction_sets


cdef extern from "loops/loops.h":
    ctypedef struct NamedLoop:
        const char* name
        Loop loop

    const NamedLoop portable_f32_loops[]
    const NamedLoop portable_f64_loops[]
    const NamedLoop avx2_f32_loops[]
    const NamedLoop avx2_f64_loops[]
    const NamedLoop avx512_f32_loops[]
    const NamedLoop avx512_f64_loops[]
    const NamedLoop neon_f32_loops[]
    const NamedLoop neon_f64_loops[]


cdef dict RESULTS = {
    "equal": "bool", "less": "bool", "less_equal": "bool", "argmax": "int64", "argmin": "int64"
}
cdef dict entries = {}


cdef Loop vector_loop(str isa, str name, int size) except? NULL:
    cdef const NamedLoop* named
    if size != 4 and size != 8:
        return NULL
    if isa == "avx512":
        named = &avx512_f32_loops[0] if size == 4 else &avx512_f64_loops[0]
    elif isa == "avx2":
        named = &avx2_f32_loops[0] if size == 4 else &avx2_f64_loops[0]
    elif isa == "neon":
        named = &neon_f32_loops[0] if size == 4 else &neon_f64_loops[0]
    else:
        named = &portable_f32_loops[0] if size == 4 else &portable_f64_loops[0]
    while named.name != NULL and named.name.decode("ascii") != name:
        named += 1
    return named.loop


cdef Found with_span(Loop loop, const Span* span) noexcept:
    if span == NULL:
        return Found(NULL, NULL)
    return Found(loop, span)


cdef class Entry:
    """A loop that has been looked up. It stays for good, since programs point at its detail."""

    cdef Found found
    cdef Copier copier

    cdef Found search(self, str isa, str op, object operand, object result) except *:
        cdef int size = operand.itemsize
        cdef const Span* span
        cdef Loop loop
        if op == "cast":
            loop = vector_loop(isa, f"{operand.name}_to_{result.name}", 4)
            if loop != NULL:
                return Found(loop, NULL)
            return with_span(each_element, find_cast(operand, result))
        if op == "bitcast":
            return with_span(each_element, find_bitcast(operand, result))
        if result.name != RESULTS.get(op, operand.name) or op in ("move", "transpose"):
            return Found(NULL, NULL)
        if op == "copy":
            self.copier = Copier(size, vector_loop(isa, "move", size), vector_loop(isa, "transpose", size))
            return Found(copy, &self.copier)
        loop = vector_loop(isa, op if operand.kind == "f" or op == "where" else f"integer_{op}", size)
        if loop != NULL:
            return Found(loop, NULL)
        span = find_fold(op, operand)
        if span != NULL:
            return Found(each_row, span)
        return with_span(each_element, find_elementwise(isa, op, operand))


cdef Found find_loop(str isa, str op, object operand, object result) except *:
    key = isa, op, operand, result
    cdef Entry entry = entries.get(key)
    if entry is None:
        if isa not in instruction_sets():
            raise ValueError(f"{isa!r} is not an instruction set of this processor")
        entry = Entry()
        entry.found = entry.search(isa, op, operand, result)
        if entry.found.loop == NULL:
            raise ValueError(f"no loop computes {op!r} from {operand} to {result}")
        entry = entries.setdefault(key, entry)
    return entry.found


def has_loop(str op, operand, result):
    """Whether `op` has a loop whose last operand and result have these dtypes."""
    try:
        find_loop("portable", op, operand, result)
    except ValueError:
        return False
    return True


cdef Block block_of(object array) except *:
    row, step = array.strides
    return Block(<char*><size_t>array.ctypes.data, row, step)


def apply_loop(str isa, str op, operands, out):
    """Run one loop on matrices, for tests and benchmarks. They must be laid out as loops.pxd demands."""
    cdef Found found = find_loop(isa, op, operands[len(operands) - 1].dtype, out.dtype)
    cdef Call call
    cdef uint64_t mode
    if len(operands) > 3:
        raise ValueError(f"a loop takes at most 3 operands, not {len(operands)}")
    call.rows, call.cols = operands[0].shape
    call.result, call.detail = block_of(out), found.detail
    for k, operand in enumerate(operands):
        call.operands[k] = block_of(operand)
    with nogil:
        mode = get_float_mode()
        set_float_mode(IEEE_MODE)
        found.loop(&call)
        set_float_mode(mode)
