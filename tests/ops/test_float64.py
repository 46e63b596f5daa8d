import functools
import hashlib
import itertools
import math
from fractions import Fraction

import mpmath
import numpy as np
import pytest

import oxfuse as ox
from oxfuse import ops
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph.model import Origin
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops import float64
from oxfuse.ops.recording import Recorder

INF, NAN, HALF_PI = math.inf, math.nan, math.pi / 2
LARGEST, SMALLEST_NORMAL, SMALLEST = 1.7976931348623157e308, 2.0**-1022, 5e-324
NAMES = (*FUNCTIONS, "power")

# Where an algorithm changes its formula, or a result overflows, underflows or saturates.
EDGES = [
    *(SMALLEST, SMALLEST_NORMAL, 2.0**-53, 2.0**-30, 2.0**-27, 2.0**30, 2.0**60, 2.0**65, 2.0**512, LARGEST),
    *(0.34657359027997264, 0.5, math.sqrt(0.5), math.pi / 4, 1, math.sqrt(2), 2, 5.921587195794507, 6),
    *(19.061547465398498, 37.42994775023705, 708.3964185322641, 709.782712893384, 710.4758600739439),
    *(744.4400719213812, 745.1332191019411),
]
# The float64 nearest to a multiple of pi / 2, and others that leave next to nothing.
NEAR_RIGHT_ANGLES = [6381956970095103 * 2.0**797, 45.553093477052, 14461176.67027838, HALF_PI, math.pi]

# C's Annex F at +0, -0, +inf and -inf, then at poles, exact points and points outside the domain.
SPECIAL = {
    "exp": ([1, 1, INF, 0], {}),
    "expm1": ([0, -0.0, INF, -1], {}),
    "log": ([-INF, -INF, INF, NAN], {1: 0, -1: NAN, -SMALLEST: NAN}),
    "log1p": ([0, -0.0, INF, NAN], {-1: -INF, -2: NAN}),
    "log2": ([-INF, -INF, INF, NAN], {-1: NAN, **{2.0**n: n for n in range(-1074, 1024)}}),
    "sin": ([0, -0.0, NAN, NAN], {HALF_PI: 1}),
    "cos": ([1, 1, NAN, NAN], {math.pi: -1}),
    "tan": ([0, -0.0, NAN, NAN], {}),
    "asin": ([0, -0.0, NAN, NAN], {1: HALF_PI, -1: -HALF_PI}),
    "acos": ([HALF_PI, HALF_PI, NAN, NAN], {1: 0, -1: math.pi}),
    "atan": ([0, -0.0, HALF_PI, -HALF_PI], {1: math.pi / 4}),
    "sinh": ([0, -0.0, INF, -INF], {}),
    "cosh": ([1, 1, INF, INF], {}),
    "tanh": ([0, -0.0, 1, -1], {20: 1}),
    "asinh": ([0, -0.0, INF, -INF], {}),
    "acosh": ([NAN, NAN, INF, NAN], {1: 0, -1: NAN}),
    "atanh": ([0, -0.0, NAN, NAN], {1: INF, -1: -INF}),
    "erf": ([0, -0.0, 1, -1], {6: 1}),
}

GOLDEN = {
    "exp": "b988b2b3bc1fc84dbf0796ead4802bb5691b02fec60cd356924901c864201703",
    "expm1": "08d83d2efbdccfcd82941eea3e490fda6b81e98f5bd98bb990ea1b0972f8ef0d",
    "log": "94e5b5c610deea014b9e4996f341ae30ae387c209246a8f248b5f1dd2b68df16",
    "log1p": "da7741ecec1946e58e09f5b6b795b1ff561f1c9ed0b3fda5314c53034ef0d634",
    "log2": "5c80e8af5172b36973504ead79063717a360ee1453d02c2c013b4dee32ded165",
    "sin": "5714a5340c0faab79d0c466935efc6ea3c4c24caffeab3ca35b73df89616a336",
    "cos": "e833485c2fc71a07adea53f1ea2f976c6f63b8681efb643b099e198e74f21c3e",
    "tan": "646a9529b02263afbfe49bd2215d23864ab216d69e73681eacd0d739e78b759a",
    "asin": "c3dc924860688a82ceaf68a1cc0c0815b87a2a3132f78051a28ab701cfc9d792",
    "acos": "4576567fffe4408b6fe62a6d6a5cbb8a87ce116864d50ac6144d4f37aee3df48",
    "atan": "9d43b356fe7240f57633f9543fcaf6e8f4ac8eb7f601229536d1cfd9a43b0315",
    "sinh": "4c898aa29a021ba39fc4188d5549f4bde73e9c14557bf45ee3ac760afc1b6384",
    "cosh": "c91409e926163b352a138438b2d5cabac8455c7948b433dd3be9feff97f0e607",
    "tanh": "b4872f50c2ac7582cbb26a471df953fc8d8078821c84d1f5b64d5ca9af14b2bb",
    "asinh": "62492aa0d1179d359f47a0565b9d7e8e1cb4983a0c395bc139b35f5712c38429",
    "acosh": "cc7cb35991ef04a2e7bbaf28dcbbaca5002bf3a4fe891c317318ade83d9ee763",
    "atanh": "a5f8eab84081d4bd42c93bc33eca1b3b256fe04ac0532ac05bd0785dbf3bd84e",
    "erf": "ba108cfcdfbef18ac284388e0a984f56fb174f65c20adc17f6d01177799e9b23",
    "power": "6a4f42418d6bec815988974a901c0b5a56c31061549bab995eb2eba5edea5447",
}


