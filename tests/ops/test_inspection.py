"""Questions about element types."""

import pytest

import oxfuse as ox


def test_limits_come_from_a_type_or_an_array():
    assert (ox.finfo(ox.bfloat16).eps, ox.finfo(ox.ones(2)).eps, ox.iinfo("int8").min) == (
        2**-7,
        2**-23,
        -128,
    )
    assert ox.jit(lambda x: ox.full_like(x, ox.iinfo(x).max))(ox.ones(1, ox.uint8).numpy()).tolist() == [255]
    with pytest.raises(ox.errors.TypeRule, match="int32 is not real floating"):
        ox.finfo(ox.int32)


def test_types_have_kinds():
    assert ox.isdtype(ox.bfloat16, "real floating")
    assert ox.isdtype(ox.uint8, ("bool", "unsigned integer"))
    assert not ox.isdtype(ox.bool, ("numeric", ox.int8))
