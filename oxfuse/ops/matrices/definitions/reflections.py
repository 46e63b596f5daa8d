"""Householder reflections, with LAPACK's signs, and the QR factorization."""

from typing import NamedTuple

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.definitions.arithmetic import (
    adjoint,
    column,
    columns_of,
    conj,
    entry,
    identity,
    im,
    minus_product,
    normalized,
    or_nan,
    over,
    product,
    re,
    repeat,
    rows_of,
    screened,
    times,
    with_parts_of,
)


class Reflector(NamedTuple):
    """`I - tau v v^H`. Its adjoint turned a column into the real number `beta` and zeros."""

    v: Array
    tau: Array
    beta: Array

    def rows(self, c: Array) -> Array:
        """H^H c."""
        return minus_product(c, self.v, times(conj(self.tau), product(adjoint(self.v), c)))

    def columns(self, c: Array) -> Array:
        """c H."""
        return minus_product(c, times(self.tau, product(c, self.v)), adjoint(self.v))

    def image(self, first: Array | int) -> Array:
        """What became of the column."""
        return ops.where(rows_of(self.v) == first, with_parts_of(self.v, self.beta), 0)


def reflector_for(x: Array, first: Array | int) -> Reflector:
    """For the column `x` from row `first` on. It is the identity if there is nothing to clear."""
    i, one = rows_of(x), identity((1, x.shape[1], 1, 1))
    x, scale = normalized(ops.where(i >= first, x, 0))
    alpha, below = entry(x, ops.asarray(first)), ops.where(i > first, x, 0)
    tail = re(product(adjoint(below), below))
    done = (tail == 0) & (im(alpha) == 0)
    length = ops.sqrt(re(alpha) * re(alpha) + im(alpha) * im(alpha) + tail)
    beta = ops.where(done, re(alpha), ops.where(re(alpha) < 0, length, -length))
    gap = alpha - with_parts_of(x, beta)
    v = ops.where(i == first, one, over(below, ops.where(done, one, gap)))
    return Reflector(v, ops.where(done, 0, -gap / beta), beta / scale)


def multiplied_out(vectors: Array, taus: Array, c: Array) -> Array:
    """H_0 H_1 ... c, for reflectors that are stacked along a first axis."""

    def step(number: Array, c: Array) -> list[Array]:
        v, tau = (ops.take(x, -1 - number, axis=0) for x in (vectors, taus))
        return [Reflector(v, conj(tau), tau).rows(c)]

    return repeat(vectors.shape[0], step, c)[0]


def triangularized(a: Array, count: Dim) -> list[Array]:
    """After `count` reflections, and their vectors and taus."""

    def step(k: Array, a: Array) -> list[Array]:
        h = reflector_for(column(a, k), k)
        return [ops.where((columns_of(a) == k) & (rows_of(a) >= k), h.image(k), h.rows(a)), h.v, h.tau]

    return repeat(count, step, a)


def qr(a: Array, *, columns: Dim) -> list[Array]:
    a, finite = screened(a)
    a, scales = normalized(a, (1, 2))
    count = dims.minimum(*a.shape[2:])
    a, vectors, taus = triangularized(a, count)
    q = identity((*a.shape[:3], columns))
    q = q if columns == 0 else multiplied_out(vectors, taus, q)
    return or_nan(finite, q, ops.window(a, 2, 0, count) / scales)
