"""A cache that is bound as both past and present is updated where it lies."""

from copy import deepcopy

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.runtime.model import run_donating
from oxfuse.testing import assert_same_bits
from oxfuse.testing.data import Sampler

GQA = """(float[2,n,32] q, float[2,n,16] k, float[2,n,16] v, float[2,2,c,8] pk, float[2,2,c,8] pv,
    int32[2] last, int32 total) => (y, nk, nv) {
    y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2%s>(
        q, k, v, pk, pv, last, total) }"""
SCATTER = """(float[2,3,c,8] past, float[2,3,n,8] new, int64[2] at) => (present, before) {
    present = TensorScatter(past, new, at)  before = %s }"""


def bound_run(session, feeds, shared):
    binding = session.io_binding()
    values = {name: ox.OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in shared:
            binding.bind_ortvalue_output(output.name, values[shared[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


@pytest.mark.parametrize("attributes", ["", ", local_window_size=3", ", softcap=2.0"])
def test_a_bound_cache_gives_the_same_bits_and_its_free_slots_are_left_alone(parse, attributes):
    session, sample = ox.InferenceSession(parse(GQA % attributes).SerializeToString()), Sampler()
    bound = {name: np.full((2, 2, 40, 8), np.nan, "float32") for name in ("pk", "pv")}
    copied = {name: np.zeros_like(cache) for name, cache in bound.items()}
    for count, lengths in (5, [5, 3]), (1, [6, 4]), (1, [7, 5]):
        feeds = {"q": sample(2, count, 32), "k": sample(2, count, 16), "v": sample(2, count, 16)}
        feeds |= {"last": np.array(lengths, "int32") - 1, "total": np.array(max(lengths), "int32")}
        y, copied["pk"], copied["pv"] = session.run(None, feeds | copied)
        assert_same_bits(bound_run(session, feeds | bound, {"nk": "pk", "nv": "pv"})[0], y)
        for name, cache in bound.items():
            for row, length in enumerate(lengths):
                assert_same_bits(cache[row, :, :length], copied[name][row, :, :length])
            assert np.isnan(cache[:, :, max(lengths) :]).all()
            assert not copied[name][:, :, max(lengths) :].any()


@pytest.mark.parametrize(
    ("other", "taken_over"), [("Neg(new)", True), ("Neg(past)", True), ("Sub(present, past)", False)]
)
def test_a_result_takes_over_a_donated_array_that_nothing_reads_afterwards(parse, other, taken_over):
    model, sample = ox.compile(parse(SCATTER % other, 24)), Sampler()
    feeds = [sample(2, 3, 9, 8), sample(2, 3, 2, 8), np.array([0, 7])]
    original = feeds[0].copy()
    wanted = model.run(feeds)
    assert_same_bits(feeds[0], original)
    outputs = run_donating(model, feeds, [0])
    assert (outputs[0] is feeds[0]) == taken_over
    for output, array in zip(outputs, wanted):
        assert_same_bits(output, array)


def test_a_buffer_may_be_bound_to_another_output_than_the_one_that_updates_it(parse):
    source = SCATTER.replace("(present, before)", "(before, present)") % "Neg(new)"
    session, sample = ox.InferenceSession(parse(source, 24).SerializeToString()), Sampler()
    feeds = {"past": sample(2, 3, 2, 8), "new": sample(2, 3, 2, 8), "at": np.array([0, 0])}
    wanted = session.run(None, feeds)
    for output, array in zip(bound_run(session, feeds, {"before": "past"}), wanted):
        assert_same_bits(output, array)


@pytest.mark.parametrize("first", [0, 1])
def test_a_buffer_that_another_input_views_is_read_before_it_is_written(parse, first):
    source = "(float[5] x, int64[2] at, float[2] new) => (y) { y = ScatterElements(x, at, new) }"
    session, x = ox.InferenceSession(parse(source).SerializeToString()), np.arange(5, dtype="float32")
    feeds = {"x": x, "at": np.array([1, 2]) + first, "new": x[first : first + 2]}
    (wanted,) = session.run(None, feeds)
    bound_run(session, feeds, {"y": "x"})
    assert_same_bits(x, wanted)


def test_a_copy_of_a_bound_value_is_another_buffer(parse):
    source = "(float[5] x, int64[1] at, float[1] new) => (y) { y = ScatterElements(x, at, new) }"
    session, x = ox.InferenceSession(parse(source).SerializeToString()), np.zeros(5, "float32")
    binding, value = session.io_binding(), ox.OrtValue.ortvalue_from_numpy(x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_cpu_input("new", np.ones(1, "float32"))
    for at in 0, 1:
        binding.bind_cpu_input("at", np.array([at]))
        binding.bind_ortvalue_output("y", deepcopy(value) if at else value)
        session.run_with_iobinding(binding)
    assert (x.tolist(), binding.copy_outputs_to_cpu()[0].tolist()) == ([1, 0, 0, 0, 0], [1, 1, 0, 0, 0])


def gqa_feeds(queries, keys, slots, total):
    sample = Sampler()
    feeds = {"q": sample(2, queries, 32), "k": sample(2, keys, 16), "v": sample(2, keys, 16)}
    feeds |= {"pk": sample(2, 2, slots, 8), "pv": sample(2, 2, slots, 8)}
    return feeds | {"last": np.full(2, total - 1, "int32"), "total": np.array(total, "int32")}


def test_a_run_that_starts_over_with_another_variant_updates_a_buffer_once(parse):
    source = GQA.replace("total) => (", "total, float[3] x) => (counts, ").replace(
        "y, nk, nv =",
        """at = Constant<value_ints=[1]>()  one = Constant<value_floats=[1.0]>()
        counts = ScatterElements<reduction="add">(x, at, one)  y, nk, nv =""",
    )
    session = ox.InferenceSession(parse(source % "").SerializeToString())
    # More queries than positions are unusual, and only `total` shows it, once the run has started.
    feeds = gqa_feeds(3, 3, slots=6, total=2) | {"x": np.zeros(3, "float32")}
    assert bound_run(session, feeds, {"counts": "x"})[0].tolist() == [0, 1, 0]


def test_a_cache_that_is_not_bound_ends_in_zeros_whatever_else_is(parse):
    session, feeds = (
        ox.InferenceSession(parse(GQA % "").SerializeToString()),
        gqa_feeds(1, 1, slots=6, total=3),
    )
    wanted = session.run(None, feeds)
    for output, array in zip(bound_run(session, feeds, {"y": "q"}), wanted):
        assert_same_bits(output, array)


def test_keys_beyond_the_queries_that_have_no_slot_are_dropped(parse):
    model = ox.compile(parse(GQA.replace("n,16]", "m,16]") % ""))
    feeds = gqa_feeds(2, 3, slots=6, total=6)
    wanted = model.run(feeds | {name: feeds[name][:, :2] for name in "kv"})
    for output, array in zip(model.run(feeds), wanted):
        assert_same_bits(output, array)
