"""Arrays that go in and out through DLPack."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse._kernels.dlpack import make_capsule
from oxfuse.backends.cuda import dlpack
from oxfuse.testing.case import record
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits

arrays = pytest.importorskip("oxfuse.backends.cuda.arrays", exc_type=ImportError)

X = Sampler()(8, 8)
GRAPH = record(lambda x: ops.nn.softmax(x @ x), [X], [["n", "n"]])


class Foreign:
    """Another library's view of an array on the GPU. `changes` replace parts of its description."""

    def __init__(self, array, skip=0, **changes):
        self.array = arrays.DeviceArray.copy_of(array, arrays.open_device(0))
        self.tensor = dlpack.describe(self.array.address + skip, array.shape, array.dtype, 0)._replace(
            **changes
        )

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream, max_version=None):
        return make_capsule(self.tensor, self, versioned=max_version is not None)


class OldForeign(Foreign):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream)


@pytest.fixture
def torch(cuda):
    return pytest.importorskip("torch")


def on_cpu(x):
    return ox.compile(GRAPH).run([x])[0]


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
    transposed, shifted = Foreign(X, strides=(1, 8)), Foreign(X, skip=4, shape=(7, 7), strides=(7, 1))
    model = cuda.compile(GRAPH)
    for foreign, seen in [(transposed, X.T), (shifted, X.ravel()[1:50].reshape(7, 7))]:
        expect_bits(np.asarray(model.run([foreign])[0]), on_cpu(seen), "the output")


def test_the_newest_capsule_that_both_sides_know_is_used(cuda):
    (y,) = cuda.compile(GRAPH).run([OldForeign(X)])
    expect_bits(np.asarray(y), on_cpu(X), "the output")
    assert '"dltensor"' in repr(y.__dlpack__())
    assert '"dltensor"' in repr(y.__dlpack__(max_version=(0, 8)))
    assert '"dltensor_versioned"' in repr(y.__dlpack__(max_version=(1, 0)))


def test_a_read_only_array_is_read_but_never_written(cuda):
    expect_bits(np.asarray(cuda.compile(GRAPH).run([Foreign(X, read_only=True)])[0]), on_cpu(X), "the output")
    with pytest.raises(ox.errors.TypeRule, match="as read-only"):
        arrays.adopt(Foreign(X, read_only=True), in_place=True)
    with pytest.raises(ox.errors.TypeRule, match="only as a copy"):
        arrays.adopt(Foreign(X, copied=True), in_place=True)


def test_a_model_with_a_step_on_the_host_takes_and_gives_device_arrays(cuda):
    (y,) = cuda.compile(record(lambda x: ops.sort(-x), [X])).run([Foreign(X)])
    assert y.__dlpack_device__() == (2, 0)
    expect_bits(np.asarray(y), np.sort(-X), "the output")


def test_a_wrong_type_or_shape_is_refused(cuda):
    model = cuda.compile(GRAPH)
    with pytest.raises(ox.errors.InputType, match="must be float32, not float64"):
        model.run([Foreign(X.astype("d"))])
    with pytest.raises(ox.errors.InputType, match="not supported"):
        model.run([Foreign(X, code=5)])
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


@pytest.mark.parametrize("read", ["run", "asarray"])
def test_an_output_that_is_changed_on_another_stream_is_waited_for(cuda, torch, read):
    model, source = cuda.compile(GRAPH), torch.from_numpy(X).cuda()
    (y,) = model.run([source])
    model.run([y])
    shared = torch.from_dlpack(y)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        shared.copy_(source)
    found, expected = (model.run([y])[0], on_cpu(X)) if read == "run" else (y, X)
    expect_bits(np.asarray(found), expected, "the output")
