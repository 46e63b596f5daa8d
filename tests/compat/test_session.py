"""A session behaves as ONNX Runtime's does."""

import pickle
import queue
import threading

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.compat import environment, exceptions

X = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture
def session(source):
    return ox.InferenceSession(source)


@pytest.fixture
def both():
    """Makes our session and ONNX Runtime's."""
    real = pytest.importorskip("onnxruntime")
    return lambda source: (ox.InferenceSession(source), real.InferenceSession(source))


def described(session):
    groups = session.get_inputs(), session.get_outputs(), session.get_overridable_initializers()
    meta = session.get_modelmeta()
    fields = {name: getattr(meta, name) for name in dir(meta) if not name.startswith("_")}
    return [list(map(str, group)) for group in groups], fields, session.get_provider_options()


def test_a_model_is_described_alike(both, source):
    ours, theirs = both(source)
    assert described(ours) == described(theirs)


@pytest.mark.parametrize("names", [None, [], ["z", "y", "z"]])
@pytest.mark.parametrize("change", [{}, {"x": X.T}, {"w": X[1]}, {"w": None}, {"unused": None}])
def test_feeds_and_output_names_are_taken_alike(both, source, feeds, names, change):
    ours, theirs = (session.run(names, feeds | change) for session in both(source))
    assert type(ours) is list
    assert list(map(ox.digest, ours)) == list(map(ox.digest, theirs))


@pytest.mark.parametrize(
    ("graph", "feed"),
    [
        ("(string[n] x) => (string[n] y) { y = Identity(x) }", np.array(["é", ""])),
        ("(string[n] x) => (string[n] y) { y = Identity(x) }", np.array(["a", 3], object)),
        ("(int64 x) => (int64[2] y) <int64[2] w = {1, 2}> { y = Add(x, w) }", np.array([7])),
        ("(float[] x) => (float[] y) { y = Neg(x) }", X[:1, :1]),
        ("(seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }", [X[0], X[1, :1]]),
        ("(optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }", None),
        (
            "(float[n, 2] x) => (seq(map(int64, float)) y)"
            "{ y = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 5]>(x) }",
            X,
        ),
    ],
    ids=["text", "objects", "scalar", "any rank", "sequence", "optional", "maps"],
)
def test_other_kinds_of_value_pass_alike(both, parse, graph, feed):
    model = parse(graph)
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    ours, theirs = both(model.SerializeToString())
    assert described(ours) == described(theirs)
    np.testing.assert_equal(ours.run(None, {"x": feed}), theirs.run(None, {"x": feed}))


@pytest.mark.parametrize(
    ("names", "feeds"),
    [
        (["y"], {"x": X}),
        (["y"], {"x": X, "i": [0], "k": X}),
        (["k"], {"x": X, "i": [0]}),
        (None, {"x": X.astype(np.float64), "i": [0]}),
        (None, {"x": X[0], "i": [0]}),
        (None, {"x": X, "i": [5]}),
    ],
)
def test_a_bad_run_raises_the_same_class_and_an_oxfuse_error(both, source, names, feeds):
    ours, theirs = both(source)
    with pytest.raises(Exception, match=r"(?i)input|output|indices") as wanted:
        theirs.run(names, feeds)
    with pytest.raises(getattr(exceptions, wanted.typename, wanted.type)) as found:
        ours.run(names, feeds)
    assert isinstance(found.value, ox.OxfuseError)
    copy = pickle.loads(pickle.dumps(found.value))
    assert (type(copy), str(copy)) == (found.type, str(found.value))


@pytest.mark.parametrize(
    ("source", "theirs", "ours"),
    [
        ("absent.onnx", exceptions.NoSuchFile, ox.errors.FileError),
        (b"junk", exceptions.InvalidProtobuf, ox.errors.InvalidModel),
        (3, TypeError, ox.errors.InvalidModel),
    ],
)
def test_a_bad_model_raises_both_classes(source, theirs, ours):
    with pytest.raises(theirs) as caught:
        ox.InferenceSession(source)
    assert isinstance(caught.value, ours)


