import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import InputShape, InputType, InvalidShape, TypeRule


def test_a_spec_holds_plain_sizes_names_and_a_numpy_dtype():
    spec = ox.Spec(["batch", np.int64(3), 0], "int32", name="x")
    assert (spec.shape, spec.dtype, spec.name, spec.default) == (("batch", 3, 0), np.int32, "x", None)
    assert repr(spec) == "Spec(['batch', 3, 0], 'int32', name='x')"


@pytest.mark.parametrize("shape", [[-1], [2.0], [None], [""], [True], [[2]], "ab", 3, None])
def test_a_shape_holds_only_sizes_and_symbols(shape):
    with pytest.raises(InvalidShape):
        ox.Spec(shape)


@pytest.mark.parametrize("dtype", ["float33", "timedelta64[s]", "datetime64[s]", "f4,(", 7])
def test_an_unknown_element_type_is_refused(dtype):
    with pytest.raises(TypeRule):
        ox.Spec([], dtype)


def test_specs_compare_their_defaults_by_bits():
    assert ox.Spec([], default=np.nan) == ox.Spec([], default=np.nan)
    assert ox.Spec([], default=0.0) != ox.Spec([], default=-0.0)
    assert ox.Spec([], default=0.0) != ox.Spec([])
    assert ox.Spec([1], str, default=["text"]) == ox.Spec([1], str, default=["TEXT".lower()])


@pytest.mark.parametrize("default", [[1.0], [[1.0, 2.0]], 1.0])
def test_a_default_must_have_the_shape(default):
    with pytest.raises(InputShape):
        ox.Spec([2], default=default)


@pytest.mark.parametrize(
    ("dtype", "feed"),
    [
        ("float32", [0.1, 2]),
        ("float64", 3),
        ("int32", [1, -(2**31)]),
        ("int64", [2.0]),
        ("int64", [2**53 + 1, 1.0]),
        ("uint64", [2**63 + 1, 1]),
        ("int4", [-8, 7]),
        ("float16", [np.inf, 0.1]),
        ("bool", [0, 1]),
        ("int32", []),
        ("float32", np.array([1.5], ">f4")),
    ],
)
def test_python_numbers_and_other_byte_orders_take_the_declared_type(dtype, feed):
    np.testing.assert_array_equal(ox.Spec([], dtype).convert(feed), np.array(feed, dtype), strict=True)


@pytest.mark.parametrize(
    ("dtype", "feed"),
    [
        ("float32", np.zeros(2)),
        ("int64", np.zeros(2, np.int32)),
        ("int32", [2**31]),
        ("int32", [1.5]),
        ("bool", [2]),
        ("float32", ["1"]),
        ("float32", [[1.0], []]),
        ("float32", [1j]),
        ("float32", None),
        ("float32", [1e300]),
        ("float32", [np.zeros(2)]),
        ("float32", np.ma.array([1, 2], "f", mask=[0, 1])),
        ("int4", [8]),
        ("int64", [np.nan]),
    ],
)
def test_a_feed_that_would_lose_its_type_or_value_is_refused(dtype, feed):
    with pytest.raises(InputType) as caught:
        ox.Spec([], dtype, "x").convert(feed)
    assert (caught.value.name, caught.value.expected) == ("x", dtype)


@pytest.mark.parametrize("feed", [["a", 1], np.array(["a", None], object)])
def test_only_strings_are_fed_as_strings(builder, feed):
    x = builder.input("x", [2], str)
    model = ox.compile(builder.finish([builder.node("y", "StringConcat", [x, x])]))
    assert model.run([np.array([b"a", "b"], object)])[0].tolist() == ["aa", "bb"]
    with pytest.raises(InputType, match="must be strings"):
        model.run([feed])
