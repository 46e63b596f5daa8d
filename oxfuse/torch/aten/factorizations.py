"""Factorizations and spectra, with the order and signs of `ox.linalg`. PyTorch derives their gradients."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64, INEXACT
from oxfuse.ops import matrices
from oxfuse.ops.array import Array
from oxfuse.ops.control import loop
from oxfuse.ops.matrices import factors
from oxfuse.ops.matrices.determinants import signed_product
from oxfuse.ops.matrices.operands import adjoint, first_columns, in_double, ldexp, main_diagonal, rough_log2
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.table import rule
from oxfuse.torch.overrides import around_autograd


@rule("_linalg_check_errors", native=True)
def check_errors(info: Array, name: str, is_matrix: bool = True) -> Array:
    problem = "is not positive-definite" if "cholesky" in name else "is singular"
    return checked(info, info == 0, f"linalg.{name.rpartition('.')[2]}: a matrix {problem}")


def reported(info: Array, name: str, check: bool) -> Array:
    return check_errors(info, name) if check else info


def identity(a: Array) -> Array:
    return ops.broadcast_to(ops.eye(*a.shape[-2:], dtype=a.dtype), a.shape)


def _first_bad_minor(a: Array, failed: Array) -> Array:
    """The order of the first leading minor that is not positive definite, or 0. It is found by bisection."""
    i = ops.iota(a.shape[-1])

    def halve(_: Array, ends: list[Array]) -> tuple[Array, list[Array], list[Array]]:
        good, bad = ends
        middle = (good + bad) // 2
        minor = ops.where(ops.maximum(i[:, None], i) < middle[..., None, None], a, identity(a))
        fails = ops.any(ops.isnan(matrices.cholesky(minor)), (-2, -1))
        good, bad = ops.where(fails, good, middle), ops.where(fails, middle, bad)
        return ops.any(bad - good > 1), [good, bad], []

    order = ops.where(failed, ops.asarray(a.shape[-1]), 0)
    return loop(halve, ops.asarray(64), ops.any(failed), [ops.zeros_like(order), order])[0][1]


@rule("linalg_cholesky_ex")
def cholesky_with_info(a: Array, upper: bool, check_errors: bool) -> list[Array]:
    """A factor that fails is all NaN."""
    factor = matrices.cholesky(a, upper=upper)
    info = _first_bad_minor(a.mT if upper else a, ops.any(ops.isnan(factor), (-2, -1)))
    return [factor, reported(info, "cholesky_ex", check_errors)]


@rule("cholesky")
def cholesky(a: Array, upper: bool) -> Array:
    factor = matrices.cholesky(a, upper=upper)
    return checked(factor, ~ops.isnan(factor), "linalg.cholesky: a matrix is not positive-definite")


def as_pivots(order: Array, count: dims.Dim) -> Array:
    """LAPACK's swaps, counted from 1, for an order of rows. A row that an earlier swap moved is followed."""
    step = ops.iota(count)

    def follow(_: Array, rows: list[Array]) -> tuple[Array, list[Array], list[Array]]:
        moved = ops.where(rows[0] < step, ops.take_along_axis(order, rows[0]), rows[0])
        return ops.any(moved < step), [moved], []

    first = first_columns(order, count)
    return loop(follow, ops.asarray(count), ops.any(first < step), [first])[0][0] + 1


def as_order(pivots: Array, rows: dims.Dim) -> Array:
    """For each row of the factors, the row that it came from."""
    place, valid = ops.iota(rows), (pivots >= 1) & (pivots <= rows)
    pivots = ops.astype(checked(pivots, valid, "a pivot lies outside the matrix"), "int64") - 1

    def swap(orders: list[Array], step: list[Array]) -> tuple[list[Array], list[Array]]:
        k, other = step[0], step[1][..., None]
        source = ops.where(place == k, other, ops.where(place == other, k, place))
        return [ops.take_along_axis(orders[0], source)], []

    unmoved = ops.broadcast_to(place, (*pivots.shape[:-1], rows))
    return ops.scan(swap, [unmoved], [ops.iota(pivots.shape[-1]), ops.moveaxis(pivots, -1, 0)])[0][0]


def first_zero(packed: Array) -> Array:
    """LAPACK's `info`: the first zero on the diagonal, counted from 1, or else 0."""
    zeros = main_diagonal(packed) == 0
    return ops.where(
        ops.any(zeros, -1), ops.min(ops.where(zeros, ops.iota(zeros.shape[-1]) + 1, 2**31 - 1), -1), 0
    )


def _require_pivoting(pivot: bool) -> None:
    require(pivot, "oxfuse has no LU factorization without pivoting")


@rule("linalg_lu_factor_ex")
def lu_factor(a: Array, pivot: bool, check_errors: bool) -> list[Array]:
    _require_pivoting(pivot)
    packed, order = factors.packed_lu(in_double(a))
    info = reported(first_zero(packed), "lu_factor_ex", check_errors)
    return [packed, as_pivots(order, dims.minimum(*a.shape[-2:])), info]


@rule("linalg_lu")
def lu(a: Array, pivot: bool) -> Sequence[Array]:
    _require_pivoting(pivot)
    return matrices.lu(a)


@rule("lu_unpack")
def lu_unpack(packed: Array, pivots: Array, with_factors: bool, with_pivots: bool) -> list[Array]:
    rows, nothing = packed.shape[-2], ops.zeros((0,))
    permutation = as_order(pivots, rows)[..., None, :] == ops.iota(rows)[:, None] if with_pivots else nothing
    return [permutation, *(factors.unpacked(packed) if with_factors else [nothing] * 2)]


