"""Eigenvalues and eigenvectors of any square matrix: balancing, the Schur form, and back substitution.

The private functions work on stacks, as the definitions do.
"""

import math
from typing import NamedTuple

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64, INT64, complex_dtype
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.definitions.arithmetic import (
    MATRIX,
    all_busy,
    as_complex,
    columns_of,
    conj,
    diagonal,
    identity,
    im,
    is_complex,
    normalized,
    over,
    product,
    re,
    repeat,
    row,
    rows_of,
    scale_for,
    shifted,
    size_of,
    times,
)
from oxfuse.ops.matrices.definitions.schur import block_eigenvalues
from oxfuse.ops.matrices.factors import aligned, in_order
from oxfuse.ops.matrices.operands import (
    as_square,
    from_stack,
    in_double,
    inexact_type,
    ldexp,
    other_rows,
    rough_log2,
    rounded,
    squared_magnitude,
    to_stack,
)
from oxfuse.ops.promotion import Operand

_BALANCING_ROUNDS = 200
# In powers of two. The gaps that remain add up along a chain of rows, as in a companion matrix.
_BALANCING_GAP = 0.125
# No row is scaled by a larger power of two, so no eigenvector underflows as a whole.
_MAX_EXPONENT = 450


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def eig(x: Operand, /) -> EigResult:
    """Complex eigenvalues, ascending by real and then imaginary part, and unit eigenvectors as columns."""
    values, vectors = raw_eig(in_double(as_square(x)))
    order, dtype = _ascending(values), complex_dtype(inexact_type(x))
    vectors = in_order(order, vectors)
    vectors, _ = aligned(vectors / ops.sqrt(ops.sum(squared_magnitude(vectors), -2, keepdims=True)))
    return EigResult(rounded(ops.take_along_axis(values, order), dtype), rounded(vectors, dtype))


def eigvals(x: Operand, /) -> Array:
    """The eigenvalues of `eig`, bit for bit."""
    values, _ = raw_eig(in_double(as_square(x)), vectors=False)
    return rounded(ops.take_along_axis(values, _ascending(values)), complex_dtype(inexact_type(x)))


def _ascending(values: Array) -> Array:
    order = ops.argsort(ops.imag(values))
    return ops.take_along_axis(order, ops.argsort(ops.take_along_axis(ops.real(values), order)))


def raw_eig(a: Array, vectors: bool = True) -> tuple[Array, Array]:
    """In the order of the Schur form, and with any lengths. Without `vectors`, those have no elements."""
    stack = to_stack(a)
    turns = _isolating_turns(size_of(stack) != 0)
    order = ops.argsort(turns, 2)
    balanced, exponents, top = _balanced(stack, turns == 0)
    permuted = ops.take_along_axis(ops.take_along_axis(balanced, order, 2), order.mT, 3)
    t, basis = ops.emit_all("schur", permuted, vectors=vectors)
    values, splitter, second = _split_blocks(t)
    rows = [ldexp(values, top).mT + 0]
    if vectors:
        x = product(as_complex(basis), product(splitter, _triangular_vectors(t, splitter, values)))
        if not is_complex(t):  # Rounding must not spoil what is real, or a conjugate pair.
            x = ops.where(im(values).mT == 0, as_complex(re(x)), x)
            x = ops.where(second.mT, conj(shifted(x.mT, -1).mT), x)
        x = ldexp(ops.take_along_axis(x, ops.argsort(order, 2), 2), exponents)
        rows.append(normalized(x, (1, 2))[0])
    both = from_stack(ops.with_custom_vjp("eig", ops.concat(rows, axis=2), stack), a.shape[:-2])
    return both[..., 0, :], other_rows(both, 1)


def _isolating_turns(nonzero: Array) -> Array:
    """Keys that sort rows and columns towards an upper triangle. Those that cannot be put in one get 0."""
    links = nonzero & (rows_of(nonzero) != columns_of(nonzero))

    def peel(k: Array, busy: Array, turns: Array) -> list[Array]:
        left = turns == 0
        live, place = links & left & left.mT, links.shape[2] - k
        last, first = (left & ~ops.any(x, 3, keepdims=True) for x in (live, live.mT))
        turns = ops.where(last, place, ops.where(first, -place, turns))
        return [ops.any(last | first, MATRIX, keepdims=True), turns]

    start = ops.zeros((*links.shape[:3], 1), INT64)
    return repeat(links.shape[2], peel, all_busy(links), start, until_settled=True)[1]


