import mpmath
import numpy as np
import pytest
import scipy.special

import oxfuse as ox

TAIL = np.concatenate([np.arange(-260, 260) / 9.9, [1e-20, -1e-9, 6.28, 6.29]])
SHARES = np.concatenate([np.arange(1, 100) / 100.3, [1e-300, 0.5 + 1e-12, 1 - 1e-15]])
TRUTHS = {
    "erfc": (mpmath.erfc, TAIL),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), np.append(TAIL, [1e3, 9e8, 2e9])),
    "ndtr": (mpmath.ncdf, TAIL / 20),
    "log_ndtr": (lambda x: mpmath.log(mpmath.ncdf(x)), np.append(TAIL / 20, [-30, -1e5])),
    "logit": (lambda x: mpmath.log(x / (1 - x)), SHARES),
    "entr": (lambda x: -x * mpmath.log(x), SHARES),
}
EDGES = np.array([-np.inf, -1e300, -40, -2, -1, -0.0, 0, 0.5, 1, 2, 40, 1e300, np.inf, np.nan])


@pytest.mark.parametrize("name", TRUTHS)
def test_float64_results_are_within_a_few_roundings(name):
    truth, x = TRUTHS[name]
    with mpmath.workdps(50):
        expected = [float(truth(mpmath.mpf(each))) for each in x]
    np.testing.assert_allclose(getattr(ox.special, name)(x), expected, 1e-15)


@pytest.mark.parametrize("name", sorted(set(ox.special.__all__) - {"sinc"}))
def test_the_edges_are_scipys(name):
    operands = (EDGES[:, None], EDGES) if name.startswith("x") else (EDGES,)
    expected = getattr(scipy.special, name)(*operands)
    np.testing.assert_allclose(getattr(ox.special, name)(*operands), expected, 1e-13)


def test_the_gradient_of_the_distribution_is_the_density():
    x = np.array([-30, -3, 0, 0.4, 5])
    found = ox.grad(lambda x: ox.special.ndtr(x).sum())(x)
    np.testing.assert_allclose(found, np.exp(-x * x / 2) / np.sqrt(2 * np.pi), 1e-12)


def test_complex_numbers_are_refused():
    with pytest.raises(ox.errors.TypeRule, match="complex64"):
        ox.special.erfc(1j)


@pytest.fixture(scope="module")
def graph_of_everything():
    def everything(x, p):
        found = [getattr(ox.special, name)(p if TRUTHS[name][1] is SHARES else x) for name in TRUTHS]
        return ox.concat([*found, ox.special.xlog1py(p, p)])

    return ox.trace(everything, *(ox.Spec(x.shape, x.dtype) for x in (TAIL, SHARES)))


def test_the_bits_never_change(target, graph_of_everything):
    (found,) = target.compile(graph_of_everything).run([TAIL, SHARES])
    assert ox.digest(found)[:16] == "db934e6c71e0b1d6"
