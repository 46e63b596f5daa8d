"""What is known of a tensor."""

from functools import cached_property

import numpy as np

from oxfuse.evidence.bounds.forms import Form
from oxfuse.evidence.bounds.intervals import Interval, down, point, up
from oxfuse.graph.dtypes import BOOL, FLOAT64, FLOATS, Data, DType
from oxfuse.numerics._types import integer_limits
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode

# Below this, float64 holds every integer.
_DENSE = 2.0**53


class Enclosure:
    """Each element lies from `lo` to `hi`, which are float64. Where they are NaN, it may be anything.

    That holds for the result in real numbers, and for every result that the arithmetic allows.
    """

    dtype: DType
    shape: tuple[int, ...]
    exact: Data | None = None
    """The tensor itself, if it is known and nothing has rounded it."""
    rounding: Data | None = None
    """Of a sum or a product of matrices: the most that its own rounding adds to the width, on each side."""
    form: Form | None = None

    @classmethod
    def of(cls, array: Data) -> "Enclosure":
        made = cls()
        made.dtype, made.shape, made.exact = array.dtype, array.shape, array
        return made

    @classmethod
    def between(cls, ends: Interval, dtype: DType, rounding: Data | None = None) -> "Enclosure":
        """An integer whose ends leave its type has wrapped, and may be any."""
        lo, hi = map(np.asarray, np.broadcast_arrays(*ends))
        if dtype in FLOATS:
            lo, hi = Interval(lo, hi).unless(np.isnan(lo) | np.isnan(hi))
        else:
            least, most = limits_of(dtype)
            lo, hi = np.ceil(lo), np.floor(hi)
            fits = (lo >= least) & (hi < float(most + 1))
            lo, hi = np.where(fits, lo, float(least)), np.where(fits, hi, float(most))
            if (lo == hi).all():
                return cls.of(cast(lo, dtype))
        made = cls()
        made.dtype, made.shape, made.ends, made.rounding = dtype, lo.shape, Interval(lo, hi), rounding
        return made

    @classmethod
    def unknown(cls, shape: tuple[int, ...], dtype: DType) -> "Enclosure":
        return cls.between(point(np.broadcast_to(np.nan, shape)), dtype)

    def without_form(self) -> "Enclosure":
        return Enclosure.between(self.ends, self.dtype) if self.form else self

    @cached_property
    @ieee_mode()
    def ends(self) -> Interval:
        assert self.exact is not None
        value = cast(self.exact, FLOAT64)
        if self.dtype in FLOATS or not (sparse := np.abs(value) >= _DENSE).any():
            return point(value)
        return Interval(np.where(sparse, down(value), value), np.where(sparse, up(value), value))

    @property
    def lo(self) -> Data:
        return self.ends.lo

    @property
    def hi(self) -> Data:
        return self.ends.hi

    @property
    def bounded(self) -> Data:
        """Where both ends are finite."""
        return np.asarray(np.isfinite(self.lo) & np.isfinite(self.hi))

    @ieee_mode()
    def excludes(self, values: Data) -> Data:
        """Where `values` cannot be the tensor's."""
        if self.exact is not None and self.dtype not in FLOATS and values.dtype == self.dtype:
            return np.asarray(values != self.exact)
        x = cast(values, FLOAT64)
        return np.asarray(~((self.lo <= x) & (x <= self.hi)) & ~np.isnan(self.lo))


def limits_of(dtype: DType) -> tuple[int, int]:
    if dtype == BOOL:
        return 0, 1
    limits = integer_limits(dtype)
    return int(limits.min), int(limits.max)
