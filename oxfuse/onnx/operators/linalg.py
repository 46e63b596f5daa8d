"""Matrix products."""

from oxfuse import ops
from oxfuse.errors import ShapeRule
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT64, FLOATS
from oxfuse.onnx.operators.operands import same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array


@operator("MatMul")
def matmul(a: Array, b: Array) -> Array:
    same_type(a, b)
    return a @ b


def _scaled(factor: float, x: Array) -> Array:
    if factor == 1:
        return x
    return factor * x if x.dtype in FLOATS else ops.astype(factor * ops.astype(x, FLOAT64), x.dtype)


@operator("Gemm")
@ops.widened
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    same_type(a, b, c)
    if (a.ndim, b.ndim) != (2, 2):
        raise ShapeRule(f"operands must be matrices: {show(a.shape)} x {show(b.shape)}")
    product = _scaled(alpha, (a.mT if transA else a) @ (b.mT if transB else b))
    return product if c is None else product + _scaled(beta, c)
