import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import ExtraInput, InputCount, InputShape, InputType, MissingInput, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.feeds import Signature


@pytest.fixture
def signature(builder):
    inputs = [builder.input("a", []), builder.input("b", [], default=2), builder.input("c", [])]
    return Signature(builder.finish(inputs))


def taking(*shapes):
    builder = ox.GraphBuilder()
    return Signature(builder.finish([builder.input(f"x{i}", shape) for i, shape in enumerate(shapes)]))


@pytest.mark.parametrize(
    ("feeds", "expected"),
    [
        ([1, 5, 3], [1, 5, 3]),
        ((1, 3), [1, 2, 3]),
        ({"c": 3, "a": 1}, [1, 2, 3]),
        ({"c": 3, "b": 5, "a": 1}, [1, 5, 3]),
    ],
)
def test_feeds_come_by_name_or_in_order_and_defaults_fill_the_rest(signature, feeds, expected):
    assert signature.collect(feeds) == expected


@pytest.mark.parametrize("count", [0, 1, 4])
def test_a_sequence_gives_every_input_or_exactly_those_without_defaults(signature, count):
    with pytest.raises(InputCount, match="or the 2 without defaults") as caught:
        signature.collect([0] * count)
    assert (caught.value.expected, caught.value.found) == (3, count)


@pytest.mark.parametrize(
    ("names", "error", "name"),
    [("ab", MissingInput, "c"), ("acd", ExtraInput, "d"), ("abcd", ExtraInput, "d")],
)
def test_a_missing_or_unknown_name_is_reported(signature, names, error, name):
    with pytest.raises(error) as caught:
        signature.collect(dict.fromkeys(names, 0))
    assert caught.value.name == name


@pytest.mark.parametrize("feeds", [np.zeros(3, "f"), "abc", 1.0, None])
def test_a_bare_array_is_not_taken_for_a_list_of_feeds(signature, feeds):
    with pytest.raises(InputType, match="a mapping by name or a list"):
        signature.collect(feeds)


def test_symbols_are_solved_from_the_shapes():
    past, new = dims.symbol("past"), dims.symbol("new")
    assert taking([past + 2 * new], [new, 3]).bind([(13,), (4, 3)]).symbols == {"past": 5, "new": 4}


@pytest.mark.parametrize("second", [(4,), (4, 3, 1), (4, 2), (5, 3)])
def test_a_wrong_rank_a_wrong_size_and_a_symbol_with_two_sizes_are_refused(second):
    with pytest.raises(InputShape) as caught:
        taking(["n"], ["n", 3]).bind([(4,), second])
    assert (caught.value.name, caught.value.expected, caught.value.found) == ("x1", ("n", 3), second)


@pytest.mark.parametrize("size", [0, 4])
def test_a_size_that_no_value_of_its_symbol_gives_is_refused(size):
    with pytest.raises(InputShape):
        taking([2 * dims.symbol("n") + 1]).bind([(size,)])


def test_a_comparison_left_open_while_building_is_checked_at_binding(chain):
    signature = Signature(chain(["n"], ("Reshape", {"shape": [-1, 4]})))
    assert signature.bind([(8,)]).symbols == {"n": 8}
    with pytest.raises(ShapeRule, match=r"node `n0`: Reshape: cannot reshape .* where n = 9"):
        signature.bind([(9,)])
