# The loops of fused programs. The thread must be in the IEEE mode, and `rows` is at least 1.
#
# Elementwise: the result's step is its item size; an operand's is its item size or 0. Any `row`
#   goes. The result may be exactly an operand of the same item size, step and row. `cols` >= 1.
# "copy": the same, but both steps are free (also negative), and nothing overlaps.
# Reductions: the operand's step is its item size. Each row gives the element at `result.row`
#   times its number. `cols` may be 0, or longer than a run.
# Scans: along each row, both steps being the item size. The result may be exactly the operand.

from .call cimport Loop

ctypedef struct Found:
    Loop loop
    const void* detail

# `operand` is the dtype of the last operand and `result` that of the result.
cdef Found find_loop(str isa, str op, object operand, object result) except *