@rule("_linalg_det")
def det(a: Array) -> list[Array]:
    packed, order = factors.packed_lu(in_double(a))
    return [signed_product(main_diagonal(packed), order), packed, as_pivots(order, a.shape[-1])]


@rule("_linalg_slogdet")
def slogdet(a: Array) -> list[Array]:
    return [*matrices.slogdet(a), *det(a)[1:]]


@around_autograd(torch.ops.aten._linalg_det.default, torch.ops.aten._linalg_slogdet.default)
def _by_columns(kernel: Callable[..., Any], a: torch.Tensor) -> Any:
    """For a matrix that lies by rows, PyTorch's derivatives expect the factors of its transpose."""
    return kernel(a.mT.contiguous().mT if a.ndim > 1 else a)


@rule("linalg_qr")
def qr(a: Array, mode: str) -> Sequence[Array]:
    return [ops.zeros((0,)), matrices.qr(a, mode)] if mode == "r" else list(matrices.qr(a, mode))


@rule("geqrf")
def geqrf(a: Array) -> list[Array]:
    """R, with Householder's vectors below it, and their factors."""
    require(a.dtype in INEXACT and a.ndim > 1, "geqrf takes matrices of floats")
    i, j = ops.iota(a.shape[-2])[:, None], ops.iota(a.shape[-1])

    def reflect(carried: list[Array], steps: list[Array]) -> tuple[list[Array], list[Array]]:
        (a,), (k,) = carried, steps
        column = ops.where(i >= k, ops.take(a, k, axis=-1)[..., None], 0)
        top = ops.take(column, k, axis=-2)[..., None]
        length = matrices.vector_norm(column, axis=-2, keepdims=True)
        done = ops.all((i == k) | (column == 0), -2, keepdims=True) & (top == ops.real(top))
        head = ops.where(done, top, -ops.copysign(length, ops.real(top)))
        tau = ops.where(done, 0, (head - top) / head)
        v = ops.where(i == k, 1, ops.where(done, 0, column / (top - head)))
        reflected = a - v * (ops.conj(tau) * (adjoint(v) @ a))
        found = ops.where(j == k, ops.where(i == k, head, v), reflected)
        return [ops.where((i >= k) & (j >= k), found, a)], [tau[..., 0, 0]]

    (packed,), (taus,) = ops.scan(reflect, [in_double(a)], [ops.iota(dims.minimum(*a.shape[-2:]))])
    return [ops.astype(y, a.dtype) for y in (packed, ops.moveaxis(taus, 0, -1))]


@rule("ormqr")
def reflected(packed: Array, tau: Array, b: Array, left: bool, transpose: bool) -> Array:
    """The product of the reflections is `I - V T V^H`, and T solves a triangular system."""
    v = in_double(first_columns(packed, tau.shape[-1]))
    v, tau, b = ops.tril(v, -1) + identity(v), in_double(tau)[..., None], in_double(b)
    system = tau * (adjoint(v) @ v)
    t = matrices.solve_triangular(system, tau * identity(system), unit_diagonal=True)
    t = adjoint(t) if transpose else t
    return b - (v @ (t @ (adjoint(v) @ b)) if left else b @ v @ t @ adjoint(v))


@rule("linalg_householder_product")
def householder_product(packed: Array, tau: Array) -> Array:
    return reflected(packed, tau, identity(packed), True, False)


def finite(a: Array, name: str) -> Array:
    return checked(a, ops.isfinite(a), f"linalg.{name}: a matrix has elements that are not finite")


@rule("_linalg_eigh")
def eigh(a: Array, triangle: str, vectors: bool) -> Sequence[Array]:
    a = finite(ops.tril(a) if triangle in "Ll" else ops.triu(a), "eigh")
    return matrices.eigh(a, triangle) if vectors else [matrices.eigvalsh(a, triangle), ops.zeros((0,))]


@rule("linalg_eig")
def eig(a: Array) -> Sequence[Array]:
    return matrices.eig(finite(a, "eig"))


@rule("_linalg_eigvals")
def eigvals(a: Array) -> Array:
    return matrices.eigvals(finite(a, "eigvals"))


@rule("_linalg_svd")
def svd(a: Array, full: bool, vectors: bool, driver: str | None) -> Sequence[Array]:
    a, nothing = finite(a, "svd"), ops.zeros((0,))
    return list(matrices.svd(a, full)) if vectors else [nothing, matrices.svdvals(a), nothing]


@rule("linalg_matrix_exp")
def matrix_exp(a: Array) -> Array:
    """In float64. 20 terms of the series for a matrix that is halved to a norm of about 1, then squared."""
    a = in_double(a)
    norm = matrices.matrix_norm(a, ord=1, keepdims=True)
    halvings = ops.astype(
        ops.where(ops.isfinite(norm), ops.maximum(ops.ceil(rough_log2(norm)), 0), 0), "int64"
    )
    x = ldexp(a, -halvings)
    powers = [identity(x), x, square := x @ x, square @ x]
    fourth, total = square @ square, None
    for first in (16, 12, 8, 4, 0):
        terms = [power / ops.asarray(math.factorial(first + k), FLOAT64) for k, power in enumerate(powers)]
        part = terms[3] + terms[2] + terms[1] + terms[0]
        total = part if total is None else total @ fourth + part
    assert total is not None

    def squared(k: Array, carried: list[Array]) -> tuple[bool, list[Array], list[Array]]:
        return True, [ops.where(k < halvings, carried[0] @ carried[0], carried[0])], []

    return loop(squared, ops.maximum(ops.max(halvings), 0), ops.asarray(True), [total])[0][0]
