import numpy as np
import pytest

from oxfuse import ops
from oxfuse.passes.tuning import tuned
from oxfuse.plan.in_place import Counting, Pick, Positions, Takeover, in_place, overwrites
from oxfuse.plan.schedule import schedule
from oxfuse.runtime.model import run_donating
from oxfuse.testing import Target
from oxfuse.testing.case import by_hand, record


def planned(function):
    return in_place(schedule(record(function, [np.zeros((4, 3), "f"), np.array(1)], [("n", 3), ()])))


def test_a_chain_of_updates_needs_no_copy_of_an_input_that_is_given_up():
    def update(x, i):
        once = ops.scatter(x, i, x[i] * 2)
        return ops.scatter(once, 0, once[i])

    plan, _, _, takeovers = planned(update)
    names = [step.name for step in plan.steps]
    assert names.count("copy") == 1
    assert takeovers == {0: Takeover(0, names.index("copy"), resizes=False)}


def test_an_input_that_is_read_after_its_update_is_copied():
    assert not planned(lambda x, i: [ops.scatter(x, i, ops.ones(3)), x + 1]).takeovers


def test_only_the_first_part_of_a_concatenation_can_grow_into_it():
    assert planned(lambda x, i: ops.concat([x, x[:1] * 2])).takeovers[0].resizes
    assert not planned(lambda x, i: ops.concat([x[:1] * 2, x])).takeovers
    assert not planned(lambda x, i: ops.concat([x, x * 2], axis=1)).takeovers


def test_a_row_is_read_where_it_lies_unless_its_table_may_be_overwritten():
    assert isinstance(planned(lambda x, i: x[i] * 2).plan.steps[0], Pick)
    assert not planned(lambda x, i: [row := x[i], row * 2]).picked
    assert not planned(lambda x, i: ops.scatter(x, 0, x[i])).picked


def test_one_slice_of_a_strided_view_is_all_that_is_copied():
    def function(x, i):
        return x[::-1, 1:][i] + 1, ops.take(x.T[1:], i, axis=1) * 2, x[i, 2]

    assert all(value.shape in ((), (2,)) for step in planned(function).plan.steps for value in step.results)
    x = np.arange(12, dtype="f").reshape(4, 3)
    feeds = [x, np.array(-3)]
    by_hand(function, feeds, x[2, 1:] + 1, x[1, 1:] * 2, x[1, 2, ...]).check(Target("cpu"))


def test_rows_are_exchanged_in_place():
    def exchange(x, i):
        return ops.scatter(ops.scatter(x, i, x[0]), 0, x[i])

    feeds = [np.arange(12, dtype="f").reshape(4, 3), np.array(2)]
    graph = record(exchange, feeds)
    assert 0 in in_place(schedule(tuned(graph))).takeovers
    wanted = feeds[0][[2, 1, 0, 3]]
    (found,) = run_donating(Target("cpu").compile(graph), feeds, [0])
    assert found is feeds[0] and found.tolist() == wanted.tolist()


def test_checking_an_index_writes_no_table():
    steps = planned(lambda x, i: x[i, i]).plan.steps
    assert "iota" not in [step.name for step in steps]
    assert sum(isinstance(step, Positions) for step in steps) == 2


def test_elementwise_work_overwrites_an_input_that_nothing_reads_afterwards():
    assert overwrites(planned(lambda x, i: ops.exp(x) * x)) == {0: 0}
    assert not overwrites(planned(lambda x, i: x + x[::-1]))
    assert not overwrites(planned(lambda x, i: x + x[i]))
    assert not overwrites(planned(lambda x, i: [y := x * 2, y.T @ x]))

    feeds = [np.arange(40_000, dtype="f")]
    model = Target("cpu").compile(record(lambda x: x * x - 1, feeds))
    (wanted,), (found,) = model.run(feeds), run_donating(model, feeds, [0])
    assert found is feeds[0] is not wanted and np.array_equal(found, wanted)


@pytest.mark.parametrize(
    ("shown", "counts"),
    [
        (lambda numbers: numbers, True),
        (lambda numbers: numbers[::-3], True),
        (lambda numbers: numbers.reshape(-1, 50)[1:, 2:].T, True),
        (lambda numbers: numbers + numbers[:1], False),
    ],
)
def test_an_iota_that_is_read_once_is_not_stored(shown, counts):
    def function(x):
        return shown(ops.iota(x.shape[0] * 50)) * 3

    feeds = [np.zeros(200, "f")]
    graph = record(function, feeds, [("n",)])
    assert any(isinstance(step, Counting) for step in in_place(schedule(graph)).plan.steps) == counts
    (found,) = Target("cpu").compile(graph).run(feeds)
    assert np.array_equal(found, shown(np.arange(10000)) * 3)
