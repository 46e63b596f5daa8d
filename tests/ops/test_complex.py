"""Complex numbers, held to NumPy and to `cmath`, whose special values are those of C's Annex G."""

import cmath
import contextlib
import itertools
import math
import pickle

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import errors, evidence, ops
from oxfuse.backends.reference import ReferenceBackend
from oxfuse.ops import control

TYPES = [ox.complex64, ox.complex128]
FUNCTIONS = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"


def sample(*shape, dtype=ox.complex128, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return np.asarray(real + 1j * imag, dtype)


def grid(values, dtype=ox.complex128):
    return np.array([complex(*pair) for pair in itertools.product(values, repeat=2)], dtype)


def assert_near(found, expected, ulps):
    """Relative to the magnitude, since a part that cancels has no digits of its own."""
    limits = np.finfo(found.dtype)
    np.testing.assert_allclose(found, expected, ulps * limits.eps, 4 * limits.smallest_normal)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_function_is_accurate_at_every_scale(name, dtype):
    limits = np.finfo(dtype)
    sizes = [
        limits.smallest_subnormal * 8,
        1e-30,
        1e-9,
        0.3,
        1 - limits.eps,
        1,
        2,
        30,
        89,
        710,
        1e20,
        limits.max,
    ]
    z = np.concatenate([grid([0.0, -0.0, *sizes, *(-x for x in sizes)], dtype), sample(500, dtype=dtype)])
    with np.errstate(all="ignore"):
        wide = z.astype(np.clongdouble)
        expected = getattr(np, name)(wide)
        if name == "log1p":  # NumPy adds the 1 first.
            expected = np.where(abs(wide) < 1e-6, wide - wide**2 / 2 + wide**3 / 3, expected)
        expected = expected.astype(dtype)
    found, finite = ox.jit(getattr(ox, name))(z), np.isfinite(expected)
    assert found.dtype == dtype
    assert_near(found[finite], expected[finite], 6)
    assert not np.isfinite(found[~finite]).any()


@pytest.mark.parametrize("name", [name for name in FUNCTIONS.split() if hasattr(cmath, name)])
def test_special_values_and_branch_cuts_are_those_of_c(name):
    z = grid([0.0, -0.0, 1.0, -1.0, 2.0, -2.0, math.inf, -math.inf, math.nan])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    for x, found, wanted in zip(z.tolist(), ox.jit(getattr(ox, name))(z).tolist(), expected.tolist()):
        with contextlib.suppress(ValueError):  # Where C raises a flag, Python gives no value.
            wanted = getattr(cmath, name)(x)
        # C leaves some signs open beside an infinity or a NaN, and has changed its mind on these.
        if (name, abs(x.real)) in (("tanh", 0), ("acosh", 0)) and not math.isfinite(x.imag):
            continue
        if name == "tan" and x.imag == 0 and not math.isfinite(x.real):
            continue
        for have, want in ((found.real, wanted.real), (found.imag, wanted.imag)):
            if not cmath.isfinite(x) and (want == 0 or cmath.isnan(wanted)):
                have, want = abs(have), abs(want)
            assert have == pytest.approx(want, nan_ok=True), (x, found, wanted)
            assert math.isnan(want) or math.copysign(1, have) == math.copysign(1, want), (x, found, wanted)


def test_the_standards_own_special_cases():
    inf, nan = math.inf, math.nan
    for function, x, expected in [
        (ox.tanh, complex(0, inf), complex(0, nan)),
        (ox.tanh, complex(inf, 2), complex(1, 0)),
        (ox.acosh, complex(0, nan), complex(nan, math.pi / 2)),
        (ox.expm1, complex(-0.0, 0), complex(0, 0)),
        (ox.expm1, complex(-inf, nan), complex(-1, 0)),
        (ox.log1p, complex(-1, 0), complex(-inf, 0)),
        (ox.log1p, complex(nan, inf), complex(inf, nan)),
        (ox.sign, complex(-0.0, 0), complex(0, 0)),
        (ox.sign, complex(nan, 0), complex(nan, nan)),
        (lambda z: 2 * z, complex(inf, 1), complex(inf, 2)),
        (lambda z: (1 + 2j) / z, complex(inf, inf), complex(0, 0)),
        (lambda z: (1 - 2j) / z, 0j, complex(inf, -inf)),
    ]:
        assert repr(complex(function(ox.tensor(x, ox.complex128)))) == repr(expected)
    assert ox.abs(np.array([complex(nan, inf), 3e300 + 4e300j])).tolist() == [inf, 5e300]


@pytest.mark.parametrize("dtype", TYPES)
def test_a_quotient_overflows_only_if_its_value_does(dtype):
    limits = np.finfo(dtype)
    values = grid(
        [0, limits.smallest_subnormal * 3, -limits.smallest_normal, 1e-20, 3, -1e20, limits.max], dtype
    )
    z, w = values[:, None], values[1:]
    found = ox.jit(ox.divide)(z, w)
    with np.errstate(all="ignore"):
        expected = (z.astype(np.clongdouble) / w).astype(dtype)
        finite = abs(expected) < limits.max / 2
    assert_near(found[finite], expected[finite], 3)
    assert (np.diagonal(found[1:]) == 1).all()


def test_a_power_has_the_same_bits_for_a_constant_exponent_and_for_an_input():
    z = np.concatenate([sample(20), [0, 1j, -4, complex(math.inf, 0)]])
    power = ox.jit(ox.pow)
    for exponent in (0, 1, 2, 7, -3, 0.5, 127, 128, -1.25, 2 - 1j):
        found = power(z, np.complex128(exponent))
        assert ox.digest(found) == ox.digest(ox.tensor(z) ** exponent)
        assert_near(found[:20], z[:20] ** exponent, 1000)
    assert (ox.tensor([1j, -4, 0]) ** np.float32([2, 0.5, 0])).tolist() == [-1, 2j, 1]


@pytest.mark.parametrize("symbolic", [False, True])
def test_exact_operations_agree_with_numpy(like_numpy, symbolic):
    def function(xp, z, w, x):
        return [
            *(z + w, z - x, -z, z * w, 2j * x, x * z, z / 2, z == w, z != 1, xp.conj(z), z.real, z.imag),
            *(xp.round(z / 4), xp.isnan(z), xp.isfinite(z), z.astype(bool), z.astype(xp.complex128)),
            *(z.T, z[::-1, 1:], z[[1, 0]], z[x > 0], xp.concat([z, x]), xp.where(x > 0, z, 1j), xp.tril(z)),
            *(z.sum(0), z.prod(1), xp.cumulative_sum(z, axis=1), xp.cumulative_prod(z, axis=0), xp.diff(z)),
            *(z @ w.T, x @ w.T, xp.vecdot(z, w), xp.einsum("ij,kj,kl->li", z, w, x), xp.count_nonzero(z)),
            *(
                xp.sort(z, axis=1),
                xp.sort(xp.unique_values(z)),
                xp.isin(z, w),
                xp.pad(z, 1),
                xp.zeros_like(z),
            ),
        ]

    z, w = (np.round(sample(3, 4, dtype=ox.complex64, seed=seed) * 2) for seed in (1, 2))
    like_numpy(function, z, w, np.ascontiguousarray(w.real[::-1]), symbolic=symbolic)


def test_statistics_angles_and_ranges():
    z = sample(5, 6)
    for function in (np.mean, np.var, np.std, np.angle, np.abs, np.sign, np.square, np.reciprocal):
        found = np.asarray(function(ox.tensor(z)))
        assert found.dtype == function(z).dtype
        assert_near(found, function(z), 8)
    assert ox.linspace(0, 2 + 4j, 3).tolist() == [0, 1 + 2j, 2 + 4j]
    assert ox.prod(np.zeros((0, 2), np.complex64), 0).tolist() == [1, 1]


@pytest.mark.parametrize(("combine", "ufunc"), [("add", np.add), ("multiply", np.multiply)])
def test_a_scatter_combines_every_update(combine, ufunc):
    z, updates, places = (
        np.round(sample(3, 2) * 3),
        np.round(sample(4, 2, seed=1) * 3),
        np.array([2, 0, 2, -1]),
    )
    found = ox.scatter(z, places, updates, combine=combine)
    ufunc.at(z, places, updates)
    assert found.tolist() == z.tolist()


def test_python_scalars_take_the_precision_of_the_array():
    for dtype, expected in [
        ("bool", "c8"),
        ("int64", "c8"),
        ("float16", "c8"),
        ("f8", "c16"),
        ("c16", "c16"),
    ]:
        assert (ox.ones(2, dtype) * 1j).dtype == np.dtype(expected)
    assert ox.tensor([1, 2j]).dtype == (ox.tensor(1j) * 2.0).dtype == ox.complex64
    assert (ox.tensor(1j) * np.float64(2)).dtype == ox.complex128
    assert (
        complex(ox.tensor(np.float64(1)) * 0.1j)
        == ox.jit(lambda x, h: 1j * h * x)(np.float64(1), 0.1)
        == 0.1j
    )
    turn = ox.jit(lambda x, angle, z: x * np.exp(1j * angle) / z)
    for angle, z in ((0.1, 2j), (0.7, 0.3 - 1j)):
        assert_near(turn(np.float64(1), angle, z), np.exp(1j * angle) / z, 4)
    assert turn.cache_info().misses == 1
    with ox.default_float("float64"):
        assert ox.tensor(1j).dtype == (ox.arange(2) * 1j).dtype == ox.complex128
    assert ox.finfo(ox.complex64).bits == 32 and ox.isdtype(ox.complex64, "complex floating")


@pytest.mark.parametrize(
    "function",
    [
        ox.floor,
        ox.max,
        ox.argmin,
        ox.erf,
        ox.signbit,
        lambda z: z < 1,
        lambda z: z % 2,
        lambda z: z.astype("f4"),
    ],
)
def test_what_has_no_meaning_is_refused(function):
    with pytest.raises(errors.TypeRule, match="complex64"):
        function(ox.tensor([1j]))


def test_a_backend_meets_only_reals_also_in_loops_and_branches(target):
    class OfReals(ReferenceBackend):
        def supports(self, node):
            assert all(value.dtype.kind != "c" for value in node.inputs + node.outputs)
            return super().supports(node)

    def function(z, start):
        (last,), (every,) = control.scan(lambda c, x: ([c[0] * x[0] + start + 1j], c), [start], [z])
        return last, every, *control.branch(z.real.sum() > 0, lambda: [z * 2], lambda: [ops.conj(z)])

    graph = pickle.loads(
        pickle.dumps(ox.trace(function, ox.Spec(["n", 2], "c8"), ox.Spec([2], "c8", default=[1, 2j])))
    )
    for model in (target.compile(graph), ox.compile(graph, OfReals())):
        last, every, chosen = model.run({"z": [[1j, 2], [3, 1j]]})
        assert (last.tolist(), every.tolist()) == ([4 + 7j, -7 + 3j], [[1, 2j], [1 + 2j, 7j]])
        assert chosen.tolist() == [[2j, 4], [6, 2j]]
        with pytest.raises(errors.InputShape, match=r"\[n, 2\].*\[1, 3\]"):
            model.run({"z": [[1, 2, 3]]})


def test_any_layout_can_be_fed_and_an_output_is_the_callers_own():
    z, same = sample(4, 6), ox.jit(lambda z: z)
    for feed in (z, z.T, z[::-1, ::2], z[0, 0], z[:0], z.astype(">c16")):
        found = same(feed)
        assert np.array_equal(found, feed) and found.flags.writeable and not np.shares_memory(found, z)
    with pytest.raises(errors.InputType, match="must be float32, not complex128"):
        ox.jit(ox.exp, ox.Spec([1]))([1j])


def test_a_graph_can_be_optimized_and_verified():
    w, z = sample(40, 40), sample(3, 40)
    graph = ox.trace(lambda z: z @ ox.asarray(w).T * 1j, ox.Spec(["batch", 40], ox.complex128))
    plain, optimized = (ox.compile(each).run([z])[0] for each in (graph, ox.optimize(graph).graph))
    assert ox.digest(plain) == ox.digest(optimized)
    assert evidence.verify(graph).passed


def test_the_digest_is_that_of_the_parts():
    z = np.array([[1 + 2j, complex(-math.nan, -0.0)]], np.complex64)
    assert ox.digest(z.T) == ox.digest(z.astype(">c8")) == ox.digest(np.float32([1, 2, math.nan, -0.0]))


def test_gradients_follow_the_convention_of_jax():
    z, w = sample(2)
    assert ox.grad(lambda z: z.real * 2 + z.imag * 3)(z) == 2 - 3j
    assert ox.grad(ox.sin, holomorphic=True)(z) == pytest.approx(np.cos(z))
    assert ox.vjp(lambda z: z * z.conj(), z)[1](w)[0] == pytest.approx(2 * w.real * z.conj())
    assert ox.vjp(lambda x: x * z, 1.0)[1](w)[0] == pytest.approx((w * z).real)
    assert ox.jvp(lambda z: ox.log(z) + z.conj(), (z,), (w,))[1] == pytest.approx(w / z + w.conj())
    with pytest.raises(errors.TypeRule, match="holomorphic=True"):
        ox.grad(ox.sin)(z)


def gradient(z, w):
    return ox.grad(lambda z: (abs(ox.fft.fft(z / w @ w.T)) * ox.angle(z**3)).sum())(z)


COMPOSITES = {
    **{name: lambda z, w, name=name: getattr(ox, name)(z) for name in [*FUNCTIONS.split(), "abs", "sign"]},
    **{name: getattr(ox, name) for name in ("multiply", "divide", "matmul")},
    "pow": lambda z, w: z**w + w**-5,
    "products": lambda z, w: z.prod(0) + w.cumprod(1),
    "var": lambda z, w: z.var(0),
    "gradient": gradient,
}
# Of the results in complex64, then in complex128. Users store these, so they never change.
DIGESTS = {
    "sqrt": "cde664e4d12f 392ea6555a33",
    "exp": "4fa1a00ac967 b74d8e11faa9",
    "expm1": "688c5c51f197 61e0f1493599",
    "log": "de681cecad36 6f685e7fd21d",
    "log1p": "738c740708d2 03e2df5766e7",
    "log2": "15a991857016 17e34b0fc034",
    "log10": "3a4d9391f983 4bcf339ab267",
    "sin": "51ef0103063d 52ffc7167e78",
    "cos": "26f3aceb8511 f98c28c84f5c",
    "tan": "8a68a0db48ad 11e8435bce8e",
    "sinh": "32fa398fb05b d9f363c9f194",
    "cosh": "26ecabe3508e 52f351ba18dc",
    "tanh": "80751adc6161 7739ff717595",
    "asin": "1dedd46ee565 fa17056537b3",
    "acos": "c00113ad49f3 2dbc58f5fa58",
    "atan": "35b21501e039 7f97bbe2a6ae",
    "asinh": "e23668cada43 b38d02697893",
    "acosh": "70079f6c7614 d25c6a7b1d8c",
    "atanh": "3e5bcc757a4a b7a0a2a9a157",
    "abs": "28537a64c510 2b3c0e7d2edb",
    "sign": "8612e43869c5 4c1da5343ebd",
    "multiply": "c2cb310be416 3707426dd5cb",
    "divide": "776f69c25bec 7d7eff81cec8",
    "matmul": "33fa1c6694ae e1a274495b36",
    "pow": "c6ec7c5d4245 515e32b1b172",
    "products": "89ac4f86545d 00aa129db8c2",
    "var": "25794779bb8f 1c809c68388e",
    "gradient": "b8e43e35ca1c 7bfe5e4b0a27",
}


@pytest.fixture(scope="module")
def composites():
    specs = [ox.Spec([8, 8], dtype) for dtype in TYPES]
    return [ox.trace(lambda z, w: {name: f(z, w) for name, f in COMPOSITES.items()}, x, x) for x in specs]


def test_the_composites_keep_their_bits(target, composites):
    z = ((np.arange(128) * 7919 % 1009 - 500) / 97).view(np.complex128).reshape(8, 8)
    runs = [
        target.compile(graph).run([z.astype(dtype), z[::-1].astype(dtype)])
        for graph, dtype in zip(composites, TYPES)
    ]
    assert {name: " ".join(ox.digest(run[name])[:12] for run in runs) for name in COMPOSITES} == DIGESTS
