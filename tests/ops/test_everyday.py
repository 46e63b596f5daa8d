"""NumPy's everyday functions, under NumPy's names."""

from functools import cache

import numpy as np
import pytest

import oxfuse as ox

X = (np.arange(42).reshape(7, 6) * 7919 % 1009 - 400) / 37
HOLES = np.where((X > 9) | (np.arange(7) == 2)[:, None], np.nan, X)
Q = [0, 0.1, 0.5, 0.77, 1]

MOVING = {
    "stacks": lambda xp, x: [
        xp.vstack([x, x[0]]),
        xp.hstack([x, x]),
        xp.hstack([x[0], x[1, 0]]),
        xp.column_stack([x, x[:, 0]]),
        xp.append(x, x[0]),
        xp.append(x, x, axis=1),
        xp.concatenate([x, x]),
        xp.block([[x, x], [x[0], x[1]]]),
    ],
    "turns": lambda xp, x: [
        xp.transpose(x),
        xp.transpose(x[None], (1, 0, 2)),
        xp.ravel(x),
        xp.fliplr(x),
        xp.flipud(x),
    ],
    "ranks": lambda xp, x: [xp.atleast_1d(x[0, 0]), *xp.atleast_2d(x[0], x[None]), *xp.array_split(x, 3)],
    "orders": lambda xp, x: [xp.ravel(x, "F"), x.reshape(3, -1, order="F"), xp.dstack([x, x]), xp.copy(x)],
    "picks": lambda xp, x: [
        xp.delete(x, [0, -1], 0),
        xp.delete(x, np.s_[::3]),
        xp.flatnonzero(x > 0),
        xp.argwhere(x > 0),
    ],
    "diag": lambda xp, x: [xp.diag(part, k) for part in (x, x[0]) for k in (-2, 0, 1)],
    "isin": lambda xp, x: [xp.isin(x, x[1]), xp.isin(x, x[:0], invert=True), xp.isin(x[0, 0], x)],
}
EXACT = {
    "products": lambda xp, x: [np.trace(x, 1), x.trace(), xp.inner(x, x), xp.vdot(x, x), xp.kron(x, x[0])],
    "convolve": lambda xp, x: [
        function(x.ravel(), x[0, :n], mode)
        for function in (xp.convolve, xp.correlate)
        for n in (3, 4)
        for mode in ("full", "same", "valid")
    ],
    "polyval": lambda xp, x: [xp.polyval(x[0, :3], x), xp.ptp(x, 0), xp.cumsum(x), xp.round(x, -1)],
}
ROUNDING = {
    "median": lambda xp, x: [xp.median(x), xp.median(x, 0), xp.median(x, (1, 0), keepdims=True)],
    "quantile": lambda xp, x: [
        xp.quantile(x, Q, 1),
        xp.percentile(x, 30),
        xp.quantile(x, [Q], 0, keepdims=True),
    ],
    "methods": lambda xp, x: [
        xp.quantile(x, Q, 0, method=m) for m in ("lower", "higher", "nearest", "midpoint")
    ],
    "average": lambda xp, x: [xp.average(x), xp.average(x, 0, abs(x[:, 1])), xp.average(x, weights=x * x)],
    "cov": lambda xp, x: [xp.cov(x), xp.cov(x, rowvar=False, ddof=0), xp.cov(x[0]), xp.corrcoef(x[0], x[1])],
    "ddof": lambda xp, x: [xp.var(x, ddof=1), xp.std(x, 0, ddof=2), x.std(ddof=1)],
    "round": lambda xp, x: [xp.round(x, 2), x.round(-1), xp.round(x, decimals=1)],
    "angles": lambda xp, x: [
        xp.deg2rad(x),
        xp.rad2deg(x),
        xp.exp2(x),
        xp.sinc(x - x[0, 0]),
        xp.arctan2(x, 2),
    ],
    "vander": lambda xp, x: [xp.vander(x[0]), xp.vander(x[0], 3, increasing=True)],
    "interp": lambda xp, x: [xp.interp(x, xp.sort(x[0]), x[1]), xp.interp(x, x[0, :1], x[1, :1], 7, 8)],
    "trapezoid": lambda xp, x: [xp.trapezoid(x, dx=0.3), xp.trapezoid(x, x[:, 0], axis=0)],
    "gradient": lambda xp, x: [
        *xp.gradient(x),
        xp.gradient(x[0], 0.3),
        xp.gradient(x, xp.sort(x[0]), axis=1),
    ],
    "ufuncs": lambda xp, x: [np.add.reduce(x), np.multiply.accumulate(x, 1), np.subtract.outer(x, x[0])],
}
WITH_NAN = {
    "sums": lambda xp, x: [
        f(x, axis) for f in (xp.nansum, xp.nanmean, xp.nanvar, xp.nanstd) for axis in (None, 1)
    ],
    "order": lambda xp, x: [f(x, 1) for f in (xp.nanmin, xp.nanmax, xp.nanmedian, xp.median)],
    "quantiles": lambda xp, x: [xp.nanquantile(x, Q, 1), xp.nanpercentile(x, 20)],
    "elements": lambda xp, x: [xp.fmax(x, x[::-1]), xp.fmin(x, 0), xp.nan_to_num(x / (x > 0), neginf=-1)],
    "close": lambda xp, x: [xp.isclose(x, x + 1e-4), xp.allclose(x, x), xp.allclose(x, x, equal_nan=True)],
}


