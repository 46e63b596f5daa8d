"""CUDAExecutionProvider, and values that lie on the GPU."""

import json
import pickle
import queue
from pathlib import Path

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.compat import exceptions
from oxfuse.testing import Target

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
X = np.arange(16, dtype=np.float32).reshape(4, 4) / 16
SQUARE = "(float[n, n] x) => (float[n, n] y, int64[2] s) { p = MatMul(x, x) y = Softmax(p) s = Shape(x) }"


@pytest.fixture(autouse=True)
def cuda(tmp_path, monkeypatch):
    monkeypatch.setenv("OXFUSE_CUDA_CACHE", str(tmp_path / "kernels"))
    if reason := Target("cuda").unavailable_reason():
        pytest.skip(f"cuda is unavailable: {reason}")


@pytest.fixture
def square(parse):
    return parse(SQUARE).SerializeToString()


@pytest.fixture
def session(square):
    return ox.InferenceSession(square, providers=[CUDA])


@pytest.fixture
def on_cpu(square):
    model = ox.compile(square)
    return lambda x: model.run([x])[0]


def on_gpu(array):
    return ox.OrtValue.ortvalue_from_numpy(array, "cuda", 0)


def same(found, wanted):
    return type(found) is np.ndarray and found.shape == wanted.shape and ox.digest(found) == ox.digest(wanted)


def test_the_first_provider_that_is_available_runs_the_model(square):
    assert (ox.get_available_providers(), ox.get_device()) == ([CUDA, CPU], "GPU")
    with pytest.warns(UserWarning, match="Tensorrt"):
        session = ox.InferenceSession(
            square, providers=["TensorrtExecutionProvider", (CUDA, {"device_id": 0})]
        )
    assert session.get_provider_options() == {CUDA: {"device_id": "0"}, CPU: {}}
    assert (session.get_providers(), session._compiled.backend) == ([CUDA, CPU], "cuda")
    for providers in (None, [CPU, CUDA]):
        assert ox.InferenceSession(square, providers=providers)._compiled.backend == "cpu"


def test_set_providers_moves_the_model_and_a_failure_leaves_it(square, on_cpu):
    session = ox.InferenceSession(square)
    for provider, backend in [(CUDA, "cuda"), (CPU, "cpu")]:
        session.set_providers([provider])
        assert (session.get_providers()[0], session._compiled.backend) == (provider, backend)
        assert same(session.run(["y"], {"x": X})[0], on_cpu(X))
    for number, problem in [(999, "no GPU 999"), ("first", "device_id")]:
        with pytest.raises(ox.OxfuseError, match=problem):
            session.set_providers([CUDA], [{"device_id": number}])
    assert session.get_providers() == [CPU]


def test_run_gives_numpy_arrays_wherever_its_feeds_lie(square, session, on_cpu):
    calls = queue.Queue()
    for each in (session, pickle.loads(pickle.dumps(session)), ox.InferenceSession(square)):
        for feed in (X, on_gpu(X)):
            y, shape = each.run(None, {"x": feed})
            assert same(y, on_cpu(X))
            assert shape.tolist() == [4, 4]
    session.run_async(["y"], {"x": on_gpu(X)}, lambda *call: calls.put(call), None)
    assert same(calls.get()[0][0], on_cpu(X))


@pytest.mark.parametrize("array", [X, X.T, X[:0], np.array(3), X > 0.5, X.astype(">f2")])
def test_a_value_on_the_gpu_describes_itself_and_comes_back(array):
    value, native = on_gpu(array), array.astype(array.dtype.newbyteorder("="))
    assert (value.device_name(), value.is_tensor(), value.__dlpack_device__()) == ("cuda", True, (2, 0))
    assert (value.shape(), value.tensor_size_in_bytes()) == (list(array.shape), array.nbytes)
    assert value.data_type() == ox.OrtValue.ortvalue_from_numpy(native).data_type()
    assert same(value.numpy(), native)


