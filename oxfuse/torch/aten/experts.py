"""The grouped products of a mixture of experts. `ends` says where each group ends on the ragged axis."""

from collections.abc import Sequence

import torch
from torch import Tensor

from oxfuse import ops
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.table import Result, decomposition, rule

# PyTorch can tell the result of its own operator only for bfloat16.
_library = torch.library.Library("oxfuse", "FRAGMENT")
_library.define("grouped_mm(Tensor a, Tensor b, Tensor ends) -> Tensor")


def _result(a: Tensor, b: Tensor, ends: Tensor) -> Tensor:
    return a.new_empty((*(ends.shape if b.ndim == 2 else ()), a.shape[0], b.shape[-1]))


torch.library.register_fake("oxfuse::grouped_mm", _result, lib=_library)


# While it is being compiled, transformers calls an operator of its own for any other type.
@rule("oxfuse.grouped_mm", "transformers.grouped_mm_fallback", widens=False)
def grouped_mm(a: Array, b: Array, ends: Array, result: Result) -> Array:
    """The rows of `a` are ragged, or the terms if `b` is one matrix. Rows after the last group give zeros."""
    ends, by_rows = ops.astype(ends, "int64"), b.ndim == 3
    sizes = ops.diff(ops.pad(ends, (1, 0)))
    valid = (sizes >= 0) & (ends <= a.shape[0 if by_rows else 1])
    (used,) = ops.nonzero(checked(sizes, valid, "the offsets of groups must ascend within the operand"))

    def multiply(carried: list[Array], step: list[Array]) -> tuple[list[Array], list[Array]]:
        (group,) = step
        size = ops.take(sizes, group)
        part = ops.iota(ops.measure(size)) + (ops.take(ends, group) - size)
        if by_rows:
            return [ops.scatter(carried[0], part, ops.take(a, part, 0) @ ops.take(b, group, 0))], []
        return [ops.scatter(carried[0], group, ops.take(a, part, 1) @ ops.take(b, part, 0))], []

    return ops.scan(multiply, [ops.zeros(result.shape, a.dtype)], [used])[0][0]


@rule("transformers.grouped_mm_fallback_backward", widens=False)
def grouped_mm_backward(a: Array, b: Array, ends: Array, g: Array, result: Sequence[Result]) -> list[Array]:
    return [
        grouped_mm(g, ops.swapaxes(b, 1, 2), ends, result[0]),
        grouped_mm(ops.swapaxes(a, 0, 1), g, ends, result[1]),
    ]


@decomposition("_grouped_mm")
def _by_form(
    a: Tensor, b: Tensor, ends: Tensor | None = None, bias: None = None, dtype: object = None
) -> Tensor:
    require(bias is None and dtype in (None, a.dtype), "grouped_mm takes no bias, and no other type")
    require(a.dtype == b.dtype and {a.ndim, b.ndim} <= {2, 3}, "grouped_mm takes matrices of one type")
    require((ends is None) == (a.ndim == b.ndim == 3), "offsets go with a matrix, and only with one")
    if ends is None:
        return a @ b
    groups = {x.shape[0] for x in (a, b) if x.ndim == 3}
    require(ends.ndim == 1 and groups <= {ends.shape[0]}, "there must be an offset for each group")
    if a.ndim == 3:
        return torch.ops.oxfuse.grouped_mm(b.mT, a.mT, ends).mT.contiguous()
    return torch.ops.oxfuse.grouped_mm(a, b, ends)