def agree(case, x, tolerance=0.0):
    """Under our names with symbolic sizes, and under NumPy's on a lazy tensor."""
    spec = ox.Spec(["rows", x.shape[1]], x.dtype)
    traced, lazy = ox.jit(lambda x: case(ox, x), spec)(x), case(np, ox.tensor(x))
    ox.realize(*[each for each in lazy if isinstance(each, ox.Tensor)])
    for ours, same, theirs in zip(traced, lazy, case(np, x), strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)
        assert ox.digest(ours) == ox.digest(np.asarray(same))


@pytest.mark.parametrize("name", MOVING | EXACT)
def test_integers_give_numpys_results(name):
    agree((MOVING | EXACT)[name], (X * 4).astype("int64"))


@pytest.mark.parametrize("name", ["diag", "isin", "products", "convolve", "cov", "round", "vander"])
def test_complex_numbers_give_numpys_results(name):
    agree((MOVING | EXACT | ROUNDING)[name], X + 1j * X[::-1], 1e-13)


@pytest.mark.parametrize("name", ROUNDING | EXACT)
def test_rounded_results_are_close_to_numpys(name):
    agree((ROUNDING | EXACT)[name], X, 1e-13)


@pytest.mark.parametrize("name", WITH_NAN)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_nan_is_treated_as_numpy_does(name):
    agree(WITH_NAN[name], HOLES, 1e-13)


def test_histograms_are_numpys():
    def case(xp, x):
        options = [
            {},
            {"bins": [-5, 0.5, 3]},
            {"bins": 3, "range": (-2, 8), "weights": x * x},
            {"density": True},
        ]
        return [part for each in options for part in xp.histogram(x, **each)] + [*xp.histogram(x * 0, 2)]

    agree(case, X, 1e-13)


def test_fits_and_cross_products_are_numpys():
    def case(xp, x):
        fits = xp.polyfit(x[:, 0], x[:, 1], 2), xp.polyfit(x[:, 0], x, 3, w=abs(x[:, 2]))
        return [*fits, xp.cross(x[:, :3], x[0, 3:]), xp.array_equal(x, x), xp.array_equal(x, x[:, :1])]

    agree(case, X, 1e-11)


def test_a_kalman_filter_and_a_pca_run_as_written_for_numpy():
    def case(xp, z):
        f = xp.block(
            [[xp.identity(1, z.dtype), z[:1, :1] * 0 + 0.1], [z[:1, :1] * 0, xp.identity(1, z.dtype)]]
        )
        h, p, x = np.array([[1.0, 0.0]]), xp.diag(abs(z[0, :2])), z[1, :2]
        states = xp.zeros_like(z[:4, :2])
        for i in range(4):
            x, p = f @ x, f @ p @ f.T + 0.01 * np.eye(2)
            gain = np.linalg.solve(h @ p @ h.T + 0.5, h @ p).T
            x, p = x + gain @ (xp.atleast_1d(z[i, 2]) - h @ x), (np.eye(2) - gain @ h) @ p
            states[i] = x
        values = np.linalg.eigh(xp.cov(z, rowvar=False)).eigenvalues[::-1]
        return [states, p.trace(), xp.round(xp.cumsum(values) / values.sum(), 3)]

    agree(case, X, 1e-12)


def test_the_shorter_operand_of_a_convolution_may_come_first():
    for function in ("convolve", "correlate"):
        for short in (X[0, :3], X[0, :4]):
            for mode in ("full", "same", "valid"):
                found, expected = (getattr(xp, function)(short, X[:, 1], mode) for xp in (ox, np))
                np.testing.assert_allclose(found, expected, 1e-13)


def test_counts_have_a_length_that_depends_on_data():
    count = ox.jit(lambda x, w: (ox.bincount(x), np.bincount(x, w, minlength=4), *ox.where(x)))
    found = count(np.array([2, 0, 2], np.uint8), np.array([0.5, 1, 2]))
    assert [each.tolist() for each in found] == [[1, 0, 2], [1, 0, 2.5, 0], [0, 2]]
    assert ox.bincount(ox.zeros(0, ox.int64), minlength=2).tolist() == [0, 0]
    with pytest.raises(ValueError, match="negative"):
        ox.bincount([1, -1])


