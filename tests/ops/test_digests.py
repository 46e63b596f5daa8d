"""The bits of the composites that the vocabulary defines. Users store these, so they never change."""

import numpy as np
import pytest

import oxfuse as ox

COMPOSITES = {
    "atan2": ox.atan2,
    "hypot": ox.hypot,
    "logaddexp": ox.logaddexp,
    "log10": lambda a, b: ox.log10(a * b),
    "linspace": lambda a, b: ox.linspace(a[0], b[1], 13),
    "var": lambda a, b: ox.var(a * b, 0),
    "std": lambda a, b: ox.std(a * b, 1, correction=1),
}
# Of the float32 results, then the float64 ones.
DIGESTS = {
    "atan2": ["3b3b8265260100d2", "02de6f8fbd25be6f"],
    "hypot": ["fe22a1ce90049445", "afc56dd5990affba"],
    "logaddexp": ["7bfa9c6d9af27fef", "8316c6cbf61a8ee9"],
    "log10": ["846eab708302c436", "bf7cb6edb954f6b5"],
    "linspace": ["4ee2c3ac66ccf178", "bc6b747ac1820fc8"],
    "var": ["9624c0c5e02263de", "c34d2bb06a2f5ca9"],
    "std": ["2c789d5a4c75162d", "9d730d5e072ef22a"],
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_keeps_its_bits(target, name):
    x = (np.arange(1200).reshape(30, 40) * 7919 % 1009 - 400) / 37
    function = ox.jit(COMPOSITES[name], backend=target.backend, **target.options)
    found = [function(x.astype(dtype), x[::-1].astype(dtype) / 3) for dtype in ("float32", "float64")]
    assert [ox.digest(result)[:16] for result in found] == DIGESTS[name]
