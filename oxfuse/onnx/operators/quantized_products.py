"""Matrix products of quantized operands."""

import numpy as np

from oxfuse import ops
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.integer_products import integer_matmul

BYTES = frozenset({np.dtype(np.int8), np.dtype(np.uint8)})


def check_bytes(codes: Array, zero: Array | None) -> None:
    shared_dtype([x.value for x in (codes, zero) if x is not None], BYTES)


def _by_row(setting: Array) -> Array:
    """A left operand's scales or zero points. A vector has one for each row."""
    return ops.expand_dims(setting, 1) if setting.ndim == 1 and setting.size != 1 else _by_column(setting)


def _by_column(setting: Array) -> Array:
    return ops.reshape(setting, ()) if setting.size == 1 else setting


@operator("MatMulInteger", since=10)
def matmul_integer(
    a: Array, b: Array, a_zero_point: Array | None = None, b_zero_point: Array | None = None
) -> Array:
    check_bytes(a, a_zero_point)
    check_bytes(b, b_zero_point)
    a_zero = None if a_zero_point is None else _by_row(a_zero_point)
    return integer_matmul(a, b, a_zero, None if b_zero_point is None else _by_column(b_zero_point))
