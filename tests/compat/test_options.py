import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.compat import exceptions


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


@pytest.mark.parametrize("name", ["enable_profiling", "optimized_model_filepath"])
def test_an_attribute_that_cannot_be_honoured_is_refused_by_name(source, options, name):
    setattr(options, name, "yes")
    with pytest.raises(ox.OxfuseError, match=name):
        ox.InferenceSession(source, options)


def test_a_call_that_cannot_be_honoured_is_refused_by_name(options):
    with pytest.raises(ox.OxfuseError, match="set_denormal_as_zero"):
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
    with pytest.raises(ox.OxfuseError, match="register_custom_ops_library"):
        options.register_custom_ops_library("custom.so")
    with pytest.raises(ox.OxfuseError, match="cuda"):
        ox.OrtValue.ortvalue_from_numpy(np.zeros(1), "cuda")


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
