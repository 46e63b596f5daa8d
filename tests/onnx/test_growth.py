"""The work of reading a model follows its size. It is counted, not timed."""

import gc

import numpy as np
import onnx
import pytest

import oxfuse as ox
from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.onnx.operators.registry import Operator


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls of a function from now on."""

    def watch(owner, name):
        made, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **more: made.append(args) or function(*args, **more))
        return made

    return watch


@pytest.mark.parametrize("mode", ["reflect", "wrap", "edge"])
@pytest.mark.parametrize("boxed", [False, True])
def test_padding_a_symbolic_axis_proves_nothing_about_each_index(parse, calls, mode, boxed):
    proofs = calls(dims, "at_most")
    # What waits for a box takes along all that is known of its operands.
    last = "Add(padded, later)" if boxed else "Identity(padded)"
    model = ox.compile(
        parse(f"""(int64[n] x, int64[] later) => (int64 y) <int64[2] pads = {{300, 200}}> {{
            padded = Pad<mode = "{mode}">(x, pads)
            y = {last}
        }}""")
    )
    assert len(proofs) < 300
    for length in 1, 2, 7, 400:
        x = np.arange(length)
        assert model.run([x, np.array(0)])[0].tolist() == np.pad(x, (300, 200), mode).tolist()


def test_a_long_list_of_comparisons_is_left_to_the_run(parse, calls):
    proofs = calls(dims, "at_most")
    model = ox.compile(
        parse("""(float[n] x) => (int64 y) <int64 zero = {0}, int64 many = {1000}, int64 one = {1}> {
            all = Range(zero, many, one)
            size = Size(x)
            rest = Mod(all, size)
            y = NonZero(rest)
        }""")
    )
    assert len(proofs) < 300
    assert model.run([np.zeros(3, "f")])[0].tolist() == [[i for i in range(1000) if i % 3]]


def residual_layers(parse, count, end):
    layers = " ".join(
        f"c{i} = Conv(v{i}, w) s{i} = Slice(v{i}, start, end, axis) v{i + 1} = Add(c{i}, s{i})"
        for i in range(count)
    )
    return parse(f"""(float[batch, 1, n] v0) => (float v{count})
        <float[1, 1, 3] w = {{0.25, -0.5, 0.125}}, int64[1] start = {{2}}, int64[1] end = {{{end}}},
         int64[1] axis = {{2}}> {{{layers}}}""")


@pytest.mark.parametrize("end", [2**63 - 1, 10_000])
def test_sizes_stay_simple_however_deep_the_model(parse, end):
    source = residual_layers(parse, 70, end)
    graph = ox.load(source)
    sizes = {dim for value in graph.values for dim in value.shape if isinstance(dim, dims.Expr)}
    assert max(size.depth for size in sizes) < 32
    # A slice to the very end has the convolution's own size. One that may stop short needs new symbols.
    assert any(node.new_symbols for node in graph.nodes) == (end == 10_000)

    x = np.random.default_rng(0).standard_normal((2, 1, 150), np.float32)
    source.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("v0", 1, x.shape))
    assert ox.digest(ox.compile(graph).run([x])[0]) == ox.digest(ox.compile(source).run([x])[0])
    with pytest.raises(ox.errors.ShapeRule):
        ox.compile(graph).run([x[..., :100]])


def test_a_builder_keeps_its_sizes_simple_too():
    b = ox.GraphBuilder()
    x = b.input("x", ["n"])
    for i in range(150):
        x = b.node(f"x{i}", "Slice", [x], starts=[1], ends=[1000])
    model = ox.compile(b.finish([x]))
    for length in 0, 152, 2000:
        whole = np.arange(length, dtype="f")
        assert model.run([whole])[0].tolist() == whole[150:1000].tolist()


def test_shape_arithmetic_that_every_layer_repeats_is_read_once(parse, calls):
    def counts(layers):
        text = " ".join(
            f"""s{i} = Shape(v{i}) i{i} = Constant<value = int64 {{0}}>() g{i} = Gather(s{i}, i{i})
            a{i} = Constant<value = int64[1] {{0}}>() u{i} = Unsqueeze(g{i}, a{i})
            m{i} = Constant<value = int64[1] {{-1}}>() t{i} = Concat<axis = 0>(u{i}, m{i})
            r{i} = Reshape(v{i}, t{i}) v{i + 1} = Neg(r{i})"""
            for i in range(layers)
        )
        applied, emitted = calls(Operator, "apply"), calls(Builder, "emit")
        ox.compile(parse(f"(float[n, 4] v0) => (float v{layers}) {{{text}}}").SerializeToString())
        return np.array([len(applied), len(emitted)])

    # Shape, Reshape and Neg, of which the last two make nodes.
    assert (counts(20) - counts(10)).tolist() == [30, 20]


def test_nodes_that_only_look_alike_are_not_merged(parse):
    source = parse("""(float[2] x) => (float a, float b, float c, float d) {
        a = RandomUniformLike(x)
        b = RandomUniformLike(x)
        zero = Constant<value_float = 0.0>()
        minus = Constant<value_float = -0.0>()
        c = Mul(x, zero)
        d = Mul(x, minus)
    }""").SerializeToString()
    merged, plain = (ox.compile(source, optimize=each).run([np.ones(2, "f")]) for each in (True, False))
    assert list(map(ox.digest, merged)) == list(map(ox.digest, plain))
    assert len(set(map(ox.digest, merged))) == 4


@pytest.mark.parametrize("enabled", [True, False])
def test_a_load_leaves_the_collector_as_it_was(parse, enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        ox.compile(parse("(float[n] x) => (float y) {y = Neg(x)}"))
        with pytest.raises(ox.errors.InvalidModel):
            ox.compile(b"no model")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
