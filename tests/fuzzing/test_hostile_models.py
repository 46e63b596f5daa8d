"""Small models that ask for too much. Each loads, or is refused, with little memory and time."""

import resource
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import oxfuse as ox
from oxfuse.errors import GraphLimit, InvalidAttribute, OutOfMemory, ShapeRule, TensorLimit, WorkLimit

OPSETS = 'opset_import: ["": 20, "own": 1]'
SCALAR = "(float[1] x) => (float[1] y)"
IMAGE = "(float[1, 1, n] x) => (float[?] y) <float[1, 1, 2] w = {1, 2}>"
ONE = np.ones(1, "f")


@pytest.fixture(autouse=True)
def memory_cap():
    """Taking much memory fails, so that a test sees it."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    if sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (256 << 20), before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


def model(text):
    return onnx.parser.parse_model(f"<ir_version: 10, {OPSETS}> model {text}")


def repeated(count, text):
    """With THIS and NEXT counting up."""
    return " ".join(text.replace("THIS", str(i)).replace("NEXT", str(i + 1)) for i in range(count))


def calls(depth, body):
    header = f'<domain: "own", {OPSETS}>'
    functions = repeated(depth - 1, f"{header} FTHIS (a) => (b) {{{body}}}")
    return f"{SCALAR} {{y = own.F0(x)}} {functions} {header} F{depth - 1} (a) => (b) {{b = Identity(a)}}"


def loops(depth):
    """Each carry grows, so each body is built twice."""
    text = "r0 = Neg(x)"
    for i in range(1, depth + 1):
        body = f"(int64 i{i}, bool c{i}, float[?] v{i}) => (bool c{i}, float[?] g{i})"
        nodes = f"{text} g{i} = Concat<axis = 0>(v{i}, r{i - 1})"
        text = f'r{i} = Loop(n, "", x) <body = body {body} {{{nodes}}}>'
    return f"(float[1] x, int64 n) => (float[?] r{depth}) {{{text}}}"


def doubled(count, kind, first, step):
    nodes = repeated(count, f"vNEXT = {step}(vTHIS, vTHIS)")
    return f"() => ({kind}[?] v{count}) <{kind}[1] v0 = {{{first}}}> {{{nodes}}}"


def pool(taps):
    return f"{IMAGE} {{y = MaxPool<kernel_shape = [{taps}], pads = [{taps // 2}, {taps // 2}]>(x)}}"


REFUSED = {
    "declared": (f"(float[{2**20}, {2**20}] x) => (float[?] y) {{y = Neg(x)}}", TensorLimit, "max_elements"),
    "filled": (
        f"() => (float[?] y) <int64[1] s = {{{2**50}}}> {{y = ConstantOfShape(s)}}",
        TensorLimit,
        "max_elements",
    ),
    "doubled": (doubled(60, "float", 1, "Concat<axis = 0>"), TensorLimit, "max_elements"),
    "reshaped": (
        f"(float[1] x, int64[{10**8}] s) => (float y) {{y = Reshape(x, s)}}",
        TensorLimit,
        "max_rank",
    ),
    "expanded": (
        f"(float[1] x, int64[{10**8}] s) => (float y) {{y = Expand(x, s)}}",
        TensorLimit,
        "max_rank",
    ),
    "axes": (f"(float[1] x, int64[{10**8}] s) => (float y) {{y = Unsqueeze(x, s)}}", TensorLimit, "max_rank"),
    "calls": (calls(30, "t = own.FNEXT(a) b = own.FNEXT(t)"), GraphLimit, "max_values"),
    "deep calls": (calls(2000, "b = own.FNEXT(a)"), GraphLimit, "max_nesting"),
    "window": (pool(2**62), ShapeRule, "at most"),
    "stride": (f"{IMAGE} {{y = Conv<strides = [{2**62}]>(x, w)}}", ShapeRule, "at most"),
    "pattern": (
        '(string x) => (bool y) {y = RegexFullMatch<pattern = "(a{1000}){1000}">(x)}',
        InvalidAttribute,
        "pattern",
    ),
    "attribute": (f"{SCALAR} {{y = Softmax<axis = [0]>(x)}}", InvalidAttribute, "must be a whole number"),
}


@pytest.mark.parametrize(("text", "error", "words"), REFUSED.values(), ids=REFUSED)
def test_a_model_past_a_limit_is_refused_as_it_loads(text, error, words):
    with pytest.raises(error, match=words):
        ox.load(model(text))


def test_a_tensor_that_declares_more_than_it_holds_is_refused():
    proto = model("() => (float[?] y) <float[1] w = {1}> {y = Neg(w)}")
    for size, error in (2**36, ox.errors.DataLength), (2**60, TensorLimit):
        proto.graph.initializer[0].dims[0] = size
        with pytest.raises(error):
            ox.load(proto)


def test_nesting_may_reach_its_limit():
    assert ox.compile(model(calls(32, "b = own.FNEXT(a)"))).run([ONE])[0] == 1
    assert ox.load(model(loops(3)), limits=ox.Limits(max_nesting=3)).nodes
    with pytest.raises(GraphLimit, match="max_nesting"):
        ox.load(model(loops(4)), limits=ox.Limits(max_nesting=3))


def test_every_build_of_a_body_counts_towards_the_values():
    def values_in(graph):
        return len(graph.values) + sum(values_in(body) for node in graph.nodes for body in node.bodies)

    kept = values_in(ox.load(model(loops(25))))
    with pytest.raises(GraphLimit, match="max_values"):
        ox.load(model(loops(25)), limits=ox.Limits(max_values=kept))


def test_the_taps_of_a_pool_count_as_work():
    compiled = ox.compile(model(pool(2**30)), limits=ox.Limits(max_macs=10**6))
    with pytest.raises(WorkLimit):
        compiled.run([ONE.reshape(1, 1, 1)])


UNFOLDED = {
    "tensor": doubled(36, "float", 1, "Concat<axis = 0>"),
    "string": doubled(40, "string", '"ab"', "StringConcat"),
    "pool": pool(2**30).replace(IMAGE, "() => (float[?] y) <float[1, 1, 1] x = {1}>"),
    "pattern": f'() => (bool y) <string x = {{"{"a" * 60}b"}}> {{y = RegexFullMatch<pattern = "(a+)+">(x)}}',
}


@pytest.mark.parametrize("text", UNFOLDED.values(), ids=UNFOLDED)
def test_what_would_fold_to_something_huge_is_left_to_the_run(text):
    graph = ox.optimize(model(text)).graph
    assert graph.nodes
    assert sum(value.data.nbytes for value in graph.constants) < 64 << 20


def test_slots_whose_sizes_overflow_together_never_reach_a_kernel():
    grown = repeated(4, "kTHIS = Constant<value_float = THIS.5>() pTHIS = Add(e, kTHIS)")
    picked = repeated(4, "tTHIS = Concat<axis = 0>(pTHIS, x)") + repeated(4, " gTHIS = Gather(tTHIS, i)")
    constants = f"<int64[1] s = {{{2**60 - 16}}}, int64[1] i = {{0}}>"
    text = f"{SCALAR} {constants} {{e = Expand(x, s) {grown} {picked} y = Sum(g0, g1, g2, g3)}}"
    with pytest.raises(OutOfMemory):
        ox.compile(model(text), limits=ox.Limits(max_elements=2**63, max_bytes=2**63)).run([ONE])


def test_padding_that_a_stride_skips_takes_no_memory():
    text = f"{IMAGE} {{y = Conv<strides = [{2**30}], pads = [{2**30}, {2**30}]>(x, w)}}"
    assert ox.compile(model(text), threads=1).run([ONE.reshape(1, 1, 1)])[0].tolist() == [[[0, 1]]]


@pytest.mark.parametrize(
    ("count", "step", "wanted"),
    [
        (40, "vNEXT = Mul(vTHIS, vTHIS)", [(pow(5, 2**40, 2**64) + 2**63) % 2**64 - 2**63]),
        (300, "tTHIS = Add(vTHIS, vTHIS) vNEXT = Min(tTHIS, b)", [2]),
    ],
    ids=["squares", "minima"],
)
def test_arithmetic_on_sizes_that_grows_too_intricate_is_left_to_the_run(count, step, wanted):
    sizes = "s = Shape(x) v0 = ReduceSum(s) b = Shape<start = 1>(x)"
    text = f"(float[a, b] x) => (int64[1] v{count}) {{{sizes} {repeated(count, step)}}}"
    assert ox.compile(model(text), threads=1).run([np.ones((3, 2), "f")])[0].tolist() == wanted


@pytest.mark.parametrize("trips", [2**40, 2**62])
def test_a_loop_that_would_stack_too_much_is_refused_before_it_runs(trips):
    body = "(int64 i, bool c) => (bool go, float[1] row) {go = Constant<value = bool {1}>() row = Neg(x)}"
    text = f'(float[1] x, int64 n) => (float[?, 1] y) {{y = Loop(n, "") <body = body {body}>}}'
    with pytest.raises(TensorLimit):
        ox.compile(model(text), threads=1).run([ONE, trips])
