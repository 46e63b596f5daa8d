"""Gradients of linear algebra. The formulas are for complex matrices, and so serve real ones too.

Each is the derivative of the function as it is computed: what reads one triangle has no gradient for the
other. A term that would divide by the gap between equal eigenvalues or singular values is left out.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.frontend.gradients.entries import Entry, Gradients, joint_rule, or_zeros
from oxfuse.graph import dims
from oxfuse.graph.model import Value
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.determinants import signed_product
from oxfuse.ops.matrices.factors import is_wide, packed_lu, unpacked
from oxfuse.ops.matrices.nonsymmetric import raw_eig
from oxfuse.ops.matrices.operands import (
    adjoint,
    factorize,
    first_columns,
    first_rows,
    from_stack,
    main_diagonal,
    other_columns,
    other_rows,
    to_stack,
    with_shape,
)
from oxfuse.ops.matrices.systems import pseudoinverse, solve, solve_triangular

Formula = Callable[..., Gradients]


def _of_stacks(name: str) -> Callable[[Formula], Formula]:
    """`formula(gradients, results, *operands, **attributes)` sees matrices, real or complex."""

    def register(formula: Formula) -> Formula:
        @joint_rule(name)
        def parts(entry: Entry, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
            def matrices(stacks: Sequence[Any]) -> list[Any]:
                return [None if x is None else from_stack(x, x.shape[:1]) for x in stacks]

            results, operands = (matrices(list(map(Array, x))) for x in (entry.results, entry.operands))
            found = formula(matrices(gradients), results, *operands, **entry.settings)
            return [None if g is None else _as_stack(g, x) for g, x in zip(found, entry.operands)]

        return formula

    return register


def _as_stack(g: Array, like: Value) -> Array:
    return with_shape(to_stack(g if like.shape[1] == 2 else ops.real(g)), like.shape)


def _diagonal_mask(x: Array) -> Array:
    return ops.eye(x.shape[-1], dtype=bool)


def _for_lower_triangle(g: Array) -> Array:
    """From the gradient for a whole Hermitian matrix."""
    return ops.where(_diagonal_mask(g), ops.real(g), ops.tril(g + adjoint(g), -1))


def _over(x: Array, gaps: Array) -> Array:
    return ops.where(gaps == 0, 0, x / ops.where(gaps == 0, 1, gaps))


def _over_adjoint(x: Array, upper: Array) -> Array:
    """`x @ inv(upper)^H`."""
    return adjoint(solve_triangular(upper, adjoint(x)))


def _for_first_columns(g: Array, q: Array, count: dims.Dim) -> Array:
    """Of an orthonormal q, whose other columns are taken to turn only as far as they must."""
    if q.shape[-1] == count:
        return g
    turned = other_columns(q, count) @ (adjoint(other_columns(g, count)) @ first_columns(q, count))
    return first_columns(g, count) - turned


@_of_stacks("solve")
def _solve(gradients: Sequence[Array], results: Sequence[Array], a: Array, b: Array) -> list[Array]:
    for_b = solve(adjoint(a), gradients[0])
    return [-(for_b @ adjoint(results[0])), for_b]


@_of_stacks("solve_triangular")
def _solve_triangular(
    gradients: Sequence[Array], results: Sequence[Array], a: Array, b: Array, *, lower: bool, unit: bool
) -> list[Array]:
    for_b = solve_triangular(a, gradients[0], "C", lower, unit)
    for_a = -(for_b @ adjoint(results[0]))
    return [ops.tril(for_a, -int(unit)) if lower else ops.triu(for_a, int(unit)), for_b]


@_of_stacks("cholesky")
def _cholesky(gradients: Sequence[Array], results: Sequence[Array], a: Array) -> list[Array]:
    upper = adjoint(results[0])
    inner = upper @ ops.tril(gradients[0])
    inner = ops.where(_diagonal_mask(a), inner * 0.5, ops.tril(inner))
    return [_for_lower_triangle(_over_adjoint(solve_triangular(upper, inner), upper))]


@_of_stacks("lu")
def _lu(gradients: Gradients, results: Sequence[Array], a: Array) -> list[Array]:
    (factors, order), count = results, dims.minimum(*a.shape[-2:])
    g, square = or_zeros(gradients[0], factors), first_rows(first_columns(factors, count), count)
    lower, upper = unpacked(square)
    for_lower = for_upper = first_rows(first_columns(g, count), count)
    # Beside or below the square lies the solution of a triangular system.
    if has_right := a.shape[-1] != count:
        right = solve_triangular(adjoint(lower), other_columns(first_rows(g, count), count))
        for_lower = for_lower - right @ adjoint(other_columns(first_rows(factors, count), count))
    if has_below := a.shape[-2] != count:
        below = _over_adjoint(other_rows(first_columns(g, count), count), upper)
        for_upper = for_upper - adjoint(other_rows(first_columns(factors, count), count)) @ below
    inner = ops.tril(adjoint(lower) @ for_lower, -1) + ops.triu(for_upper @ adjoint(upper))
    whole = _over_adjoint(solve_triangular(adjoint(lower), inner), upper)
    if has_right:
        whole = ops.concat([whole, right], axis=-1)
    if has_below:
        whole = ops.concat([whole, ops.pad(below, [(0, 0), (0, 0), (0, a.shape[-1] - count)])], axis=-2)
    return [ops.take_along_axis(whole, ops.argsort(ops.astype(order, "int64"), -2), -2)]


@_of_stacks("qr")
def _qr(gradients: Gradients, results: Sequence[Array], a: Array, *, columns: dims.Dim) -> list[Array]:
    (q, r), count = results, dims.minimum(*a.shape[-2:])
    if columns == 0:
        (q, _), gradients = factorize("qr", a, columns=count), [None, gradients[1]]
    for_q, for_r = _for_first_columns(or_zeros(gradients[0], q), q, count), or_zeros(gradients[1], r)
    q, square, beside = first_columns(q, count), first_columns(r, count), other_columns(for_r, count)
    if a.shape[-1] != count:
        for_q = for_q + other_columns(a, count) @ adjoint(beside)
    inner = square @ adjoint(first_columns(for_r, count)) - adjoint(for_q) @ q
    inner = ops.where(_diagonal_mask(inner), ops.real(inner), ops.tril(inner) + adjoint(ops.tril(inner)))
    return [ops.concat([_over_adjoint(for_q + q @ inner, square), q @ beside], axis=-1)]


@_of_stacks("eigh")
def _eigh(gradients: Gradients, results: Sequence[Array], a: Array, *, vectors: bool) -> list[Array]:
    values, v = results if vectors else factorize("eigh", a, vectors=True)
    left = v * or_zeros(gradients[0], values).mT
    if vectors and gradients[1] is not None:
        left = left + v @ _over(adjoint(v) @ gradients[1], values.mT - values)
    return [_for_lower_triangle(left @ adjoint(v))]


@_of_stacks("svd")
def _svd(gradients: Gradients, results: Sequence[Array], a: Array, *, columns: dims.Dim) -> list[Array]:
    count = a.shape[-1]
    values, whole, v = factorize("svd", a, columns=count) if columns == 0 else results
    u = first_columns(whole, count)
    left = u * or_zeros(gradients[0], values).mT
    if columns != 0 and any(g is not None for g in gradients[1:]):
        for_u = _for_first_columns(or_zeros(gradients[1], whole), whole, count)
        along_u, along_v = adjoint(u) @ for_u, adjoint(v) @ or_zeros(gradients[2], v)
        j, k = along_u - adjoint(along_u), along_v - adjoint(along_v)
        left = left + u @ ((_over(j + k, values.mT - values) + _over(j - k, values.mT + values)) * 0.5)
        if a.shape[-2] != count:
            left = left + _over(for_u - u @ along_u, values.mT)
    return [left @ adjoint(v)]


@_of_stacks("eig")
def _eig(gradients: Sequence[Array], results: Sequence[Array], a: Array) -> list[Array]:
    """The first row holds the eigenvalues. Lengths and phases have no gradient, since `eig` resets them."""
    (g,), (y,) = gradients, results
    inner = ops.where(_diagonal_mask(a), first_rows(g, 1), 0)
    if y.shape[-2] == 1:
        _, v = raw_eig(a)
    else:
        values, v = first_rows(y, 1), other_rows(y, 1)
        inner = inner + _over(adjoint(v) @ other_rows(g, 1), ops.conj(values - values.mT))
    return [solve(adjoint(v), inner @ adjoint(v))]


@_of_stacks("det")
def _det(gradients: Sequence[Array], results: Sequence[Array], a: Array) -> list[Array]:
    """By the adjugate, which a tiny number in place of a zero pivot changes by as little."""
    factors, order = packed_lu(a)
    largest = ops.max(abs(a), (-2, -1), keepdims=True)
    tiny = ops.where(largest > 0, largest, 1) * math.ldexp(1, -60)
    factors = factors + ops.where(_diagonal_mask(a) & (factors == 0), tiny, 0)
    permutation = ops.astype(order[..., None] == ops.iota(a.shape[-1]), a.dtype)
    inverse = solve_triangular(
        factors, solve_triangular(factors, permutation, lower=True, unit_diagonal=True)
    )
    return [gradients[0] * adjoint(signed_product(main_diagonal(factors), order)[..., None, None] * inverse)]


@_of_stacks("pinv")
def _pinv(gradients: Sequence[Array], results: Sequence[Array], a: Array, tolerance: Array) -> Gradients:
    """At a constant rank. Unlike that of the SVD, it holds where singular values repeat."""
    (g,), (y,) = gradients, results
    if wide := is_wide(a):
        g, y, a = adjoint(g), adjoint(y), adjoint(a)  # So that no product is larger than the matrix.
    left, right = adjoint(g) @ (y @ adjoint(y)), adjoint(y) @ (y @ adjoint(g))
    found = (left - a @ (y @ left)) + (right - right @ (y @ a)) - adjoint(y) @ (g @ adjoint(y))
    return [adjoint(found) if wide else found, None]


@_of_stacks("lstsq")
def _lstsq(
    gradients: Sequence[Array], results: Sequence[Array], a: Array, b: Array, tolerance: Array
) -> Gradients:
    (g,), (x,), inverse = gradients, results, pseudoinverse(a, tolerance)
    for_b = adjoint(inverse) @ g
    outside = (adjoint(inverse) @ x) @ adjoint(g - inverse @ (a @ g))
    return [(b - a @ x) @ adjoint(inverse @ for_b) + outside - for_b @ adjoint(x), for_b, None]
