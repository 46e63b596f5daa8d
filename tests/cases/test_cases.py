"""Small models with known bits, computed by an implementation of the contract that shares no code with ours.

exact/ pins the rules, edges/ holds models on which other runtimes have gone wrong, and reports/ those made
after public bug reports. NAME.npz has each input under its name and each output as expected_<name>.
"""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import oxfuse as ox

PATHS = sorted(Path(__file__).parent.glob("*/*.onnxtxt"))


def bits(array):
    # A .npz holds strings at a fixed width.
    return np.dtype(object) if array.dtype.kind == "U" else array.dtype, array.shape, ox.digest(array)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_outputs_have_the_expected_bits(target, path):
    graph = ox.load(onnx.parser.parse_model(path.read_text("utf-8")))
    with np.load(path.with_suffix(".npz")) as arrays:
        feeds = {spec.name: arrays[spec.name] for spec in graph.inputs}
        expected = [bits(arrays[f"expected_{spec.name}"]) for spec in graph.outputs]
    for optimize in (False, True):
        assert list(map(bits, target.compile(graph, optimize=optimize).run(feeds))) == expected
