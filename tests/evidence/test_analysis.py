import copy
import math
import pickle
import platform

import mpmath
import numpy as np
import pytest

import oxfuse as ox
from oxfuse._kernels import processor
from oxfuse.evidence import analyze, conform, measure
from oxfuse.evidence.bounds import interpreter

INF = math.inf


def ranges(model, **inputs):
    """A pair is a box."""
    boxes = {name: dict(zip(("lo", "hi"), x)) for name, x in inputs.items() if isinstance(x, tuple)}
    return [(y.lo.tolist(), y.hi.tolist()) for y in analyze(model, inputs | boxes)]


def traced(function, shape=(), dtype="float32"):
    return ox.trace(function, ox.Spec(shape, dtype, "x"))


@pytest.fixture
def network(rng):
    """Six ReLU layers, 16 wide, with the same weights on every machine."""
    weights = np.float32(rng.bit_generator.random_raw((6, 16, 16)) % 1024 / 1024 - 0.5) * np.float32(1.2)

    def forward(x, maximum=np.maximum):
        for layer in weights:
            x = maximum(x @ layer, 0)
        return x

    return traced(lambda x: forward(x, ox.maximum), ["rows", 16]), forward


def test_a_point_bound_is_the_true_error(network, rng):
    (graph, forward), x = network, np.float32(rng.normal(size=(2, 16)))
    (y,) = analyze(graph, {"x": x})
    assert y.bounds.max() > 1e-8 and np.allclose(y.bounds, abs(forward(np.float64(x)) - y.values), 0, 1e-12)


def test_a_box_stays_near_the_sampled_range_through_six_layers(network, rng):
    (graph, forward), x = network, rng.uniform(-1, 1, (1, 16))
    (y,) = analyze(graph, {"x": {"lo": x - 0.01, "hi": x + 0.01}})
    sampled = forward(x + rng.uniform(-0.01, 0.01, (1000, 16)))
    assert ((y.lo <= sampled) & (sampled <= y.hi)).all()
    live = sampled.min(0) > 0
    assert np.median((y.hi - y.lo)[0, live] / np.ptp(sampled, axis=0)[live]) < 2.5


@pytest.mark.parametrize("careless", [False, True])
def test_bounds_have_the_same_bits_on_every_machine_and_in_every_mode(network, careless):
    graph = traced(lambda x: (ox.nn.softmax(network[0](x)), ox.nn.gelu(x) * 2.0**-130), [1, 16])
    x = np.float32([np.arange(-8, 8)]) / np.float32(7)
    box = {"lo": x, "hi": x + np.float32(2**-7)}
    before = processor.enter_ieee_mode()
    # Round toward zero and flush subnormals.
    processor.restore_mode(before | careless * (0xE040 if platform.machine() == "x86_64" else 0x1C00000))
    try:
        points, boxes = analyze(graph, {"x": x}), analyze(graph, {"x": box})
    finally:
        processor.restore_mode(before)
    found = np.concatenate([*(y.bounds for y in points), *(end for y in boxes for end in (y.lo, y.hi))])
    assert ox.digest(found)[:16] == "524d7fa3a400a47a"


@pytest.mark.parametrize("name", ["exp", "log", "sin", "erf", "asinh"])
def test_a_function_of_float64_is_held_to_the_true_function(parse, name):
    x = np.float64([0.3, 1.7, 40])
    (y,) = analyze(parse(f"(double[3] x) => (double[3] y) {{y = {name.title()}(x)}}"), {"x": x})
    with mpmath.workprec(200):
        errors = [abs(getattr(mpmath, name)(at) - value) for at, value in zip(x.tolist(), y.values.tolist())]
    assert all(error <= bound < 2e-15 * abs(v) for error, bound, v in zip(errors, y.bounds, y.values))


