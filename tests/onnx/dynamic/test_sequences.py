import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors
from oxfuse.graph.boxes import Items


def test_a_sequence_of_known_structure_leaves_no_node(parse):
    model = parse("""(float[3, n] x) => (float y) <int64 first = {0}> {
        s = SplitToSequence<keepdims = 0>(x)  a = SequenceAt(s, first)
        t = SequenceErase(s, first)  u = SequenceInsert(t, a)
        y = ConcatFromSequence<axis = 0>(u)
    }""")
    compiled = ox.compile(model)
    assert [part.backend for part in compiled.plan] == ["cpu"]
    assert compiled.run([[[1], [2], [3]]])[0].tolist() == [2, 3, 1]


def test_a_sequence_that_grows_in_a_loop_compiles_once_for_all_lengths(runner, late_graphs):
    run = runner("""(int64 n) => (int64[?] y, seq(int64) s) {
        e = SequenceEmpty<dtype = 7>()
        s = Loop(n, "", e) <body = g (int64 i, bool c, seq(int64) a) => (bool c, seq(int64) b) {
            b = SequenceInsert(a, i)
        }>
        z = ConcatFromSequence<axis = 0, new_axis = 1>(s)  y = Neg(z)
    }""")
    assert [run(n) for n in (1, 3)] == [[[0], [0]], [[0, -1, -2], [0, 1, 2]]]
    assert len(late_graphs) == 1
    with pytest.raises(errors.ShapeRule, match="ConcatFromSequence"):
        run(0)


def test_a_split_of_a_symbolic_size_may_end_in_a_short_piece(runner):
    run = runner("(float[n] x, int64 k) => (seq(float) s) { s = SplitToSequence(x, k) }")
    assert (run([1, 2, 3], 2), run([], 2)) == ([[[1, 2], [3]]], [[]])


@pytest.mark.parametrize("size", ["n", "2"])
@pytest.mark.parametrize(("each", "wanted"), [(1, [1, 2]), (2, [[1, 2]])])
def test_only_a_split_into_ones_may_drop_the_axis(runner, size, each, wanted):
    nodes = "{ s = SplitToSequence<keepdims = 0>(x, k) }"
    assert runner(f"(float[{size}] x) => (seq(float) s) <int64 k = {{{each}}}> {nodes}")([1, 2]) == [wanted]


def test_a_fed_sequence_is_checked_and_never_shared(parse):
    model = ox.compile(parse("(seq(float) s, int64 i) => (float y, seq(float) s) { y = SequenceAt(s, i) }"))
    x = np.ones(2, "f")
    y, (copy,) = model.run([[x], -1])
    assert y.tolist() == copy.tolist() == [1, 1]
    assert not (np.shares_memory(y, x) or np.shares_memory(copy, x) or np.shares_memory(y, copy))
    assert model.inputs[0].containers == model.outputs[1].containers == ("sequence",)
    for feeds, error in [([x], 1), errors.IndexOutOfRange], [(x, 0), errors.InputType]:
        with pytest.raises(error):
            model.run(feeds)
    with pytest.raises(errors.InputType, match="must be float32, not float64"):
        model.run([[np.ones(2)], 0])


def test_a_sequence_is_not_a_tensor(runner):
    with pytest.raises(errors.TypeRule, match="node `y`: Neg: expected a tensor"):
        runner("(seq(float) s) => (float y) { y = Neg(s) }")([[1.0]])


def test_an_optional_input_may_be_none_or_left_out(runner):
    run = runner("""(float x, optional(float) o) => (float y, optional(float) o) {
        has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float a) { e = OptionalGetElement(o)  a = Add(x, e) },
                     else_branch = f () => (float x) {}>
    }""")
    assert (run(1, 2), run(1, None), run(1)) == ([3, 2], [1, None], [1, None])


def test_sequences_that_share_their_items_keep_their_own():
    rng, versions = np.random.default_rng(0), [(Items.of([]), [])]
    for item in range(2000):
        items, plain = versions[-rng.integers(min(len(versions), 3)) - 1]
        index = rng.choice([0, len(plain) // 2, max(len(plain) - 1, 0), len(plain), len(plain)])
        if index < len(plain) and rng.random() < 0.7:
            versions.append((items.erased(index), plain[:index] + plain[index + 1 :]))
        else:
            versions.append((items.inserted(index, item), [*plain[:index], item, *plain[index:]]))
    assert all(list(items) == [items[i] for i in range(len(items))] == plain for items, plain in versions)


def test_a_loop_learns_the_rank_of_a_sequences_tensors_once_unless_they_differ(runner, late_graphs):
    run = runner("""(seq(float) s, seq(int64) t) => (float y) <float start = {0}> {
        n = SequenceLength(s)
        y = Loop(n, "", start) <body = g (int64 i, bool c, float a) => (bool c, float b) {
            x = SequenceAt(s, i)  k = SequenceAt(t, i)  f = Cast<to = 1>(k)
            p = Mul(x, f)  e = ReduceSum<keepdims = 0>(p)  b = Add(a, e)
        }>
    }""")
    assert (run([[1, 2], [3]], [2, 10]), run([[5]], [1])) == ([36], [5])
    (graph,) = late_graphs
    assert "deferred" not in str(graph)
    assert (run([[1, 2], [[3]]], [2, 10]), run([], [])) == ([36], [0])


def test_a_map_takes_sequences_beside_a_tensor_of_unknown_rank(runner):
    run = runner("""(seq(float) s, seq(float) boxes, seq(float) t) => (seq(float) y) <int64 first = {0}> {
        scale = SequenceAt(boxes, first)
        y = SequenceMap(s, scale, t) <body = g (float a, float b, float c) => (float d) {
            p = Mul(a, b)  d = Add(p, c)
        }>
    }""")
    assert run([1, 2], [[10]], [[[3]], [[4]]]) == [[[[13]], [[24]]]]
