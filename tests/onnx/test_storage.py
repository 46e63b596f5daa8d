"""Weights in each of the places and forms in which files keep them."""

import pickle
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import oxfuse as ox
from oxfuse.errors import DataLength, FileError, InvalidModel

# Large enough to be cut out before parsing.
WEIGHT = np.random.default_rng(0).integers(-9, 9, (40, 40)).astype(np.float32)


def returning(tensor):
    """A model whose output is the tensor, as an initializer."""
    sparse = isinstance(tensor, onnx.SparseTensorProto)
    place = {"sparse_initializer" if sparse else "initializer": [tensor]}
    node, output = helper.make_node("Identity", ["w"], ["y"]), onnx.ValueInfoProto(name="y")
    return helper.make_model(helper.make_graph([node], "g", [], [output], **place))


def as_constant_node(tensor):
    model = returning(onnx.TensorProto())
    key = "sparse_value" if isinstance(tensor, onnx.SparseTensorProto) else "value"
    model.graph.ClearField("initializer")
    model.graph.node.append(helper.make_node("Constant", [], ["w"], **{key: tensor}))
    return model


def external(**entries):
    tensor = onnx.TensorProto(
        name="w", dims=WEIGHT.shape, data_type=1, data_location=onnx.TensorProto.EXTERNAL
    )
    for key, value in ({"location": "data"} | entries).items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def result(source):
    return ox.compile(source).run()[0]


@pytest.fixture
def save(tmp_path):
    def saved(model, data=None):
        (tmp_path / "data").write_bytes(WEIGHT.tobytes() if data is None else data)
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return tmp_path / "model.onnx"

    return saved


@pytest.mark.parametrize("holding", [returning, as_constant_node])
@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    "dtype",
    [np.float32, np.float16, bool, np.int64, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float6_e2m3fn],
)
def test_weights_are_read_from_every_field(save, holding, raw, dtype):
    array = np.random.default_rng(0).integers(0, 4, (3, 6001)).astype(dtype)
    if array.dtype not in map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes()):
        pytest.skip(f"this version of onnx cannot write {array.dtype}")
    code = helper.np_dtype_to_tensor_dtype(array.dtype)
    model = holding(
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", code, array.shape, array)
    )
    for source in (model, model.SerializeToString(), save(model)):
        assert ox.digest(result(source)) == ox.digest(array)


def test_strings_keep_every_character():
    tensor = onnx.TensorProto(name="w", dims=[3], data_type=8, string_data=["é".encode(), b"", b"a\0"])
    assert result(returning(tensor)).tolist() == ["é", "", "a\0"]


def sparse(indices):
    values = numpy_helper.from_array(np.array([5, 7], np.int32), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 2])


@pytest.mark.parametrize("holding", [returning, as_constant_node])
@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_tensor_becomes_dense(holding, indices):
    assert result(holding(sparse(indices))).tolist() == [[0, 5], [7, 0]]


@pytest.mark.parametrize("indices", [[1, 4], [-1, 0], [1], [[0, 2], [1, 0]], [0.5, 1.0]])
def test_bad_indices_of_a_sparse_tensor_are_refused(indices):
    with pytest.raises(DataLength, match="`w`"):
        ox.load(as_constant_node(sparse(indices)))


def test_a_model_file_may_change_once_it_is_loaded(save):
    path = save(returning(numpy_helper.from_array(WEIGHT, "w")))
    graph = ox.load(path)
    path.write_bytes(b"")
    assert (result(graph) == WEIGHT).all()


@pytest.mark.parametrize("apart", [False, True], ids=["inside", "external"])
@pytest.mark.parametrize("damage", ["rewritten", "truncated", "deleted"])
def test_a_live_model_does_not_depend_on_its_files(save, parse, tmp_path, apart, damage):
    model = parse("(float[n, 40] x, float b) => (p, s) <float b = {0}> { p = MatMul(x, w) s = Add(b, v) }")
    for name in "wv":
        model.graph.initializer.append(external() if apart else numpy_helper.from_array(WEIGHT))
        model.graph.initializer[-1].name = name
    compiled = ox.compile(save(model))
    for path in tmp_path.iterdir():
        with path.open("r+b") as file:
            file.write(bytes(path.stat().st_size)) if damage == "rewritten" else file.truncate(0)
        if damage == "deleted":
            path.unlink()
    for live in compiled, pickle.loads(pickle.dumps(compiled)):
        for b, feeds in (0, {"x": WEIGHT}), (1, {"x": WEIGHT, "b": 1}):
            product, total = live.run(feeds)
            assert (product == WEIGHT @ WEIGHT).all()
            assert (total == WEIGHT + b).all()


@pytest.mark.parametrize("apart", [False, True], ids=["inside", "external"])
def test_a_loaded_model_keeps_no_file_open(save, apart):
    path = save(returning(external() if apart else numpy_helper.from_array(WEIGHT, "w")))
    before = len([*Path("/dev/fd").iterdir()])
    models = [ox.compile(path) for _ in range(20)]
    assert len([*Path("/dev/fd").iterdir()]) < before + len(models)


