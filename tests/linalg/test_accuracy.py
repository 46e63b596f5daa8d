"""Backward errors beside LAPACK's, and the stated order, signs and failures."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import linalg

EPS = np.finfo(float).eps
SHAPES = [(1, 1), (4, 4), (37, 37), (40, 9), (5, 11)]


def call(function, *arrays, **options):
    return ox.jit(lambda *operands: function(*operands, **options))(*arrays)


def adjoint(x):
    return x.conj().mT


def largest(x):
    return np.abs(x).max((-2, -1), keepdims=True, initial=0)


def unit(a):
    """What to divide by, to bring each matrix near 1."""
    return np.where(largest(a) > 0, largest(a), 1)


def like_lapack(error, ours, theirs, size):
    """For each matrix, within a few times LAPACK's error, or a few roundings for each row."""
    found, allowed = largest(error(*ours)), 4 * np.maximum(largest(error(*theirs)), size * EPS)
    assert (found <= allowed).all(), (found / allowed).ravel().round(2)


def unitarity(q):
    return adjoint(q) @ q - np.eye(q.shape[-1])


def check_aligned(vectors):
    """Some element that is largest, up to rounding, is real and positive."""
    sizes = np.abs(vectors)
    assert ((vectors == sizes) & (sizes > sizes.max(-2, keepdims=True) * (1 - 1e-14))).any(-2).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr(hard, shape, mode):
    a = hard(*shape)
    ours, theirs = call(linalg.qr, a, mode=mode), np.linalg.qr(a, mode)
    like_lapack(lambda q, r: (q @ r - a) / unit(a), ours, theirs, max(shape))
    like_lapack(lambda q, r: unitarity(q), ours, theirs, max(shape))
    assert (np.triu(ours.R) == ours.R).all()
    np.testing.assert_allclose(ours.Q[0], theirs.Q[0], atol=1e-12)
    assert (call(linalg.qr, a, mode="r") == ours.R[:, : min(shape)]).all()


def test_qr_keeps_columns_of_any_scale(normal):
    a, scales = normal(5, 3), 2.0 ** np.array([-1000, 1021, 0])
    (q, r), scaled = call(linalg.qr, a), call(linalg.qr, a * scales)
    assert (q == scaled.Q).all() and (r * scales == scaled.R).all()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("full", [False, True])
def test_svd(hard, shape, full):
    a, k = hard(*shape), min(shape)
    ours, theirs = call(linalg.svd, a, full_matrices=full), np.linalg.svd(a, full)
    assert [x.shape for x in ours] == [x.shape for x in theirs]
    size = 2 * max(shape)
    like_lapack(lambda u, s, vh: (u[..., :k] * s[:, None] @ vh[:, :k] - a) / unit(a), ours, theirs, size)
    like_lapack(lambda u, s, vh: unitarity(u), ours, theirs, size)
    like_lapack(lambda u, s, vh: unitarity(adjoint(vh)), ours, theirs, size)
    assert (np.diff(ours.S) <= 0).all() and (ours.S >= 0).all()
    assert (call(linalg.svdvals, a) == ours.S).all()
    check_aligned(ours.Vh[:, :k].mT)


@pytest.mark.parametrize("n", [1, 2, 5, 37])
def test_eigh(hard, n):
    a = (a := hard(n, n)) + adjoint(a)
    ours, theirs = call(linalg.eigh, np.where(np.tri(n), a, np.nan)), np.linalg.eigh(a)
    like_lapack(lambda w, v: (a @ v - v * w[:, None]) / unit(a), ours, theirs, n)
    like_lapack(lambda w, v: unitarity(v), ours, theirs, n)
    assert (np.diff(ours.eigenvalues) >= 0).all()
    assert (call(linalg.eigvalsh, np.triu(a), UPLO="U") == ours.eigenvalues).all()
    check_aligned(ours.eigenvectors)


