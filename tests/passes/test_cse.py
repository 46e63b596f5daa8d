import pytest


def test_repeated_composites_are_computed_once(parse, ops_after):
    once = ops_after(parse("(float[2, 3] x) => (float a) { a = Softmax(x) }"))
    twice = parse("(float[2, 3] x) => (float y) { a = Softmax(x)  b = Softmax(x)  y = Add(a, b) }")
    assert ops_after(twice) == [*once, "add"]


def test_merged_outputs_keep_their_own_names(parse, optimized):
    graph = optimized(parse("(float[2] x) => (float a, float b) { a = Relu(x)  b = Relu(x) }"))
    assert graph.results[0] is graph.results[1]
    assert [spec.name for spec in graph.outputs] == ["a", "b"]


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Sub(x, one)  b = Sub(one, x)",
        "a = Add(x, one)  b = Sub(x, one)",
        "a = ArgMax<axis = 0>(x)  b = ArgMax<axis = 1>(x)",
        "a = Cast<to = 6>(x)  b = Cast<to = 7>(x)",
        "a = Mul(x, zero)  b = Mul(x, minus_zero)",
        "a = Mul(x, one)  b = Mul(x, ones)",
        "a = Identity(zero)  b = Identity(whole_zero)",
    ],
)
def test_lookalikes_stay_apart(parse, optimized, nodes):
    constants = """float one = {1}, float[1, 1, 1] ones = {1},
                   float zero = {0}, float minus_zero = {-0.0}, int32 whole_zero = {0}"""
    graph = optimized(parse(f"(float[3, 3] x) => (float a, float b) <{constants}> {{ {nodes} }}"))
    assert graph.results[0] is not graph.results[1]