def _balanced(a: Array, core: Array) -> tuple[Array, Array, Array]:
    """`D^-1 a D / 2**top`, the exponents of D, and `top`.

    In the core, each row's largest element comes near that of its column. All rows move at once, half of
    the way. The diagonal counts, so a matrix that is nearly triangular is left alone.
    """
    levels = ops.where(size_of(a) == 0, -math.inf, rough_log2(size_of(a)))
    inner = ops.where(core & core.mT, levels, -math.inf)

    def adjust(_: Array, busy: Array, exponents: Array) -> list[Array]:
        now = inner + (exponents.mT - exponents)
        rows, columns = (ops.max(x, 3, keepdims=True) for x in (now, now.mT))
        gaps = ops.where(core, rows - columns, 0)
        busy = ops.any(abs(gaps) > _BALANCING_GAP, MATRIX, keepdims=True)
        return [busy, ops.where(busy, exponents + gaps * 0.25, exponents)]

    start = ops.zeros(core.shape, FLOAT64)
    _, exponents = repeat(_BALANCING_ROUNDS, adjust, all_busy(a), start, until_settled=True)
    exponents = ops.clip(ops.round(exponents), -_MAX_EXPONENT, _MAX_EXPONENT)
    steps = exponents.mT - exponents
    top = ops.floor(ops.maximum(ops.max(levels + steps, MATRIX, keepdims=True), -1023))
    return ldexp(a, steps - top), exponents, top


def _split_blocks(t: Array) -> tuple[Array, Array, Array]:
    """The eigenvalues of a Schur form, and the unitary matrix that makes its blocks triangular.

    The third result marks the second of each pair of conjugates, if the form is real.
    """
    middle, above = as_complex(diagonal(t)), as_complex(diagonal(t, 1))
    below, following = shifted(as_complex(diagonal(t, -1)), 1), shifted(middle, 1)
    starts = size_of(below) > 0
    ends = shifted(starts, -1)
    gap, nearer = block_eigenvalues(middle, times(above, below), following)
    pairs = starts & (im(gap) != 0) & (not is_complex(t))
    other = ops.where(pairs, conj(following + gap), nearer)
    values = ops.where(starts, following + gap, ops.where(ends, shifted(other, -1), middle))

    # (gap, below) is the block's eigenvector for its first eigenvalue.
    length = ops.sqrt(ops.sum(gap * gap + below * below, 1, keepdims=True))
    cosine, sine = (
        ops.where(starts, gap / length, identity((1, 2, 1, 1))),
        ops.where(starts, below / length, 0),
    )
    offsets = columns_of(t) - rows_of(t)
    splitter = ops.where(offsets == 1, -conj(sine), ops.where(offsets == -1, shifted(sine, -1), 0))
    splitter = ops.where(offsets == 0, ops.where(ends, conj(shifted(cosine, -1)), cosine), splitter)
    # The masks above would hide that the iteration has failed.
    return ops.where(ops.isnan(re(middle)), math.nan, values), splitter, shifted(pairs, -1)


def _triangular_vectors(t: Array, splitter: Array, values: Array) -> Array:
    """The eigenvectors of the triangle, a row at a time from the last. A column that grows is scaled down."""
    triangle = product(conj(splitter).mT, product(as_complex(t), splitter))
    one, across = identity((1, 2, 1, 1)), values.mT
    least = ops.maximum(2.0**-52 * size_of(across), 2.0**-900)

    def step(number: Array, x: Array) -> list[Array]:
        k, j = t.shape[2] - 1 - number, columns_of(x)
        gaps = across - row(values, k)
        found = over(product(row(triangle, k), x), ops.where(size_of(gaps) < least, one * least, gaps))
        found = ops.where(j == k, one, ops.where(j > k, found, 0))
        return [ops.where(rows_of(x) == k, found, x) * scale_for(ops.maximum(size_of(found), 1))]

    return repeat(t.shape[2], step, ops.zeros(triangle.shape, FLOAT64))[0]
