"""Seeded arrays that show a wrong rounding, order or special case in the result."""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, INT32, INT64, NARROW_FLOATS, Data, DType
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode

# The element types that the suite computes in. Adding one here adds it to every table of checks.
DTYPES: tuple[DType, ...] = (FLOAT32, FLOAT64, INT64, INT32, BOOL)


def float32(values: object) -> Data:
    return np.array(values, FLOAT32)


@ieee_mode()
def edge_values(dtype: DType) -> Data:
    """Values of a type at which some operation or cast changes its behaviour."""
    if dtype == BOOL:
        return np.array([False, True])
    if dtype in NARROW_FLOATS:
        narrow = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
        marks = np.array([0, 1, narrow.smallest_subnormal, narrow.max, math.inf, math.nan], FLOAT64)
        return cast(np.concatenate([marks, -marks]), dtype)
    if dtype in FLOATS:
        info = np.finfo(dtype)
        ends = [info.smallest_subnormal, info.smallest_normal, info.max, math.inf]
        # Ties and near ties of `round`, the ends of the integer types, and a float32 tie.
        rounding = [0.5, 0.5 - info.eps / 4, 1 + info.eps, 1.5, 2.5, 2**23 + 1, 2**31, 2**63, 1 + 2**-24]
        magnitudes = np.array([0, 1, 0.1, 7, 100, *ends, *rounding, math.nan], dtype)
        return np.concatenate([magnitudes, -magnitudes])
    bounds = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    low, high = int(bounds.min), int(bounds.max)
    # Shift counts around each width, and integers that a cast to a float must round only once.
    sizes = [0, 1, 2, 7, 31, 32, 63, 64, 2**24 + 1, 2**31, 2**53 + 1, 2**60 + 2**36 + 1, high]
    return np.array([low, *(x for size in sizes for x in (size, -size) if low <= x <= high)], dtype)


class Sampler:
    def __init__(self, seed: int | Sequence[int] = 0) -> None:
        self.random = np.random.default_rng(seed)

    def __call__(self, *shape: int, dtype: DTypeLike = FLOAT32, edges: float = 0) -> Data:
        """Ordinary values, of which the fraction `edges` are edge values instead."""
        dtype = np.dtype(dtype)
        normal = np.asarray(self.random.standard_normal(shape))
        ordinary = normal if dtype in FLOATS else normal > 0 if dtype == BOOL else (normal * 9).astype(INT64)
        values = np.array(ordinary).astype(dtype)
        if edges:
            chosen = np.asarray(self.random.random(shape) < edges)
            values[chosen] = self.random.choice(edge_values(dtype), chosen.sum())
        return values

    def bits(self, count: int, dtype: DType) -> Data:
        """Any bit patterns of a type, all equally likely."""
        octets = self.random.integers(
            2 if dtype == BOOL else 256, size=count * dtype.itemsize, dtype=np.uint8
        )
        return octets.view(dtype)

    def indices(self, size: int, *shape: int, dtype: DTypeLike = INT64) -> Data:
        """Valid indices of an axis, about half of them negative."""
        return np.asarray(self.random.integers(-size, size, shape)).astype(dtype)

    def cancelling(self, shape: Sequence[int], axes: Sequence[int], dtype: DTypeLike = FLOAT32) -> Data:
        """Terms whose true sum over `axes` is zero, so that a computed sum is only rounding error.

        Float64 lanes hide their order from the float32 result of any ordinary sum.
        """
        order = [*(axis for axis in range(len(shape)) if axis not in axes), *axes]
        count = math.prod(shape[axis] for axis in axes)
        rows = math.prod(shape[axis] for axis in order[: len(order) - len(axes)])
        half = self(rows, count // 2, dtype=dtype)
        half = np.ldexp(half, self.random.integers(-40, 40, half.shape, np.int32))
        terms = np.concatenate([half, -half, np.zeros((rows, count % 2), dtype)], axis=1)
        shuffled = self.random.permuted(terms, axis=1).reshape([shape[axis] for axis in order])
        return shuffled.transpose(np.argsort(order)).copy()
