"""The forms of normalizations that only old files have."""

import pytest

import oxfuse as ox
from oxfuse.errors import ShapeRule, TypeRule


@pytest.mark.parametrize("types", ["ef", "fe", "df", "fd"])
def test_the_old_layer_normalization_has_the_type_of_its_scale(node, draw, types):
    inputs = [draw(2, 8).astype(types[0]), *draw(2, 8).astype(types[1])]
    node("LayerNormalization", inputs, 3, opset=13).check_against_onnxruntime(2e-3)
    with pytest.raises(TypeRule):
        node("LayerNormalization", inputs, opset=17).run()


@pytest.mark.parametrize("outputs", [1, 5])
def test_one_value_for_each_channel_is_spatial_whatever_the_attribute_says(node, draw, outputs):
    inputs = [draw(2, 3, 3, 3), *abs(draw(4, 3))]
    found, wanted = (node("BatchNormalization", inputs, outputs, 8, spatial=flag).run() for flag in (0, 1))
    assert list(map(ox.digest, found)) == list(map(ox.digest, wanted))


def test_batch_normalization_may_have_a_value_for_each_activation(node, draw):
    x, parameters = draw(2, 3, 3, 3), abs(draw(4, 3, 3, 3))
    node("BatchNormalization", [x, *parameters], opset=8, spatial=0).check_against_onnxruntime()
    with pytest.raises(ShapeRule, match="spatial=0"):
        node("BatchNormalization", [x, *parameters[:, 0]], opset=8, spatial=0).run()
