import pytest


@pytest.mark.parametrize("shapes", [[(3, 1), (1, 4)], [(3,), (2, 3)], [(1, 4, 1), (2, 1, 5)]])
def test_prelu_broadcasts_both_ways(node, draw, shapes):
    node("PRelu", [draw(*shape) for shape in shapes]).check_against_onnxruntime()
