"""Matrix products (rule 2) and determinants."""

from collections.abc import Sequence

from oxfuse.errors import InvalidAttribute, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, FLOAT64, INT64
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes
from oxfuse.ops.control import scan
from oxfuse.ops.creation import iota, ones
from oxfuse.ops.elementwise import equal, fma, multiply, where
from oxfuse.ops.parts import conj, or_complex
from oxfuse.ops.promotion import Operand, asarray, astype, promote, promoted
from oxfuse.ops.recording import emit, require
from oxfuse.ops.reductions import argmax
from oxfuse.ops.shapes import expand_dims, moveaxis, permute_dims, reshape, squeeze, to_dim, window

# A larger matrix is cut down to this by a loop, whose steps cost more to run and nothing to compile.
_UNROLLED_ORDER = 20


@or_complex
@promoted
def matmul(a: Array, b: Array, /) -> Array:
    """Batch axes broadcast. A vector is a row on the left and a column on the right."""
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeRule("a scalar cannot be an operand of a matrix product")
    if a.dtype == BOOL:
        return astype(matmul(astype(a, INT64), b), BOOL)
    product = emit("matmul", expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b)
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    return squeeze(product, added) if added else product


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Array:
    """The matrix product of each pair of vectors along `axis`, the first conjugated. Other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in promote(x1, x2))
    return squeeze(matmul(expand_dims(conj(a), -2), expand_dims(b, -1)), (-2, -1))


def dot(x1: Operand, x2: Operand, /) -> Array:
    """As `numpy.dot`: the last axis of `x1` with the last but one, or the only one, of `x2`."""
    a, b = promote(x1, x2)
    return tensordot(a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else multiply(x1, x2)


def tensordot(x1: Operand, x2: Operand, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Array:
    """One matrix product, whose terms go over the paired axes in row-major order, as they are listed."""
    a, b = promote(x1, x2)
    if not isinstance(axes, Sequence):
        if (count := int(to_dim(axes))) < 0:
            raise InvalidAttribute(f"cannot contract {count} axes")
        axes = range(-count, 0), range(count)
    paired = [normal_axes(listed, x.ndim) for listed, x in zip(axes, (a, b))]
    if len(axes) != 2 or len(paired[0]) != len(paired[1]):
        raise InvalidAttribute(f"axes is a count or two lists of one length, not {axes}")
    for i, j in zip(*paired):
        require(
            a.shape[i],
            "equals",
            b.shape[j],
            lambda: f"the contracted sizes of {dims.show(a.shape)} and {dims.show(b.shape)} differ",
        )
    rows, columns = ([i for i in range(x.ndim) if i not in used] for x, used in zip((a, b), paired))
    product = matmul(_as_matrix(a, rows, paired[0]), _as_matrix(b, paired[1], columns))
    return reshape(product, [a.shape[i] for i in rows] + [b.shape[j] for j in columns])


def _as_matrix(x: Array, rows: Sequence[int], columns: Sequence[int]) -> Array:
    sizes = [dims.product(x.shape[i] for i in axes) for axes in (rows, columns)]
    return reshape(permute_dims(x, [*rows, *columns]), sizes)


def outer(x1: Operand, x2: Operand, /) -> Array:
    """Each element of `x1` times each element of `x2`."""
    a, b = asarray(x1), asarray(x2)
    return reshape(a, (a.size, 1)) * reshape(b, b.size)


def determinant(x: Array, order: int) -> Array:
    """Of matrices `[..., order, order]`, by Gaussian elimination in float64.

    A pivot is the first of the largest in its column.
    """
    count = dims.product(x.shape[:-2])
    rest, product = reshape(astype(x, FLOAT64), (count, order, order)), ones(count, FLOAT64)
    if (looped := order - _UNROLLED_ORDER) > 0:
        (rest, product), _ = scan(
            lambda carries, _: (_eliminate(*carries), []), [rest, product], [iota(looped)]
        )
        rest = reshape(rest, (count, _UNROLLED_ORDER, _UNROLLED_ORDER))
    for _ in range(min(order, _UNROLLED_ORDER)):
        rest, product = _eliminate(rest, product)
    return reshape(astype(product + 0, x.dtype), x.shape[:-2])


def _eliminate(rest: Array, product: Array) -> list[Array]:
    """The matrices without their first column and its pivot's row, and the product with that pivot."""
    count, size, _ = rest.shape
    chosen = argmax(abs(rest[:, :, 0]), 1)
    pivot_row = expand_dims(rest[iota(count), chosen], 1)
    pivot = expand_dims(pivot_row[:, :, 0], 2)
    product = where(equal(chosen, 0), product, -product) * reshape(pivot, count)
    swapped = equal(expand_dims(chosen, (1, 2)), expand_dims(iota(size - 1) + 1, 1))
    # The first column is apart, so that the others are exchanged in the step that updates them.
    first, others = (
        where(swapped, window(part, 1, 0, 1), window(part, 1, 1, size - 1))
        for part in (window(rest, 2, 0, 1), window(rest, 2, 1, size - 1))
    )
    # Under a zero pivot there are only zeros.
    factors = first / where(equal(pivot, 0), 1, pivot)
    return [fma(-factors, window(pivot_row, 2, 1, size - 1), others), product]
