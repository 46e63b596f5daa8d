import numpy as np
import pytest

from oxfuse.testing import assert_golden, assert_same_bits

OLD = {"y": np.float32([1, np.nan, 0]), "n": np.array(3)}
NEW = OLD | {"y": np.float32([1, np.nan, -0.0])}
REPORT = "y: 1 of 3 values differ, max 1 ulp, first at index 2\nn: identical\nverdict: different"


@pytest.fixture
def golden(tmp_path, monkeypatch):
    monkeypatch.delenv("OXFUSE_UPDATE_GOLDEN", raising=False)
    return tmp_path / "golden/results.json"


def message(check, *arguments):
    with pytest.raises(AssertionError) as caught:
        check(*arguments)
    return str(caught.value)


def test_different_bits_give_the_report_of_compare():
    assert_same_bits(OLD, dict(OLD))
    assert message(assert_same_bits, NEW, OLD) == REPORT
    assert "float64[1]" in message(assert_same_bits, np.float32([1]), np.float64([1]))


def test_a_golden_file_is_written_only_on_request(golden, monkeypatch):
    assert "OXFUSE_UPDATE_GOLDEN=1" in message(assert_golden, OLD, golden)
    assert_golden(OLD, golden, update=True)
    assert message(assert_golden, NEW, golden).startswith(REPORT)
    assert_golden(OLD, golden)
    monkeypatch.setenv("OXFUSE_UPDATE_GOLDEN", "1")
    assert_golden(NEW, golden)
    assert_golden(NEW, golden, update=False)


def test_a_complex_element_differs_if_either_part_does(golden):
    old, new = ({"z": np.complex64([1j, 2, complex(3, zero)])} for zero in (0.0, -0.0))
    assert_golden(old, golden, update=True)
    assert_golden(old, golden)
    assert message(assert_golden, new, golden).startswith(
        "z: 1 of 3 values differ, max 1 ulp, first at index 2"
    )


def test_a_large_tensor_is_held_to_its_digest_alone(golden):
    assert_golden(OLD, golden, update=True, keep=2)
    assert "NaN" not in golden.read_text()
    assert_golden(OLD, golden)
    assert message(assert_golden, NEW, golden).startswith("y: SHA-256 ")


def test_other_names_and_shapes_are_reported(golden):
    assert_golden(OLD, golden, update=True)
    assert message(assert_golden, {"y": OLD["y"][None], "m": OLD["n"]}, golden).splitlines()[:3] == [
        "y: float32[1, 3], and float32[3] was recorded",
        "n: it is missing",
        "m: it was not recorded",
    ]
