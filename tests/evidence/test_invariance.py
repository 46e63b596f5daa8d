"""`verify` says that rows and padding do not matter only where it has shown so, and cries no wolf."""

import numpy as np
import pytest

from oxfuse.evidence import verify
from oxfuse.evidence.bisect import Culprit

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] back = {-1}, int64[1] far = {-99},
    float[8] table = {3, 1, 4, 1.5, 9, 2, 6, 5}, float[1, 1, 3] taps = {1, 2, 3}, float tiny = {1e-30}>"""
FLOATS = "float[n, s] x, float[n, s] attention_mask"
TOKENS = "int64[n, s] x, int64[n, s] attention_mask"


@pytest.fixture
def check(parse):
    def verified(inputs, body, *given, **options):
        model = parse(f"({inputs}) => (y) {CONSTANTS} {{ {body} }}")
        return verify(model, *given, backends=["reference"], **options)

    return verified


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("reduction", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(("inputs", "first"), [(FLOATS, "Identity(x)"), (TOKENS, "Gather(table, x)")])
def test_a_model_that_ignores_its_mask_sees_padding(check, inputs, first, reduction, seed):
    result = check(inputs, f"e = {first} y = {reduction}(e, one)", seed=seed)
    assert result.culprits == {"padding": Culprit("y", reduction)}
    assert not result.passed and "padded or not" not in result.verdict


@pytest.mark.parametrize(
    "rest",
    [
        "y = ArgMax<axis = 1>(q)",
        "d = DequantizeLinear(q, s, z) y = ArgMax<axis = 1>(d)",
        "i = ArgMax<axis = 1>(q) y = Gather(table, i)",
    ],
)
@pytest.mark.parametrize("given", [(), {"x": np.float32([[1, 5, 2, 0]] * 3)}], ids=["made up", "alike"])
def test_an_arg_max_does_not_hide_dynamic_quantization(check, rest, given):
    result = check("float[n, 4] x", f"q, s, z = DynamicQuantizeLinear(x) {rest}", given)
    assert result.culprits == {"rows": Culprit("q", "DynamicQuantizeLinear")}
    assert (result.reproducible, result.invariant, result.passed) == (True, False, False)


@pytest.mark.parametrize(("axis", "kind"), [("zero", "rows"), ("one", "padding")])
def test_saturation_does_not_hide_a_shared_maximum(check, axis, kind):
    body = f"c = HardSigmoid<alpha = 4.0>(x) f = ReduceMax(c, back) m = ReduceMax(f, {axis}) y = Div(c, m)"
    result = check("float[n, s, 64] x, float[n, s] attention_mask", body)
    assert result.culprits == {kind: Culprit("m", "ReduceMax")}


def test_rounding_does_not_hide_padding(check):
    body = "m = ReduceMean(x, one) t = Mul(m, tiny) a = Add(x, t) y = Mul(a, attention_mask)"
    result = check(FLOATS, body)
    assert result.culprits == {"padding": Culprit("m", "ReduceMean")}
    assert "the outputs hide it" in result.notes[-1]


@pytest.mark.parametrize("reduction", ["ReduceMax", "ReduceMin"])
@pytest.mark.parametrize(
    ("inputs", "first"),
    [
        ("float[n, 2] masked", "e = Identity(masked)"),
        ("int64[n] x", "seven = Constant<value_int = 7>() i = Mul(x, seven) e = Gather(table, i)"),
    ],
)
def test_made_up_rows_that_are_all_alike_get_other_neighbours(check, inputs, first, reduction):
    result = check(inputs, f"{first} m = {reduction}(e, zero) y = Sub(e, m)")
    assert result.culprits == {"rows": Culprit("m", reduction)}


@pytest.mark.parametrize("kind", ["bool", "string", "uint8", "int4", "uint64", "float16", "float8e4m3fn"])
def test_inputs_of_any_type_are_varied(check, kind):
    result = check(f"{kind}[n, s] x, bool[n, s] attention_mask", "y = Identity(x)")
    assert result.verdict.endswith("alone as in a batch, padded or not") and result.passed


def test_rows_that_cannot_differ_are_not_checked(check):
    body = "f = Cast<to = 1>(x) e = Exp(f) d = Div(e, tiny) b = Mul(f, f) c = Mul(b, d) i = Cast<to = 7>(c)"
    result = check("int64[n] x", f"{body} y = Gather(table, i)")
    assert result.verdict.startswith("not checked") and "all alike" in result.notes[-1]


@pytest.mark.parametrize(
    "body",
    [
        "y = Tanh(x)",
        # Reversed and back.
        "r = Slice(x, back, far, one, back) e = Exp(r) y = Slice(e, back, far, one, back)",
        # A causal convolution, whose last positions see the padding and are cut off.
        """u = Unsqueeze(x, one) c = Conv<pads = [2, 2]>(u, taps) t = Sigmoid(c) l = Shape<start = 1>(x)
        y = Slice(t, zero, l, back)""",
        # Each row's own element, through offsets that count the rows.
        """h = Shape(x) b = Gather<axis = 0>(h, zero) l = Gather(h, one) b0 = Squeeze(b) z = Squeeze(zero)
        o = Squeeze(one) r = Range(z, b0, o) k = Mul(r, l) m = ArgMax<axis = 1, keepdims = 0>(attention_mask)
        i = Add(k, m) f = Reshape(x, back) y = Gather(f, i)""",
    ],
    ids=["elementwise", "reversed", "causal", "offsets"],
)
def test_a_difference_that_reaches_no_output_is_none(check, body):
    result = check(FLOATS, body)
    assert result.verdict.endswith("alone as in a batch, padded or not") and result.passed


def test_padding_stays_where_the_model_is_finite(check):
    given = {"x": np.float32([[0.1, 0.5, 0.3], [0.2, 0.9, 0.4]])}
    result = check(FLOATS, "a = Acos(x) m = Mul(a, attention_mask) y = ReduceSum(m, one)", given)
    assert result.verdict.endswith("padded or not") and result.passed


@pytest.mark.parametrize(
    ("body", "outcome"),
    [
        ("y = Mul(x, attention_mask)", "pass"),
        ("l = Shape<start = 1>(x) p = Slice(table, zero, l) y = Add(x, p)", "not checked"),
        ("a = Squeeze(one) y = CumSum(x, a)", "differs"),
    ],
)
def test_padding_in_front_has_its_own_outcome(check, body, outcome):
    result = check(FLOATS, body, dims={"s": 2})
    assert result.front_padding.outcome == outcome
    # The table has no room for padding on either side.
    assert result.passed == (outcome != "not checked")