@pytest.mark.parametrize(
    ("base", "exponent", "expected"),
    [
        ((4, 9), 1.5, (8, 27)),
        ((0, 4), 2.5, (0, 32)),
        ((2, 4), (-1, 2), (0.25, 16)),
        ((-3, -2), 5, (-243, -32)),
        ((-1, 2), 6, (0, 64)),
        ((-1, 2), 0, (1, 1)),
        ((-1, 2), 1.5, (-INF, INF)),
        ((-2, -1), (2, 3), (-INF, INF)),
        ((-1, 2), -2, (-INF, INF)),
    ],
)
def test_a_power_is_held_to_the_true_power(parse, base, exponent, expected):
    ((lo, hi),) = ranges(parse("(float x, float e) => (float y) {y = Pow(x, e)}"), x=base, e=exponent)
    assert lo <= expected[0] and hi >= expected[1] and (lo, hi) == pytest.approx(expected, 1e-6, 1e-40)


@pytest.mark.parametrize(
    ("function", "box", "expected"),
    [
        (lambda x: x - x, (-1, 1), (0, 0)),
        (lambda x: x * x, (-1, 2), (0, 4)),
        (lambda x: 1 / x, (-1, 1), (-INF, INF)),
        (lambda x: ox.maximum(ox.sqrt(x), 0), (-1, 1), (-INF, INF)),
        (lambda x: x * 2.0**127, (1, 4), (2.0**127, INF)),
        (ox.nn.sigmoid, (-1e30, 1e30), (0, 1)),
        (ox.sin, (1, 2), (math.sin(1), 1)),
        (ox.tan, (1, 2), (-INF, INF)),
        (lambda x: ox.where(x < 0, 5.0, 7.0), (0, 1), (7, 7)),
        (lambda x: ox.where(x < 0, 5.0, 7.0), (-1, 1), (5, 7)),
        (lambda x: ox.copysign(3.0, x), (-2, -1), (-3, -3)),
        (lambda x: ox.astype(x, "int8"), (-2.5, 1000), (-2, 127)),
        (lambda x: ox.astype(x, "int8") + 100, (0, 50), (-128, 127)),
        (lambda x: ox.astype(x, "float16"), (1, 1e5), (1, INF)),
        (lambda x: ox.asarray([9.0, 1, 2, 3, -9])[ox.astype(x, "int64")], (1, 3), (1, 3)),
        (lambda x: ox.arange(100.0)[ox.astype(x, "int64")], (10, 90), (0, 99)),
        (lambda x: ox.argsort(x * ox.asarray([5.0, 1, 20]))[0], (1, 2), (1, 1)),
        (lambda x: ox.nn.softmax(x + ox.asarray([0, -INF]))[1], (1, 2), (0, 0)),
        (lambda x: ox.cond(x < 0, lambda: x * 0 - 1, lambda: x + 10), (1, 2), (11, 12)),
        (lambda x: ox.cond(x < 0, lambda: x * 0 - 1, lambda: x + 10), (-1, 2), (-1, 12)),
        (lambda x: ox.while_loop(lambda y: y < 10, lambda y: y * 2, x), (3, 4), (12, 16)),
        (lambda x: ox.while_loop(lambda y: y < 10, lambda y: y * 2, x), (4, 6), (8, 24)),
        (lambda x: ox.while_loop(lambda y: y < 10, lambda y: y * 2, x), (0, 1), (-INF, INF)),
        (lambda x: ox.scan(lambda y, a: (y + a, y), x, ox.ones(3))[1][2], (0, 1), (2, 3)),
        (lambda x: ox.linalg.cholesky(x[None, None])[0, 0], (1, 4), (-INF, INF)),
    ],
)
def test_the_range_of(function, box, expected):
    ((lo, hi),) = ranges(traced(function), x=box)
    assert lo <= expected[0] and hi >= expected[1] and (lo, hi) == pytest.approx(expected, 1e-6, 1e-6)


# `rest` is 0 in float32, and 1 in real numbers.
CANCELLING = """(float[2] x) => (y) <float big = {1e8}, float one = {1}, float zero = {0}, int64[1] a = {0}> {
    sum = Add(big, one)
    rest = Sub(sum, big)
    whole = Cast <to = 7> (rest)
    listed = Unsqueeze(whole, a)
    %s
}"""
BRANCHING = """c = Greater(rest, zero)
    y = If(c) <then_branch = t () => (u) {u = Neg(x)}, else_branch = e () => (v) {v = Identity(x)}>"""


