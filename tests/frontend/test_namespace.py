"""What the array API standard asks of a namespace besides arithmetic."""

import numpy as np
import pytest

import oxfuse as ox


def test_the_namespace_describes_itself():
    info = ox.__array_namespace_info__()
    assert ox.ones(1).__array_namespace__(api_version=ox.__array_api_version__) is ox
    assert info.devices() == (info.default_device(),) == (ox.ones(1, device="cpu").to_device("cpu").device,)
    assert list(info.dtypes(kind=("bool", "complex floating"))) == ["bool", "complex64", "complex128"]
    assert len(info.dtypes()) == 13
    assert ox.ones((1,) * info.capabilities()["max dimensions"]).sum().item() == 1
    with pytest.raises(ValueError, match="2019"):
        ox.ones(1).__array_namespace__(api_version="2019.12")


@pytest.mark.parametrize(
    "make", [ox.zeros, ox.ones_like, ox.arange, ox.eye, ox.asarray, ox.ones(1).to_device]
)
def test_another_device_is_refused_with_advice(make):
    with pytest.raises(ValueError, match="backend="):
        make("cuda") if hasattr(make, "__self__") else make(2, device="cuda")


def test_copy_decides_whether_a_tensor_is_the_same():
    x = ox.ones(2)
    assert ox.asarray(x) is ox.asarray(x, copy=False) is ox.astype(x, ox.float32, copy=False) is x
    assert all(y is not x for y in (ox.asarray(x, copy=True), ox.astype(x, ox.float32), ox.tensor(x)))
    for data, dtype in ((x, ox.float64), (np.ones(2), None), ([1], None)):
        with pytest.raises(ValueError, match="copy=False"):
            ox.asarray(data, dtype, copy=False)


def test_dlpack_brings_a_copy():
    source = np.arange(6.0)[::2]
    x = ox.from_dlpack(source)
    source[0] = 9
    assert (x.dtype, ox.from_dlpack(x * 2).tolist()) == (ox.float64, [0, 4, 8])
    with pytest.raises(BufferError):
        ox.from_dlpack(source, copy=False)


def test_questions_about_types_and_shapes():
    assert [ox.can_cast(ox.ones(1, ox.uint8), to) for to in (ox.int16, ox.int8, ox.bool)] == [
        True,
        False,
        False,
    ]
    with pytest.raises(IndexError, match="axis 2"):
        ox.expand_dims(ox.ones(1), 2)
    assert ox.broadcast_shapes((3, 1), (4,)) == (3, 4)
    assert (ox.ones(1) * ox.finfo(ox.float64).eps).dtype == ox.float32


def test_membership_is_that_of_equality():
    among = np.array([np.nan, -0.0, 2.0**53])
    assert ox.isin(np.array([np.nan, 0, np.inf]), among).tolist() == [False, True, False]
    assert ox.isin(np.array([2**53, 2**53 + 1]), among).tolist() == [True, False]


@pytest.mark.parametrize("key", [True, False, (0, True), (..., False), (True, None, True), np.zeros(0, bool)])
def test_masks_with_no_axes_or_no_elements_are_numpys(key):
    x = np.arange(6).reshape(2, 3)
    np.testing.assert_array_equal(ox.tensor(x)[key].numpy(), x[key], strict=True)