@pytest.mark.parametrize("name", ["CUDAExecutionProvider", "CoreMLExecutionProvider"])
def test_a_provider_that_is_missing_gives_way_to_the_cpu(source, monkeypatch, name):
    monkeypatch.setattr(type(ox.installed_backends()["cuda"]), "unavailable_reason", lambda _: "no driver")
    assert (ox.get_available_providers(), ox.get_device()) == (["CPUExecutionProvider"], "CPU")
    with pytest.warns(UserWarning, match=name):
        assert ox.InferenceSession(source, providers=[(name, {})]).get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(ox.OxfuseError, match="no driver"):
        ox.OrtValue.ortvalue_from_numpy(X, "cuda")
    with pytest.raises(ValueError, match="a name or a"):
        ox.InferenceSession(source, providers=[3])


def test_an_asynchronous_run_calls_back_with_results_or_the_error(session, feeds):
    calls = queue.Queue()
    session.run_async(["y"], feeds, lambda *call: calls.put(call), "mine")
    np.testing.assert_equal(calls.get(), ([[[2, 4]]], "mine", ""))
    session.run_async(["y"], {}, lambda *call: calls.put(call), None)
    assert calls.get() == ([], None, "input `x` is not fed")


def test_asynchronous_runs_share_a_few_threads(session, feeds):
    threads, release = queue.Queue(), threading.Event()

    def callback(*_):
        release.wait()
        threads.put(threading.current_thread())

    for _ in range(40):
        session.run_async(None, feeds, callback, None)
    release.set()
    assert len({threads.get() for _ in range(40)}) <= environment.MAX_ASYNC_RUNS


def test_libraries_find_the_private_attributes_that_they_read(both, source):
    ours, theirs = both(source)
    for name in ("_model_path", "_model_bytes", "_providers", "_provider_options"):
        assert getattr(ours, name) == getattr(theirs, name)


class Reloading(ox.InferenceSession):
    def __getstate__(self):
        return {"source": self._model_bytes}

    def __setstate__(self, state):
        self.__init__(state["source"])


def test_a_subclass_decides_what_its_pickle_holds(source, feeds):
    assert pickle.loads(pickle.dumps(Reloading(source))).run(["y"], feeds)[0].tolist() == [[2, 4]]


def test_bound_memory_is_read_and_written_in_place(session):
    x, y, binding = np.zeros_like(X), np.zeros_like(X), session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_ortvalue_input("i", ox.OrtValue.ortvalue_from_numpy(np.array([1])))
    binding.bind_output("j")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    x[...] = X
    session.run_with_iobinding(binding)
    assert y.tolist() == [[2, 4], [4, 6]]
    np.testing.assert_equal(binding.copy_outputs_to_cpu(), [[-1], y])
    assert [value.data_type() for value in binding.get_outputs()] == ["tensor(int64)", "tensor(float)"]

    binding.bind_ortvalue_output("y", ox.OrtValue.ortvalue_from_shape_and_type([3], np.float32))
    with pytest.raises(exceptions.InvalidArgument, match="cannot hold"):
        session.run_with_iobinding(binding)


def test_arguments_of_the_wrong_kind_are_named(source, session, feeds):
    with pytest.raises(ox.OxfuseError, match="sess_options"):
        ox.InferenceSession(source, ["CPUExecutionProvider"])
    with pytest.raises(ox.OxfuseError, match="input_feed"):
        session.run(None, list(feeds.values()))
    with pytest.raises(ox.OxfuseError, match="run_options"):
        session.run(None, feeds, {"terminate": True})


@pytest.mark.parametrize(
    "take",
    [
        ox.OrtValue.ortvalue_from_numpy,
        ox.OrtValue.from_dlpack,
        lambda x: ox.OrtValue.ortvalue_from_numpy_with_onnx_type(x, 1),
        lambda x: ox.OrtValue.ortvalue_from_numpy(X.copy()).update_inplace(x),
    ],
)
def test_an_ort_value_refuses_masked_elements(take):
    take(np.ma.masked_array(X, mask=False))
    with pytest.raises(exceptions.InvalidArgument, match="masked array") as caught:
        take(np.ma.masked_array(X, mask=X > 3))
    assert isinstance(caught.value, ox.errors.InputType)
