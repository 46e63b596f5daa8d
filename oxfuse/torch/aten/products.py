"""Matrix products."""

import torch

from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Scalar, converted, rule
from oxfuse.torch.overrides import override


@rule("mm.default", "bmm.default", "mv", "dot")
def matmul(a: Array, b: Array) -> Array:
    return a @ b


@rule("addmm.default", "baddbmm.default", "addmv")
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