@pytest.mark.parametrize("n", [1, 2, 4, 21])
def test_eig(hard, n):
    a = hard(n, n)
    values, vectors = ours = call(linalg.eig, a)
    like_lapack(lambda w, v: (a @ v - v * w[:, None]) / unit(a), ours, np.linalg.eig(a), 2 * n)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=-2), 1, 8 * EPS)
    np.testing.assert_allclose(values[0], np.sort_complex(np.linalg.eigvals(a[0])), 1e-11)
    assert (values == np.sort_complex(values)).all() and (call(linalg.eigvals, a) == values).all()
    check_aligned(vectors)
    if a.dtype.kind == "f":
        assert (np.sort_complex(values.conj()) == values).all()
        assert (vectors.mT[values.imag == 0].imag == 0).all()


def test_eig_balances_and_finds_hidden_triangles(rng, normal):
    a, scales, order = normal(6, 6), 10.0 ** rng.uniform(-100, 100, 6), rng.permutation(6)
    triangle = (np.tril(a, -1) + 3 * np.eye(6))[order][:, order]
    plain, scaled, defective = call(linalg.eigvals, np.stack([a, a * scales / scales[:, None], triangle]))
    np.testing.assert_allclose(scaled, plain, 1e-12)
    assert (defective == 3).all()


def check_eigenvalues(matrices, wanted):
    """Each is accurate beside itself. The vectors are about as good as LAPACK's."""
    a = np.stack(matrices)
    ours = call(linalg.eig, a)
    np.testing.assert_allclose(ours.eigenvalues, np.broadcast_to(np.sort(wanted), a.shape[:2]), 1e-11)
    like_lapack(lambda w, v: (a @ v - v * w[:, None]) / unit(a), ours, np.linalg.eig(a), 2 * len(wanted))


@pytest.mark.parametrize(("least", "most"), [(-12, 0), (-14, -4), (-9, 3), (0, 12)])
def test_eig_finds_the_small_roots_of_a_polynomial(rng, least, most):
    roots = np.logspace(least, most, 12) * rng.choice([-1, 1], 12)
    companion = np.vstack([-np.poly(roots)[1:], np.eye(11, 12)])
    check_eigenvalues([companion, companion.T], roots)


def test_eig_finds_the_small_eigenvalues_of_a_graded_matrix(rng):
    factor, scales = np.eye(12) + np.triu(rng.normal(size=(12, 12))) / 8, 100.0 ** -np.arange(12)
    square, wanted = factor.T @ factor, np.linalg.svdvals(factor * np.sqrt(scales)) ** 2
    check_eigenvalues([square * scales, square * scales[:, None]], wanted)


@pytest.mark.parametrize("shape", SHAPES)
def test_lu(hard, shape):
    scipy, a = pytest.importorskip("scipy.linalg"), hard(*shape)
    p, lower, upper = ours = call(linalg.lu, a)
    like_lapack(lambda p, lower, upper: (p @ lower @ upper - a) / unit(a), ours, scipy.lu(a), max(shape))
    assert (p[0] == scipy.lu(a[0])[0]).all() and (np.abs(lower) <= 1.5).all()
    assert (upper == np.triu(upper)).all() and (lower == np.tril(lower)).all()
    assert (call(linalg.lu, a, permute_l=True)[0] == p @ lower).all()
    assert (call(linalg.lu, a, p_indices=True)[0] == p.argmax(-1)).all()


@pytest.mark.parametrize("n", [1, 4, 8, 9, 70])
def test_solve_and_cholesky(hard, normal, n):
    a = hard(n, n)[[0, 1, 2, 4, 5, 6, 7]]
    b = a @ normal(n, 3)
    like_lapack(
        lambda x: (a / unit(a) @ x - b / unit(a)) / unit(x),
        [call(linalg.solve, a, b)],
        [np.linalg.solve(a, b)],
        n,
    )
    square = (a[0] @ adjoint(a[0]) + np.eye(n)) * np.array([1, 1e300, 1e-300])[:, None, None]
    lower = call(linalg.cholesky, np.where(np.tri(n), square, np.nan))
    like_lapack(lambda x: (x @ adjoint(x) - square) / unit(square), [lower], [np.linalg.cholesky(square)], n)
    np.testing.assert_allclose(call(linalg.cholesky, np.triu(square), upper=True), adjoint(lower), 1e-9)


