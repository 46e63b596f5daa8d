"""Each formula that the manual admits is inside, in float32, and a fault beside it is outside."""

import math

import numpy as np
import pytest

from oxfuse.evidence import conform_nodes

f32 = np.float32
random = np.random.default_rng(0)
X = (random.normal(size=(64, 32)) * 4).astype(f32)
W = (random.normal(size=(32, 32)) / 100).astype(f32)
B = (random.normal(size=32) + 50).astype(f32)
V = random.uniform(0.1, 1, 32).astype(f32)
FAR = X / 16 + 10
FEEDS = {"x": X, "w": W, "b": B, "v": V, "far": FAR, "near": FAR + 40}


def mean(x):
    return x.cumsum(-1)[:, -1:] * f32(1 / 32)


def one_pass_norm(x, epsilon):
    scale = V / np.sqrt(mean(x * x) - mean(x) ** 2 + f32(epsilon))
    return x * scale - mean(x) * scale


def folded_batch_norm(epsilon):
    scale = V / np.sqrt(V + f32(epsilon))
    return FEEDS["near"] * scale + (V - B * scale)


def from_the_bias(terms):
    return sum((X[:, k, None] * W[k] for k in range(terms)), start=B)


def softmax(x):
    e = np.exp2((x - x.max(-1, keepdims=True)) * f32(math.log2(math.e)))
    return e * (1 / e.cumsum(-1)[:, -1:])


def off_by(y, ulps):
    return y + ulps * np.spacing(y)


ERF = np.vectorize(math.erf, otypes=[f32])
TANH = np.tanh(X.astype(float)).astype(f32)
CASES = {
    "Tanh(x)": (off_by(TANH, 7), off_by(TANH, 20)),
    "Mul(x, v)": (X * V, off_by(X * V, 1)),
    "Div(x, v)": (X * (1 / V), off_by(X / V, 8)),
    "Sigmoid(x)": ((np.tanh(X / 2) + 1) / 2, np.clip(1 / (1 + np.exp(-X)), 1e-5, 1)),
    "Elu(x)": (np.where(X < 0, np.exp(X) - 1, X), np.where(X < 0, np.exp(X) - f32(1.00001), X)),
    "Softplus(x)": (np.log(1 + np.exp(X)), np.where(X > 10, X, np.log(1 + np.exp(X)))),
    "Softmax(x)": (softmax(X), softmax(X).astype(np.float16).astype(f32)),
    "Gelu(x)": (
        X / 2 + X / 2 * ERF(X * f32(0.5**0.5)),
        X / 2 * (1 + np.tanh(f32(0.7978846) * (X + f32(0.044715) * X**3))),
    ),
    "Gemm(x, w, b)": (from_the_bias(32), from_the_bias(31)),
    "LayerNormalization(far, v)": (one_pass_norm(FAR, 1e-5), one_pass_norm(FAR, 1e-2)),
    "BatchNormalization(near, v, v, b, v)": (folded_batch_norm(1e-5), folded_batch_norm(1e-3)),
}


@pytest.mark.parametrize("node", CASES)
def test_another_formula_is_inside_and_a_fault_is_outside(parse, node):
    inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in FEEDS.items())
    model = parse(f"({inputs}) => (float[64, 32] y) {{ y = {node} }}")
    assert [conform_nodes(model, {"y": y}, FEEDS).verdict for y in CASES[node]] == ["inside", "outside"]


def test_a_resize_may_round_its_coordinates_but_not_shift_them(parse):
    resize = 'y = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, , , size)'
    model = parse(f"(float[2048] x) => (float[999] y) <int64[1] size = {{999}}> {{ {resize} }}")
    x, places = X.ravel(), np.arange(999, dtype=f32) / f32(999 / 2048)
    theirs = (np.interp(places + shift, np.arange(2048), x).astype(f32) for shift in (0, 0.01))
    assert [conform_nodes(model, {"y": y}, {"x": x}).verdict for y in theirs] == ["inside", "outside"]


