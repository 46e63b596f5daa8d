import numpy as np
import pytest

from oxfuse import errors
from oxfuse.kernel import KernelBuilder, interpreter, launch
from oxfuse.numerics.reductions import CHUNK, reduce_sum
from oxfuse.testing.data import Sampler


def run(body, lanes=4, groups=1, out=None):
    """Build a kernel with `body(k, out)` and launch it. By default `out` has a zero for each lane."""
    out = np.zeros(lanes * groups, np.int64) if out is None else out
    k = KernelBuilder("test", lanes)
    body(k, k.buffer("out", out.dtype))
    launch(k.finish(), out, groups=groups)
    return out.tolist()


def thread(k):
    return k.group * k.lanes + k.lane


def test_lanes_and_groups_know_their_place_in_any_batch(monkeypatch):
    def body(k, out):
        own = k.local(2, "int64")
        own[k.lane] = k.groups * 100 + k.group * 10 + k.lane
        k.barrier()
        out[thread(k)] = own[1 - k.lane]

    for batch in (2, 4, 64):
        monkeypatch.setattr(interpreter, "_BATCH", batch)
        assert run(body, lanes=2, groups=3) == [301, 300, 311, 310, 321, 320]


def test_ranges_and_conditions_differ_by_lane():
    def body(k, out):
        total = k.accumulator(100)
        with k.range(k.lane, 3 * k.lane) as i, k.when(i % 2 == 1):
            total.value += i
        out[k.lane] = total.value

    assert run(body) == [100, 101, 108, 115]


def test_a_value_read_from_an_accumulator_does_not_follow_it():
    def body(k, out):
        a, b = k.accumulator(0), k.accumulator(1)
        with k.range(k.lane + 5):
            a.value, b.value = b.value, a.value + b.value
        out[k.lane] = a.value

    assert run(body) == [5, 8, 13, 21]


def test_inactive_and_masked_lanes_touch_nothing():
    def body(k, out):
        x = out.load(k.lane * 3, k.lane == 0)
        with k.when(k.lane < 2):
            out[k.lane * 3] = x + 1

    assert run(body, out=np.full(4, 7)) == [8, 7, 7, 1]


def test_scans_and_shuffles_stay_in_their_group():
    def body(k, out):
        out[thread(k)] = k.shuffle(k.scan("cumulative_sum", thread(k)), 2 - k.lane)

    assert run(body, lanes=3, groups=2) == [3, 1, 0, 12, 7, 3]


@pytest.mark.parametrize("lanes", [1, 3, 31, 32, 33, 100, 1024, CHUNK + 70])
def test_the_lane_reduction_follows_rule_4_at_any_size(lanes):
    def body(k, out):
        out[thread(k)] = k.reduce("sum", out[thread(k)])

    x = Sampler().cancelling((2, lanes), [1]).copy()
    assert run(body, lanes, 2, x.copy()) == np.broadcast_to(reduce_sum(x, (1,)), x.shape).tolist()


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("index", [-1, 4])
@pytest.mark.parametrize("stores", [False, True])
def test_an_access_out_of_range_is_reported(local, index, stores):
    def body(k, out):
        buffer = k.local(4, "int64") if local else out
        with k.when((k.lane == 1) & (k.group == 0)):
            buffer.__setitem__(index, 0) if stores else buffer[index]

    with pytest.raises(errors.IndexOutOfRange, match="lane 1 of group 0") as caught:
        run(body, lanes=2, groups=2)
    assert (caught.value.node, caught.value.index, caught.value.size) == ("test", index, 4)
    assert ("store" if stores else "load") in caught.value.operator


def test_a_shuffle_from_no_lane_is_reported():
    with pytest.raises(errors.IndexOutOfRange, match="lane 3 of group 0 uses the index 4"):
        run(lambda k, out: k.shuffle(k.lane, k.lane + 1))


@pytest.mark.parametrize(
    "meet",
    [
        lambda k: k.barrier(),
        lambda k: k.reduce("max", k.lane),
        lambda k: k.scan("cumulative_sum", k.lane),
        lambda k: k.shuffle(k.lane, 0),
    ],
)
@pytest.mark.parametrize("block", [lambda k, n: k.when(n > 0), lambda k, n: k.range(n + 1)])
def test_all_lanes_of_a_group_or_none_must_meet(meet, block):
    def body(k, out, by):
        with block(k, getattr(k, by)):
            meet(k)

    run(lambda k, out: body(k, out, "group"), groups=2)
    with pytest.raises(errors.DivergentLanes, match="only 3 of the 4 lanes of group 0"):
        run(lambda k, out: body(k, out, "lane"), groups=2)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("missing", [None, "before reading", "before overwriting"])
def test_an_exchange_needs_both_of_its_barriers(local, missing):
    def body(k, out):
        buffer = k.local(4, "int64") if local else out
        buffer[k.lane] = k.lane
        if missing != "before reading":
            k.barrier()
        mirrored = buffer[3 - k.lane]
        if missing != "before overwriting":
            k.barrier()
        buffer[k.lane] = mirrored
        out[k.lane] = buffer[k.lane]

    if missing is None:
        assert run(body) == [3, 2, 1, 0]
    else:
        with pytest.raises(errors.DataRace, match=r"lane 0 of group 0 .* which lane 3 of group 0"):
            run(body)


def test_a_write_races_with_any_reader_but_itself():
    def body(k, out):
        x = out[2]
        with k.when(k.lane == 0):
            out[2] = x

    with pytest.raises(errors.DataRace) as caught:
        run(body)
    assert caught.value.index == 2


def test_two_lanes_may_not_store_to_one_element():
    with pytest.raises(errors.DataRace, match="writes too"):
        run(lambda k, out: out.__setitem__(k.lane / 2, k.lane))


@pytest.mark.parametrize("batch", [1, 64])
def test_no_barrier_orders_two_groups(batch, monkeypatch):
    def body(k, out):
        out[k.group] = 1
        k.barrier()
        out[1 - k.group]

    monkeypatch.setattr(interpreter, "_BATCH", batch)
    with pytest.raises(errors.DataRace, match="group 1"):
        run(body, lanes=1, groups=2)


def test_local_memory_starts_uninitialized_in_each_group():
    def body(k, out):
        own = k.local(4)
        with k.when(thread(k) != 6):
            own[k.lane] = 1
        own[k.lane]

    with pytest.raises(errors.UninitializedRead, match="lane 2 of group 1") as caught:
        run(body, groups=2)
    assert caught.value.index == 2


@pytest.mark.parametrize("bounds", [(0, 4, 0), (0, 4, -1), (2**63 - 2, 2**63 - 1, 2)])
def test_a_range_that_would_never_end_is_refused(bounds):
    def body(k, out):
        with k.range(*bounds):
            pass

    with pytest.raises(errors.InvalidAttribute, match="a range's"):
        run(body)