def test_a_median_survives_extremes():
    rows = [[1e308, 1.5e308], [-np.inf, 1], [np.inf, np.inf], [-1e308, 1e308], [-np.inf, np.inf]]
    np.testing.assert_array_equal(ox.median(np.array(rows), 1), [1.25e308, -np.inf, np.inf, 0, np.nan])
    assert np.isnan(ox.median(ox.zeros((2, 0)), 1).numpy()).all()


def test_interpolation_reaches_an_infinite_point():
    x = np.array([-5, 0, 0.5, 1.5, 2.5, 3])
    for xp, fp in [([0, 1, 2, 3], [-np.inf, 0, 1, np.inf]), ([-np.inf, 1, 2, np.inf], [7, 0, 1, 9])]:
        assert ox.interp(x, xp, fp).tolist() == np.interp(x, xp, fp).tolist()


def test_a_histogram_spans_the_finite_elements():
    counts, edges = ox.histogram(np.array([1, np.inf, 3, 3, np.nan, -np.inf]), 2)
    assert (counts.tolist(), edges.tolist()) == ([1, 2], [1, 2, 3])
    assert [each.tolist() for each in ox.histogram(np.zeros(0), 2)] == [[0, 0], [0, 0.5, 1]]


def test_large_integers_keep_their_digits():
    times = 1_700_000_000 + np.array([0, 2, 4])
    assert (float(ox.cov(times)), float(ox.nanvar(times, ddof=1))) == (4, 4)
    assert ox.round(np.array([2**62 + 1, -25, 35, -26]), -1).tolist() == [2**62 - 4, -20, 40, -30]
    assert ox.isin(np.array([44, 45], np.uint8), 300).tolist() == [False, False]


def test_rounding_to_more_digits_than_there_are_changes_nothing():
    x = np.array([3e38, -1.5, 0, np.inf], np.float32)
    assert ox.round(x, 400).tolist() == ox.round(x, 2).tolist() == x.tolist()
    assert ox.round(x, -400).tolist() == [0, 0, 0, np.inf]
    assert float(round(ox.tensor(2.567), 1)) == np.float32(2.6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ox.quantile(x, 1.5), "between 0 and 1"),
        (lambda x: ox.quantile(x, 0.5, method="weibull"), "method is one of"),
        (lambda x: ox.median(x * 1j), "no order"),
        (lambda x: ox.average(x, 0, x[0]), "shape of the weights"),
        (lambda x: ox.cov(x[None]), "a vector or a matrix"),
        (lambda x: ox.histogram(x, 3, (1, 0)), "finite and ascend"),
        (lambda x: ox.histogram(x, 3, (0, np.inf)), "finite and ascend"),
        (lambda x: ox.histogram(x, [0, 2, 1]), "edges must ascend"),
        (lambda x: ox.diag(x[None]), "must be a vector"),
        (lambda x: ox.block([[x], x]), "equally many"),
        (lambda x: ox.convolve(x[0], x[0, :0]), "empty"),
        (lambda x: ox.var(x, ddof=1, correction=1), "one of them"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ox.OxfuseError, match=message):
        call(ox.tensor(X))


def test_gradients_reach_the_elements_that_count():
    assert ox.grad(ox.median)(np.array([5.0, 1, 3, 9])).tolist() == [0.5, 0, 0.5, 0]
    assert ox.grad(ox.nanmean)(np.array([1, np.nan, 3])).tolist() == [0.5, 0, 0.5]
    assert ox.grad(lambda x: ox.interp(x, [0, 1, 2], [0, 3, 4]).sum())(np.array([0.5, 1.5, 9])).tolist() == [
        3,
        1,
        0,
    ]


@cache
def graph_of_everything(dtype):
    def everything(x, holes):
        cases = [
            *((case, x) for case in (ROUNDING | EXACT).values()),
            *((case, holes) for case in WITH_NAN.values()),
        ]
        return ox.concat([ox.astype(y, "float64").ravel() for case, data in cases for y in case(ox, data)])

    return ox.trace(everything, ox.Spec(X.shape, dtype), ox.Spec(HOLES.shape, dtype))


@pytest.mark.parametrize(
    ("dtype", "digest"), [("float32", "ecb2cac3674e8187"), ("float64", "762921057265ce5a")]
)
def test_the_bits_never_change(target, dtype, digest):
    (found,) = target.compile(graph_of_everything(dtype)).run([X.astype(dtype), HOLES.astype(dtype)])
    assert ox.digest(found)[:16] == digest


def test_the_bits_of_fits_and_totals_never_change(target):
    def everything(x):
        totals = *ox.histogram(x, 5, density=True, weights=x * x), ox.bincount(x[0] > 0, x[1])
        return ox.concat(
            [ox.polyfit(x[:, 0], x[:, 1], 3, w=abs(x[:, 2])), *totals, ox.logspace(x[0, 0], 2, 7)]
        )

    assert (
        ox.digest(ox.jit(everything, backend=target.backend, **target.options)(X))[:16] == "8862bfe78be3c856"
    )
