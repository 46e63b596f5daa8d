"""Comparisons, logic and selection, which PyTorch computes exactly."""

import math
from collections.abc import Callable

import torch

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Result, common_type, converted, decomposition, rule


def _in_common_type(function: Callable[[Array, Array], Array], name: str) -> None:
    @rule(name, native=True)
    def applied(x: Array, other: Array) -> Array:
        dtype = common_type(x, other)
        return function(converted(x, dtype), converted(other, dtype))


for _name, _function in {
    "eq": ops.equal,
    "ne": ops.not_equal,
    "lt": ops.less,
    "le": ops.less_equal,
    "gt": ops.greater,
    "ge": ops.greater_equal,
    **{
        f"{kind}_{name}": getattr(ops, f"{kind}_{name}")
        for kind in ("bitwise", "logical")
        for name in ("and", "or", "xor")
    },
}.items():
    _in_common_type(_function, _name)


def _test(function: Callable[[Array], Array], name: str) -> None:
    @rule(name, native=True)
    def applied(x: Array) -> Array:
        return function(x)


_test(ops.isnan, "isnan")
_test(ops.isinf, "isinf")
_test(lambda x: ops.equal(x, math.inf), "isposinf")
_test(lambda x: ops.equal(x, -math.inf), "isneginf")
_test(ops.bitwise_invert, "bitwise_not")
_test(lambda x: ~ops.astype(x, BOOL), "logical_not")


@rule("where.self", native=True)
def where(condition: Array, x: Array, other: Array, result: Result) -> Array:
    return ops.where(converted(condition, BOOL), converted(x, result.dtype), converted(other, result.dtype))


@rule("masked_fill", native=True)
def masked_fill(x: Array, mask: Array, value: Array) -> Array:
    return ops.where(mask, converted(value, x.dtype), x)


@rule("signbit")
def signbit(x: Array) -> Array:
    """Not native, since the sign of a NaN depends on the processor."""
    return ops.signbit(x)


@decomposition("allclose")
def allclose(x: torch.Tensor, other: torch.Tensor, *args: float, **kwargs: float) -> bool:
    return bool(torch.isclose(x, other, *args, **kwargs).all())
