import json

import numpy as np
import onnx
import pytest

from oxfuse import __version__, errors
from oxfuse.demo import MODEL
from oxfuse.evidence import replay, run

NOISY = "(float[n] x) => (float[n] y) { r = RandomNormalLike(x) t = Tanh(x) y = Add(t, r) }"
FEEDS = {"x": np.float32([0.5, 0.25])}


def differing(result):
    return [each.subject for each in result.findings if each.problem]


@pytest.fixture
def model(parse):
    return parse(NOISY).SerializeToString()


def test_a_manifest_replays_everywhere_with_its_seed_and_sizes(model, target):
    manifest = run(model, dims={"n": 5}, seed=9, backend="reference", manifest=True).manifest
    assert replay(manifest, model, backend=target.backend, **target.options).confirmed
    assert differing(replay(manifest | {"seed": 8}, model)) == ["input `x`", "output `y`"]


def test_inputs_that_were_given_must_be_given_again(model):
    manifest = run(model, FEEDS, manifest=True).manifest
    assert replay(manifest, model, FEEDS).confirmed
    with pytest.raises(errors.InputsNeeded, match="`x`"):
        replay(manifest, model)


def test_a_wrong_machine_is_told_from_a_wrong_model(model, parse, faulty):
    manifest = run(model, FEEDS, manifest=True).manifest
    wrong = replay(manifest, model, FEEDS, backend=faulty(), threads=1)
    assert wrong.verdict == "different: the same model and inputs gave other bits"
    assert replay(manifest, parse(NOISY.replace("Tanh", "Sin")), FEEDS).verdict.endswith(
        "because of the model"
    )


def test_a_changed_byte_of_external_data_is_named(tmp_path):
    path, data = tmp_path / "secret.onnx", tmp_path / "secret.bin"
    onnx.save(onnx.load(str(MODEL)), path, save_as_external_data=True, location=data.name)
    manifest = run(path, random=True, manifest=True).manifest
    assert "secret" not in json.dumps(manifest)
    assert replay(manifest, path).confirmed
    data.write_bytes(b"\1\2" + data.read_bytes()[2:])
    assert differing(replay(manifest, path))[0] == "external data"


def test_how_a_json_graph_and_a_manifest_were_saved_does_not_matter(tmp_path):
    constant = {"name": "c", "dtype": "f32", "shape": [], "values": [1]}
    graph = {"format_version": 1, "constants": [constant], "nodes": [], "outputs": ["c"]}
    manifest = run(json.dumps(graph).encode(), manifest=True).manifest
    for name, document in {"graph.json": graph, "run.json": manifest}.items():
        (tmp_path / name).write_text(
            json.dumps(document, indent=1, sort_keys=True), "utf-8-sig", newline="\r\n"
        )
    assert replay(tmp_path / "run.json", tmp_path / "graph.json").confirmed


@pytest.mark.parametrize(
    ("change", "location"),
    [
        ({"format_version": 2, "later": 1}, "format_version"),
        ({"seed": "0"}, "seed"),
        ({"isa": 512}, "isa"),
        ({"model": {"sha256": "abc", "external_data": []}}, "model.sha256"),
    ],
)
def test_a_malformed_manifest_is_refused_with_the_place(model, change, location):
    with pytest.raises(errors.InvalidManifest) as caught:
        replay(run(model, random=True, manifest=True).manifest | change, model)
    assert caught.value.location == location


def test_a_manifest_names_the_version_that_ran_and_not_the_one_installed(model, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.0.1")
    assert run(model, FEEDS, manifest=True).manifest["versions"]["oxfuse"] == __version__
