"""Arrays that go in and out through DLPack."""

import gc
import weakref

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cuda import dlpack
from oxfuse.testing.case import record
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits

arrays = pytest.importorskip("oxfuse.backends.cuda.arrays", exc_type=ImportError)

X = Sampler()(8, 8)
GRAPH = record(lambda x: ops.nn.softmax(x @ x), [X], [["n", "n"]])


class Foreign:
    """Another library's view of an array on the GPU. `change` edits its description."""

    def __init__(self, array, change=lambda tensor: None):
        self.array, self.change = arrays.DeviceArray.copy_of(array, arrays.open_device(0)), change

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream):
        capsule = self.array.__dlpack__(stream=stream)
        self.change(dlpack.tensor_in(capsule))
        return capsule


@pytest.fixture
def torch(cuda):
    return pytest.importorskip("torch")


def on_cpu(x):
    return ox.compile(GRAPH).run([x])[0]


@pytest.mark.parametrize("dtype", ["bool", "uint16", "int64", "float32", "bfloat16", "float8_e5m2"])
def test_a_capsule_describes_the_array_and_keeps_its_owner_alive(dtype):
    owner = np.zeros(1)
    alive, capsule = weakref.ref(owner), dlpack.capsule_of(owner, 4096, (2, 3), np.dtype(dtype), 1)
    del owner
    tensor = dlpack.tensor_in(capsule)
    assert (tensor.data, tensor.device_type, tensor.device_id, tensor.shape[:2]) == (4096, 2, 1, [2, 3])
    assert (dlpack.DTYPES[tensor.code, tensor.bits], tensor.strides[:2]) == (dtype, [3, 1])
    assert alive() is not None
    del capsule, tensor
    gc.collect()
    assert alive() is None


def test_outputs_stay_on_the_gpu_if_an_input_is_there_and_outlive_later_runs(cuda):
    model, feeds = cuda.compile(GRAPH), [X * np.float32(i) for i in range(4)]
    outputs = [model.run([Foreign(x)])[0] for x in feeds]
    for x, y in zip(feeds, outputs):
        assert y.__dlpack_device__() == (2, 0)
        expect_bits(np.asarray(y), on_cpu(x), "the output")
    assert ox.digest(model.run([outputs[1]])[0]) == ox.digest(on_cpu(on_cpu(X)))


def test_a_dense_array_is_not_copied(cuda):
    foreign = Foreign(X)
    assert arrays.adopt(foreign).address == foreign.array.address


def test_strided_and_misaligned_arrays_give_the_same_bits(cuda):
    def transposed(tensor):
        tensor.strides[0], tensor.strides[1] = 1, 8

    def shifted(tensor):
        tensor.byte_offset, tensor.shape[0], tensor.shape[1], tensor.strides[0] = 4, 7, 7, 7

    model = cuda.compile(GRAPH)
    for change, seen in [(transposed, X.T), (shifted, X.ravel()[1:50].reshape(7, 7))]:
        expect_bits(np.asarray(model.run([Foreign(X, change)])[0]), on_cpu(seen), "the output")


def test_a_model_with_a_step_on_the_host_takes_and_gives_device_arrays(cuda):
    (y,) = cuda.compile(record(lambda x: ops.sort(-x), [X])).run([Foreign(X)])
    assert y.__dlpack_device__() == (2, 0)
    expect_bits(np.asarray(y), np.sort(-X), "the output")


def test_a_wrong_type_or_shape_is_refused(cuda):
    model = cuda.compile(GRAPH)
    with pytest.raises(ox.errors.InputType, match="must be float32, not float64"):
        model.run([Foreign(X.astype("d"))])
    with pytest.raises(ox.errors.InputType, match="not supported"):
        model.run([Foreign(X, lambda tensor: setattr(tensor, "code", 5))])
    with pytest.raises(ox.errors.InputShape):
        model.run([Foreign(X[0])])


def test_a_run_waits_for_the_callers_stream(cuda, torch):
    model, source = cuda.compile(GRAPH), torch.from_numpy(X).cuda()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()) * 2:
        with torch.cuda.stream(stream):
            x = torch.zeros_like(source)
            torch.cuda._sleep(50_000_000)
            (y,) = model.run([x.copy_(source)])
            shared = torch.from_dlpack(y)
            assert shared.data_ptr() == y.address
            expect_bits(shared.cpu().numpy(), on_cpu(X), "the output")


def test_an_outputs_memory_is_not_reused_while_the_caller_has_work_queued_on_it(cuda, torch):
    model, x, other = cuda.compile(GRAPH), torch.from_numpy(X).cuda(), Foreign(-X * X)
    with torch.cuda.stream(torch.cuda.Stream()):
        y, kept = torch.from_dlpack(model.run([x])[0]), torch.empty_like(x)
        torch.cuda._sleep(50_000_000)
        kept.copy_(y)
        del y
        assert len([model.run([other]) for _ in range(40)]) == 40
        expect_bits(kept.cpu().numpy(), on_cpu(X), "the output")