def test_a_masked_softmax_has_tight_bounds_also_in_a_row_that_is_all_masked(parse):
    lowest = np.finfo(f32).min
    x = f32([[0, 0, lowest, -np.inf], [lowest] * 4, [-1e9] * 4])
    y = f32([[0.5, 0.5, 0, 0], [0.25] * 4, [0.25] * 4])
    (check,) = conform_nodes(
        parse("(float[3, 4] x) => (float y) { y = Softmax(x) }"), {"y": y}, {"x": x}
    ).nodes
    assert check.verdict == "inside"
    assert 0 < check.width < 1e-5


@pytest.mark.parametrize("mode", ["linear", "nearest"])
@pytest.mark.parametrize("offset", [0, 0.3])
def test_sampling_the_wrong_pixels_is_outside_also_at_their_centres(parse, mode, offset):
    sample = f'y = GridSample <mode = "{mode}", align_corners = 1> (x, grid)'
    model = parse(f"(float[1, 1, 1, 32] x, float[1, 1, 30, 2] grid) => (float y) {{ {sample} }}")
    places = np.arange(30) + offset
    grid = f32(np.stack([places / 15.5 - 1, np.zeros(30)], -1))
    feeds = {"x": X[0].reshape(1, 1, 1, 32), "grid": grid[None, None]}
    read = places if mode == "linear" else places.round()
    theirs = (f32(np.interp(read + shift, np.arange(32), X[0])).reshape(1, 1, 1, 30) for shift in (0, 1))
    assert [conform_nodes(model, {"y": y}, feeds).verdict for y in theirs] == ["inside", "outside"]


def test_a_code_may_be_rounded_after_its_zero_point_is_added_but_not_truncated(parse):
    model = parse(
        "(float[3] x) => (uint8[3] y) <float s = {1}, uint8 z = {129}> { y = QuantizeLinear(x, s, z) }"
    )
    x = f32([0.499999, 3.2, 7.8])
    theirs = (rounded(x + 129).astype(np.uint8) for rounded in (np.rint, np.trunc))
    assert [conform_nodes(model, {"y": y}, {"x": x}).verdict for y in theirs] == ["inside", "outside"]


@pytest.mark.parametrize(
    ("node", "verdicts"),
    [("LeakyRelu(x)", "inside inside outside"), ("PRelu(x, a)", "inside outside outside")],
)
def test_an_attribute_of_a_float64_node_may_be_float32_and_an_operand_may_not(parse, node, verdicts):
    model = parse(f"(double[2] x) => (double[2] y) <double a = {{0.01}}> {{ y = {node} }}")
    x = np.float64([-1, -3])
    found = [
        conform_nodes(model, {"y": x * slope}, {"x": x}).verdict for slope in (0.01, f32(0.01), 0.0100001)
    ]
    assert found == verdicts.split()


def test_a_constant_in_a_branch_is_the_users_own_and_stays_float64(parse):
    model = parse("""(double x, bool c) => (double y) { y = If(c) <else_branch = e () => (q) { q = Neg(x) },
        then_branch = t () => (p) { k = Constant <value = double {0.1}> () p = Mul(x, k) }> }""")
    theirs = (np.array(3 * float(k)) for k in (0.1, f32(0.1)))
    assert [conform_nodes(model, {"y": y}, {"x": 3, "c": True}).verdict for y in theirs] == [
        "inside",
        "outside",
    ]


def test_the_allowance_of_a_deformable_convolution_shrinks_with_its_weights(parse):
    inputs = "float[1, 1, 64, 32] x, float[1, 1, 1, 1] w, float[1, 2, 64, 32] o"
    model = parse(f"({inputs}) => (y) {{ y = DeformConv(x, w, o) }}")
    feeds = {"x": X[None, None], "w": f32([[[[1e-4]]]]), "o": np.zeros((1, 2, 64, 32), f32)}
    theirs = (feeds["x"] * f32(gain) for gain in (1e-4, 1.01e-4))
    assert [conform_nodes(model, {"y": y}, feeds).verdict for y in theirs] == ["inside", "outside"]
