"""Damaged JSON graphs, files of tensors and manifests."""

import copy
import json

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import evidence
from oxfuse.errors import InvalidTensorFile
from oxfuse.formats.tensors import encoded, read_tensors

LIMITS = ox.Limits(max_elements=2**16)
GRAPH = {
    "format_version": 1,
    "inputs": [{"name": "x", "dtype": "f32", "shape": ["n", 3]}],
    "constants": [{"name": "w", "dtype": "f32", "shape": [2, 3], "values": [1, 2.5, -3, 0, "NaN", 6]}],
    "nodes": [
        {"name": "t", "op": "Transpose", "inputs": ["w"], "attrs": {"perm": [1, 0]}},
        {"name": "p", "op": "MatMul", "inputs": ["x", "t"]},
        {"name": "r", "op": "Reshape", "inputs": ["p"], "attrs": {"shape": [-1, "n"]}},
        {"name": "s", "op": "Sigmoid", "inputs": ["r"]},
        {"name": "y", "op": "Max", "inputs": ["s", "r"]},
    ],
    "outputs": ["y", "p"],
}
X = np.arange(12, dtype=np.float32).reshape(4, 3)
TENSORS = [("x", X), ("flags", X > 4), ("ids", np.array([-1, 2**40])), ("empty", np.zeros((0, 2), "f2"))]
ODD = [
    None,
    True,
    0,
    1,
    -1,
    3,
    2**31,
    2**62,
    2**64,
    10**400,
    0.5,
    1e308,
    "",
    "\0",
    "\ud800",
    [],
    {},
    [[]],
    [1] * 70,
]


def places_in(document):
    for key, inner in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(inner, dict | list):
            yield from places_in(inner)


def changed(draw, document):
    """As text, with some parts removed, or replaced by odd values or by other parts."""
    document = copy.deepcopy(document)
    for _ in range(draw.choice((1, 1, 2))):
        (holder, key), (other, other_key) = draw.choices([*places_in(document)] or [({0: 0}, 0)], k=2)
        if draw.random() < 0.15:
            del holder[key]
        else:
            holder[key] = copy.deepcopy(draw.choice(ODD) if draw.random() < 0.7 else other[other_key])
    return json.dumps(document).encode()


@pytest.fixture
def spoiled(damaged):
    """A JSON document that is changed either as a tree or as bytes."""
    return lambda draw, document: (
        changed(draw, document) if draw.random() < 0.8 else damaged(draw, json.dumps(document).encode())
    )


def test_a_damaged_graph_runs_or_is_refused(fuzz, spoiled):
    def attempt(draw):
        graph = spoiled(draw, GRAPH)
        found = ox.compile(graph, limits=LIMITS).run([X])
        wanted = ox.compile(graph, "reference", limits=LIMITS, optimize=False).run([X])
        assert [*map(ox.digest, found)] == [*map(ox.digest, wanted)]
        return True

    fuzz(attempt, min_share=0.02)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".pb", ".safetensors", ".json"])
def test_a_damaged_file_of_tensors_is_read_or_refused(fuzz, damaged, spoiled, tmp_path, suffix):
    path = tmp_path / f"tensors{suffix}"

    def attempt(draw):
        data = encoded(path, [draw.choice(TENSORS)] if suffix in (".npy", ".pb") else TENSORS)
        path.write_bytes(spoiled(draw, json.loads(data)) if suffix == ".json" else damaged(draw, data))
        for array in read_tensors(path).values():
            assert array.dtype != bool or array.view(np.uint8).max(initial=0) <= 1
        return True

    fuzz(attempt, min_share=0.05)


def test_a_damaged_manifest_is_replayed_or_refused(fuzz, spoiled, tmp_path):
    model, path = json.dumps(GRAPH).encode(), tmp_path / "manifest.json"
    manifest = evidence.run(model, random=True, manifest=True).manifest

    def attempt(draw):
        path.write_bytes(spoiled(draw, manifest))
        str(evidence.replay(path, model, limits=LIMITS).verdict)
        return True

    fuzz(attempt, min_share=0.05)


@pytest.mark.parametrize(("kind", "size"), [("<f4", 2**30), ("<f4", 2**50), ("<U0", 2**30)])
def test_a_header_that_declares_a_huge_array_is_refused(tmp_path, kind, size):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": kind, "fortran_order": False, "shape": (size,)})
    with pytest.raises(InvalidTensorFile):
        read_tensors(tmp_path / "x.npy")
