"""Users keep graphs, manifests and golden files, so those of version 1 must go on working.

oxfuse 0.1.0 wrote the manifests, the golden file and the outputs in `version1/`. Never write them again.
"""

from pathlib import Path

import pytest

from oxfuse import evidence
from oxfuse.testing import assert_golden, assert_same_bits

FOLDER = Path(__file__).with_name("version1")
GRAPH, INPUTS, MODEL = FOLDER / "graph.json", FOLDER / "inputs.json", FOLDER / "model.onnx"


@pytest.fixture
def outputs():
    outputs = evidence.run(MODEL, dims={"batch": 2, "length": 3}, seed=7).outputs
    return dict(zip(outputs.names, outputs))


def test_a_json_graph_gives_the_recorded_outputs(target):
    assert_same_bits(target.compile(GRAPH).run(evidence.read_tensors(INPUTS)), FOLDER / "outputs.json")


def test_a_manifest_of_given_inputs_replays():
    replay = evidence.replay(FOLDER / "graph.manifest.json", GRAPH, INPUTS)
    assert (replay.verdict, replay.recorded["versions"]["oxfuse"]) == ("confirmed", "0.1.0")


def test_a_manifest_of_random_inputs_and_external_data_replays():
    replay = evidence.replay(FOLDER / "model.manifest.json", MODEL)
    assert (replay.verdict, replay.recorded["versions"]["oxfuse"]) == ("confirmed", "0.1.0")


def test_a_golden_file_holds(outputs):
    assert_golden(outputs, FOLDER / "golden.json", update=False)


def test_a_golden_file_says_what_changed(outputs):
    changed = outputs | {"y": -outputs["y"], "narrow": -outputs["narrow"]}
    with pytest.raises(AssertionError) as failure:
        assert_golden(changed, FOLDER / "golden.json", update=False)
    y, narrow, *rest = str(failure.value).splitlines()
    assert y.endswith("a85959aeae3155ce was recorded")  # It was too large for its values to be kept.
    assert narrow.startswith("narrow: 2 of 2 values differ")
    assert rest[:3] == ["best: identical", "other: identical", "same: identical"]
