"""Products of 8-bit integers."""

from oxfuse.graph.dtypes import INT32
from oxfuse.ops.array import Array
from oxfuse.ops.linalg import matmul
from oxfuse.ops.promotion import astype


def integer_matmul(a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None) -> Array:
    """`(a - a_zero) @ (b - b_zero)` in int32, which wraps. A zero point broadcasts against its operand."""
    return matmul(_centred(a, a_zero), _centred(b, b_zero))


def _centred(x: Array, zero: Array | None) -> Array:
    return astype(x, INT32) if zero is None else astype(x, INT32) - astype(zero, INT32)
