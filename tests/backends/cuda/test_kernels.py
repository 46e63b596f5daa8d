"""A user's own kernels on the GPU, against the interpreter."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.cuda import CudaBackend
from oxfuse.kernel import KernelBuilder, ProgramBuilder, launch
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits


@pytest.fixture
def on_gpu(cuda):
    return CudaBackend().launch


def compare(on_gpu, kernel, *arguments, **options):
    ours, theirs = ([x.copy() for x in arguments] for _ in range(2))
    on_gpu(kernel, *ours, **options)
    launch(kernel, *theirs, **options)
    for found, wanted in zip(ours, theirs):
        expect_bits(found, wanted, "an argument")


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
@pytest.mark.parametrize("lanes", [1, 5, 32, 100, 1024])
def test_lanes_meet_as_in_the_interpreter(on_gpu, lanes, dtype):
    k = KernelBuilder(lanes=lanes)
    x, out, i = k.buffer("x", dtype), k.buffer("out", dtype), k.group * lanes + k.lane
    results = [k.reduce(op, x[i]) for op in ("sum", "prod", "max", "min", "mean")[: 4 + (dtype != "int8")]]
    results += [k.scan(op, x[i]) for op in ("cumulative_sum", "cumulative_prod")]
    results += [k.shuffle(x[i], lanes - 1 - k.lane), k.groups.astype(dtype)]
    for n, result in enumerate(results):
        out[i * 9 + n] = result
    data = Sampler()(5, lanes, dtype=dtype)
    data[0] = -0.0
    compare(on_gpu, k.finish(), data, np.zeros(45 * lanes, dtype), groups=5)


@pytest.mark.parametrize("lanes", [7, 32])
def test_local_memory_loops_and_scalars(on_gpu, lanes):
    k = KernelBuilder(lanes=lanes)
    x, scale, flags, row = k.buffer("x"), k.scalar("scale", "float32"), k.local(lanes, "bool"), k.local(lanes)
    i = k.group * lanes + k.lane
    row[k.lane], flags[k.lane] = x[i], x[i] > 0
    k.barrier()
    total = k.accumulator(k.reduce("max", x[i]))
    with k.range(k.lane, lanes, 2) as j, k.when(flags[j]):
        total.value = k.apply("fma", row[j], scale, k.apply("tanh", total.value))
    x[i] = total.value
    compare(on_gpu, k.finish(), Sampler()(3, lanes), np.float32(-1.5), groups=3)


@pytest.mark.parametrize("groups", [None, 2])
def test_a_lowered_program_in_place(on_gpu, groups):
    p = ProgramBuilder()
    buffer = p.buffer("x")
    x = p.load(buffer, ["rows", "cols"])
    e = p.apply("exp", x - p.reduce("max", x))
    p.store(buffer, e / p.reduce("sum", e))
    compare(on_gpu, p.lower(), Sampler()(9, 200), sizes={"rows": 9, "cols": 200}, groups=groups)


def test_a_device_array_is_changed_where_it_lies(on_gpu):
    from oxfuse.backends.cuda.arrays import DeviceArray, open_device

    k = KernelBuilder(lanes=3)
    x, y = k.buffer("x"), k.buffer("y")
    y[k.lane] = y[k.lane] + x[k.lane]
    there = DeviceArray.copy_of(np.float32([1, 2, 3]), open_device(0))
    on_gpu(k.finish(), np.float32([10, 20, 30]), there)
    assert np.asarray(there).tolist() == [11, 22, 33]
    with pytest.raises(ox.errors.InvalidAttribute, match="cannot overlap"):
        on_gpu(k.finish(), there, there)


def test_a_bad_index_or_step_is_an_error_and_the_gpu_lives_on(on_gpu):
    k = KernelBuilder()
    out, index, step = k.buffer("out"), k.scalar("index"), k.scalar("step")
    with k.range(0, 2, step):
        out[index] = out[index] + 1
    kernel, data = k.finish(), np.zeros(2, "f")
    for bad in (-1, 2, 2**40):
        with pytest.raises(ox.errors.IndexOutOfRange) as caught:
            on_gpu(kernel, data, bad, 1)
        assert (caught.value.index, caught.value.size) == (bad, 2)
    with pytest.raises(ox.errors.InvalidAttribute, match="must be positive, not 0"):
        on_gpu(kernel, data, 0, 0)
    on_gpu(kernel, data, 1, 1)
    assert data.tolist() == [0, 2]


def test_a_group_too_large_for_a_gpu_is_refused(on_gpu):
    with pytest.raises(ox.errors.BackendError, match="at most 1024 lanes"):
        on_gpu(KernelBuilder(lanes=1025).finish())
    k = KernelBuilder()
    k.local(2**20)
    with pytest.raises(ox.errors.BackendError, match="local memory"):
        on_gpu(k.finish())