@pytest.mark.parametrize(
    ("trans", "lower", "unit_diagonal"), [(0, False, False), ("T", True, True), (2, True, False)]
)
def test_solve_triangular(normal, trans, lower, unit_diagonal):
    scipy, a, b = pytest.importorskip("scipy.linalg"), normal(30, 30) / 6 + np.eye(30), normal(30)
    options = {"trans": trans, "lower": lower, "unit_diagonal": unit_diagonal}
    np.testing.assert_allclose(
        call(linalg.solve_triangular, a, b, **options), scipy.solve_triangular(a, b, **options)
    )


@pytest.mark.parametrize("shape", [(9, 4), (4, 9), (6, 6)])
def test_least_squares_at_any_rank_and_scale(normal, shape):
    (m, n), b = shape, normal(shape[0], 2)
    low = normal(m, 2) @ normal(2, n)
    a = np.stack([normal(m, n), low, low * 1e300, low * 1e-300, low * 0])
    x, residuals, rank, values = call(linalg.lstsq, a, b)
    inverses = call(linalg.pinv, a)
    assert rank.tolist() == call(linalg.matrix_rank, a).tolist() == [min(shape), 2, 2, 2, 0]
    for i, matrix in enumerate(a):
        np.testing.assert_allclose(x[i], np.linalg.lstsq(matrix, b)[0], 1e-10)
        np.testing.assert_allclose(inverses[i], np.linalg.pinv(matrix, rtol=None), 1e-10)
    np.testing.assert_allclose(residuals, np.sum(abs(b - a @ x) ** 2, -2), atol=1e-20)
    assert (values == call(linalg.svdvals, a)).all()


def test_a_determinant_overflows_only_if_its_value_does(normal):
    a = normal(3, 6, 6)
    np.testing.assert_allclose(call(linalg.det, a), np.linalg.det(a), 1e-13)
    np.testing.assert_allclose(call(linalg.slogdet, a * 1e200), np.linalg.slogdet(a * 1e200), 1e-13)
    scaled = a * 2.0 ** np.array([900, 900, 900, -900, -900, -900])
    assert (call(linalg.det, scaled) == call(linalg.det, a)).all()


def test_singular_and_indefinite_matrices_have_stated_results(dtype):
    singular = np.array([[1, 2], [2, 4]], dtype)
    assert not np.isfinite(call(linalg.inv, singular)).all(0).any()
    assert call(linalg.det, singular) == 0 and call(linalg.slogdet, singular) == (0, -np.inf)
    assert call(linalg.cond, singular, p=1) == call(linalg.cond, singular * 0) == np.inf
    assert np.isnan(call(linalg.cholesky, np.stack([singular, -np.eye(2)]))).all()


@pytest.mark.parametrize("name", ["qr", "eigh", "eig", "svd", "pinv", "cholesky"])
def test_a_matrix_that_is_not_finite_gives_nan_and_spares_its_batch(normal, name):
    a = normal(3, 4, 4) + 9 * np.eye(4)
    a[0, 2, 1], a[2, 3, 3] = np.nan, np.inf
    results, alone = (call(getattr(linalg, name), x) for x in (a, a[1]))
    for found, wanted in zip(results, alone) if isinstance(alone, tuple) else [(results, alone)]:
        assert np.isnan(found[[0, 2]]).all() and (found[1] == wanted).all()


def test_float32_is_computed_in_float64_and_rounded_once(normal, dtype):
    a = (normal(5, 5) + 5 * np.eye(5)).astype("complex64" if dtype.kind == "c" else "float32")
    for function in (linalg.inv, linalg.cholesky, linalg.det, linalg.svdvals, linalg.eigvals):
        found, wide = call(function, a), call(function, a.astype(dtype))
        assert 2 * found.itemsize == wide.itemsize and (found == wide.astype(found.dtype)).all()
