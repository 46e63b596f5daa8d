import random

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.errors import FileError, InvalidModel


@pytest.fixture
def model(parse):
    model = parse("""(float[n, 3] x) => (float y) <int64[1] flat = {-1}> {
        p = Mul(x, w)
        t = Transpose<perm = [1, 0]>(p)
        [last] y = Reshape(t, flat)
    }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 2, 3], "f"), "w"))
    return model


@pytest.fixture
def split_model(model, tmp_path):
    """The path of a copy of the model whose weights are in a file of their own."""
    path, copy = tmp_path / "model.onnx", onnx.load_model_from_string(model.SerializeToString())
    onnx.save(copy, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def test_a_path_bytes_and_a_proto_give_one_graph(model, tmp_path):
    path, data = tmp_path / "model.onnx", model.SerializeToString()
    path.write_bytes(data)
    assert len({str(ox.load(source)) for source in (path, str(path), data, bytearray(data), model)}) == 1
    assert model.SerializeToString() == data


def test_external_data_is_read_from_beside_the_model(model, split_model):
    assert str(ox.load(split_model)) == str(ox.load(model))


def test_external_data_is_not_looked_for_in_the_working_directory(split_model, monkeypatch):
    monkeypatch.chdir(split_model.parent)
    with pytest.raises(FileError, match="load the model by path"):
        ox.load(split_model.read_bytes())


def test_missing_external_data_is_a_file_error(split_model):
    split_model.with_name("weights").unlink()
    with pytest.raises(FileError) as caught:
        ox.load(split_model)
    assert (caught.value.node, caught.value.path) == ("w", "weights")


@pytest.mark.parametrize("name", ["absent.onnx", "."])
def test_a_path_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(FileError) as caught:
        ox.load(tmp_path / name)
    assert caught.value.path == str(tmp_path / name)


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (b"", "holds no graph"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\x14\0\0\0ORTM\0\0", "`.ort` format"),
        (42, "not int"),
    ],
)
def test_what_is_not_a_model_is_called_what_it_is(source, problem):
    with pytest.raises(InvalidModel, match=problem):
        ox.load(source)


def test_a_file_cut_short_anywhere_is_refused(model):
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises(InvalidModel):
            ox.load(data[:length])


def test_a_damaged_file_loads_or_gives_one_of_our_errors(model):
    data, rng, problems = model.SerializeToString(), random.Random(0), set()
    for position in [*range(len(data))] * 6:
        damaged = bytearray(data)
        damaged[position] = rng.randrange(rng.choice([20, 256]))
        try:
            str(ox.load(damaged))
        except ox.OxfuseError as error:
            problems.add((error.code, str(error)))
    assert len(dict(problems)) > 5
