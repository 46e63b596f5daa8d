"""Matrix products, determinants and inverses."""

from oxfuse import ops
from oxfuse.errors import ShapeRule
from oxfuse.graph.dims import show
from oxfuse.graph.dtypes import FLOAT64, FLOATS, WIDE_FLOATS
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.operators.lookup import rows
from oxfuse.onnx.operators.operands import check_shape, chosen, fixed_size, same_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array

_FEW_FEATURES = 16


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


@operator("com.microsoft.Inverse")
def inverse(x: Array) -> Array:
    from oxfuse.ops.matrices import inv  # Few models need that package.

    shared_dtype([x.value], FLOATS)
    return inv(x)


@operator("com.microsoft.CDist")
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    same_type(a, b)
    finish = chosen({"euclidean": ops.sqrt, "sqeuclidean": ops.asarray}, metric, "metric")
    features = a.shape[-1] if a.ndim == b.ndim == 2 and a.shape[1] == b.shape[1] else None
    if not (isinstance(features, int) and 0 < features <= _FEW_FEATURES) or a.dtype not in WIDE_FLOATS:
        return finish(ops.sum(ops.square(ops.expand_dims(a, 1) - b), -1))
    # A few features would not fill a vector, so the points of `b` do, and rule 4's lanes are written out.
    columns = ops.concat([b[None, :, k] for k in range(features)])
    lanes = [ops.astype(ops.square(a[:, k, None] - columns[k]), FLOAT64) for k in range(features)]
    for half in (8, 4, 2, 1):
        lanes = [x + lanes[i + half] if i + half < len(lanes) else x for i, x in enumerate(lanes[:half])]
    return finish(ops.astype(lanes[0], a.dtype))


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
