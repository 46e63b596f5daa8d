import gc
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.frontend.lazy.plans import MAX_MODEL_BYTES, MAX_MODELS


def test_no_tensors_is_no_work(on):
    assert ox.realize(**on) is None
    plan = ox.prepare(**on)
    plan.run()
    assert (plan.num_outputs, plan.model) == (0, None)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_independent_tensors_of_different_shapes(on, holds, count):
    tensors = [ox.full((n + 2,), n + 0.5) for n in range(count)]
    assert ox.prepare(*tensors, **on).num_outputs == count
    assert not any(t.is_realized for t in tensors)
    ox.realize(*tensors, **on)
    for n, t in enumerate(tensors):
        holds(t, [n + 0.5] * (n + 2))


def test_floats_beside_integers(on, holds):
    floats, integers = ox.full((2,), 1.5), ox.full((5,), -9, dtype=ox.int32)
    ox.realize(floats, integers, **on)
    holds(floats, [1.5] * 2)
    holds(integers, [-9] * 5, np.int32)


def test_a_tensor_that_has_its_value_is_not_computed_again(on, holds):
    early, late = ox.ones(2), ox.full(2, 4.0)
    ox.realize(early, **on)
    plan = ox.prepare(early, late, late, **on)
    assert (plan.num_outputs, len(plan.model.outputs)) == (3, 1)
    plan.run()
    holds(early, [1, 1])
    holds(late, [4, 4])


def test_two_tensors_share_an_input(on, holds):
    x = ox.tensor([2.0, -1.0])
    shifted, scaled = x + ox.full(2, 5.0), x * ox.full(2, 3.0)
    assert len(ox.prepare(shifted, scaled, **on).model.inputs) == 3
    ox.realize(shifted, scaled, **on)
    holds(shifted, [7, 4])
    holds(scaled, [6, -3])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("follow", "expected"), [(ox.square, [9, 36, 144]), (ox.sum, 21)])
def test_an_output_also_feeds_another(on, holds, follow, expected, order):
    first = ox.tensor([1.0, 2.0, 4.0]) * ox.full(3, 3.0)
    second = follow(first)
    ox.realize(*[first, second][::order], **on)
    holds(first, [3, 6, 12])
    holds(second, expected)


def test_a_plan_fills_its_tensors_each_time_it_runs(on, holds):
    total = ox.tensor([1.0, 5.0]) + ox.tensor([2.0, 2.0])
    product = ox.tensor([3.0, 4.0]) * ox.tensor([5.0, 0.5])
    plan = ox.prepare(total, product, **on)
    assert plan.num_outputs == 2
    for _ in range(2):
        plan.run()
        holds(total, [3, 7])
        holds(product, [15, 2])


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_the_chosen_backend_does_the_work(backend, holds):
    result = ox.sum(ox.arange(4.0) + ox.full(4, 2.0) * 3)
    plan = ox.prepare(result, backend=backend)
    (part,) = plan.model.plan
    assert part.backend == backend
    assert {"iota", "add", "multiply", "sum"} <= set(part.primitives)
    plan.run()
    holds(result, 30)


def test_data_fill_values_and_scalars_are_inputs(watched):
    plan = ox.prepare(ox.tensor([1.0, 2.0]) * 3 + ox.full(2, 4.0), backend=watched)
    assert not watched.graphs[0].constants
    assert not watched.runs
    plan.run()
    plan.run()
    assert [[x.tolist() for x in run] for run in watched.runs] == [[[1, 2], 3, 4]] * 2


def test_shared_work_is_done_once(watched, holds):
    shared = ox.exp(ox.tensor([0.0]) * 2)
    doubled = shared
    for _ in range(60):
        doubled = doubled + doubled
    ox.realize(doubled, shared + 1, backend=watched)
    (graph,) = watched.graphs
    assert [node.op for node in graph.nodes].count("exp") == 1
    holds(doubled, [2.0**60])


def test_new_values_compile_nothing(watched, holds):
    # The values include some that are equal, and some that could be simplified away.
    for value in (0, 1, 2, -0.0, 2.5, True, np.float32(7), np.inf):
        data = np.full(3, value, np.float32)
        result = (ox.tensor(data) * value + 2) + ox.full(3, value, dtype=ox.float32) + data
        ox.realize(result, backend=watched)
        holds(result, data * data + 2 + data + data)
    assert len(watched.graphs) == 1


