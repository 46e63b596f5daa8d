"""Arithmetic on shapes is followed while a model is read."""

import numpy as np
import pytest

import oxfuse as ox


def test_an_exporters_shape_arithmetic_leaves_no_nodes(parse):
    graph = ox.load(
        parse("""(float[batch, length, 6] x) => (float y) <int64 one = {1}, int64[1] axis = {0},
                                                           int64[2] rest = {-1, 3}> {
            shape = Shape(x)
            length = Gather(shape, one)
            listed = Unsqueeze(length, axis)
            target = Concat<axis = 0>(listed, rest)
            y = Reshape(x, target)
        }""")
    )
    assert [node.op for node in graph.nodes] == ["reshape"]
    assert str(graph.results[0]) == "float32[length, 2*batch, 3]"


@pytest.mark.parametrize(
    "arithmetic",
    [
        "size = Add(a, b)",
        "size = Div(a, b)",
        "size = Mod(a, b)",
        "d = Sub(a, b)  size = Abs(d)",
        "d = Sub(a, b)  q = Div(d, two)  size = Add(q, b)",
        "d = Sub(a, b)  r = Mod<fmod = 1>(d, two)  size = Add(r, two)",
        "c = Equal(a, b)  size = Where(c, two, b)",
        "c = Less(a, b)  d = Greater(a, two)  e = Xor(c, d)  size = Cast<to = 7>(e)",
        "c = Cast<to = 9>(a)  d = LessOrEqual(b, two)  e = And(c, d)  size = Cast<to = 7>(e)",
        "c = Concat<axis = 0>(a, b, two)  size = ReduceProd(c)",
        "c = Concat<axis = 0>(a, b, two)  size = ReduceMin(c)",
    ],
)
def test_a_followed_size_is_the_one_that_its_nodes_compute(parse, arithmetic):
    graph = ox.load(
        parse(f"""(float[m, n] x) => (int64[1] size, float filled) <int64[1] two = {{2}}> {{
            a = Shape<end = 1>(x)
            b = Shape<start = 1>(x)
            {arithmetic}
            filled = ConstantOfShape(size)
        }}""")
    )
    assert not any(node.new_symbols for node in graph.nodes)
    model = ox.compile(graph, "reference")
    for shape in np.ndindex(6, 6):
        size, filled = model.run([np.zeros(shape, "f")])
        assert filled.shape == tuple(size), shape


@pytest.mark.parametrize(
    ("code", "factor", "arithmetic"),
    [
        (6, 2**30, "u = Mul(t, k)  v = Div(u, k)"),
        (7, 2**62, "u = Mul(t, k)  v = Div(u, k)"),
        (6, 2**31 - 3, "u = Add(t, k)  v = Min(u, t)"),
        (6, 2**30, "u = Mul(t, k)  q = Div(u, k)  v = Sub(t, q)"),
        (6, 2**30, "c = Concat<axis = 0>(t, k)  u = Add(c, c)  m = ReduceMin(u)  v = Div(m, k)"),
        (7, 2**31, "u = Mul(t, k)  n = Cast<to = 6>(u)  b = Cast<to = 9>(n)  v = Cast<to = 7>(b)"),
    ],
)
def test_a_followed_size_wraps_as_its_type_does(parse, code, factor, arithmetic):
    model = ox.compile(
        parse(f"""(float[n] x) => (int64[1] size, float filled)
                  <int64[1] factor = {{{factor}}}, int64 low = {{0}}, int64 high = {{9}}> {{
            s = Shape(x)
            t = Cast<to = {code}>(s)
            k = Cast<to = {code}>(factor)
            {arithmetic}
            wide = Cast<to = 7>(v)
            distance = Abs(wide)
            size = Clip(distance, low, high)
            filled = ConstantOfShape(size)
        }}""")
    )
    for length in range(7):
        size, filled = model.run([np.zeros(length, "f")])
        assert filled.shape == tuple(size), length


def test_a_size_that_passes_through_int32_keeps_its_name(parse):
    text = "s = Shape(x)  t = Cast<to = 6>(s)  u = Cast<to = 7>(t)  y = ConstantOfShape(u)"
    assert str(ox.load(parse(f"(float[n] x) => (float y) {{{text}}}")).results[0]) == "float32[n]"
