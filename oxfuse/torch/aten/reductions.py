"""Reductions."""

from collections.abc import Sequence
from typing import TypeAlias

from oxfuse import ops
from oxfuse.graph.dtypes import BOOL
from oxfuse.ops import matrices
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Result, computing_type, converted, rule, widened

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


@rule("any", native=True)
def any_true(x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
    return ops.any(converted(x, BOOL), dims if x.ndim else None)


@rule("all", native=True)
def all_true(x: Array, dims: Dims = None, keepdim: bool = False) -> Array:
    return ops.all(converted(x, BOOL), dims if x.ndim else None)


@rule("linalg_vector_norm")
def vector_norm(x: Array, order: float, dims: Dims, keepdim: bool, result: Result) -> Array:
    x = ops.astype(x, ops.result_type(x, computing_type(result.dtype)))
    return matrices.vector_norm(x, axis=axes_of(x, dims), ord=order)