@pytest.mark.parametrize(
    "given", [lambda model: model, ox.load, lambda model: ox.load(ox.load(model), limits=ox.Limits())]
)
def test_a_branch_on_constants_follows_the_real_values(parse, given):
    model, x = given(parse(CANCELLING % BRANCHING)), np.float32([1, 2])
    (y,) = analyze(model, {"x": x})
    assert (y.values.tolist(), y.bounds.tolist()) == ([1, 2], [2, 4])
    assert ranges(model, x=(x, x)) == [([-1, -2], [1, 2])]
    assert conform({"y": -x}, model, {"x": x}).verdict == "inside"
    assert measure(model, {"x": x}).outputs[0].error.largest == 4


@pytest.mark.parametrize(
    ("nodes", "rounded", "real"),
    [
        ("y = Gather(x, whole)", 1, 2),
        ("s = Slice(x, a, listed) y = ReduceSum <keepdims = 0> (s)", 0, 1),
        ("m = Unsqueeze(x, a) s = ReduceSum(m, listed) y = ReduceMax <keepdims = 0> (s)", 2, 3),
        ("s = SequenceConstruct(zero, one) y = SequenceAt(s, whole)", 0, 1),
        ("two = Add(one, one) e = Add(two, rest) b = ReduceMax <keepdims = 0> (x) y = Pow(b, e)", 4, 8),
        ("r = Range(zero, rest, one) y = Size(r)", 0, 1),
        (
            "y = Loop(whole, , zero) <body = b (i, bool c, s) => (d, t) {d = Identity(c) t = Add(s, one)}>",
            0,
            1,
        ),
    ],
    ids=["index", "size", "axis", "position", "exponent", "count", "iterations"],
)
def test_whatever_follows_from_rounded_constants_is_in_the_bound(parse, nodes, rounded, real):
    model, x = parse(CANCELLING % nodes), np.float32([1, 2])
    (y,) = analyze(model, {"x": x})
    assert y.values == rounded and y.bounds == pytest.approx(real - rounded)
    ((lo, hi),) = ranges(model, x=(x, x))
    assert lo <= rounded and real <= hi


@pytest.mark.parametrize(("scale", "size", "bound"), [(2, 20, 0), (0.75, 7, 0), (0.72, 7, 0), (0.7, 7, INF)])
def test_a_size_from_constants_is_unbounded_only_if_rounding_decides_it(parse, scale, size, bound):
    model = parse(f"(float[10] x) => (y) <float[1] s = {{{scale}}}> {{y = Resize(x, , s)}}")
    (y,) = analyze(model, {"x": np.ones(10, np.float32)})
    assert y.bounds.tolist() == [bound] * size


def test_a_quantized_matrix_is_held_to_its_unrounded_products(parse, rng):
    codes = rng.integers(-128, 128, (40, 40))
    constants = f"int8[40, 40] w = {{{str(codes.ravel().tolist())[1:-1]}}}, float s = {{0.1}}"
    (y,) = analyze(parse(f"() => (y) <{constants}> {{y = DequantizeLinear(w, s)}}"))
    errors = abs(codes * float(np.float32(0.1)) - y.values)
    assert errors.max() > 0 and (errors <= y.bounds).all() and y.bounds.max() < 1e-5


def test_a_transform_is_held_to_its_unrounded_roots_of_unity(parse):
    model, x = parse("(double[1, 12, 1] x) => (y) {y = DFT(x)}"), np.eye(12)[1].reshape(1, 12, 1)
    (y,) = analyze(model, {"x": x})
    with mpmath.workprec(200):
        error = abs(mpmath.cos(mpmath.mpf(math.pi) / 6) - y.values[0, 1, 0])
    assert 0 < error <= y.bounds[0, 1, 0] < 1e-14


def test_a_decision_that_rounding_flips_is_in_the_bound():
    (y,) = analyze(traced(lambda x: ox.where(1 + x > 1, 100.0, 0.0)), {"x": np.float32(1e-10)})
    assert (y.values, y.bounds) == (0, 100)


