import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.passes.slices import slice_operands
from oxfuse.passes.tuning import FOR_A_DEVICE, tuned
from oxfuse.plan.schedule import schedule
from oxfuse.testing.case import record
from oxfuse.testing.data import Sampler
from oxfuse.testing.expect import expect_bits

SAMPLE = Sampler()
FEEDS = [SAMPLE(3, 8), SAMPLE(8), SAMPLE(3, 1)]


def gates(x, bias, scale):
    both = ops.nn.sigmoid((x + bias) * scale)
    return both[:, :4] * both[:, :3:-1]


def test_gates_fuse_with_what_reads_them_and_keep_their_bits():
    graph = record(gates, FEEDS)
    changed = tuned(graph, FOR_A_DEVICE)
    assert len(schedule(changed).steps) == 1
    expect_bits(*(ox.compile(each, "reference").run(FEEDS)[0] for each in (changed, graph)), "the output")


def overlapping(x, bias, scale):
    y = ops.exp(x)
    return y[:, :5] * y[:, 3:]


def after_a_product(x, bias, scale):
    y = ops.exp(x.mT @ x)
    return y[:, :4] * y[:, 4:]


@pytest.mark.parametrize("function", [overlapping, after_a_product])
def test_work_that_would_grow_or_is_fused_already_stays(function):
    assert slice_operands(record(function, FEEDS))[1] == 0


def test_a_symbol_that_may_broadcast_is_not_sliced():
    graph, feeds = record(gates, FEEDS, [[3, 8], ["n"], [3, 1]]), [FEEDS[0], SAMPLE(1), FEEDS[2]]
    found, wanted = (
        ox.compile(each, "reference").run(feeds)[0] for each in (slice_operands(graph)[0], graph)
    )
    expect_bits(found, wanted, "the output")
