import hashlib
import struct

import ml_dtypes
import numpy as np
import pytest

from oxfuse.numerics.digests import canonical_nans, digest


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_elements_are_hashed_row_major_and_little_endian(dtype, order):
    x = np.array([[1, -0.0, 3], [4, 5, np.inf]], dtype, order=order)
    assert digest(x) == sha256(struct.pack("<6f", 1, -0.0, 3, 4, 5, np.inf))


@pytest.mark.parametrize(
    ("dtype", "nans", "quiet"),
    [
        (np.float64, [0xFFF8 << 48, (0x7FF0 << 48) + 1], 0x7FF8 << 48),
        (np.float32, [0xFFC00000, 0x7F800001], 0x7FC00000),
        (np.float16, [0xFE00, 0x7C01], 0x7E00),
        (ml_dtypes.bfloat16, [0xFFC0, 0x7F81], 0x7FC0),
        (ml_dtypes.float8_e5m2, [0xFF, 0x7D], 0x7E),
        (ml_dtypes.float8_e4m3fn, [0xFF, 0x7F], 0x7F),
        (ml_dtypes.float8_e4m3fnuz, [0x80, 0x80], 0x80),
        (ml_dtypes.float8_e8m0fnu, [0xFF, 0xFF], 0xFF),
    ],
)
def test_all_nans_are_one_value(dtype, nans, quiet):
    size = np.dtype(dtype).itemsize
    bits = np.array([*nans, 1], f"u{size}")
    assert canonical_nans(bits.view(dtype)).view(bits.dtype).tolist() == [quiet, quiet, 1]
    assert digest(bits.view(dtype)) == sha256(b"".join(n.to_bytes(size, "little") for n in (quiet, quiet, 1)))
    assert bits.tolist() == [*nans, 1]


def test_bits_that_hold_no_value_are_ignored():
    assert digest(np.array([0, 1, 255], np.uint8).view(bool)) == sha256(b"\0\1\1")
    assert digest(np.array([0xFF, 0x0F], np.uint8).view(ml_dtypes.int4)) == sha256(b"\x0f\x0f")


@pytest.mark.parametrize("dtype", [object, str, np.dtypes.StringDType()])
def test_strings_are_hashed_with_their_lengths(dtype):
    x = np.array([["é", ""], ["ab", "c"]], dtype).T
    assert digest(x) == sha256(struct.pack("<Q2sQ2sQQ1s", 2, "é".encode(), 2, b"ab", 0, 1, b"c"))


def test_scalars_and_empty_arrays():
    assert digest(np.array(-2, np.int16)) == sha256(b"\xfe\xff")
    assert digest(np.array(True)) == sha256(b"\1")
    assert digest(np.zeros((2, 0), np.float32)) == sha256(b"")


@pytest.mark.parametrize(
    ("array", "cause"), [(np.array([None]), "NoneType"), (np.array([1], "m8[s]"), "timedelta64")]
)
def test_other_elements_are_refused(array, cause):
    with pytest.raises(TypeError, match=cause):
        digest(array)