def test_a_loop_that_feeds_on_its_result_compiles_once(watched, holds):
    x = ox.tensor([0, 1])
    for step in range(20):
        x = x + step
        ox.realize(x, backend=watched)
    holds(x, [190, 191], np.int64)
    assert len(watched.graphs) == 1


def test_structure_and_options_decide_what_is_compiled(watched, holds):
    x = ox.tensor([[1.0, 2.0], [3.0, 4.0]])
    y = ox.tensor(np.ones((2, 2), np.float32))
    cases = [(x.sum(0), [4, 6]), (x.sum(1), [3, 7]), (x - x, [[0, 0]] * 2), (x - y, [[0, 1], [2, 3]])]
    for result, expected in cases:
        ox.realize(result, backend=watched)
        holds(result, expected)
    for options in ({"threads": 1}, {"threads": 1}, {"tiles": [4]}, {"tiles": [4]}):
        ox.realize(x - y, backend=watched, **options)
    assert len(watched.graphs) == len(cases) + 3


def test_only_so_many_models_are_kept(watched):
    for size in (*range(MAX_MODELS + 1), 0):
        ox.prepare(ox.zeros(size), backend=watched)
    assert len(watched.graphs) == MAX_MODELS + 2


def test_dropped_tensors_leave_a_bounded_amount_of_memory():
    size = 4 << 20
    tracemalloc.start()
    try:
        for extra in range(12):
            ox.realize(ox.cumulative_sum(ox.ones(size + extra) * 2).sum())
        gc.collect()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert left < MAX_MODEL_BYTES + 3 * 4 * size


def test_a_loop_with_one_large_step_compiles_it_once(watched):
    for _ in range(3):
        for size in (MAX_MODEL_BYTES, 1, 2):
            ox.prepare(ox.ones(size).sum(), backend=watched)
    assert len(watched.graphs) == 3


def test_a_realized_tensor_lets_go_of_its_history(on):
    source = ox.tensor(np.ones(5, np.float32))
    data = weakref.ref(np.asarray(source).base)
    result = source * 2 + np.ones(5, np.float32)
    del source
    assert data() is not None
    ox.realize(result, **on)
    gc.collect()
    assert data() is None


def test_a_chain_may_be_deeper_than_the_stack(on, holds):
    x, length = ox.tensor([0, 1]), 2 * sys.getrecursionlimit()
    for _ in range(length):
        x = x + 1
    ox.realize(x, **on)
    holds(x, [length, length + 1], np.int64)


@pytest.mark.slow
def test_a_chain_of_100000_operations_runs_and_is_freed(holds):
    x = ox.tensor([3.0])
    for _ in range(100_001):
        x = -x
    ox.realize(x, backend="reference", optimize=False)
    holds(x, [-3])


def test_threads_may_realize_overlapping_work():
    steps = [ox.tensor([0.0])]
    for _ in range(40):
        steps.append(steps[-1] + 1)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda t: (ox.realize(t), float(t * 2))[1], steps[::-3] + steps[::2]))
    assert results == [2 * n for n in (*range(40, -1, -3), *range(0, 41, 2))]


def test_a_failed_run_leaves_the_tensors_waiting(on, holds):
    fine = ox.arange(3) + 1
    faulty = ox.take(fine, ox.tensor([7]))
    with pytest.raises(ox.errors.IndexOutOfRange, match=r"take.*7"):
        ox.realize(fine, faulty, **on)
    assert not fine.is_realized
    ox.realize(fine, **on)
    holds(fine, [1, 2, 3], np.int64)


def test_bad_arguments_are_named():
    with pytest.raises(ox.errors.BackendError, match="no backend `abacus`"):
        ox.realize(backend="abacus")
    with pytest.raises(ox.errors.BackendError, match="no option `colour`"):
        ox.realize(ox.zeros(2), colour="red")
    with pytest.raises(ox.errors.TensorLimit):
        ox.realize(ox.zeros(9), limits=ox.Limits(max_elements=8))
    with pytest.raises(ox.errors.TypeRule, match="not ndarray"):
        ox.realize(np.zeros(2))
    with pytest.raises(ox.errors.TypeRule, match=r"\*tensors"):
        ox.prepare([ox.zeros(2)])
