"""Hermitian eigenvalues and singular values: reflections leave a real band, and the QR iteration clears it.

A band is its diagonal `d` and the one beside it, `e`, which ends in a zero. Both are columns.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.definitions.arithmetic import (
    MATRIX,
    adjoint,
    all_busy,
    column,
    columns_of,
    conj,
    diagonal,
    entry,
    identity,
    minus_product,
    normalized,
    or_nan,
    product,
    re,
    repeat,
    row,
    rows_of,
    screened,
    shifted,
    times,
    with_parts_of,
)
from oxfuse.ops.matrices.definitions.reflections import multiplied_out, reflector_for, triangularized

EPSILON = 2.0**-53
# In a normalized matrix anything smaller counts as zero, so that no bulge underflows.
FLOOR = 2.0**-300
# A bidiagonal block with a relatively smaller diagonal element is swept with no shift.
_ILL_CONDITIONED = 2.0**-30


def max_sweeps(order: Dim) -> Dim:
    """About two for each row are usual."""
    return 30 * order + 300


def is_negligible(size: Array, beside: Array, floor: Array | float = FLOOR) -> Array:
    return size <= ops.maximum(EPSILON * beside, floor)


class Rotation(NamedTuple):
    cosine: Array
    sine: Array
    length: Array


def rotation(f: Array, g: Array) -> Rotation:
    """The one that turns (f, g) into (length, 0)."""
    scale = ops.where(ops.maximum(abs(f), abs(g)) < 2.0**-400, 2.0**600, np.float64(1))
    f, g = f * scale, g * scale
    length = ops.sqrt(f * f + g * g)
    none = length == 0
    return Rotation(ops.where(none, 1, f / length), ops.where(none, 0, g / length), length / scale)


def _wilkinson(a: Array, b: Array, z: Array) -> Array:
    """The eigenvalue of [[a, b], [b, z]] that is nearer to z."""
    g = (a - z) / (2 * b)
    root = ops.sqrt(g * g + 1)
    return z - b / ops.where(g < 0, g - root, g + root)


def block_start(coupled: Array, hi: Array) -> Array:
    """The first row of the block that ends in row `hi`. `coupled` says which rows are tied to the next."""
    i = rows_of(coupled)
    return ops.max(ops.where(~coupled & (i < hi), i + 1, 0), MATRIX, keepdims=True)


def chase(lo: Array, hi: Array, step: Callable[..., Sequence[Array]], *state: Array) -> list[Array]:
    """`step(k, which matrices have lo <= k < hi, *state)`, for each k that any of them has."""
    end = ops.maximum(ops.max(hi), 0)
    first = ops.minimum(ops.min(ops.where(lo < hi, lo, end)), end)

    def numbered(number: Array, *state: Array) -> Sequence[Array]:
        k = first + number
        return step(k, (lo <= k) & (k < hi), *state)

    return repeat(end - first, numbered, *state)


class _Turn(NamedTuple):
    """One step of a sweep, on rows k and k + 1."""

    before: Array
    """The new e[k - 1]."""
    band: Sequence[Array]
    """The new d[k], e[k], d[k + 1] and e[k + 1]."""
    rotations: Sequence[Rotation]
    bulge: Sequence[Array]
    """What the next step is given."""


# From d, e, lo and hi: the first bulge, and the step from four elements of the band and a bulge.
_Sweep: TypeAlias = Callable[..., tuple[Sequence[Array], Callable[..., _Turn]]]


def _tridiagonal_sweep(d: Array, e: Array, lo: Array, hi: Array) -> tuple[list[Array], Callable[..., _Turn]]:
    def turn(a: Array, b: Array, z: Array, after: Array, f: Array, g: Array) -> _Turn:
        cosine, sine, length = both = rotation(f, g)
        t = (z - a) * sine + 2 * b * cosine
        f = cosine * t - b
        return _Turn(length, [a + sine * t, f, z - sine * t, cosine * after], [both], [f, sine * after])

    return [entry(d, lo) - _wilkinson(entry(d, hi - 1), entry(e, hi - 1), entry(d, hi)), entry(e, lo)], turn


def _bidiagonal_sweep(d: Array, e: Array, lo: Array, hi: Array) -> tuple[list[Array], Callable[..., _Turn]]:
    """Golub and Kahan's, or with no shift Demmel and Kahan's, which passes a zero on the diagonal."""
    inside = (lo <= rows_of(d)) & (rows_of(d) <= hi)
    least = ops.min(ops.where(inside, abs(d), np.inf), MATRIX, keepdims=True)
    most = ops.max(ops.where(inside, ops.maximum(abs(d), abs(e)), 0), MATRIX, keepdims=True)
    shifts = least > _ILL_CONDITIONED * most

    def turn(a: Array, b: Array, z: Array, after: Array, f: Array, g: Array, weight: Array) -> _Turn:
        right = rotation(f, g)
        cosine, sine, length = left = rotation(right.cosine * a + right.sine * b, right.sine * z)
        b, z = ops.where(shifts, right.cosine * b - right.sine * a, 0), right.cosine * z
        f = cosine * b + sine * z
        bulge = [ops.where(shifts, *pair) for pair in ((f, z), (sine * after, after), (weight, sine))]
        return _Turn(
            weight * right.length, [length, f, cosine * z - sine * b, cosine * after], [left, right], bulge
        )

    f, g, a, b, z = entry(d, lo), entry(e, lo), entry(d, hi - 1), entry(e, hi - 1), entry(d, hi)
    shift = _wilkinson(a * a + b * b, z * b, z * z)
    return [ops.where(shifts, f * f - shift, f), ops.where(shifts, f * g, g), ops.ones_like(f)], turn


def _rotated(basis: Array, k: Array, active: Array, turn: Rotation) -> Array:
    cosine, sine = ops.where(active, turn.cosine, 1), ops.where(active, turn.sine, 0)
    first, second = ops.concat([cosine, -sine], axis=2), ops.concat([sine, cosine], axis=2)
    return ops.scatter(basis, k + np.arange(2), ops.fma(first, row(basis, k), second * row(basis, k + 1)), 2)


def _diagonalized(d: Array, e: Array, sweep: _Sweep, sides: int) -> list[Array]:
    """Which matrices have converged, their diagonals, and for each side the product of the rotations."""

    def iteration(_: Array, busy: Array, d: Array, e: Array, *bases: Array) -> list[Array]:
        e = ops.where(is_negligible(abs(e), abs(d) + abs(shifted(d, 1))), 0, e)
        hi = ops.max(ops.where(e != 0, rows_of(e) + 1, 0), MATRIX, keepdims=True)
        lo = block_start(e != 0, hi)
        first_bulge, turn = sweep(d, e, lo, hi)

        def step(k: Array, active: Array, d: Array, e: Array, *rest: Array) -> list[Array]:
            bases, bulge = rest[:sides], rest[sides:]
            made = turn(row(d, k), row(e, k), row(d, k + 1), row(e, k + 1), *bulge)
            place = ops.where(active, rows_of(d) - k, 2)
            a, b, z, after = made.band
            e = ops.where((place == -1) & (k > lo), made.before, e)
            return [
                ops.where(place == 0, a, ops.where(place == 1, z, d)),
                ops.where(place == 0, b, ops.where(place == 1, after, e)),
                *(_rotated(basis, k, active, each) for basis, each in zip(bases, made.rotations)),
                *(ops.where(active, new, old) for new, old in zip(made.bulge, bulge)),
            ]

        return [lo < hi, *chase(lo, hi, step, d, e, *bases, *first_bulge)[: 2 + sides]]

    bases = [identity((*d.shape[:3], d.shape[2]))] * sides
    busy, d, e, *bases = repeat(
        max_sweeps(d.shape[2]), iteration, all_busy(d), d, e, *bases, until_settled=True
    )
    return [~busy, d, *(basis.mT for basis in bases)]


def _as_column(stacked: Array) -> Array:
    return ops.moveaxis(ops.squeeze(stacked, 3), 0, 2)


def eigh(a: Array, *, vectors: bool) -> list[Array]:
    def step(k: Array, a: Array) -> list[Array]:
        v, tau, beta = reflector_for(adjoint(row(a, k)), k + 1)
        p = ops.where(columns_of(a) > k, times(conj(tau), product(adjoint(v), a)), 0)
        w = p - adjoint(v) * (re(times(tau, product(p, v))) * 0.5)
        return [minus_product(minus_product(a, v, w), adjoint(w), adjoint(v)), v, tau, beta]

    i, j = rows_of(a), columns_of(a)
    a, finite = screened(ops.where(i > j, a, ops.where(i == j, with_parts_of(a, re(a)), adjoint(a))))
    a, scale = normalized(a)
    a, vs, taus, e = repeat(a.shape[2], step, a)
    converged, d, *bases = _diagonalized(diagonal(re(a)), _as_column(e), _tridiagonal_sweep, int(vectors))
    basis = multiplied_out(vs, taus, with_parts_of(a, *bases)) if vectors else ops.window(a, 3, 0, 0)
    return or_nan(finite & converged, d / scale, basis)


def svd(a: Array, *, columns: Dim) -> list[Array]:
    def step(k: Array, a: Array) -> list[Array]:
        left = reflector_for(column(a, k), k)
        a = left.rows(a)
        right = reflector_for(adjoint(row(a, k)), k + 1)
        return [right.columns(a), *left, *right]

    rows, order = a.shape[2:]
    a, finite = screened(a)
    a, scale = normalized(a)
    # A tall matrix first becomes the R of its QR factorization.
    tall: list[Array] = []
    if rows != order:
        a, *tall = triangularized(a, order * dims.less(order, rows))
    _, left_vs, left_taus, d, right_vs, right_taus, e = repeat(order, step, ops.window(a, 2, 0, order))
    converged, d, *bases = _diagonalized(_as_column(d), _as_column(e), _bidiagonal_sweep, 2 * (columns != 0))
    if not bases:
        none = ops.window(a, 3, 0, 0)
        return or_nan(finite & converged, d / scale, none, ops.window(none, 2, 0, order))
    u = multiplied_out(left_vs, left_taus, with_parts_of(a, bases[0]))
    v = multiplied_out(right_vs, right_taus, with_parts_of(a, bases[1]))
    if tall:
        u = ops.pad(u, [(0, 0), (0, 0), (0, rows - order), (0, columns - order)])
        u = multiplied_out(tall[0], tall[1], ops.where(columns_of(u) < order, u, identity(u.shape)))
    return or_nan(finite & converged, d / scale, u, v)
