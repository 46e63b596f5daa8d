"""Angles, tolerances, and the treatment of NaN, element by element."""

import math
from typing import Any

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import TypeRule
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import COMPLEX, FLOAT64, FLOATS
from oxfuse.ops import Array, Operand


def where(condition: Operand, x1: Operand | None = None, x2: Operand | None = None, /) -> Any:
    """`x1` where the condition holds, and otherwise `x2`. Without the two, `nonzero(condition)`."""
    if x1 is None and x2 is None:
        return ops.nonzero(condition)
    if x1 is None or x2 is None:
        raise TypeRule("`where` takes both choices, or neither")
    return ops.where(condition, x1, x2)


def deg2rad(x: Operand, /) -> Array:
    """`x * (π / 180)`"""
    return ops.multiply(x, math.pi / 180)


def rad2deg(x: Operand, /) -> Array:
    """`x * (180 / π)`"""
    return ops.multiply(x, 180 / math.pi)


def exp2(x: Operand, /) -> Array:
    """`pow(2.0, x)`"""
    return ops.pow(2.0, x)


def sinc(x: Operand, /) -> Array:
    """`sin(π * x) / (π * x)` in float64, rounded once, and 1 at 0."""
    dtype = ops.result_type(x, 0.0)
    angle = ops.astype(x, ops.result_type(dtype, FLOAT64)) * math.pi
    safe = ops.where(angle == 0, 1, angle)
    return ops.astype(ops.where(angle == 0, 1, ops.sin(safe) / safe), dtype)


def logspace(
    start: Operand,
    stop: Operand,
    /,
    num: Dim = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeLike | None = None,
) -> Array:
    """`pow(base, linspace(start, stop, num))` in float64, rounded once."""
    powers = ops.pow(base, ops.linspace(start, stop, num, dtype=FLOAT64, endpoint=endpoint))
    return ops.astype(powers, ops.result_type(start, stop, 0.0) if dtype is None else dtype)


def fmax(x1: Operand, x2: Operand, /) -> Array:
    """`maximum`, which gives NaN only where both are."""
    a, b = ops.promote(x1, x2)
    return ops.where(ops.isnan(a), b, ops.where(ops.isnan(b), a, ops.maximum(a, b)))


def fmin(x1: Operand, x2: Operand, /) -> Array:
    """`minimum`, which gives NaN only where both are."""
    a, b = ops.promote(x1, x2)
    return ops.where(ops.isnan(a), b, ops.where(ops.isnan(b), a, ops.minimum(a, b)))


def nan_to_num(
    x: Operand, /, *, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Array:
    """Replace NaN by `nan`, and an infinity by the type's highest or lowest number unless one is given."""
    x = ops.asarray(x)
    if x.dtype in COMPLEX:
        parts = (
            nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (ops.real(x), ops.imag(x))
        )
        return ops.make_complex(*parts)
    if x.dtype not in FLOATS:
        return x
    limits, result = ops.finfo(x), x
    for found, new in (
        (ops.isnan(x), nan),
        (x == math.inf, limits.max if posinf is None else posinf),
        (x == -math.inf, limits.min if neginf is None else neginf),
    ):
        result = ops.where(found, ops.asarray(new, x.dtype), result)
    return result


@ops.widened
def isclose(
    x1: Operand, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """`abs(x1 - x2) <= atol + rtol * abs(x2)`. An infinity is close only to itself."""
    dtype = ops.result_type(x1, x2)
    a, b = (ops.asarray(x, dtype if dtype in FLOATS | COMPLEX else FLOAT64) for x in (x1, x2))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & ops.isfinite(b)) | ops.equal(a, b)
    return close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else close


def allclose(
    x1: Operand, x2: Operand, /, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere."""
    return ops.all(isclose(x1, x2, rtol, atol, equal_nan))


def array_equal(x1: Operand, x2: Operand, /, equal_nan: bool = False) -> Array:
    """Whether the shapes and all the elements are equal. Symbolic sizes are equal only to themselves."""
    a, b = ops.asarray(x1), ops.asarray(x2)
    if a.shape != b.shape:
        return ops.asarray(False)
    return ops.all(ops.equal(x1, x2) | (ops.isnan(a) & ops.isnan(b) & equal_nan))
