"""Linear systems, inverses and least squares. PyTorch derives their gradients."""

from functools import partial
from typing import Any

import torch

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64, INEXACT, INT64, real_dtype
from oxfuse.ops import matrices
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.factors import packed_lu, raw_svd
from oxfuse.ops.matrices.operands import adjoint, in_double
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.factorizations import as_order, as_pivots, finite, first_zero, identity, reported
from oxfuse.torch.aten.table import Operator, rule
from oxfuse.torch.overrides import override


def _rows(b: Array, order: Array) -> Array:
    rank = max(b.ndim, order.ndim + 1)
    b, order = (ops.reshape(x, (*[1] * (rank - x.ndim), *x.shape)) for x in (b, order[..., None]))
    return ops.take_along_axis(b, order, -2)


def _substituted(packed: Array, order: Array, b: Array, left: bool = True, conjugated: bool = False) -> Array:
    """X with `A @ X == B`, or `X @ A == B` if not `left`, in float64. With `conjugated`, for A's adjoint."""
    if not left:
        return adjoint(_substituted(packed, order, adjoint(b), True, not conjugated))
    packed, b = in_double(packed), in_double(b)
    if not conjugated:
        return matrices.solve_triangular(
            packed, matrices.solve_triangular(packed, _rows(b, order), "N", True, True)
        )
    x = matrices.solve_triangular(packed, matrices.solve_triangular(packed, b, "C"), "C", True, True)
    return _rows(x, ops.argsort(order))


@rule("linalg_lu_solve")
def lu_solve(packed: Array, pivots: Array, b: Array, left: bool, adjoint: bool) -> Array:
    return _substituted(packed, as_order(pivots, packed.shape[-2]), b, left, adjoint)


def _is_vector(a: Array, b: Array) -> bool:
    return b.ndim == 1 or (b.ndim == a.ndim - 1 and [*map(int, b.shape)] == [*map(int, a.shape[:-1])])


@rule("_linalg_solve_ex")
def solve(a: Array, b: Array, left: bool, check_errors: bool) -> list[Array]:
    packed, order = packed_lu(in_double(a))
    x = _substituted(packed, order, b[..., None] if _is_vector(a, b) else b, left)
    return [x, packed, as_pivots(order, a.shape[-1]), reported(first_zero(packed), "solve_ex", check_errors)]


@rule("linalg_inv_ex")
def inverse(a: Array, check_errors: bool) -> list[Array]:
    packed, order = packed_lu(in_double(a))
    return [_substituted(packed, order, identity(a)), reported(first_zero(packed), "inv_ex", check_errors)]


@rule("linalg_solve_triangular")
def solve_triangular(a: Array, b: Array, upper: bool, left: bool, unitriangular: bool) -> Array:
    if left:
        return matrices.solve_triangular(a, b, "N", not upper, unitriangular)
    return matrices.solve_triangular(a, b.mT, "T", not upper, unitriangular).mT


@rule("triangular_solve")
def triangular_solve(b: Array, a: Array, upper: bool, transpose: bool, unit: bool) -> list[Array]:
    x = matrices.solve_triangular(a, b, "T" if transpose else "N", not upper, unit)
    return [x, ops.broadcast_to(a, (*x.shape[:-2], *a.shape[-2:]))]


@rule("cholesky_solve", "_cholesky_solve_helper")
def cholesky_solve(b: Array, factor: Array, upper: bool) -> Array:
    lower = adjoint(factor) if upper else factor
    return matrices.solve_triangular(lower, matrices.solve_triangular(lower, b, "N", True), "C", True)


@rule("cholesky_inverse")
def cholesky_inverse(factor: Array, upper: bool) -> Array:
    factor = checked(factor, first_zero(factor) == 0, "linalg.cholesky_inverse: a matrix is singular")
    inverted = matrices.solve_triangular(adjoint(factor) if upper else factor, identity(factor), "N", True)
    return adjoint(inverted) @ inverted


@rule("linalg_pinv.atol_rtol_tensor")
def pinv(a: Array, atol: Array | None, rtol: Array | None, hermitian: bool) -> Array:
    least = ops.asarray(0 if atol is None else atol, FLOAT64)[..., None]
    usual = ops.asarray(dims.maximum(*a.shape[-2:]), FLOAT64) * float(ops.finfo(real_dtype(a.dtype)).eps)
    fraction = ops.where(least > 0, 0, usual) if rtol is None else ops.astype(rtol, FLOAT64)[..., None]
    if hermitian:
        a = ops.where(ops.eye(a.shape[-1], dtype="bool"), ops.real(a), ops.tril(a) + adjoint(ops.tril(a)))
    u, values, v = raw_svd(in_double(finite(a, "pinv")))
    dropped = abs(values) <= ops.maximum(least, fraction * ops.max(abs(values), -1, keepdims=True))
    return v @ ops.where(dropped[..., None], 0, adjoint(u) / values[..., None])


@rule("linalg_lstsq")
def lstsq(a: Array, b: Array, rcond: float | None, driver: str | None) -> list[Array]:
    """Always by the SVD. The driver, which is "gelsy" on every device, only says which results are empty."""
    driver, nothing = (driver or "gelsy").lower(), ops.zeros((0,), real_dtype(a.dtype))
    require(driver in ("gels", "gelsy", "gelsd", "gelss"), f"lstsq has no driver {driver!r}")
    require(a.dtype == b.dtype and a.dtype in INEXACT, "lstsq takes floats of one type")
    require(a.ndim - b.ndim in (0, 1), "lstsq takes a right-hand side with as many axes, or one fewer")
    vector = _is_vector(a, b)
    x, residuals, rank, values = matrices.lstsq(finite(a, "lstsq"), b[..., None] if vector else b, rcond)
    rows, columns = map(int, a.shape[-2:])
    if driver == "gels":
        x = checked(x, rank == min(rows, columns), "linalg.lstsq: a matrix does not have full rank")
    if driver == "gelsy" or rows <= columns:
        residuals = nothing
    elif driver != "gels":
        kept = ops.measure(ops.astype(ops.all(rank == columns), INT64))
        residuals = ops.take(residuals, ops.iota(kept * residuals.shape[0]), axis=0)
    return [
        x[..., 0] if vector else x,
        residuals,
        ops.astype(nothing, INT64) if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else nothing,
    ]


def _rank_into(functional: Operator, *args: Any, out: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    """Under a dispatch mode, PyTorch's own form leaves `out` unwritten."""
    rank = functional(*args, **kwargs)
    return out.resize_(rank.shape).copy_(rank)


_rank = torch.ops.aten.linalg_matrix_rank
for _into, _functional in {
    _rank.out: _rank.default,
    _rank.out_tol_tensor: _rank.tol_tensor,
    _rank.atol_rtol_tensor_out: _rank.atol_rtol_tensor,
    _rank.atol_rtol_float_out: _rank.atol_rtol_float,
}.items():
    override(_into)(partial(_rank_into, _functional))
