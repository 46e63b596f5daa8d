import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.testing.case import record
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits

driver = pytest.importorskip("cuda.bindings.driver")

WEIGHTS = Sampler()(16, 40)
GRAPH = record(lambda x: ops.nn.softmax(x @ WEIGHTS), [Sampler()(1, 16)], [["rows", 16]])


def test_a_new_length_loads_no_kernel_and_uploads_no_weights(cuda, calls):
    model, cpu = cuda.compile(GRAPH), ox.compile(GRAPH)
    model.run([Sampler()(2, 16)])
    loads, uploads = calls("cuModuleLoadData"), calls("cuMemcpyHtoDAsync")
    for rows in (1, 0, 100, 5000):
        x = Sampler(rows)(rows, 16)
        expect_bits(model.run([x])[0], cpu.run([x])[0], "the output")
    assert (len(loads), len(uploads)) == (0, 3)


def test_a_repeated_shape_replays_a_graph_even_after_its_memory_has_moved(cuda, calls):
    model, cpu, replays = cuda.compile(GRAPH), ox.compile(GRAPH), calls("cuGraphLaunch")
    for seed, rows in enumerate([3, 3, 3, 2000, 3]):
        x = Sampler(seed)(rows, 16)
        expect_bits(model.run([x])[0], cpu.run([x])[0], "the output")
    assert len(replays) == 3


@pytest.mark.parametrize("rows", [1, 20_000], ids=["in turn", "overlapped"])
def test_run_many_keeps_the_order_and_raises_the_first_error(cuda, rows):
    model, runs = cuda.compile(GRAPH), [[Sampler(i)(rows + i % 3, 16)] for i in range(8)]
    for found, wanted in zip(model.run_many(runs), ox.compile(GRAPH).run_many(runs), strict=True):
        expect_bits(found[0], wanted[0], "the output")
    with pytest.raises(ox.errors.InputShape):
        model.run_many([*runs, [np.zeros(3, "f")], [np.zeros((1, 16), "d")]])


def test_after_running_out_of_memory_the_model_still_works(cuda):
    def function(x):
        table = x[:, None] * x
        return ops.take(table, ops.asarray(np.array([0])), axis=0)

    graph = record(function, [np.float32([1])], [["n"]])
    model = cuda.compile(graph, limits=ox.Limits(max_bytes=2**50))
    with pytest.raises(ox.errors.OutOfMemory, match="no room"):
        model.run([np.ones(2**19, "f")])
    assert model.run([np.float32([2, 3])])[0].tolist() == [[4, 6]]


def test_a_failed_launch_is_an_error_and_the_model_still_works(cuda, monkeypatch):
    model, x = cuda.compile(GRAPH), Sampler()(3, 16)
    with monkeypatch.context() as patch:
        patch.setattr(
            driver, "cuLaunchKernel", lambda *_: (driver.CUresult.CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,)
        )
        with pytest.raises(ox.errors.BackendError, match="LAUNCH_OUT_OF_RESOURCES"):
            model.run([x])
    expect_bits(model.run([x])[0], ox.compile(GRAPH).run([x])[0], "the output")


def test_a_gpu_that_is_not_there_is_refused(cuda):
    with pytest.raises(ox.errors.BackendError, match="there is no GPU 99"):
        cuda.compile(GRAPH, device=99)


def test_a_profile_has_each_step(cuda):
    product, rows = cuda.compile(GRAPH).profile([Sampler()(5, 16)])
    assert (product.name, product.flops, rows.flops) == ("matmul [5, 40]", 2 * 5 * 16 * 40, 0)
    assert product.start <= rows.start


def test_the_plan_shows_what_runs_on_the_host(cuda):
    model = cuda.compile(record(lambda x: ops.sort(x * x), [Sampler()(5)]))
    assert [part.backend for part in model.plan] == ["cuda", "reference", "cuda"]
