"""Linear systems, inverses and least squares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64, DType, real_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.factors import raw_svd
from oxfuse.ops.matrices.operands import (
    adjoint,
    as_matrices,
    as_square,
    factorize,
    in_double,
    inexact_type,
    rounded,
    squared_magnitude,
    with_rule,
    with_shape,
)
from oxfuse.ops.promotion import Operand, in_floats


class LstsqResult(NamedTuple):
    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


def _sides(a: Array, b: Array) -> Array:
    """The right-hand sides as columns. Only an array with one axis is a vector."""

    def problem() -> str:
        return f"the right-hand side {dims.show(b.shape)} does not fit the matrix {dims.show(a.shape)}"

    ops.require(1, "is at most", b.ndim, problem)
    sides = b[:, None] if b.ndim == 1 else b
    ops.require(sides.shape[-2], "equals", a.shape[-2], problem)
    return with_shape(sides, (*sides.shape[:-2], a.shape[-2], sides.shape[-1]))


def _in_one_batch(*matrices: Array) -> list[Array]:
    batch = ops.broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [ops.broadcast_to(x, (*batch, *x.shape[-2:])) for x in matrices]


def _solved(op: str, x1: Operand, x2: Operand, **attributes: bool) -> Array:
    (a, b), dtype = in_floats(x1, x2)
    a = as_square(a)
    sides = _sides(a, b)
    if a.ndim == 2 < sides.ndim:  # Columns do not affect each other, so one factorization serves all.
        rows = ops.moveaxis(sides, -2, 0)
        (x,) = factorize(op, a, ops.reshape(rows, (a.shape[0], dims.product(rows.shape[1:]))), **attributes)
        x = ops.moveaxis(ops.reshape(x, rows.shape), 0, -2)
    else:
        (x,) = factorize(op, *_in_one_batch(a, sides), **attributes)
    return rounded(x[..., 0] if b.ndim == 1 else x, dtype)


def solve(x1: Operand, x2: Operand, /) -> Array:
    """X with `x1 @ X == x2`, by LU with partial pivoting. A zero pivot gives infinities or NaNs."""
    return _solved("solve", x1, x2)


def solve_triangular(
    x1: Operand, x2: Operand, /, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """As SciPy's, from one triangle. `trans` is 1 or "T" for the transpose, 2 or "C" for the adjoint."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise InvalidAttribute(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a = as_square(x1)
    if trans not in (0, "N"):
        a, lower = adjoint(a) if trans in (2, "C") else a.mT, not lower
    return _solved("solve_triangular", a, x2, lower=bool(lower), unit=bool(unit_diagonal))


def inv(x: Operand, /) -> Array:
    """`solve` for the identity."""
    a = as_square(x)
    return solve(a, ops.eye(a.shape[-1], dtype=a.dtype))


def tensorsolve(a: Operand, b: Operand, /, axes: Sequence[int] | None = None) -> Array:
    """As NumPy's: X with `tensordot(a, X, X.ndim) == b`, once `axes` have been moved to the end of `a`."""
    a, b = ops.asarray(a), ops.asarray(b)
    a = a if axes is None else ops.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    return ops.reshape(solve(ops.reshape(a, (b.size, dims.product(shape))), ops.reshape(b, b.size)), shape)


def tensorinv(a: Operand, /, ind: int = 2) -> Array:
    """As NumPy's: the inverse under `tensordot` over `ind` axes."""
    a = ops.asarray(a)
    if ind <= 0:
        raise InvalidAttribute(f"ind must be positive, not {ind}")
    first, rest = a.shape[:ind], a.shape[ind:]
    return ops.reshape(inv(ops.reshape(a, (dims.product(first), dims.product(rest)))), (*rest, *first))


def _tolerance(a: Array, dtype: DType, **given: Any) -> Array:
    """The fraction of the largest singular value at which the others count as zero, as matrices 1 by 1."""
    if len(chosen := [x for x in given.values() if x is not None]) > 1:
        raise InvalidAttribute(f"{' and '.join(given)} cannot both be given")
    if chosen:
        return ops.asarray(chosen[0], FLOAT64)[..., None, None]
    epsilon = 2.0**-52 if real_dtype(dtype) == FLOAT64 else 2.0**-23  # Narrow types count as float32.
    return ops.full((1, 1), dims.maximum(*a.shape[-2:]), FLOAT64) * epsilon


def _significant(values: Array, tolerance: Array) -> Array:
    return abs(values) > tolerance[..., 0] * ops.max(abs(values), -1, keepdims=True)


def _over_singular_values(x: Array, values: Array, tolerance: Array) -> Array:
    """Rows divided by the significant ones. The other rows are zero."""
    kept = _significant(values, tolerance)[..., None]
    return ops.where(kept, x / values[..., None], 0)


def pseudoinverse(a: Array, tolerance: Array) -> Array:
    """For double precision, and a tolerance for each matrix."""
    u, values, v = raw_svd(a)
    return with_rule("pinv", v @ _over_singular_values(adjoint(u), values, tolerance), a, tolerance)


def pinv(
    x: Operand, /, rcond: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> Array:
    """Singular values up to `rtol` times the largest count as zero. By default it is `max(m, n) * eps`.

    `rcond` is another name for it. `hermitian` is only a hint, and changes nothing.
    """
    a, dtype = in_double(as_matrices(x)), inexact_type(x)
    a, tolerance = _in_one_batch(a, _tolerance(a, dtype, rcond=rcond, rtol=rtol))
    return rounded(pseudoinverse(a, tolerance), dtype)


def matrix_rank(
    x: Operand, /, tol: Operand | None = None, hermitian: bool = False, *, rtol: Operand | None = None
) -> Array:
    """The number of singular values above `tol`, or else of those that `pinv` keeps."""
    a = in_double(x)
    a = a if a.ndim > 1 else ops.reshape(a, (a.size, 1))
    tolerance, values = _tolerance(a, inexact_type(x), tol=tol, rtol=rtol), raw_svd(a, vectors=False)[1]
    return ops.sum(_significant(values, tolerance) if tol is None else abs(values) > tolerance[..., 0], -1)


def lstsq(x1: Operand, x2: Operand, /, rcond: Operand | None = None) -> LstsqResult:
    """The shortest X that minimizes `norm(x1 @ X - x2)`, with the rank that `pinv` finds.

    `residuals` has the sum of squares for each right-hand side, whatever the rank is.
    """
    (a, b), dtype = in_floats(x1, x2)
    a, b = in_double(as_matrices(a)), in_double(b)
    # LAPACK reads a negative tolerance as the precision, and old code passes -1.
    tolerance = _tolerance(a, dtype, rcond=None if isinstance(rcond, int | float) and rcond < 0 else rcond)
    a, sides, tolerance = _in_one_batch(a, _sides(a, b), tolerance)
    u, values, v = raw_svd(a)
    x = v @ _over_singular_values(adjoint(u) @ sides, values, tolerance)
    x = with_rule("lstsq", x, a, sides, tolerance)
    return LstsqResult(
        rounded(x[..., 0] if b.ndim == 1 else x, dtype),
        rounded(ops.sum(squared_magnitude(sides - a @ x), -2), dtype),
        ops.sum(_significant(values, tolerance), -1),
        rounded(ops.sort(abs(values), descending=True), dtype),
    )
