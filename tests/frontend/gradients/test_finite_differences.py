"""Every rule against central differences in float64, with fixed and with symbolic sizes."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import nn, ops
from oxfuse.frontend.gradients.rules import RULES
from oxfuse.graph.primitives import PRIMITIVES, Kind

SIZES = {"n": 3, "m": 4, "k": 5, "h": 7, "w": 6, "u": 1}
STEP = 1e-6
ROWS = np.array([2, 0, 2, -1])

FUNCTIONS = "sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"


def of_complex(function):
    """A function of complex numbers as one of reals, each argument's parts along its first axis."""

    def of_parts(*pairs):
        y = function(*(x[0] + 1j * x[1] for x in pairs))
        return ox.stack([y.real, y.imag])

    return of_parts


def recurrence(h, xs, w, reverse=False):
    def step(carry, x):
        following = (carry["h"] @ w) * x + carry["steps"] * 0.25
        return {"h": following / (1 + following**2), "steps": carry["steps"] + 1}, carry["h"] * x

    last, ys = ox.scan(step, {"h": h, "steps": 0}, xs, reverse=reverse)
    return ys + last["h"]


def filled(x, rate):
    return ox.fori_loop(1, x.shape[0], lambda i, y: y.at[i].set(y[i - 1] * rate + x[i] * y[i]), x)


def nested(x):
    def row(total, line):
        inner, _ = ox.scan(
            lambda t, v: (ox.cond(v > 0, lambda: t * v + 1, lambda: t - v * v), None), total, line
        )
        return inner * 0.5, inner

    return ox.scan(row, 1.0, x)[1]


@ox.custom_vjp
def product_and_sum(a, b):
    return ox.stop_gradient((a * b, a + b))


product_and_sum.defvjp(
    lambda a, b: (product_and_sum(a, b), (a, b)),
    lambda saved, g: (g[0] * saved[1] + g[1], g[0] * saved[0] + g[1]),
)

