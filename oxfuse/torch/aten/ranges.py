"""Evenly spaced numbers and windows. Each is computed in 64 bits, and rounded once."""

import math
from collections.abc import Callable

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import COMPLEX, COMPLEX128, FLOAT64, INT64, INTEGERS
from oxfuse.ops.array import Array
from oxfuse.torch.aten.special import bessel_i0
from oxfuse.torch.aten.table import Result, Scalar, converted, rule


@rule("arange.start_step", "arange.start", "range")
def arange(start: Scalar, end: Scalar, step: Scalar = 1, *, result: Result) -> Array:
    """`start + i * step`"""
    dtype = INT64 if result.dtype in INTEGERS else FLOAT64
    return converted(start, dtype) + ops.astype(ops.iota(result.shape[0]), dtype) * converted(step, dtype)


@rule("arange.default")
def count_to(end: Scalar, result: Result) -> Array:
    return ops.iota(result.shape[0])


@rule("linspace")
def linspace(start: Array, end: Array, count: Dim, result: Result) -> Array:
    """From the nearer end, so that both ends are exact. For integers, the ends are truncated first."""
    wide = COMPLEX128 if result.dtype in COMPLEX else FLOAT64
    first, last = (
        converted(converted(x, INT64) if result.dtype in INTEGERS else x, wide) for x in (start, end)
    )
    places, steps = converted(ops.iota(count), FLOAT64), converted(count - 1, FLOAT64)
    step = (last - first) / ops.maximum(steps, 1)
    return ops.where(
        (places * 2 < steps) | (places == 0), first + places * step, last - (steps - places) * step
    )


@rule("logspace")
def logspace(start: Array, end: Array, count: Dim, base: float, result: Result) -> Array:
    exponents = linspace(start, end, count, result._replace(dtype=ops.result_type(result.dtype, FLOAT64)))
    return converted(base, exponents.dtype) ** exponents


def _window(count: Dim, periodic: bool, shape: Callable[[Array], Array]) -> Array:
    """`shape` goes from -1 to 1. A window of one element is 1."""
    span = converted(count if periodic else count - 1, FLOAT64)
    return ops.where(ops.equal(count, 1), 1, shape((converted(ops.iota(count), FLOAT64) * 2 - span) / span))


@rule("hamming_window")
def hamming_window(count: Dim, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46) -> Array:
    return _window(count, periodic, lambda t: alpha + beta * ops.cos(t * math.pi))


@rule("hann_window")
def hann_window(count: Dim, periodic: bool = True) -> Array:
    return hamming_window(count, periodic, 0.5, 0.5)


@rule("blackman_window")
def blackman_window(count: Dim, periodic: bool = True) -> Array:
    return _window(
        count, periodic, lambda t: 0.42 + 0.5 * ops.cos(t * math.pi) + 0.08 * ops.cos(t * math.tau)
    )


@rule("bartlett_window")
def bartlett_window(count: Dim, periodic: bool = True) -> Array:
    return _window(count, periodic, lambda t: 1 - abs(t))


@rule("kaiser_window")
def kaiser_window(count: Dim, periodic: bool = True, beta: float = 12.0) -> Array:
    peak = bessel_i0(converted(beta, FLOAT64))
    return _window(count, periodic, lambda t: bessel_i0(ops.sqrt(1 - t * t) * beta) / peak)