@pytest.mark.parametrize(
    ("nodes", "x"),
    [
        ("h = Mul(x, x) y = Min(h, one)", 1e30),
        ("h = Add(x, x) y = Sigmoid(h)", -3e38),
        ("h = Exp(x) g = Div(one, h) y = Add(g, x)", 100),
        ("h = Cast <to = 10> (x) g = Cast <to = 1> (h) y = Tanh(g)", 1e5),
        # The real divisor is not zero, and the real quotient is far from an overflow.
        ("h = Add(x, one) g = Sub(h, one) q = Div(one, g) y = Min(q, one)", 1e-10),
    ],
)
def test_an_element_that_overflows_on_its_way_is_unbounded(parse, nodes, x):
    model = parse(f"(float[2] x) => (float[2] y) <float one = {{1}}> {{{nodes}}}")
    (y,) = analyze(model, {"x": np.float32([x, 0.3])})
    assert np.isfinite(y.values).all() and y.bounds[0] == INF and y.bounds[1] < 1e-3


def test_an_overflow_inside_one_operator_and_the_infinity_of_a_mask_leave_a_bound(parse):
    model = parse("(float[3] x, float[3] m) => (y, z) {y = Sigmoid(x) h = Add(x, m) z = Softmax(h)}")
    outputs = analyze(model, {"x": np.float32([-100, 1, 2]), "m": np.float32([0, 0, -INF])})
    assert all(y.bounds.max() < 1e-7 for y in outputs)


def test_a_sigmoid_may_differ_in_its_last_bits_and_no_more(rng):
    graph, x = traced(ox.nn.sigmoid, [500]), np.float32(rng.uniform(-12, 9, 500))
    true = np.float32(1 / (1 + np.exp(-np.float64(x)))).view(np.int32)
    for ulps, inside in [(-1, 500), (1, 500), (-9, 0), (9, 0)]:
        (tally,) = conform({graph.outputs[0].name: (true + ulps).view(np.float32)}, graph, {"x": x}).outputs
        assert tally.inside == inside


