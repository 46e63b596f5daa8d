import copy
import pickle
import shutil

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse import errors

# The branch is read when it first runs, since the axes are not known before.
LATE_BRANCH = """(float[n, 96] x, int64[1] axes, bool which) => (y) { s = ReduceSum(x, axes)
    y = If(which) <then_branch = a () => (p) { p = Add(s, w) }, else_branch = b () => (q) { q = Neg(s) }> }"""


def copied(thing, protocol=pickle.DEFAULT_PROTOCOL):
    return pickle.loads(pickle.dumps(thing, protocol))


def saved(model, folder, **options):
    folder.mkdir()
    onnx.save(copy.deepcopy(model), folder / "model.onnx", location="data", **options)
    return folder / "model.onnx"


@pytest.mark.parametrize("kind", ["file", "external data", "bytes", "proto", "graph"])
def test_a_model_travels_with_its_weights(layer, rows, backend, tmp_path, kind):
    path = saved(layer, tmp_path / "model", save_as_external_data=kind == "external data")
    source = {"bytes": layer.SerializeToString(), "proto": layer, "graph": ox.load(path)}.get(kind, path)
    model = ox.compile(source, backend)
    shutil.rmtree(path.parent)
    layer.Clear()
    sent = pickle.dumps(model)
    assert len(sent) < 1.1 * 96 * 200 * 4
    arrived = copied(pickle.loads(sent))
    assert (arrived.backend, arrived.inputs) == (backend, model.inputs)
    assert ox.digest(arrived.run(rows[2:3])[0]) == ox.digest(model.run(rows[2:3])[0])


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("make", [ox.load, ox.compile])
def test_what_has_not_been_read_yet_travels_too(parse, rows, tmp_path, make, external):
    source, weights = parse(LATE_BRANCH), np.arange(2048, dtype=np.float32).reshape(2048, 1, 1)
    branch = next(each.g for each in source.graph.node[1].attribute if each.name == "then_branch")
    branch.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    sent = pickle.dumps(make(saved(source, tmp_path / "model", save_as_external_data=external)))
    shutil.rmtree(tmp_path / "model")
    arrived = pickle.loads(sent)
    model = ox.compile(arrived) if make is ox.load else arrived
    assert (model.run([np.ones((1, 96), "f"), [1], True])[0] == weights + 96).all()


def test_an_initializer_can_still_be_overridden(layer, rows, tmp_path):
    layer.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [96, 200]))
    model = copied(ox.compile(saved(layer, tmp_path / "model")))
    assert (model.run([rows[0], np.zeros((96, 200), "f")])[0] == np.float32(1 / 200)).all()


def test_the_instruction_set_is_chosen_where_the_model_lands(layer, monkeypatch):
    sent = pickle.dumps(ox.compile(layer, isa="portable"))
    monkeypatch.setenv("OXFUSE_ISA", "vliw")
    with pytest.raises(errors.BackendError, match="OXFUSE_ISA is `vliw`"):
        pickle.loads(sent)


def test_the_limits_travel(layer, rows):
    with pytest.raises(errors.TensorLimit):
        copied(ox.compile(layer, limits=ox.Limits(max_elements=96 * 200))).run(rows[-1:])


def test_a_session_travels_with_its_options(layer, rows):
    options = ox.SessionOptions()
    options.add_free_dimension_override_by_name("n", 1)
    options.add_initializer("w", ox.OrtValue.ortvalue_from_numpy(np.zeros((96, 200), "f")))
    sent = pickle.dumps(ox.InferenceSession(layer.SerializeToString(), options))
    session = pickle.loads(sent)
    assert session.get_inputs()[0].shape == [1, 96]
    assert (session.run(None, {"x": rows[0]})[0] == np.float32(1 / 200)).all()


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_constant_that_has_travelled_cannot_be_changed(protocol):
    graph = copied(ox.trace(lambda: ox.asarray([1.0, 2.0])), protocol)
    assert [value.data.flags.writeable for value in graph.constants] == [False]


@pytest.mark.parametrize("make", [ox.load, ox.compile, ox.InferenceSession])
def test_another_version_is_refused_before_its_classes_are_looked_up(layer, monkeypatch, make):
    with monkeypatch.context() as patch:
        patch.setattr(ox, "__version__", "0.0.7")
        sent = pickle.dumps(make(layer.SerializeToString()))
    for module in (b"graph.model", b"runtime.api", b"compat.session"):
        sent = sent.replace(module, module.upper())
    with pytest.raises(errors.FormatVersion, match=rf"oxfuse 0\.0\.7, and {ox.__version__} cannot"):
        pickle.loads(sent)


def test_a_model_without_its_source_says_so(layer):
    with pytest.raises(errors.NotPicklable, match="picklable=False"):
        pickle.dumps(ox.compile(layer, picklable=False))