# Each has a function, and its arguments' shapes. A letter is a size that may be symbolic.
CASES = {
    "arithmetic": (lambda a, b: (a + b) * a - b / (a + 2) - -a, "nm", "m"),
    "sizes that broadcast at run time": (lambda a, b: a * b, "um", "nm"),
    "sizes that might have broadcast": (lambda a, b: ox.broadcast_to(a, b.shape) * b, "u3", "2n3"),
    "fma": (ox.fma, "n1", "m", ""),
    "sqrt and abs": (lambda x: ox.sqrt(abs(x)), "n"),
    "remainders": (lambda a, b: ox.fmod(a * 9, b) + a * 7 % b + a // b, "k", "k"),
    "steps": (lambda x: x * (ox.floor(x * 3) + ox.ceil(x) + ox.round(x) + ox.sign(x) + ox.trunc(x)), "k"),
    "extremes": (lambda a, b: ox.maximum(a, b) * ox.minimum(a, b) + ox.clip(a, -0.5, b), "nm", "m"),
    "where": (lambda a, b: ox.where(a > 0, a * a, b) + ox.copysign(a, b), "nm", "n1"),
    "whole powers": (lambda x: x**2 + x**3 + x**4, "k"),
    "powers": (lambda a, b: abs(a) ** b, "k", "k"),
    "acosh": (lambda x: ox.acosh(x + 2.5), "k"),
    **{f.__name__: (lambda x, f=f: f(abs(x)), "k") for f in (ox.log, ox.log2, ox.log10)},
    **{name: (getattr(ox, name), "k") for name in ("exp", "expm1", "log1p", "erf", "sin", "cos", "tan")},
    **{name: (getattr(ox, name), "k") for name in ("asin", "acos", "atan", "asinh", "atanh")},
    **{name: (getattr(ox, name), "k") for name in ("sinh", "cosh", "tanh")},
    **{name: (getattr(ox, name), "k", "k") for name in ("atan2", "hypot", "logaddexp")},
    **{name: (getattr(nn, name), "k") for name in ("relu", "sigmoid", "softplus", "leaky_relu", "hardswish")},
    "sum and mean": (lambda x: x.sum(0) * x.mean((0, 2))[:, None] + x.mean(), "nmk"),
    "max and min": (lambda x: x.max((0, 2)) * x.min(), "nmk"),
    "prod": (lambda x: x.prod((0, 2)), "2m3"),
    "prod with a zero": (lambda x: ox.concat([x[:2] - SAMPLE[:2] * [1, 0], x[2:]]).prod(), "k"),
    "scans": (lambda x: x.cumsum(0) * x.cumprod(1), "nm"),
    "cumprod with a zero": (lambda x: ox.concat([x[:2] - SAMPLE[:2] * [0, 1], x[2:]]).cumprod(), "k"),
    "spread": (lambda x: x.std(0) + x.var(ddof=1), "nm"),
    "views": (lambda x: x.transpose(1, 2, 0).reshape(-1) ** 2, "nmk"),
    "slices": (lambda x: ox.concat([x[1:], x[::-1], x[1::2], x[-2::-3], x[9:], x[:-1][::-1]]) * x[-1], "kn"),
    "slices that lie apart": (lambda x: x[1] * x[0] * x[3] + x[:, 0].sum() * x[2:4] * x[4], "kn"),
    "rearranging": (lambda x: ox.tile(ox.roll(ox.tril(x), 1, 0), 2) * ox.repeat(x, 2, 1), "nm"),
    "padding": (lambda x: ox.pad(x, 2) * ox.pad(x, 2, "reflect"), "nm"),
    "gathers": (lambda x: x[:, ROWS] * x[ROWS, ROWS] * nn.embedding(ROWS, x).sum(), "nm"),
    "weighted gathers": (
        lambda x, w: ops.weighted_take(x, ops.asarray([[0, 1, -1], [1, 1, 9]]), w, axis=1, from_left=True),
        "n3m",
        "23",
    ),
    "sorting": (lambda x: ox.sort(x) * x, "nm"),
    "masks": (lambda x: (x[x > 0] ** 2).sum(), "nm"),
    **{
        f"scatter by {how}": (lambda x, u, how=how: ox.scatter(x, ROWS, u, 1, combine=how) ** 2, "nk", "n4")
        for how in ("copy", "add", "multiply", "maximum", "minimum")
    },
    **{f"complex {name}": (of_complex(getattr(ox, name)), "2k") for name in FUNCTIONS.split()},
    "complex arithmetic": (of_complex(lambda z, w: (z + w) * z.conj() - w / z + z.real / w), "2nm", "2m"),
    "complex magnitudes": (of_complex(lambda z: abs(z) * ox.sign(z) + ox.angle(z) + z.var()), "2k"),
    "complex exponents": (of_complex(lambda z, w: z**w + z**-3 + z**1 + 2**z + z**w.real), "2k", "2k"),
    "complex products": (of_complex(lambda z: z.prod(0) * z.cumprod(1) + z.cumsum(0)[::-1]), "2nm"),
    "complex matmul": (of_complex(lambda z, w: z @ w + z.real @ w + ox.vecdot(z, z)[:, None]), "2nm", "2mk"),
    "complex scatters": (
        of_complex(lambda z, u: ox.scatter(z, ROWS, u * z[ROWS], combine="multiply")),
        "2k",
        "24",
    ),
    "fft": (of_complex(lambda z: ox.fft.fft(z, 7) * ox.fft.ifft(z, 7, norm="ortho")), "2n5"),
    "fft of reals": (of_complex(lambda z: ox.fft.irfft2(z) * ox.fft.hfft(ox.fft.rfft(z.imag, 7), 6)), "234"),
    "long fft": (of_complex(lambda z: ox.fft.fft(z, 768)[::99] * ox.fft.rfft(z.real, 521)[::35]), "2k"),
    "matmul": (ox.matmul, "2nm", "mk"),
    "matmul of batches": (ox.matmul, "2unm", "kmh"),
    "matmul of vectors": (lambda a, b: a @ (b @ a), "m", "mm"),
    "einsum": (lambda a, b: ox.einsum("iij,...jk,k->...i", a, b, b[0, 0]), "nnm", "2mk"),
    "softmax": (lambda x: nn.softmax(x, 0), "nm"),
    "log_softmax": (nn.log_softmax, "nm"),
    "layer_norm": (nn.layer_norm, "nk", "k", "k"),
    "group_norm": (lambda x, scale: nn.group_norm(x, 2, scale), "n4k", "4"),
    "batch_norm": (lambda x, scale: nn.batch_norm(x, x.mean(0), x.var(0), scale), "kn", "n"),
    "attention": (lambda q, k, v, bias: nn.attention(q, k, v, bias, causal=True), "2nm", "2km", "2kh", "nk"),
    "conv": (lambda x, w, b: nn.conv(x, w, b, padding=1), "n2hw", "3232", "3"),
    "conv with strides": (lambda x, w: nn.conv(x, w, None, (2, 3), (2, 1), (2, 1), 2), "n4hw", "6232"),
    "conv with same padding": (lambda x, w: nn.conv(x, w, stride=2, padding="same"), "n2h", "324"),
    "conv of each channel": (lambda x, w: nn.conv(x, w, groups=3), "n3hw", "6122"),
    "conv of volumes": (nn.conv, "22nmk", "32122"),
    "conv of points": (nn.conv, "n2hw", "3211"),
    "conv_transpose": (lambda x, w, b: nn.conv_transpose(x, w, b, 2, 1, 1, 2, (1, 2)), "n4mk", "4332", "6"),
    "max_pool": (lambda x: nn.max_pool(x, 3, 2, 1, (1, 2), ceil_mode=True) ** 2, "n2hw"),
    "max_pool of tiles": (lambda x: nn.max_pool(x, 2) ** 2, "nmhw"),
    "pools of the whole image": (lambda x: nn.max_pool(x, x.shape[2:]) * nn.avg_pool(x, x.shape[2:]), "22nm"),
    "scan": (recurrence, "m", "nm", "mm"),
    "scan from the end": (lambda *xs: recurrence(*xs, reverse=True), "m", "nm", "mm"),
    "a loop that fills its carry": (filled, "nm", ""),
    "a loop with a count from data": (
        lambda x: ox.fori_loop(0, ox.nonzero(x)[0].size, lambda i, y: y * x, x),
        "n",
    ),
    "nested loops and branches": (nested, "nm"),
    "cond": (lambda a, b: ox.cond(a.sum() > 0, lambda x: x * b, lambda x: x**2, a) * a, "n", "n"),
    "updates": (lambda x, u: x.at[1:, ::2].set(u).at[ROWS, 1].add(u).at[:2].multiply(x[1]) ** 2, "nm", ""),
    "updates in bulk": (lambda x, u: x.at[1:, :-1].add(u).at[x > 0].set(u).at[1:].set(x[0]) ** 2, "34", ""),
    "custom_vjp": (lambda a, b: ox.multiply(*product_and_sum(a, b)), "n", "n"),
    "vmap": (ox.vmap(lambda x, w: nn.softmax(w @ x) * ox.sort(x)[0], (1, None)), "mn", "km"),
    "vmap of loops": (ox.vmap(recurrence, (None, 0, None)), "m", "2nm", "mm"),
    "vmap of branches": (ox.vmap(nested), "k2n"),
    "vmap of custom_vjp": (ox.vmap(lambda a, b: ox.multiply(*product_and_sum(a, b)), (0, None)), "nm", "m"),
    "jvp": (lambda x, t: ox.jvp(lambda x: filled(x, x[0, 0]), (x,), (t,))[1], "n2", "n2"),
    "avg_pool": (lambda x: nn.avg_pool(x, 3, 2, 1, True, count_include_pad=False) ** 2, "nmhw"),
}
# The functions of float64 make large graphs, and their second derivatives use no further rule.
TWICE = [
    name
    for name, case in CASES.items()
    if case[1] not in ("k", "2k") or name.endswith(("zero", "powers", "relu"))
]


def draw(rng, shape):
    return rng.uniform(0.1, 0.9, shape) * rng.choice([-1, 1], shape)


SAMPLE = draw(np.random.default_rng(0), SIZES["k"])


def weighed(function):
    """A number to which each element of the result adds in its own way."""

    def total(*arguments):
        y = ox.reshape(function(*arguments), -1)
        return ox.sum(y * (ox.arange(y.size) * 5 % 7 - 2.5))

    return total


def with_gradients(function, shapes, symbolic):
    specs = [[int(c) if c.isdigit() else c if symbolic else SIZES[c] for c in shape] for shape in shapes]
    both = ox.value_and_grad(function, range(len(shapes)))
    return ox.compile(ox.trace(both, *(ox.Spec(shape, "float64") for shape in specs)), threads=1)


def compiled(function, arguments, **options):
    """Quicker than `ox.jit`, which also watches what the function reads."""
    return ox.compile(ox.trace(function, *(ox.Spec(x.shape, x.dtype) for x in arguments)), **options)


def point(shapes):
    rng = np.random.default_rng(0)
    return [np.asarray(draw(rng, [SIZES.get(c) or int(c) for c in shape])) for shape in shapes]


def check(model, arguments):
    _, *gradients = model.run(arguments)
    for x, gradient in zip(arguments, gradients, strict=True):
        expected = np.empty_like(x)
        for at in np.ndindex(x.shape):
            middle, values = x[at], []
            for x[at] in (middle + STEP, middle - STEP, middle):
                values.append(model.run(arguments)[0])
            expected[at] = (values[0] - values[1]) / (2 * STEP)
        np.testing.assert_allclose(
            gradient, expected, rtol=1e-6, atol=1e-7 * (1 + abs(values[2])), strict=True
        )
    return gradients


@pytest.mark.parametrize("name", CASES)
def test_gradients_match_and_keep_their_bits_with_symbolic_sizes(name):
    function, *shapes = CASES[name]
    symbolic = check(with_gradients(weighed(function), shapes, True), point(shapes))
    if name in TWICE:
        _, *fixed = with_gradients(weighed(function), shapes, False).run(point(shapes))
        assert list(map(ox.digest, fixed)) == list(map(ox.digest, symbolic))


@pytest.mark.sweep
@pytest.mark.parametrize("name", TWICE)
def test_gradients_of_gradients_match(name):
    function, *shapes = CASES[name]
    gradients = ox.grad(weighed(lambda *xs: function(*xs) ** 2), range(len(shapes)))
    joined = weighed(lambda *xs: ox.concat(gradients(*xs), axis=None))
    check(with_gradients(joined, shapes, False), point(shapes))


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_forward_mode_agrees_with_the_gradient(name):
    function, *shapes = CASES[name]

    def both(*xs):
        tangents = [x * x - 0.25 for x in xs]
        gradients = ox.grad(weighed(function), range(len(xs)))(*xs)
        return ox.jvp(weighed(function), xs, tangents)[1], sum(
            (g * t).sum() for g, t in zip(gradients, tangents)
        )

    forward, backward = compiled(both, point(shapes), backend="reference", optimize=False).run(point(shapes))
    np.testing.assert_allclose(forward, backward, rtol=1e-11)


@pytest.mark.sweep
@pytest.mark.parametrize("name", CASES)
def test_a_mapped_row_has_the_bits_of_the_call_and_of_its_gradient(name):
    function, *shapes = CASES[name]
    rng, count = np.random.default_rng(1), len(shapes)
    both = ox.value_and_grad(weighed(function), range(count))
    rows = [draw(rng, (2, *x.shape)).astype(np.float32) for x in point(shapes)]
    alone = compiled(both, [x[0] for x in rows], threads=1)
    for axes in {(0,) * count, (0, *[None] * (count - 1)), (*[None] * (count - 1), 0)}:
        values, gradients = ox.vmap(both, axes)(*(x[0] if axis is None else x for x, axis in zip(rows, axes)))
        for i in range(2):
            expected = alone.run([x[0 if axis is None else i] for x, axis in zip(rows, axes)])
            assert [ox.digest(y[i]) for y in (values, *gradients)] == list(map(ox.digest, expected))


def test_every_primitive_that_can_take_floats_to_floats_has_a_rule():
    of_integers = {"bitcast", "iota", "sizes", "measure", "argmax", "argmin", "equal", "less", "less_equal"}
    of_integers.add("convolve_bytes")
    lacking = {
        name
        for name, primitive in PRIMITIVES.items()
        # tests/linalg has the factorizations.
        if primitive.kind not in (Kind.HOST, Kind.CORE, Kind.FACTORIZATION)
        and name not in RULES.keys() | of_integers
    }
    assert {name for name in lacking if not name.startswith(("bitwise_", "shift_", "matmul_"))} == set()
