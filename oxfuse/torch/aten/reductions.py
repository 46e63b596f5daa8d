"""Reductions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL, UINT8
from oxfuse.ops import everyday, matrices
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes
from oxfuse.torch.aten.table import RULES, Result, computing_type, converted, rule, widened
from oxfuse.torch.aten.views import with_an_axis
from oxfuse.torch.overrides import around_autograd

Dims: TypeAlias = int | Sequence[int] | None


def axes_of(x: Array, dims: Dims) -> Dims:
    """To ATen an empty list means every axis, and a scalar has the axis 0."""
    return None if x.ndim == 0 or dims == [] else dims


def accumulated(x: Array, result: Result) -> Array:
    """An operand is converted to the result's type before anything else."""
    return widened(converted(x, result.dtype))


@rule("sum")
def total(x: Array, dims: Dims = None, keepdim: bool = False, *, result: Result) -> Array:
    return ops.sum(accumulated(x, result), axes_of(x, dims))


@rule("mean")
def mean(x: Array, dims: Dims = None, keepdim: bool = False, *, result: Result) -> Array:
    return ops.mean(accumulated(x, result), axes_of(x, dims))


@rule("any", "_is_any_true", native=True)
def any_true(x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
    return ops.any(converted(x, BOOL), dims if x.ndim else None)


@rule("all", "_is_all_true", native=True)
def all_true(x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
    return ops.all(converted(x, BOOL), dims if x.ndim else None)


@rule("linalg_vector_norm", "norm")
def vector_norm(
    x: Array, order: float | None, dims: Dims = None, keepdim: bool = False, *, result: Result
) -> Array:
    x = ops.astype(x, ops.result_type(x, computing_type(result.dtype)))
    return matrices.vector_norm(x, axis=axes_of(x, dims), ord=2 if order is None else order)


@rule("dist")
def distance(x: Array, other: Array, order: float, result: Result) -> Array:
    return vector_norm(x - other, order, result=result)


@rule("renorm")
def renorm(x: Array, order: float, axis: int, limit: float) -> Array:
    others = [i for i in range(x.ndim) if i != axis % x.ndim]
    norms = matrices.vector_norm(x, axis=others, ord=order, keepdims=True)
    return x * ops.where(norms > limit, limit / (norms + 1e-7), 1)


@around_autograd(torch.ops.aten.renorm.default)
def _renorm_on_the_cpu(kernel: Callable[..., Any], x: torch.Tensor, *rest: Any) -> Any:
    """PyTorch's derivative is in float64 there, and in float32 on a GPU."""
    return torch.renorm(x.cpu(), *rest).to(x.device) if x.is_cuda else kernel(x, *rest)


@around_autograd(torch.ops.aten.renorm_.default)
def _renorm_in_place(kernel: Callable[..., Any], x: torch.Tensor, *rest: Any) -> Any:
    return x.copy_(torch.renorm(x, *rest)) if x.is_cuda else kernel(x, *rest)


@rule("nansum")
def nansum(x: Array, dims: Dims, keepdim: bool, result: Result) -> Array:
    return everyday.nansum(accumulated(x, result), axes_of(x, dims))


@rule("prod")
def product(x: Array, dims: Dims = None, keepdim: bool = False, *, result: Result) -> Array:
    return ops.prod(accumulated(x, result), axes_of(x, dims))


@rule("trace")
def trace(x: Array) -> Array:
    return ops.sum(ops.diagonal(x))


@rule("count_nonzero", native=True)
def count_nonzero(x: Array, dims: Dims) -> Array:
    return ops.count_nonzero(x, axes_of(x, dims))


@rule("logsumexp")
def logsumexp(x: Array, dims: Dims, keepdim: bool, result: Result) -> Array:
    return ops.log_sum_exp(accumulated(x, result), axes_of(x, dims))


def _extremes(name: str, extreme: Callable[..., Array], place: Callable[..., Array]) -> None:
    @rule(f"a{name}", f"{name}.default")
    def value(x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
        for axis in normal_axes(axes_of(x, dims), x.ndim):
            ops.require(1, "is at most", x.shape[axis], lambda: f"no elements have no {name}imum")
        return extreme(x, axes_of(x, dims))

    @rule(f"arg{name}")
    def index(x: Array, axis: int | None, keepdim: bool) -> Array:
        return place(with_an_axis(converted(x, UINT8) if x.dtype == BOOL else x), axis)

    @rule(f"{name}.dim")
    def both(x: Array, axis: int, keepdim: bool) -> list[Array]:
        return [value(x, axis), index(x, axis, keepdim)]


_extremes("max", ops.max, ops.argmax)
_extremes("min", ops.min, ops.argmin)


@rule("aminmax", "_aminmax")
def aminmax(x: Array, dim: int | None = None, keepdim: bool = False) -> list[Array]:
    return [RULES[name].function(x, dim) for name in ("amin", "amax")]


def _spreads(name: str, spread: Callable[..., Array]) -> None:
    @rule(f"{name}.correction")
    def alone(x: Array, dims: Dims, correction: Any, keepdim: bool) -> Array:
        return spread(x, axes_of(x, dims), correction=1 if correction is None else correction)

    @rule(f"{name}_mean.correction")
    def with_mean(x: Array, dims: Dims, correction: Any, keepdim: bool) -> list[Array]:
        return [alone(x, dims, correction, keepdim), ops.mean(x, axes_of(x, dims))]


_spreads("var", ops.var)
_spreads("std", ops.std)
