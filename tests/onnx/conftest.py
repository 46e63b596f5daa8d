"""Golden digests of operators. A case is a node's attributes and its inputs."""

from pathlib import Path

import onnx
import pytest


class Pins:
    def __init__(self, digests):
        self.digests = digests

    def key(self, model, inputs):
        (node,) = model.graph.node
        attributes = sorted((each.name, onnx.helper.get_attribute_value(each)) for each in node.attribute)
        versions = [entry.version for entry in model.opset_import if entry.domain == node.domain]
        given = [list(map(bool, names)) for names in (node.input, node.output)]
        case = versions, attributes, given, list(model.graph.initializer), inputs
        return self.digests.key(f"{node.domain}.{node.op_type}".lstrip("."), *case)

    def check(self, model, inputs, results, required=True):
        """The results of a model of one node match the line for these inputs."""
        self.digests.check(self.key(model, inputs), results, required)


@pytest.fixture(scope="session")
def pins(pinned_digests):
    return Pins(pinned_digests(Path(__file__).with_name("digests.txt")))
