import gc
import json
import pickle
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.compat import exceptions, profiling

# Without an end when `n` is large. `{step}` gives the next `v`.
LOOP = """(int64 n, float[2] x) => (float[2] y) {{
    y = Loop(n, "", x) <body = step (int64 i, bool go, float[2] v) => (bool on, float[2] w) {{
        on = Identity(go)
        {step}
    }}>
}}"""


@pytest.fixture
def options():
    return ox.SessionOptions()


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_every_attribute_has_the_default_of_onnx_runtime(name):
    theirs, ours = getattr(pytest.importorskip("onnxruntime"), name)(), getattr(ox, name)()
    public = {key: getattr(theirs, key) for key in dir(theirs) if not key.startswith("_")}
    wanted = {key: getattr(value, "value", value) for key, value in public.items() if not callable(value)}
    assert {key: getattr(ours, key) for key in wanted} == wanted


def test_tuning_is_accepted_and_changes_nothing(source, feeds, options):
    options.graph_optimization_level = ox.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode, options.intra_op_num_threads = ox.ExecutionMode.ORT_PARALLEL, 2
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert ox.InferenceSession(source, options).run(["y"], feeds)[0].tolist() == [[2, 4]]


def test_an_attribute_that_cannot_be_honoured_is_refused_by_name(source, options):
    options.optimized_model_filepath = "optimized.onnx"
    with pytest.raises(ox.OxfuseError, match="optimized_model_filepath"):
        ox.InferenceSession(source, options)


def test_a_call_that_cannot_be_honoured_is_refused_by_name(options):
    with pytest.raises(ox.OxfuseError, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(ox.OxfuseError, match="register_custom_ops_library"):
        options.register_custom_ops_library("custom.so")
    with pytest.raises(ox.OxfuseError, match="dml"):
        ox.OrtValue.ortvalue_from_numpy(np.zeros(1), "dml")


def test_a_free_dimension_can_be_fixed(source, feeds, options):
    options.add_free_dimension_override_by_name("n", 3)
    session = ox.InferenceSession(source, options)
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == [3, 2]
    with pytest.raises(exceptions.InvalidArgument):
        session.run(None, feeds)


def test_an_initializer_can_be_replaced(source, feeds, options):
    options.add_initializer("w", ox.OrtValue.ortvalue_from_numpy(np.array([10, 20], "f")))
    assert ox.InferenceSession(source, options).run(["y"], feeds)[0].tolist() == [[11, 22]]


def test_bytes_can_be_told_where_their_external_data_lies(source, feeds, options, tmp_path):
    model, path = onnx.load_from_string(source), tmp_path / "model.onnx"
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.array([5, 6], "f"), "w"))
    onnx.save(model, path, save_as_external_data=True, size_threshold=0)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
    assert ox.InferenceSession(path.read_bytes(), options).run(["y"], feeds)[0].tolist() == [[6, 8]]


def test_a_terminated_run_fails(source, feeds):
    with pytest.raises(exceptions.Fail, match="terminate"):
        ox.InferenceSession(source).run(None, feeds, ox.RunOptions(terminate=True))


@pytest.mark.parametrize(
    "step", ["w = Neg(v)", "r = RandomUniformLike(v) w = Add(v, r)"], ids=["in the kernels", "in the driver"]
)
def test_terminate_stops_a_run_in_progress_and_can_be_cleared(parse, step):
    session = ox.InferenceSession(parse(LOOP.format(step=step)).SerializeToString())
    options, x = ox.RunOptions(), np.float32([1, 2])
    threading.Timer(0.05, setattr, (options, "terminate", True)).start()
    with pytest.raises(exceptions.Fail, match="terminate"):
        session.run(None, {"n": 2**62, "x": x}, options)
    assert session.run(None, {"n": 0, "x": x})[0].tolist() == [1, 2]
    options.terminate = False
    assert session.run(None, {"n": 0, "x": x}, options)[0].tolist() == [1, 2]


def test_terminate_stops_every_run_that_has_the_options(parse):
    session = ox.InferenceSession(parse(LOOP.format(step="w = Neg(v)")).SerializeToString())
    options, errors = ox.RunOptions(), queue.Queue()
    for _ in range(3):
        session.run_async(None, {"n": 2**62, "x": [1, 2]}, lambda *call: errors.put(call[2]), None, options)
    options.terminate = True
    assert all("terminate" in errors.get() for _ in range(3))


@pytest.fixture
def profiled(source, options, tmp_path):
    """Makes a session that writes its profile to the temporary folder."""
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "p")
    return lambda: ox.InferenceSession(source, options)


def steps_in(path):
    return [event["name"] for event in json.loads(Path(path).read_text("ascii"))["traceEvents"]]


def test_a_profile_holds_the_steps_of_every_run_until_it_ends(profiled, source, feeds, tmp_path):
    session, steps = profiled(), [step.name for step in ox.compile(source).profile(feeds)]
    assert session.get_profiling_start_time_ns() > 0
    for _ in range(2):
        assert session.run(["y"], feeds)[0].tolist() == [[2, 4]]
    path = session.end_profiling()
    session.run(None, feeds)
    assert session.end_profiling() == ox.InferenceSession(source).end_profiling() == ""
    assert [str(each) for each in tmp_path.glob("p_*.json")] == [path]
    assert steps_in(path) == steps * 2 != []


def test_each_session_writes_its_own_profile_at_the_latest_when_it_is_dropped(profiled, feeds, tmp_path):
    sessions = [profiled(), profiled()]
    sessions.append(pickle.loads(pickle.dumps(sessions[0])))
    sessions[0].run(None, feeds)
    sessions.clear()
    gc.collect()
    assert sorted(bool(steps_in(path)) for path in tmp_path.glob("p_*.json")) == [False, False, True]


def test_a_profile_stops_growing(profiled, feeds, monkeypatch):
    monkeypatch.setattr(profiling, "MAX_STEPS", 4)
    session = profiled()
    for _ in range(5):
        session.run(None, feeds)
    assert len(steps_in(session.end_profiling())) == 4


def test_a_profile_that_cannot_be_written_fails_before_the_first_run(profiled, options, tmp_path):
    options.profile_file_prefix = str(tmp_path / "absent" / "p")
    with pytest.raises(ox.errors.FileError, match="absent"):
        profiled()
