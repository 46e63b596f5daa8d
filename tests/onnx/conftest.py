"""Golden digests of operators. Users store these bits, so a line of `digests.txt` never changes.

A line holds an operator, a digest of one case (its attributes and inputs) and a digest of the
results. A case that has no line fails, and with OXFUSE_PIN=1 it gets one.
"""

import hashlib
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxfuse as ox

TABLE = Path(__file__).with_name("digests.txt")


def spelled(value):
    """The same text wherever the value is the same."""
    if isinstance(value, onnx.TensorProto):
        return spelled(onnx.numpy_helper.to_array(value))
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype.name}{value.shape}{ox.digest(value)}"
    if isinstance(value, dict):
        return spelled(list(value.items()))
    return f"[{','.join(map(spelled, value))}]" if isinstance(value, list | tuple) else str(value)


def short_digest(*values):
    return hashlib.sha256(spelled(values).encode(errors="surrogateescape")).hexdigest()[:8]


class Pins:
    def __init__(self):
        self.digests = {(op, case): bits for op, case, bits in map(str.split, TABLE.read_text().splitlines())}

    def key(self, model, inputs):
        (node,) = model.graph.node
        attributes = sorted((each.name, onnx.helper.get_attribute_value(each)) for each in node.attribute)
        versions = [entry.version for entry in model.opset_import if entry.domain == node.domain]
        given = [list(map(bool, names)) for names in (node.input, node.output)]
        case = short_digest(versions, attributes, given, list(model.graph.initializer), inputs)
        return f"{node.domain}.{node.op_type}".lstrip("."), case

    def check(self, model, inputs, results, required=True):
        """The results of a model of one node match the line for these inputs."""
        key, found = self.key(model, inputs), short_digest(results)
        if key not in self.digests and os.environ.get("OXFUSE_PIN"):
            self.digests[key] = found
            TABLE.write_text(
                "".join(f"{' '.join(key)} {bits}\n" for key, bits in sorted(self.digests.items()))
            )
        # Neither failure is an AssertionError, which a test may expect.
        if required and key not in self.digests:
            pytest.fail(f"this case of {key[0]} is not in digests.txt; run it once with OXFUSE_PIN=1")
        if self.digests.get(key, found) != found:
            pytest.fail(f"the bits of {key[0]} have changed")


@pytest.fixture(scope="session")
def pins():
    return Pins()
