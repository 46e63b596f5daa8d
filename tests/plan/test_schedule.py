import numpy as np
import pytest

import oxfuse as ox
from oxfuse.passes.tuning import tuned
from oxfuse.plan.schedule import schedule
from oxfuse.plan.slots import assign_slots


@pytest.fixture
def steps(parse):
    def of(text):
        plan = schedule(tuned(ox.optimize(parse(text)).graph))
        return [step.name for step in plan.steps]

    return of


def test_a_layer_norm_is_one_step(steps):
    graph = "(float[n,8] x, float[8] g) => (y) { y = LayerNormalization(x, g, g) }"
    assert steps(graph) == ["mean subtract multiply mean add sqrt divide multiply add"]


def test_neighbours_that_read_the_same_elements_are_one_step(steps):
    graph = """(float[n,8] a, float[n,8] b) => (y) {
        s = Add(a, b)  d = Sub(a, b)  y = Concat<axis=1>(s, d) }"""
    assert steps(graph) == ["add subtract"]


def test_an_epilogue_reaches_through_a_reshape(steps):
    graph = """(float[b,s,8] x, float[8,8] w, float[8] c) => (y) <int64[2] flat = {-1, 8}> {
        rows = Reshape(x, flat)  p = MatMul(rows, w)  shape = Shape(x)  q = Reshape(p, shape)
        r = Add(q, c)  t = Relu(r)  y = Add(t, x) }"""
    assert steps(graph) == ["matmul add maximum add"]


def test_attention_with_split_heads_is_one_step_and_copies_nothing(steps):
    graph = """(float[b,s,8] x, float[b,1,1,s] mask) => (y)
        <int64[4] split = {0, 0, 2, 4}, int64[3] join = {0, 0, 8}> {
        h = Reshape(x, split)  q = Transpose<perm=[0,2,1,3]>(h)  k = Transpose<perm=[0,2,3,1]>(h)
        p = MatMul(q, k)  m = Add(p, mask)  w = Softmax(m)  o = MatMul(w, q)
        t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, join) }"""
    assert steps(graph) == ["matmul add max subtract exp sum divide matmul"]


def merged_product(a, b):
    """As PyTorch multiplies stacks of matrices."""
    left, right = (x.reshape(-1, *x.shape[2:]) for x in (a, b))
    return (left @ right).reshape(*a.shape[:-1], b.shape[-1])


@pytest.mark.parametrize("batch", [3, "b"])
def test_heads_that_were_merged_with_the_batch_are_not_copied(batch, rng):
    def attention(x):
        heads = x.transpose(0, 2, 1, 3)
        weights = ox.nn.softmax(merged_product(heads, heads.mT))
        return merged_product(weights, heads).transpose(0, 2, 1, 3)

    graph, x = ox.trace(attention, ox.Spec((batch, 5, 2, 4))), rng.standard_normal((3, 5, 2, 4), np.float32)
    model = ox.compile(graph)
    assert [step.name for step in schedule(tuned(ox.optimize(graph).graph)).steps] == [
        "matmul max subtract exp sum divide matmul"
    ]
    assert ox.digest(model.run([x])[0]) == ox.digest(ox.compile(graph, "reference").run([x])[0])


def test_a_causal_mask_that_no_kernel_skips_is_computed_with_the_scores():
    specs = [ox.Spec((2, 4, "n", 16), "float64", name) for name in "qkv"]
    graph = ox.trace(lambda q, k, v: ox.nn.attention(q, k, v, causal=True), *specs)
    assert "n, n]" not in str(ox.compile(graph).plan)


def test_the_exponentials_of_one_long_row_are_not_tied_to_that_row(steps):
    names = steps("(float[1,100000] x) => (y) { y = LogSoftmax(x) }")
    assert {"argmax", "subtract exp equal where"} <= set(names)


def test_weights_that_are_also_an_output_are_stored(steps):
    graph = "(float[s,s] x) => (y, w) { p = MatMul(x, x)  w = Softmax(p)  y = MatMul(w, x) }"
    assert steps(graph) == ["matmul", "max subtract exp sum divide", "matmul"]


def test_the_parts_of_a_concatenation_are_computed_in_place(steps):
    graph = "(float[n,3] a, float[n,5] b) => (y) { p = Neg(a)  q = Abs(b)  y = Concat<axis=1>(p, q, a) }"
    assert steps(graph) == ["negative", "abs", "copy"]


def test_a_long_chain_needs_two_slots(chain):
    weights = np.eye(4, dtype=np.float32)
    plan = schedule(chain(["n", 4], *[("MatMul", {"b": weights})] * 20))
    assert len(assign_slots(plan)) == 2


def test_each_product_keeps_its_own_bias(steps):
    graph = """(float[n,n] x, float[n,n] z, float[n] b) => (y) {
        p = MatMul(x, x)  q = Add(p, b)  r = MatMul(x, z)  s = Add(r, b)  y = Add(q, s) }"""
    assert steps(graph) == ["matmul add", "matmul add add"]


@pytest.mark.parametrize(("left", "slots"), [("x", 1), ("p", 2)])
def test_a_result_overwrites_a_residual_that_its_product_does_not_read(parse, left, slots):
    graph = f"""(float[n,n] x, float[n,n] z) => (y) {{
        p = MatMul(x, x)  q = MatMul({left}, z)  r = Add(p, q)  y = MatMul(r, x) }}"""
    assert len(assign_slots(schedule(ox.load(parse(graph))), overwrite=True)) == slots


def test_the_squares_of_a_norm_are_not_stored_for_a_sum_through_views(steps):
    graph = "(float[n,4,h,w] x, float[4] g) => (y) { y = InstanceNormalization(x, g, g) }"
    assert steps(graph) == ["mean", "subtract multiply mean add sqrt", "subtract divide multiply add"]
    assert "multiply" not in steps("(float[300,500] x) => (y) { y = ReduceL2(x) }")


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
@pytest.mark.parametrize("shape", [(2, 9, 10), (2, 9, 10, 11)])
def test_padding_several_axes_copies_the_array_once(rng, mode, shape):
    widths, x = [(0, 0), (1, 2), (3, 1), (2, 0)][: len(shape)], np.float32(rng.normal(size=shape))
    graph = ox.trace(lambda x: ox.pad(x, widths, mode), ox.Spec(shape, "float32"))
    plan = schedule(tuned(ox.optimize(graph).graph))
    assert sum(np.prod(step.results[0].shape) >= x.size for step in plan.steps) == 1
    assert np.array_equal(ox.compile(graph).run([x])[0], np.pad(x, widths, mode))
