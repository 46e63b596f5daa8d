import numpy as np

from oxfuse import ops
from oxfuse.plan.in_place import Pick, Positions, Takeover, in_place
from oxfuse.plan.schedule import schedule
from oxfuse.testing.case import record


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


def test_checking_an_index_writes_no_table():
    steps = planned(lambda x, i: x[i, i]).plan.steps
    assert "iota" not in [step.name for step in steps]
    assert sum(isinstance(step, Positions) for step in steps) == 2
