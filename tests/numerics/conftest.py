"""An oracle that shares nothing with `oxfuse.numerics`: rational arithmetic, rounded by the definition."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest


class Exact:
    @staticmethod
    def round(value, dtype):
        """A Fraction rounded to nearest, ties to even, as a Python float. Overflow gives infinity."""
        info = ml_dtypes.finfo(dtype)
        size = abs(value)
        exponent = size.numerator.bit_length() - size.denominator.bit_length()
        exponent -= size < Fraction(2) ** exponent
        spacing = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
        size = round(size / spacing) * spacing
        result = math.inf if size > Fraction(float(info.max)) else float(size)
        return -result if value < 0 else result

    @classmethod
    def fma(cls, a, b, c, dtype):
        if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
            return a * b + c
        if not math.isfinite(c):
            return c
        return cls.round(Fraction(a) * Fraction(b) + Fraction(c), dtype)

    @staticmethod
    def check(actual, expected, dtype):
        """Assert an array of this type with these values, telling zeros apart and NaNs not."""
        expected = np.asarray(expected, dtype)
        assert type(actual) is np.ndarray
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert list(map(repr, actual.ravel().tolist())) == list(map(repr, expected.ravel().tolist()))


@pytest.fixture
def exact():
    return Exact
