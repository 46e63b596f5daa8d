"""Matrix products (rule 2)."""

from oxfuse.errors import ShapeRule
from oxfuse.ops.array import Array
from oxfuse.ops.promotion import Operand, promote, widened
from oxfuse.ops.recording import emit
from oxfuse.ops.shapes import expand_dims, squeeze


@widened
def matmul(x1: Operand, x2: Operand, /) -> Array:
    """Batch axes broadcast. A vector is a row on the left and a column on the right."""
    a, b = promote(x1, x2)
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeRule("a scalar cannot be an operand of a matrix product")
    product = emit("matmul", expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b)
    added = [-2] * (a.ndim == 1) + [-1] * (b.ndim == 1)
    return squeeze(product, added) if added else product
