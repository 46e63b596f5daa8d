"""Loops and the values between segments stay on the GPU."""

from threading import Timer

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.cancellation import Cancellation, Cancelled, cancellable
from oxfuse.errors import IndexOutOfRange, TensorLimit
from oxfuse.ops.control import branch, loop
from oxfuse.testing.case import Case, record
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits

WEIGHTS = Sampler()(3, 3)


def repeated(body, count, *carries):
    last, stacked = loop(body, ops.asarray(count), ops.asarray(True), carries)
    return [*last, *stacked]


def recurrence(xs, h, count):
    def step(i, carries):
        h, old, table = carries
        new = ops.tanh(h @ WEIGHTS + ops.take(xs, i, axis=0))
        return True, [new, h, ops.scatter(table, i % 2, new[0])], [new, old, i * 2]

    return repeated(step, count, h, h * 2, ops.zeros((2, 3)))


def halving(x, count):
    return repeated(lambda i, c: (ops.max(c[0]) > 1, [c[0] / 2], [c[0] + ops.astype(i, "float32")]), count, x)


@pytest.mark.parametrize("batch", [1, 4], ids=["padded rows", "aligned rows"])
def test_any_count_has_the_bits_of_the_reference(cuda, batch):
    sample = Sampler()
    runs = [[sample(70, batch, 3), sample(batch, 3), np.array(n)] for n in (1, 0, 2, 32, 33, 70, 70, 69)]
    Case(record(recurrence, runs[0]), runs).check(cuda)


def test_a_loop_that_stops_by_itself_grows_its_stacks(cuda):
    runs = [[np.float32([2.0**n, 1, 3]), np.array(count)] for n, count in [(1, 9), (20, 2**62), (20, 7)]]
    Case(record(halving, runs[0]), runs).check(cuda)


def test_iterations_cost_the_host_no_transfer_and_few_launches(cuda, calls):
    feeds = [Sampler()(640, 4, 3), Sampler()(4, 3), np.array(640)]
    model = cuda.compile(record(recurrence, feeds))
    model.run(feeds)
    downloads, launches, replays = map(calls, ["cuMemcpyDtoHAsync", "cuLaunchKernel", "cuGraphLaunch"])
    model.run(feeds)
    assert len(downloads) <= 8
    assert len(launches) + len(replays) <= 640 // 32 + 4


def test_a_capture_goes_to_the_gpu_once_though_the_body_needs_the_host(cuda, calls):
    def function(table, x):
        return repeated(lambda i, c: (True, [ops.sort(c[0] + ops.take(table, i, axis=0))], []), 9, x)

    feeds = [Sampler()(100, 5), Sampler()(5)]
    case, uploads = Case(record(function, feeds), [feeds]), calls("cuMemcpyHtoDAsync")
    case.check(cuda, [{}])
    assert [size for _, _, size, _ in uploads].count(feeds[0].nbytes) == 1


def test_the_conditions_and_counts_of_inner_bodies_stay_on_the_host(cuda, calls):
    def function(x, flag, count):
        def step(i, carries):
            return True, branch(flag, lambda: add_up(carries[0]), lambda: carries), []

        def add_up(start):
            return repeated(lambda i, c: (True, [c[0] + x], []), count, start)

        return repeated(step, 9, x)

    feeds = [Sampler()(5), np.array(True), np.array(3)]
    case, downloads = Case(record(function, feeds), [feeds]), calls("cuMemcpyDtoHAsync")
    case.check(cuda, [{}])
    assert [size for _, _, size, _ in downloads] == [feeds[0].nbytes]


def test_the_host_queues_few_kernels_ahead_of_the_gpu(cuda, calls):
    def step(i, carries):
        (x,) = carries
        for _ in range(100):
            x = ops.tanh(x @ WEIGHTS)
        return True, [x], []

    feeds = [Sampler()(4, 3)]
    case = Case(record(lambda x: repeated(step, 22, x), feeds), [feeds])
    nodes, waits = map(calls, ["cuGraphAddKernelNode", "cuEventSynchronize"])
    case.check(cuda, [{}])
    assert (len(nodes), len(waits)) == (400, 6)


def test_a_loop_that_would_never_stop_can_be_cancelled(cuda):
    x, cancellation = Sampler()(3), Cancellation()
    model = cuda.compile(record(lambda x: repeated(lambda i, c: (True, [c[0] + x], []), 2**62, x), [x]))
    Timer(0.05, setattr, [cancellation, "requested", True]).start()
    with pytest.raises(Cancelled), cancellable(cancellation):
        model.run([x])


def test_carries_that_swap_repeat_or_pass_through(cuda):
    def step(i, carries):
        a, b, same, flags, _, empty = carries
        return True, [b, a, same, ~flags, a, empty], [a, same, same, flags, empty]

    def function(x, count):
        return repeated(step, count, x, x * 2, x * 3, x > 0, x, x[:0])

    runs = [[Sampler()(3), np.array(n)] for n in (1, 2, 65)]
    Case(record(function, runs[0]), runs).check(cuda)


def test_a_body_with_many_results_allocates_nothing_once_it_is_warm(cuda, calls):
    def function(x, flag):
        return branch(flag, lambda: [x + i for i in range(48)], lambda: [x] * 48)

    feeds = [Sampler()(3), np.array(True)]
    model = cuda.compile(record(function, feeds))
    model.run(feeds)
    allocations = calls("cuMemAlloc")
    model.run(feeds)
    assert not allocations


def test_a_bad_index_ends_a_loop_that_would_never_stop(cuda):
    def function(x):
        return repeated(lambda i, c: (True, [c[0] + ops.take(x, i + 1, axis=0)], []), 2**62, x)

    model = cuda.compile(record(function, [np.zeros(50, "f")]))
    for _ in range(2):
        with pytest.raises(IndexOutOfRange, match="50"):
            model.run([np.zeros(50, "f")])


def test_stacks_keep_to_the_limits(cuda):
    feeds = [np.float32([2.0**40, 1, 3]), np.array(100)]
    graph = record(halving, feeds)
    assert len(cuda.compile(graph, limits=ox.Limits(max_elements=3 * 41)).run(feeds)[1]) == 41
    with pytest.raises(TensorLimit):
        cuda.compile(graph, limits=ox.Limits(max_elements=3 * 40)).run(feeds)


def test_feeds_on_the_gpu_give_outputs_of_their_own_there(cuda):
    def function(x, flag):
        (y,) = branch(flag, lambda: [x], lambda: [x * 2])
        return [y, y, ops.sort(y), *halving(y, 3)]

    x = np.float32([9, 1, 3])
    graph, on_gpu = (
        record(function, [x, np.array(True)]),
        ox.available_backends()["cuda"].zeros((), "f").beside(x),
    )
    model = cuda.compile(graph)
    for flag in map(np.array, (True, False)):
        found = model.run([on_gpu, flag])
        assert len({y.address for y in (on_gpu, *found)}) == 1 + len(found)
        for y, wanted in zip(found, ox.compile(graph).run([x, flag]), strict=True):
            expect_bits(np.asarray(y), wanted, "an output")
