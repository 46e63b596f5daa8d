import numpy as np
import pytest

from oxfuse.numerics.tables import ELEMENTWISE


@pytest.mark.parametrize(
    "op", ["equal", "less", "less_equal", "bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum"]
)
def test_any_byte_but_zero_is_true(op):
    a, b = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (2, 200))
    found = ELEMENTWISE[op](a.view(bool), b.view(bool))
    assert found.tolist() == ELEMENTWISE[op](a != 0, b != 0).tolist()
