"""Matrix products and determinants."""

from oxfuse import ops
from oxfuse.errors import ShapeRule
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT64, FLOATS
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.operands import check_shape, chosen, fixed_size, same_type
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
    opset: int,
) -> Array:
    same_type(a, b, c)
    if b.ndim != 2 or (a.ndim != 2 and opset < 29):
        raise ShapeRule(f"operands must be matrices: {show(a.shape)} x {show(b.shape)}")
    product = _scaled(alpha, (a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b))
    if c is None:
        return product
    ops.broadcast_to(c, product.shape)  # Refuses a C that would enlarge the result.
    # With beta = 0 the operator ignores C, even if that is infinite.
    return product + _scaled(beta, c) if beta else product


@operator("Einsum", since=12)
def einsum(first: Array, *others: Array, equation: str) -> Array:
    same_type(first, *others)
    return ops.einsum(equation, first, *others)


@operator("Det", since=11)
def det(x: Array) -> Array:
    shared_dtype([x.value], FLOATS)
    problem = f"a determinant needs square matrices, not {show(x.shape)}"
    ops.require(2, "is at most", x.ndim, lambda: problem)
    ops.require(x.shape[-2], "equals", x.shape[-1], lambda: problem)
    return ops.determinant(x, fixed_size(x.shape[-1], "the order of a determinant"))


@operator("com.microsoft.CDist")
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    same_type(a, b)
    finish = chosen({"euclidean": ops.sqrt, "sqeuclidean": ops.asarray}, metric, "metric")
    difference = ops.expand_dims(a, 1) - b
    return finish(ops.sum(difference * difference, -1))


@operator("GroupedMatMul", since=29)
@ops.widened
def grouped_matmul(
    input: Array, weights: Array, group_indices: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    """Multiplies by every group and then chooses, since choosing first would copy a matrix for each token."""
    same_type(input, weights, bias)
    check_shape(input, "input", [None, None])
    check_shape(weights, "weights", [None] * 3)
    check_shape(group_indices, "group_indices", (input.shape[0], None))
    products = input @ (weights.mT if transB else weights)
    groups, tokens, width = products.shape
    if bias is not None:
        check_shape(bias, "bias", (groups, width))
        products = products + bias[:, None]
    return products[rows(ops.iota(groups), group_indices), ops.iota(tokens)[:, None]]
