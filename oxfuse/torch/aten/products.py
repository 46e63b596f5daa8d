"""Matrix products."""

import math
from collections.abc import Sequence
from functools import reduce
from string import ascii_letters

import torch

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, INT32
from oxfuse.ops import matrices
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes
from oxfuse.ops.integer_matmul import integer_matmul
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.images import Ints
from oxfuse.torch.aten.table import Result, Scalar, computing_type, converted, rule
from oxfuse.torch.overrides import override


@rule("mm.default", "bmm.default", "mv", "dot", one_type=True)
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@rule("addmm.default", "baddbmm.default", "addmv", one_type=True)
def gemm(c: Array, a: Array, b: Array, beta: Scalar, alpha: Scalar) -> Array:
    """With a `beta` of 0, not even a NaN in `c` counts."""
    y = a @ b if alpha == 1 else converted(alpha, a.dtype) * (a @ b)
    return y if beta == 0 else y + (c if beta == 1 else converted(beta, c.dtype) * c)


@override(torch.ops.aten.linear.default)
def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """PyTorch lets the strides of `x` decide whether a narrow float is rounded before the bias is added."""
    if bias is None or x.ndim == 0 or weight.ndim != 2 or bias.ndim != 1:
        y = torch.matmul(x, weight.t())
        return y if bias is None else y + bias
    rows = x.flatten(0, -2) if x.ndim > 1 else x[None]
    return torch.addmm(bias, rows, weight.t()).view(*x.shape[:-1], weight.shape[0])


@rule("addbmm")
def gemm_over_batch(c: Array, a: Array, b: Array, beta: Scalar, alpha: Scalar) -> Array:
    """One product, whose terms go through the batch in order."""
    return gemm(c, ops.merge_axes(ops.swapaxes(a, 0, 1), 1, 2), ops.merge_axes(b, 0, 2), beta, alpha)


@rule("addr")
def add_outer(c: Array, a: Array, b: Array, beta: Scalar, alpha: Scalar, result: Result) -> Array:
    dtype = INT32 if result.dtype == BOOL else computing_type(result.dtype)
    c, a, b = (converted(x, dtype) for x in (c, a, b))
    return gemm(c, a[:, None], b[None], beta, alpha)


@rule("vdot")
def vdot(a: Array, b: Array) -> Array:
    return ops.conj(a) @ b


@rule("mm.dtype", "bmm.dtype")
def matmul_to(a: Array, b: Array, dtype: object) -> Array:
    return a @ b


@rule("addmm.dtype", "baddbmm.dtype")
def gemm_to(c: Array, a: Array, b: Array, dtype: object, beta: Scalar, alpha: Scalar) -> Array:
    return gemm(c, a, b, beta, alpha)


@rule("_int_mm")
def matmul_of_bytes(a: Array, b: Array) -> Array:
    return integer_matmul(a, b)


@rule("linalg_cross")
def cross(a: Array, b: Array, dim: int) -> Array:
    return matrices.cross(a, b, axis=dim)


@rule("_trilinear")
def trilinear(
    a: Array, b: Array, c: Array, a_lacks: Ints, b_lacks: Ints, c_lacks: Ints, summed: Ints, unroll: int
) -> Array:
    rank = a.ndim + len(a_lacks)
    *terms, kept = (
        "".join(ascii_letters[axis] for axis in range(rank) if axis not in normal_axes(lacks, rank))
        for lacks in (a_lacks, b_lacks, c_lacks, summed)
    )
    return ops.einsum(f"{','.join(terms)}->{kept}", a, b, c)


@override(torch.ops.aten.tensordot.default)
def tensordot(a: torch.Tensor, b: torch.Tensor, a_axes: Ints, b_axes: Ints) -> torch.Tensor:
    """Where all axes are summed, PyTorch lets strides choose between a product and a sum."""
    require(len(a_axes) == len(b_axes), "both lists of axes must have the same length")
    for i, j in zip(a_axes, b_axes):
        if a.shape[i] != b.shape[j] and 1 in (a.shape[i], b.shape[j]):
            a, b = a.sum(i, keepdim=True, dtype=a.dtype), b.sum(j, keepdim=True, dtype=b.dtype)
        require(a.shape[i] == b.shape[j], f"the axes {i} and {j} that are summed differ in size")
    count = len(a_axes)
    a, b = a.movedim(a_axes, [*range(-count, 0)]), b.movedim(b_axes, [*range(count)])
    rows, terms, columns = a.shape[: a.ndim - count], math.prod(b.shape[:count]), b.shape[count:]
    return (a.reshape(math.prod(rows), terms) @ b.reshape(terms, math.prod(columns))).view((*rows, *columns))


@override(torch.ops.aten.linalg_multi_dot.default)
def multi_dot(operands: Sequence[torch.Tensor]) -> torch.Tensor:
    """From the left, where PyTorch lets sizes choose the order."""
    ranks = [x.ndim for x in operands]
    valid = len(ranks) > 1 and set(ranks[1:-1]) <= {2} and set(ranks) <= {1, 2}
    require(valid, "multi_dot takes two or more matrices, of which the first and the last may be vectors")
    return reduce(torch.matmul, operands)


@override(torch.ops.aten.chain_matmul.default)
def chain_matmul(operands: Sequence[torch.Tensor]) -> torch.Tensor:
    return operands[0].clone() if len(operands) == 1 else multi_dot(operands)
