import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oxfuse.graph.dims import symbol
from oxfuse.graph.dtypes import INT64
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.views import Buffer, View
from oxfuse.weights.store import Weight

B, S = symbol("b"), symbol("s")


@settings(max_examples=300, derandomize=True, database=None)
@given(st.data())
def test_a_reshape_is_a_view_exactly_where_numpy_makes_it_one(data):
    factors = data.draw(st.lists(st.sampled_from([1, 2, 3]), min_size=1, max_size=5))
    array = np.arange(np.prod(factors)).reshape(factors)
    perm = data.draw(st.permutations(range(len(factors))))
    order = data.draw(st.permutations(factors))
    cut = data.draw(st.integers(0, len(order)))
    shape = (int(np.prod(order[:cut])), *order[cut:])

    view = Buffer(INT64, array.shape, Weight.of(array)).whole().transpose(perm).reshape(shape)
    expected = array.transpose(perm).reshape(shape)
    assert (view is not None) == np.shares_memory(expected, array)
    assert view is None or (view.as_weight().array() == expected).all()


def test_heads_are_strides_whatever_the_sizes():
    heads = Buffer(INT64, (B, S, 12)).whole().reshape((B, S, 3, 4)).transpose((0, 2, 1, 3))
    assert heads.strides == (12 * S, 4, 12, 1)
    assert heads.reshape((B, 3, S, 2, 2)).strides == (12 * S, 4, 12, 2, 1)
    assert heads.reshape((B * 3, S, 4)) is None


def test_a_symbolic_size_broadcasts_only_when_it_is_one():
    (stride,) = Buffer(INT64, (B,)).whole().broadcast((S,)).strides
    assert [Sizes({"b": b, "s": 5})[stride] for b in (1, 5)] == [0, 1]


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3))))
def test_a_view_of_a_transposed_weight_shows_the_same_elements(perm):
    array = np.arange(72).reshape(4, 3, 6)
    weight, elements = View.of(Weight.of(array)).transpose(perm).as_weight(), array.transpose(perm)
    whole = Buffer(INT64, weight.shape, weight).whole()
    for shape in (72,), (2, 36), (*weight.shape[:2], -1, 1), (2, 2, 3, 2, 3):
        wanted = elements.reshape(shape).T
        view = whole.reshape(wanted.T.shape).transpose(range(len(shape))[::-1])
        assert (view.as_weight().array() == wanted).all()
        assert (view.slice(0, len(wanted) - 1, -1, len(wanted)).as_weight().array() == wanted[::-1]).all()
