"""Cholesky, LU, QR, Hermitian eigenvalues and the SVD, with the stated order and signs."""

from typing import Any, NamedTuple

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT64
from oxfuse.ops.array import Array
from oxfuse.ops.matrices.operands import (
    adjoint,
    as_matrices,
    as_square,
    factorize,
    first_columns,
    first_rows,
    in_double,
    inexact_type,
    other_columns,
    rounded,
    squared_magnitude,
)
from oxfuse.ops.promotion import Operand, in_floats


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def cholesky(x: Operand, /, *, upper: bool = False) -> Array:
    """L with `L @ L^H == x`, from the lower triangle; with `upper`, `L^H` from the upper one.

    It is all NaN unless the matrix is finite and positive definite.
    """
    (a,), dtype = in_floats(as_square(x))
    (lower,) = factorize("cholesky", a.mT if upper else a)
    return ops.astype(lower.mT if upper else lower, dtype)


def packed_lu(a: Array) -> tuple[Array, Array]:
    """L and U in one matrix, and for each of its rows the row of `a` that it came from."""
    factors, order = factorize("lu", a)
    return factors, ops.astype(order[..., 0], INT64)


def unpacked(factors: Array) -> tuple[Array, Array]:
    rows, count = factors.shape[-2], dims.minimum(*factors.shape[-2:])
    lower = ops.tril(first_columns(factors, count), -1) + ops.eye(rows, count, dtype=factors.dtype)
    return lower, ops.triu(first_rows(factors, count))


def lu(x: Operand, /, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Array, ...]:
    """As SciPy's: `(P, L, U)` with `P @ L @ U == x`, or with `permute_l`, `(P @ L, U)`.

    With `p_indices`, P is the integers for which `L[P] @ U == x`.
    """
    dtype = inexact_type(x)
    factors, order = packed_lu(in_double(as_matrices(x)))
    lower, upper = unpacked(rounded(factors, dtype))
    places = ops.argsort(order)
    if permute_l:
        return ops.take_along_axis(lower, places[..., None], -2), upper
    if p_indices:
        return places, lower, upper
    return ops.astype(places[..., None] == ops.iota(order.shape[-1]), ops.real(lower).dtype), lower, upper


def qr(x: Operand, /, mode: str = "reduced") -> Any:
    """`(Q, R)` by Householder reflections, with LAPACK's signs. The mode "r" gives R alone."""
    a, dtype = in_double(as_matrices(x)), inexact_type(x)
    rows, count = a.shape[-2], dims.minimum(*a.shape[-2:])
    columns: dict[str, Dim] = {"reduced": count, "complete": rows, "r": 0}
    if mode not in columns:
        raise InvalidAttribute(f"mode is one of {list(columns)}, not {mode!r}")
    q, r = (rounded(y, dtype) for y in factorize("qr", a, columns=columns[mode]))
    if mode == "complete":
        r = ops.pad(r, [*[(0, 0)] * (a.ndim - 2), (0, rows - count), (0, 0)])
    return r if mode == "r" else QRResult(q, r)


def aligned(vectors: Array) -> tuple[Array, Array]:
    """Unit columns, turned so that the first largest element of each is positive, and the factors."""
    sizes, i = squared_magnitude(vectors), ops.iota(vectors.shape[-2])[:, None]
    largest = sizes == ops.max(sizes, -2, keepdims=True)
    chosen = i == ops.min(ops.where(largest, i, vectors.shape[-2]), -2, keepdims=True)
    top = ops.sum(ops.where(chosen, vectors, 0), -2, keepdims=True)
    if not ops.is_complex(vectors):
        return vectors * (signs := signs_of(top)) + 0, signs
    length = ops.sqrt(squared_magnitude(top))
    phases = ops.conj(top) / length
    return ops.where(chosen, length, vectors * phases + 0j), phases


def signs_of(x: Array) -> Array:
    return ops.where(x < 0, -1, ops.asarray(1, x.dtype))


def in_order(order: Array, vectors: Array) -> Array:
    if order.ndim == 1:  # This needs no index for each element.
        return ops.take(vectors, order, axis=-1)
    return ops.take_along_axis(vectors, order[..., None, :], -1)


def _hermitian(x: Operand, triangle: str, vectors: bool) -> tuple[Array, Array]:
    if triangle not in ("L", "U", "l", "u"):
        raise InvalidAttribute(f"UPLO is 'L' or 'U', not {triangle!r}")
    a = in_double(as_square(x))
    values, basis = factorize("eigh", a if triangle in "Ll" else adjoint(a), vectors=vectors)
    return values[..., 0], basis


def eigh(x: Operand, /, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues, and eigenvectors as columns, of the Hermitian matrix with this triangle."""
    (values, vectors), dtype = _hermitian(x, UPLO, vectors=True), inexact_type(x)
    order = ops.argsort(values)
    vectors, _ = aligned(in_order(order, vectors))
    return EighResult(rounded(ops.take_along_axis(values, order), dtype), rounded(vectors, dtype))


def eigvalsh(x: Operand, /, UPLO: str = "L") -> Array:
    """The eigenvalues of `eigh`, bit for bit."""
    return rounded(ops.sort(_hermitian(x, UPLO, vectors=False)[0]), inexact_type(x))


def is_wide(a: Array) -> bool:
    """Where sizes leave it open, a symbolic number of rows, or else of columns, is the larger."""
    rows, columns = a.shape[-2:]
    if dims.at_most(columns, rows):
        return False
    wide = isinstance(rows, int) or dims.at_most(rows + 1, columns)
    ops.require(
        rows + 1 if wide else columns,
        "is at most",
        columns if wide else rows,
        lambda: f"the SVD of {dims.show(a.shape)} needs {'fewer' if wide else 'no fewer'} rows than columns",
    )
    return wide


def raw_svd(a: Array, *, vectors: bool = True, full: bool = False) -> tuple[Array, Array, Array]:
    """U, s and V as the iteration leaves them: in no order, and with either sign in s."""
    wide = is_wide(a)
    tall = adjoint(a) if wide else a
    values, u, v = factorize("svd", tall, columns=tall.shape[-2 if full else -1] if vectors else 0)
    return (v, values[..., 0], u) if wide else (u, values[..., 0], v)


def svd(x: Operand, /, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """`(U, S, Vh)` with descending S. `hermitian` is only a hint, as NumPy takes it, and changes nothing."""
    if not compute_uv:
        return svdvals(x)
    u, values, v = raw_svd(in_double(as_matrices(x)), full=bool(full_matrices))
    count, order = values.shape[-1], ops.argsort(abs(values), descending=True)
    values = ops.take_along_axis(values, order)
    right, phases = aligned(in_order(order, first_columns(v, count)))
    left = in_order(order, first_columns(u, count)) * (phases * signs_of(values)[..., None, :])
    u, v = (
        ops.concat([first, other_columns(whole, count)], axis=-1) for first, whole in ((left, u), (right, v))
    )
    zero = ops.asarray(0, u.dtype)
    return SVDResult(*(rounded(y, inexact_type(x)) for y in (u + zero, abs(values), adjoint(v) + zero)))


def svdvals(x: Operand, /) -> Array:
    """The S of `svd`, bit for bit."""
    _, values, _ = raw_svd(in_double(as_matrices(x)), vectors=False)
    return rounded(ops.sort(abs(values), descending=True), inexact_type(x))
