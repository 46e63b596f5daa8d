"""How a primitive may round."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oxfuse.evidence.bounds import intervals
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.intervals import Interval, padded
from oxfuse.graph.dtypes import FLOAT64, FLOATS, Data, DType, dtype_name
from oxfuse.numerics.casts import cast


class Format(NamedTuple):
    unit: float
    """The most by which rounding changes a normal number, relative to it: half an ulp of 1."""
    tiny: float
    """The smallest subnormal."""
    largest: float


_FORMATS = {
    "float16": Format(2.0**-11, 2.0**-24, 65504.0),
    "bfloat16": Format(2.0**-8, 2.0**-133, (2 - 2.0**-7) * 2.0**127),
    "float32": Format(2.0**-24, 2.0**-149, (2 - 2.0**-23) * 2.0**127),
    "float64": Format(intervals.UNIT, intervals.TINY, (2 - 2.0**-52) * 2.0**1023),
}
_UNROUNDED = Format(0.0, 0.0, np.inf)
# That of rule 7.
_FLOAT64_ULPS = 2


@dataclass(frozen=True)
class Arithmetic:
    """The runtimes that an enclosure holds for. The defaults describe the numerical contract.

    Every enclosure also holds the unrounded result of each step, so any step may be fused with the next.
    """

    rounds: bool = True
    """Without it, only the result in real numbers is enclosed."""
    any_order: bool = False
    """Sums and products accumulate in any order, in their own type or a wider one, with or without fma."""
    function_ulps: float = 0
    """The error of exp, tanh and the like. With 0 they are correctly rounded."""
    function_error: float = 0
    """An absolute error of those, on top."""
    reciprocals: bool = False
    """A division may be a multiplication by the rounded reciprocal."""

    def format(self, dtype: DType) -> Format:
        """Of float32, float64 or an integer."""
        return _FORMATS[dtype_name(dtype)] if self.rounds and dtype in FLOATS else _UNROUNDED

    def accumulator(self, dtype: DType) -> Format:
        """The narrowest format in which a reduction may accumulate."""
        return self.format(dtype if self.any_order or dtype not in FLOATS else FLOAT64)

    def rounded(self, x: Interval, dtype: DType) -> Interval:
        """`x`, and whatever its values round to. Rounding never decreases, so the ends decide."""
        if not self.rounds or dtype == FLOAT64 or dtype not in FLOATS:
            return x
        return intervals.hull(x, x.map(lambda end: cast(cast(np.asarray(end), dtype), FLOAT64)))

    def result(self, x: Interval, dtype: DType, rounding: Data | None = None) -> Enclosure:
        return Enclosure.between(self.rounded(x, dtype), dtype, rounding)

    def half_ulp(self, magnitude: Data, dtype: DType) -> Data:
        """The most by which a number of this magnitude is rounded. NaN if there is no such bound."""
        if not self.rounds:
            return np.zeros(())
        if dtype_name(dtype) not in _FORMATS:  # The narrowest floats saturate, or have no zero.
            return np.full((), np.nan)
        unit, tiny, _ = _FORMATS[dtype_name(dtype)]
        return np.asarray(np.maximum(intervals.leading_power(magnitude) * unit, tiny))

    def allowance(self, magnitude: Data, dtype: DType) -> Data | None:
        """The error of a function whose true value has this magnitude, unless it is correctly rounded."""
        ulps = max(self.function_ulps, _FLOAT64_ULPS if dtype == FLOAT64 else 0)
        if not self.rounds or not (ulps or self.function_error):
            return None
        unit, tiny, largest = self.format(dtype)
        return padded(ulps * (2 * unit * np.minimum(magnitude, largest) + tiny) + self.function_error)


REAL = Arithmetic(rounds=False)
CONTRACT = Arithmetic()
# What `analyze` and `conform` allow.
ANY_ORDER = Arithmetic(any_order=True, function_ulps=2)
