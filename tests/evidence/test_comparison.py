import ml_dtypes
import numpy as np
import pytest

from oxfuse.errors import NotComparable
from oxfuse.evidence import compare


@pytest.mark.parametrize(
    ("dtype", "a", "b", "ulp"),
    [
        (np.float32, 1, 1 + 2**-22, 2),
        (np.float32, 0.0, -0.0, 1),
        (np.float32, -(2**-149), 2**-149, 2),
        (np.float64, -np.inf, np.inf, 2 * 0x7FF << 52),
        (np.float16, 1, 2, 1024),
        (ml_dtypes.bfloat16, -1, -2, 128),
        (np.int64, -(2**63), 2**63 - 1, 2**64 - 1),
        (np.uint64, 2**64 - 1, 1, 2**64 - 2),
        (bool, True, False, 1),
        (str, "a", "bc", None),
    ],
)
def test_the_distance_counts_the_values_between(dtype, a, b, ulp):
    (found,) = compare(np.array([[a, a], [a, a]], dtype), np.array([[a, a], [b, a]], dtype)).outputs
    assert (found.count, found.total, found.first, found.max_ulp) == (1, 4, 2, ulp)


def test_nans_layouts_and_byte_orders_are_alike():
    nans = np.uint32([[0x7FC00000, 1], [0xFFC00123, 2]]).view(np.float32)
    assert compare(nans, np.asfortranarray(np.where(np.isnan(nans), np.nan, nans)).astype(">f4")).identical


def test_tensors_pair_up_by_name_or_else_in_order():
    a, b = np.float32([1]), np.float32([2])
    assert compare({"a": a, "b": b}, {"b": b, "a": a}).identical
    assert str(compare([a, a], {"a": a, "b": b})).startswith("a: identical\nb: 1 of 1 values differ")


@pytest.mark.parametrize(
    "other",
    [{"y": np.zeros(2, np.float64)}, {"y": np.zeros((1, 2), np.float32)}, {"z": np.zeros(2, np.float32)}, []],
)
def test_other_types_shapes_or_names_cannot_be_compared(other):
    with pytest.raises(NotComparable):
        compare({"y": np.zeros(2, np.float32)}, other)
