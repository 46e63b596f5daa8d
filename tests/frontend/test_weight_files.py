from collections import namedtuple

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import oxfuse as ox
from oxfuse.frontend import trees

Layer = namedtuple("Layer", "weight bias")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def described(tree):
    return trees.structure_of(
        tree, lambda x: x if x is None else (np.asarray(x).dtype, np.shape(x), ox.digest(np.asarray(x)))
    )


def test_the_nesting_and_the_order_return(path):
    weights = {
        "z": [{"w": ox.eye(2, 3) * 2, "b": None}, (np.arange(6).reshape(2, 3).T, [])],
        "a.b": {7: np.ones(2, ox.bfloat16), "step": 3, "empty": np.ones((0, 2), np.int8)},
    }
    ox.save_weights(path, weights)
    loaded = ox.load_weights(path)
    assert described(loaded) == described(weights)
    assert all(x.flags.writeable for x in trees.leaves(loaded, np.ndarray))


def test_other_programs_share_the_files(path):
    ox.save_weights(path, {"layers": [Layer(np.ones(2), np.zeros(1))]})
    flat = load_file(path)
    assert sorted(flat) == ["layers.0.bias", "layers.0.weight"]
    save_file(flat, path)
    assert ox.load_weights(path).keys() == flat.keys()
    assert ox.load_weights(path, like={"layers": [Layer(0, None)]})["layers"][0].weight.tolist() == [1, 1]
    with pytest.raises(ox.errors.InvalidTensorFile, match="no weight `other`"):
        ox.load_weights(path, like={"other": 0})


@pytest.mark.parametrize(
    "weights", [{"a.b": 1, "a": {"b": 2}}, {"name": "text"}, {(1, 2): 0}, {"w": np.ones(1, complex)}]
)
def test_what_the_file_cannot_hold_leaves_the_old_one(path, weights):
    path.write_bytes(b"old")
    with pytest.raises(ox.OxfuseError):
        ox.save_weights(path, weights)
    assert path.read_bytes() == b"old"


def test_a_broken_file_is_refused(path):
    path.write_bytes(b"\xff" * 20)
    with pytest.raises(ox.errors.InvalidTensorFile):
        ox.load_weights(path)
    save_file({"w": np.ones(1)}, path, {"oxfuse.nesting": '["dict", [["w", "gone"]]]'})
    with pytest.raises(ox.errors.InvalidTensorFile, match="gone"):
        ox.load_weights(path)
