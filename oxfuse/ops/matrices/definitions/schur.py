"""Francis's double-shift QR iteration. It leaves blocks of one or two rows on the diagonal."""

import numpy as np

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dtypes import INT64
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.definitions.arithmetic import (
    MATRIX,
    adjoint,
    all_busy,
    as_complex,
    column,
    columns_of,
    conj,
    diagonal,
    entry,
    identity,
    im,
    is_complex,
    joined,
    normalized,
    or_nan,
    over,
    re,
    repeat,
    rows_of,
    screened,
    shifted,
    size_of,
    times,
    with_parts_of,
)
from oxfuse.ops.matrices.definitions.reflections import reflector_for
from oxfuse.ops.matrices.definitions.spectra import (
    EPSILON,
    FLOOR,
    block_start,
    chase,
    is_negligible,
    max_sweeps,
    rotation,
)

# Counts of sweeps that finish no row. After each so many, a shift is taken that breaks a cycle.
_EXCEPTIONAL = 10
# After so many, whatever is negligible beside the whole matrix counts as zero.
_STALLED = 30


def block_eigenvalues(a: Array, coupling: Array, z: Array) -> tuple[Array, Array]:
    """Of complex blocks with the diagonal `a`, `z`, whose other two elements have the product `coupling`.

    The first result is how far one eigenvalue lies from `z`. The second is the other, which is nearer.
    """
    half = (a - z) * 0.5
    square = times(half, half) + coupling
    larger = ops.sqrt((rotation(re(square), im(square)).length + abs(re(square))) * 0.5)
    smaller = ops.where(larger == 0, 0, im(square) / (2 * larger))
    root = ops.where(re(square) < 0, joined(smaller, larger), joined(larger, smaller))
    gap = ops.where(re(times(conj(half), root)) < 0, half - root, half + root)
    return gap, ops.where(size_of(gap) == 0, z, z - over(coupling, gap))


def _first_bulge(t: Array, lo: Array, hi: Array, stalled: Array) -> Array:
    """The first column of (T - s)(T - s'), scaled, where s' is s, or for a real matrix its conjugate."""
    below, middle, above = (as_complex(diagonal(t, offset)) for offset in (-1, 0, 1))
    last, top = entry(middle, hi), entry(middle, lo)
    _, nearer = block_eigenvalues(entry(middle, hi - 1), times(entry(above, hi - 1), entry(below, hi)), last)
    size = size_of(entry(below, hi)) + size_of(entry(below, hi - 1))
    exceptional = (stalled > 0) & (stalled % _EXCEPTIONAL == 0)
    shift = top - ops.where(exceptional, last + joined(0.75 * size, 0.625 * size), nearer)
    other = shift if is_complex(t) else conj(shift)
    first = over(times(shift, other), entry(below, lo + 1)) + entry(above, lo)
    second = (entry(middle, lo + 1) - top) + (shift + other)
    return with_parts_of(t, ops.concat([first, second, entry(below, lo + 2)], axis=2))


def _sweep(_: Array, busy: Array, before: Array, stalled: Array, t: Array, *bases: Array) -> list[Array]:
    i, j = rows_of(t), columns_of(t)
    sizes = size_of(diagonal(t))
    floor = ops.where(stalled < _STALLED, np.float64(FLOOR), 2 * EPSILON)
    t = ops.where((i == j + 1) & is_negligible(size_of(t), shifted(sizes, -1) + sizes, floor), 0, t)
    coupled = size_of(diagonal(t, -1)) != 0
    hi = ops.max(ops.where(coupled & shifted(coupled, -1), i, 0), MATRIX, keepdims=True)
    lo = block_start(shifted(coupled, 1), hi)
    stalled = ops.where(hi == before, stalled + 1, 0)
    bulge = _first_bulge(t, lo, hi, stalled)

    def step(k: Array, active: Array, t: Array, *bases: Array) -> list[Array]:
        three = k + np.arange(3)
        rows = ops.take(t, three, axis=2)
        h = reflector_for(ops.where(active, ops.where(k == lo, bulge, column(rows, k - 1)), 0), 0)
        rows = ops.where(active & (k > lo) & (columns_of(t) == k - 1), h.image(0), h.rows(rows))
        t = ops.scatter(t, three, rows, 2)
        return [
            ops.scatter(t, three, h.columns(ops.take(t, three, axis=3)), 3),
            *(ops.scatter(basis, three, h.rows(ops.take(basis, three, axis=2)), 2) for basis in bases),
        ]

    return [lo < hi, hi, stalled, *chase(lo, hi, step, t, *bases)]


def schur(a: Array, *, vectors: bool) -> list[Array]:
    def to_hessenberg(k: Array, t: Array, *bases: Array) -> list[Array]:
        h = reflector_for(column(t, k), k + 1)
        t = ops.where((columns_of(t) == k) & (rows_of(t) > k), h.image(k + 1), h.rows(t))
        return [h.columns(t), *map(h.rows, bases)]

    order = a.shape[2]
    a, finite = screened(a)
    t, scale = normalized(a)
    # A basis is the adjoint of the Schur vectors. With one more row and column, every bulge has three rows.
    state = repeat(dims.maximum(order - 2, 0), to_hessenberg, t, *[identity(t.shape)] * vectors)
    state = [ops.pad(x, [(0, 0), (0, 0), (0, 1), (0, 1)]) for x in state]
    busy = all_busy(t)
    counts = ops.full(busy.shape, -1, INT64), ops.zeros(busy.shape, INT64)
    busy, _, _, *state = repeat(max_sweeps(order), _sweep, busy, *counts, *state, until_settled=True)
    t, *bases = (ops.window(ops.window(x, 2, 0, order), 3, 0, order) for x in state)
    return or_nan(finite & ~busy, t / scale, adjoint(*bases) if vectors else ops.window(t, 3, 0, 0))