def test_a_value_is_updated_where_it_lies():
    value, host = ox.OrtValue.ortvalue_from_shape_and_type([4, 4], np.float32, "cuda"), np.zeros_like(X)
    alias, address = ox.OrtValue.from_dlpack(value), value.data_ptr()
    assert not value.numpy().any()
    for new, wanted in [(X.T, X.T), (on_gpu(X), X), (alias, X)]:
        value.update_inplace(new)
        assert same(alias.numpy(), wanted)
    assert alias.data_ptr() == value.data_ptr() == address
    ox.OrtValue.ortvalue_from_numpy(host).update_inplace(value)
    assert same(host, X)
    with pytest.raises(exceptions.InvalidArgument, match="cannot hold"):
        value.update_inplace(X[:2])
    with pytest.raises(ox.OxfuseError, match="numbers"):
        on_gpu(np.array(["a"]))


@pytest.mark.parametrize("provider", [CUDA, CPU])
def test_each_output_goes_where_it_is_bound(square, on_cpu, provider):
    session = ox.InferenceSession(square, providers=[provider])
    for feed in (ox.OrtValue.ortvalue_from_numpy(X), on_gpu(X)):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", feed)
        binding.bind_output("y", "cuda")
        binding.bind_output("s")
        session.run_with_iobinding(binding)
        assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cpu"]
        assert same(binding.copy_outputs_to_cpu()[0], on_cpu(X))


def test_an_output_can_be_fed_back_and_outlives_later_runs(session, on_cpu):
    binding, values = session.io_binding(), [on_gpu(X)]
    binding.bind_output("y", "cuda")
    for _ in range(3):
        binding.bind_ortvalue_input("x", values[-1])
        session.run_with_iobinding(binding)
        values += binding.get_outputs()
    wanted = X
    for value in values:
        assert same(value.numpy(), wanted)
        wanted = on_cpu(wanted)


@pytest.mark.parametrize("skip", [0, 1], ids=["aligned", "misaligned"])
def test_bound_addresses_are_read_at_each_run_and_written_in_place(session, on_cpu, skip):
    memory, binding = on_gpu(np.zeros(20, np.float32)), session.io_binding()
    address, wanted = memory.data_ptr() + 4 * skip, np.full(20, -1, np.float32)
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, address)
    binding.bind_output("y", "cuda", 0, np.float32, X.shape, address)
    wanted[skip : skip + 16] = X.flat
    memory.update_inplace(wanted)
    for _ in range(2):
        session.run_with_iobinding(binding)
    wanted[skip : skip + 16] = on_cpu(on_cpu(X)).flat
    assert same(memory.numpy(), wanted)


def test_a_host_address_is_not_taken_for_the_gpu_s(session):
    with pytest.raises(ox.OxfuseError, match="not in the memory of GPU 0"):
        session.io_binding().bind_input("x", "cuda", 0, np.float32, X.shape, X.ctypes.data)


@pytest.mark.parametrize(
    ("graph", "feed"),
    [
        ("(float[n, 4] x) => (int64[2, ?] y) { y = NonZero(x) }", X),
        ("(float[n, 4] x) => (string[n, 4] y) { y = Cast<to = 8>(x) }", X),
        ("(float[n, 4] x) => (float[n, 4] y) { y = Identity(x) }", X),
        ("(int64 x) => (int64 y) { y = Neg(x) }", np.array([7])),
    ],
    ids=["sized by data", "strings", "identity", "scalar"],
)
def test_work_on_the_host_takes_values_on_the_gpu(parse, graph, feed):
    source = parse(graph).SerializeToString()
    session = ox.InferenceSession(source, providers=[CUDA])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", on_gpu(feed))
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    np.testing.assert_equal(binding.copy_outputs_to_cpu(), ox.InferenceSession(source).run(None, {"x": feed}))


def test_a_run_on_the_gpu_is_profiled_and_terminated(square, tmp_path):
    options = ox.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "p"))
    session = ox.InferenceSession(square, options, [CUDA])
    session.run(None, {"x": X})
    with pytest.raises(exceptions.Fail, match="terminate"):
        session.run(None, {"x": X}, ox.RunOptions(terminate=True))
    assert "matmul" in str(json.loads(Path(session.end_profiling()).read_text("ascii")))


def test_pytorch_s_tensors_are_bound_by_address_on_any_stream(session, on_cpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    source = torch.from_numpy(X).cuda()
    x, y, binding = torch.zeros_like(source), torch.zeros_like(source), session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_ortvalue_output("y", ox.OrtValue.from_dlpack(y))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        x.copy_(source)
    session.run_with_iobinding(binding)
    assert same(y.cpu().numpy(), on_cpu(X))
    assert torch.from_dlpack(binding.get_outputs()[0]).data_ptr() == y.data_ptr()
