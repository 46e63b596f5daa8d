"""The matrix product (rule 2).

Every output is a chain of fused multiply-adds. A block of outputs small enough for the cache advances
together, one `k` at a time.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from oxfuse.numerics._rounding import sum_to_odd
from oxfuse.numerics._types import Array
from oxfuse.numerics.arithmetic import fma
from oxfuse.numerics.mode import ieee_mode
from oxfuse.numerics.reductions import CHUNK

_BLOCK = 16384  # Outputs that advance together: their temporaries fit a 512 KiB cache.
_WIDTH = 2048  # The most columns in a block that has rows to spare.
_BUFFER = 128  # Elements in NumPy's ufunc buffer.
_DEPTH = 64  # Steps of k whose operands are widened at once.

# A float64 has 29 bits below a normal float32's last. With just the first set, it is a tie in float32.
_LOW_BITS = np.array((1 << 29) - 1, np.uint32)
_TIE = np.array(1 << 28, np.uint32)
_INFINITY_BITS = 0x7FF << 52

# Ties between subnormals lie at other bits. But a product this large is a multiple of 2**-178, and so
# any subnormal sum that it enters is exact in float64.
_SMALLEST_PLAIN_PRODUCT = 2.0**-130


def matmul_bytes(a: Array, b: Array) -> Array:
    """The product of 8-bit integers in int32."""
    return matmul(a.astype(np.int32), b.astype(np.int32))


@ieee_mode()
def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for operands of one dtype and of rank 2 or more. Batch dimensions broadcast."""
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    if a.dtype.kind in "iu":
        return np.asarray(np.matmul(a, b))  # Sums that wrap are the same in any order.
    if a.dtype.type not in (np.float32, np.float64):
        raise TypeError(f"matmul takes float32, float64 or integers, not {a.dtype}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = np.zeros((*batch, a.shape[-2], b.shape[-1]), a.dtype.type)
    if result.size and a.shape[-1]:
        # With its usual buffer NumPy copies broadcast rows, which doubles the time of an outer product.
        np.setbufsize(_BUFFER)  # Undone with the rest of `ieee_mode`'s `errstate`.
        for chain in _chunk_products(a, b):
            result += chain  # Starting from +0 also makes every zero result +0.
    return result


def _chunk_products(a: Array, b: Array) -> Iterator[Array]:
    """The product over each chunk of k, in order."""
    chunks = a.shape[-1] // CHUNK
    end = chunks * CHUNK
    if chunks:
        # Whole chunks are one more batch dimension, so that a long k takes no more steps than a chunk.
        a_chunks = a[..., :end].reshape(*a.shape[:-1], chunks, CHUNK).swapaxes(-2, -3)
        b_chunks = b[..., :end, :].reshape(*b.shape[:-2], chunks, CHUNK, b.shape[-1])
        yield from np.moveaxis(_chains(a_chunks, b_chunks), -3, 0)
    if end < a.shape[-1]:
        yield _chains(a[..., end:], b[..., end:, :])


def _chains(a: Array, b: Array) -> Array:
    """The product in which all of k is one chain."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if b.size == k * n:  # One right operand: the batch is just more rows.
        a, b = a.reshape(1, -1, k), b.reshape(1, k, n)
    else:
        a, b = (np.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (a, b))
    result = np.empty((len(a), a.shape[1], n), a.dtype.type)
    # Operands become [k, batch, side]. NumPy is fastest with the longer side last.
    left, right, out = a.transpose(2, 0, 1), b.transpose(1, 0, 2), result
    if a.shape[1] > n:
        left, right, out = right, left, result.swapaxes(1, 2)
    advance = _advance_float32 if result.dtype == np.float32 else _advance_float64
    for items, rows, columns in _blocks(*out.shape):
        sums = np.zeros(out[items, rows, columns].shape)
        for start in range(0, k, _DEPTH):
            steps = slice(start, start + _DEPTH)
            advance(
                sums,
                left[steps, items, rows, np.newaxis].astype(np.float64, order="C"),
                right[steps, items, np.newaxis, columns].astype(np.float64, order="C"),
            )
        out[items, rows, columns] = sums
    return result.reshape(*batch, m, n)


def _blocks(items: int, rows: int, columns: int) -> Iterator[tuple[slice, ...]]:
    width = min(columns, max(_WIDTH, _BLOCK // rows))
    height = min(rows, _BLOCK // width)
    count = _BLOCK // (width * height)
    return itertools.product(_cut(items, count), _cut(rows, height), _cut(columns, width))


def _cut(extent: int, most: int) -> list[slice]:
    """Nearly equal pieces, none longer than `most`."""
    length = math.ceil(extent / math.ceil(extent / most))
    return [slice(start, start + length) for start in range(0, extent, length)]


def _advance_float64(sums: Array, left: Array, right: Array) -> None:
    for a, b in zip(left, right):
        sums[...] = fma(a, b, sums)


def _advance_float32(sums: Array, left: Array, right: Array) -> None:
    """Take `sums` through some steps of k. All three hold float32 values as float64.

    Products are exact. Rounding a sum to float64 and then to float32 goes wrong only if the first
    rounding lands on a tie of the second, so only those lanes are added again, rounding to odd.
    """
    totals, rounded, ties = (np.empty(sums.shape, dtype) for dtype in (np.float64, np.float32, bool))
    bits, low_bits = totals.view(np.uint64), rounded.view(np.uint32)  # Shared, to spare the cache.
    plain = _smallest(left) * _smallest(right) >= _SMALLEST_PLAIN_PRODUCT
    for a, b, is_plain in zip(left, right, plain.tolist()):
        np.multiply(a, b, totals)
        totals += sums
        low_bits[...] = bits
        low_bits &= _LOW_BITS
        np.equal(low_bits, _TIE, ties)
        if not is_plain:
            ties |= np.abs(totals) < 2.0**-126
        if np.count_nonzero(ties):
            lanes = np.flatnonzero(ties)
            totals.put(lanes, sum_to_odd((a * b).take(lanes), sums.take(lanes)))
        rounded[...] = totals
        sums[...] = rounded


def _smallest(operands: Array) -> Array:
    """The smallest magnitude other than zero and NaN at each step."""
    # Magnitudes sort as their bits do, with NaN above infinity. Subtracting 1 wraps zero to the top.
    bits = np.abs(operands).reshape(len(operands), -1).view(np.uint64)
    bits -= 1
    return np.asarray(bits.min(axis=1, initial=_INFINITY_BITS - 1) + 1).view(np.float64)