def test_tensors_that_overlap_share_their_bytes(save, parse):
    model = parse("() => (a, b) { }")
    for name, offset in ("a", 0), ("b", 4):
        model.graph.initializer.append(external(offset=offset))
        model.graph.initializer[-1].name = name
    a, b = (value.data for value in ox.load(save(model, WEIGHT.tobytes() + bytes(4))).results)
    assert np.shares_memory(a, b)
    assert b.ravel().tolist() == [*WEIGHT.flat[1:], 0]


def test_a_file_cut_short_within_a_weight_is_refused(save):
    data = returning(numpy_helper.from_array(WEIGHT, "w")).SerializeToString()
    with pytest.raises(InvalidModel, match="truncated"):
        ox.load(data[: len(data) // 2])


@pytest.mark.parametrize("offset", [1, 4099, 2**31 + 2])
def test_external_data_may_lie_at_any_offset(save, parse, target, offset):
    model = parse("(float[n, 40] x) => (p, s) { p = MatMul(x, w) s = Add(x, w) }")
    model.graph.initializer.append(external(offset=offset, length=WEIGHT.nbytes))
    path = save(model)
    with path.with_name("data").open("wb") as file:
        file.seek(offset)  # Leaves a hole, which takes no room.
        file.write(WEIGHT.tobytes() + b"more")
    product, total = target.compile(path).run([WEIGHT])
    assert (product == WEIGHT @ WEIGHT).all()
    assert (total == 2 * WEIGHT).all()


def test_the_links_of_a_hugging_face_cache_are_followed(save, tmp_path):
    save(returning(external(location="model.onnx_data")))
    snapshot = tmp_path / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../model.onnx")
    (snapshot / "model.onnx_data").symlink_to("../../data")
    assert (result(snapshot / "model.onnx") == WEIGHT).all()


@pytest.mark.parametrize("data", ["blobs/cd/cdef", "models--a--b/blobs/small", "token"])
def test_a_hugging_face_cache_may_share_its_blobs_between_repositories(tmp_path, data):
    files = {"blobs/ab/abcd": returning(external()).SerializeToString(), data: WEIGHT.tobytes()}
    for name, contents in (files | {"blobs/.huggingface-shared-blobs": b"1\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    blobs, snapshot = tmp_path / "models--a--b/blobs", tmp_path / "models--a--b/snapshots/main"
    blobs.mkdir(parents=True, exist_ok=True)
    snapshot.mkdir(parents=True)
    for name, target in zip(["model.onnx", "data"], files):
        (blobs / name).symlink_to(f"../../{target}")
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    if data == "token":
        with pytest.raises(FileError, match="a link leads out of"):
            ox.load(snapshot / "model.onnx")
    else:
        assert (result(snapshot / "model.onnx") == WEIGHT).all()


@pytest.mark.parametrize(
    ("location", "link", "target", "allowed"),
    [
        ("w", "w", "deep/w", True),
        ("in/w", "in", "deep", True),
        ("w", "w", "../blobs/w", True),
        ("w", "w", "../blobs/deep/w", False),
        ("w", "w", "../w", False),
        ("w", "w", "../model-2/w", False),
        ("out/w", "out", "..", False),
        ("w", "w", "hop", False),
    ],
)
def test_a_link_leads_only_under_the_folder_or_beside_the_real_model(
    tmp_path, location, link, target, allowed
):
    for folder in ".", "model/deep", "model-2", "blobs", "blobs/deep":
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "w").write_bytes(WEIGHT.tobytes())
    (tmp_path / "blobs/m").write_bytes(returning(external(location=location)).SerializeToString())
    links = {"model/m.onnx": "../blobs/m", "model/hop": "../w", f"model/{link}": target, "alias": "model"}
    for name, leads_to in links.items():
        (tmp_path / name).symlink_to(leads_to)
    for path in tmp_path / "model/m.onnx", tmp_path / "alias/m.onnx":
        if allowed:
            assert (result(path) == WEIGHT).all()
        else:
            with pytest.raises(FileError, match="a link leads out of"):
                ox.load(path)


@pytest.mark.parametrize("location", ["{folder}/data", "../{folder.name}/data", "..\\data", "C:\\data"])
def test_a_location_outside_the_folder_is_refused(save, tmp_path, location):
    with pytest.raises(FileError, match="must not be absolute or contain"):
        ox.load(save(returning(external(location=location.format(folder=tmp_path)))))


@pytest.mark.parametrize(
    ("entries", "data", "error", "problem"),
    [
        ({}, b"", DataLength, "truncated"),
        ({"offset": 1}, None, DataLength, "truncated"),
        ({"length": 8}, None, DataLength, "its shape needs 6400"),
        ({"offset": -4}, None, InvalidModel, "whole numbers"),
        ({"length": "many"}, None, InvalidModel, "whole numbers"),
        ({"location": "."}, None, FileError, "no such file"),
        ({}, b"version https://git-lfs.github.com/spec/v1\n", FileError, "Git LFS pointer"),
    ],
)
def test_bad_external_data_is_called_what_it_is(save, entries, data, error, problem):
    with pytest.raises(error, match=problem):
        ox.load(save(returning(external(**entries)), data))