def test_a_loop_that_ends_only_by_rounding_is_unbounded(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_LOOP_NODES", 200)
    graph = traced(lambda x: ox.while_loop(lambda y: y + 1 > y, lambda y: y + 1, x))
    (y,) = analyze(graph, {"x": np.float32(2**24 - 2)})
    assert (y.values, y.bounds) == (2**24, INF)


def test_a_size_from_uncertain_data_is_unbounded(parse):
    model = parse("(float[3] x) => (int64[1, n] y) {h = Relu(x) \n y = NonZero(h)}")
    assert analyze(model, {"x": [1, -1, 2]})[0].bounds.tolist() == [[0, 0]]
    assert ranges(model, x=([1, -1, 2], [1, 1, 2])) == [([[-INF] * 2], [[INF] * 2])]
    box = {"lo": [1, -1, 2], "hi": [1, 1, 2]}
    assert conform({"y": np.array([[0, 1, 2]])}, model, {"x": box}).verdict == "unresolved"


def test_integers_past_float64_and_strings_are_exact(parse):
    model = parse("(int64[1] x, string[1] s) => (int64[1] y, string[1] t) {y = Neg(x) \n t = Identity(s)}")
    inputs = {"x": [2**60 + 1], "s": ["a"]}
    assert [y.bounds.tolist() for y in analyze(model, inputs)] == [[0], [0]]
    right, wrong = ({"y": np.array([-y]), "t": np.array([t])} for y, t in [(2**60 + 1, "a"), (2**60, "b")])
    assert conform(right, model, inputs).verdict == "inside"
    assert [y.outside for y in conform(wrong, model, inputs).outputs] == [1, 1]


def test_a_complex_output_has_a_bound_for_each_part():
    (y,) = analyze(traced(lambda x: x * x, [1], "complex64"), {"x": np.complex64([0.1 + 0.3j])})
    assert y.bounds.shape == (1, 2) and 0 < y.bounds.max() < 1e-7


def test_a_default_may_be_overridden_by_a_box(parse):
    model = parse("(float x, float w = {2}) => (float y) {y = Mul(x, w)}")
    assert ranges(model, x=(1, 2)) == [(2, 4)] and ranges(model, x=3, w=(1, 2)) == [(3, 6)]


def test_axes_may_come_as_data(parse):
    model = parse("(float[2] x, int64[1] axes) => (float y) {y = ReduceMax <keepdims = 0> (x, axes)}")
    assert ranges(model, x=([0, 1], [3, 2]), axes=[0]) == [(1, 3)]


def test_a_box_holds_its_ends_as_given_and_as_rounded():
    assert ranges(traced(lambda x: x), x=(0.1, 0.1)) == [(0.1, float(np.float32(0.1)))]


def test_one_finite_end_can_show_a_result_outside():
    graph, box = traced(lambda x: x * 2.0**127, [2]), {"lo": [1, 1], "hi": [4, 4]}
    (tally,) = conform({graph.outputs[0].name: np.float32([INF, 0])}, graph, {"x": box}).outputs
    assert (tally.inside, tally.outside, tally.unresolved, tally.first_outside.index) == (0, 1, 1, 1)


@pytest.mark.parametrize("operand", ["Squeeze(x, axes)", "SequenceAt(pair, place)"])
def test_a_function_that_is_compiled_during_the_run_is_held_to_the_true_function(parse, operand):
    nodes = f"pair = SequenceConstruct(x, x) u = {operand} s = Sin(u) y = Sub(s, u)"
    model = parse(f"(double[1] x, int64[1] axes, int64 place) => (double y) {{ {nodes} }}")
    (y,) = analyze(model, {"x": [1e-9], "axes": [0], "place": 0})
    assert y.values == 0 and 1e-27 / 6 < y.bounds < 1e-23


@pytest.mark.parametrize("mapped", [ox.vmap, lambda function: ox.vmap(ox.vmap(function))])
def test_a_mapped_function_is_held_to_the_true_function(mapped):
    graph = ox.trace(mapped(lambda u: ox.sin(u) - u), ox.Spec([1, 1], "float64", "x"))
    (y,) = analyze(graph, {"x": [[1e-9]]})
    assert y.values == 0 and 1e-27 / 6 < y.bounds < 1e-23


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_of_a_graph_has_its_bounds(clone):
    graph = ox.trace(lambda u: ox.sin(u) - u, ox.Spec([], "float64", "x"))
    assert analyze(clone(graph), {"x": 1e-9})[0].bounds > 1e-27 / 6


@pytest.mark.parametrize(
    "rewrite", [lambda graph: ox.optimize(graph).graph, lambda graph: pickle.loads(pickle.dumps(graph))]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda graph: graph,
        lambda graph: ox.load(graph, limits=ox.Limits()),
        lambda graph: traced(lambda x: -graph(x), dtype="float64"),
        lambda graph: traced(lambda x: ox.vmap(graph)(x[None]), dtype="float64"),
    ],
)
def test_a_graph_that_has_lost_its_functions_is_refused(rewrite, use):
    # The product gives the passes something to change.
    graph = traced(lambda x: ox.sin(x) - (x + ox.asarray(1.0, "float64") * 0), dtype="float64")
    assert analyze(use(graph), {"x": 1e-9})[0].bounds > 1e-27 / 6
    for check in (analyze, measure):
        with pytest.raises(ox.errors.UnsupportedOperator, match="optimized or pickled"):
            check(use(rewrite(graph)), {"x": 1e-9})


def test_the_operands_of_a_mapped_power_meet_as_they_do_in_a_row():
    each_with_each = ox.vmap(ox.vmap(ox.pow, (None, 0)), (0, None))
    graph = ox.trace(each_with_each, ox.Spec([2], "float64", "a"), ox.Spec([2, 2], "float64", "b"))
    (y,) = analyze(graph, {"a": [2, 3], "b": [[0.5, 1.5], [2.5, 3.5]]})
    assert y.bounds.shape == (2, 2, 2) and (y.bounds > 0).all() and (y.bounds < 1e-14 * y.values).all()


def test_progress_counts_the_steps(chain):
    told = []
    analyze(chain([2], ("Neg", {}), ("Exp", {})), random=True, progress=lambda *step: told.append(step[1:]))
    assert told == [(0, 2), (1, 2)]