@pytest.fixture(params=ox.available_backends())
def backend(request):
    return request.param


@functools.cache
def graph_of(name, dtype="float64"):
    """The function under its public name, but for `power`, which rule 8 wraps in `pow`."""
    function = float64.power if name == "power" else getattr(ops, name)
    recorder = Recorder(ox.Limits(), evaluate)
    with recorder.recording(Origin(name)):
        inputs = [ox.Spec(["n"], dtype, each) for each in ("xy" if name in ("power", "pow") else "x")]
        result = function(*(ops.Array(recorder.builder.input(spec)) for spec in inputs))
    return recorder.builder.finish([result.value], ["result"])


def run(backend, name, *operands, dtype="float64"):
    feeds = {key: np.array(operand, dtype) for key, operand in zip("xy", operands)}
    return ox.compile(graph_of(name, dtype), backend).run(feeds)[0]


def spelled(values):
    """Tells zeros apart, and NaNs not."""
    return [repr(float(value)) for value in values]


def inputs_of(name, count):
    """Operands that no version of NumPy or of a math library can change."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(48 * count), "<i8").reshape(6, count)
    unit, other, third = words[:3] * 2.0**-63
    anywhere = np.ldexp(unit, words[3] % 2098 - 1073)
    small, near_one = np.ldexp(other, -(words[4] % 60)), 1 + np.ldexp(third, -(words[5] % 52))
    if name == "power":
        positive = np.abs(anywhere)
        # These exponents spread the results from underflow to overflow.
        to_anywhere = other * 1080 / np.maximum(np.abs(np.frexp(positive)[1]), 1)
        x = [positive, near_one, 1 + unit / 2, np.abs(unit) * 10, unit * 10]
        y = [to_anywhere, unit * 750 / np.maximum(abs(near_one - 1), 2.0**-53), other * 2000, third * 10]
        return np.concatenate(x), np.concatenate([*y, np.rint(other * 40)])
    beside = (np.array(EDGES).view(np.int64) + np.arange(-2, 3)[:, np.newaxis]).ravel().view(np.float64)
    hard = np.concatenate([beside[np.isfinite(beside)], NEAR_RIGHT_ANGLES])
    spread = [
        anywhere,
        small,
        near_one,
        -near_one,
        unit,
        other * 7,
        third * 750,
        np.ldexp(unit, words[4] % 70),
    ]
    return (np.concatenate([*spread, hard, -hard]),)


def true_value(name, x, *exponent):
    if name in ("exp", "expm1", "sinh", "cosh", "tanh", "erf"):
        x = min(max(x, -800), 800)  # The same float64 results, from numbers of a sane size.
    return mpmath.log(x, 2) if name == "log2" else getattr(mpmath, name)(x, *exponent)


def ulps_off(result, name, *operands):
    with mpmath.workprec(120):
        true = true_value(name, *operands)
        rounded = NAN if true.imag else float(true.real)
        if not (math.isfinite(rounded) and math.isfinite(result)):
            return 0 if repr(result) == repr(rounded) else INF
        return float(abs(result - true) / 2 ** mpmath.mpf(max(mpmath.frexp(true)[1] - 53, -1074)))


def inaccurate(backend, name, *operands):
    rows = zip(run(backend, name, *operands).tolist(), *(operand.tolist() for operand in operands))
    return [row for result, *row in rows if not ulps_off(result, name, *row) < 0.8]


@pytest.mark.parametrize("name", NAMES)
def test_results_are_within_an_ulp(backend, name):
    assert inaccurate(backend, name, *inputs_of(name, 200)) == []


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_nearest_multiple_of_a_right_angle_at_each_exponent(backend, name):
    with mpmath.workprec(1300):
        ratios = {e: Fraction(int(mpmath.ldexp(2 / mpmath.pi, e + 200)), 2**200) for e in range(-52, 972)}
    x = [math.ldexp(ratio.limit_denominator(2**53 - 1).denominator, e) for e, ratio in ratios.items()]
    assert inaccurate(backend, name, np.array(x)) == []


@pytest.mark.parametrize("name", NAMES)
def test_golden_digests(backend, name):
    assert ox.digest(run(backend, name, *inputs_of(name, 1000))) == GOLDEN[name]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(backend, name):
    limits, points = SPECIAL[name]
    nans = np.array([0x7FF8 << 48, 0xFFF8 << 48, 2**64 - 1, (0x7FF0 << 48) + 1], np.uint64).view(np.float64)
    x = np.concatenate([nans, [0, -0.0, INF, -INF, *points]])
    assert spelled(run(backend, name, x)) == spelled([*[NAN] * len(nans), *limits, *points.values()])


@pytest.mark.parametrize("name", NAMES)
def test_no_step_computes_in_float32(name):
    assert {value.dtype.name for value in graph_of(name).values} <= {"float64", "int64", "bool"}


def annex_f_power(x, y):
    """Python follows Annex F, but raises where C signals."""
    odd = math.isfinite(y) and abs(math.fmod(y, 2)) == 1
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError) as error:
        if isinstance(error, ValueError) and x != 0:
            return NAN
        return math.copysign(INF, x) if odd else INF


def test_special_values_of_power(backend):
    def with_negatives(*values):
        return [NAN, *values, *(-value for value in values)]

    bases = with_negatives(0.0, 2.0**-1072, 0.25, 1.0, 4.0, 2.0**1022, INF)
    exponents = with_negatives(0.0, SMALLEST, 0.5, 1.0, 2.0, 3.0, 2.0**53 - 1, 2.0**53, 2.0**64, LARGEST, INF)
    beside_one = itertools.product(with_negatives(1 - 2.0**-53, 1 + 2.0**-52), with_negatives(2.0**63, INF))
    x, y = zip(*itertools.product(bases, exponents), *beside_one, (-2, 1 - 2.0**-53), (-2, 2.0**-53 - 1))
    assert spelled(run(backend, "power", x, y)) == spelled(map(annex_f_power, x, y))


def test_powers_that_float64_can_hold_are_exact(backend):
    cases = [(2, n, 2.0**n) for n in range(-1074, 1024)]
    cases += [(x, 1, x) for x in inputs_of("power", 100)[0]]
    cases += [(n**4, y, n ** (4 * y)) for n in range(1, 200) for y in map(Fraction, (0.25, 0.5, 1.5))]
    cases += [(x, n, x**n) for x in range(-40, 40) for n in range(40) if float(x**n) == x**n]
    x, y, expected = zip(*cases)
    assert spelled(run(backend, "power", x, y)) == spelled(expected)


def test_a_float32_power_is_the_float64_one_rounded(backend):
    x, y = np.random.default_rng(0).uniform(0, 30, (2, 500)).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = run(backend, "power", x, y).astype(np.float32)
    assert spelled(run(backend, "pow", x, y, dtype="float32")) == spelled(expected)


@pytest.mark.parametrize("exponent", [0.5, -0.5, -1, 2.5, -3, 0, 6, INF, NAN])
def test_a_known_exponent_changes_no_bit(exponent):
    # Of all significands, these put the inverse root nearest to a tie.
    hardest = np.array([0x4009F038, 0x403A18E3], np.uint32)[:, None] % 2**23 + (
        np.arange(255, dtype=np.uint32) << 23
    )
    anything = np.random.default_rng(1).integers(2**32, size=5000, dtype=np.uint32)
    x = np.r_[hardest.ravel(), anything].view(np.float32)
    x = np.r_[x, np.float32([0, -0.0, 1, -1, INF, -INF, NAN, 1e-45, 2.0**-128, 3e38])]
    fed = ox.jit(ox.pow)(x, np.full_like(x, exponent))
    assert ox.digest(ox.jit(lambda x: x**exponent)(x)) == ox.digest(fed)
