import numpy as np
import pytest

import oxfuse as ox
from oxfuse import nn
from oxfuse.errors import TypeRule

LINE = np.float32([[[1, 5, 2, 4, 3]]])


def test_a_setting_may_come_from_numpy():
    assert nn.max_pool(LINE, np.array([2]), np.int8(3)).tolist() == [[[5, 4]]]


@pytest.mark.parametrize("setting", [2.0, (2, 2), "2"])
def test_a_setting_is_a_whole_number_for_each_axis(setting):
    with pytest.raises(ox.OxfuseError, match="whole number"):
        nn.avg_pool(LINE, setting)


def test_a_mask_of_integers_is_refused_and_not_added():
    x, mask = ox.tensor([[1.0], [2.0]]), np.array([1, 0])
    with pytest.raises(TypeRule, match="mask != 0"):
        nn.attention(x, x, x, mask)
    assert nn.attention(x, x, x, mask != 0).tolist() == [[1], [1]]
