"""Gradients beside finite differences, and linear algebra under the other transforms."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import linalg

STEP = 1e-6
SQUARE, TALL, WIDE = (2, 3, 3), (2, 5, 3), (2, 2, 4)


def projector(columns):
    return columns @ columns.conj().mT


def full_svd(a):
    u, s, vh = linalg.svd(a)
    return u[..., :3], s, vh, projector(u[..., 3:])


def complete_qr(a):
    q, r = linalg.qr(a, "complete")
    return q[..., :3], r, projector(q[..., 3:])


CASES = {
    "solve": (linalg.solve, SQUARE, (3, 2)),
    "solve for many": (linalg.solve, (3, 3), (2, 3, 2)),
    "triangular": (lambda a, b: linalg.solve_triangular(a, b, "C"), SQUARE, (3,)),
    "unit triangular": (lambda a, b: linalg.solve_triangular(a, b, unit_diagonal=True), SQUARE, (3,)),
    "inv": (linalg.inv, SQUARE),
    "det": (linalg.det, SQUARE),
    "slogdet": (linalg.slogdet, SQUARE),
    "cholesky": (lambda a: linalg.cholesky(a + 9 * ox.eye(3)), SQUARE),
    "lu": (lambda a, b: linalg.lu(a) + linalg.lu(b), TALL, WIDE),
    "qr": (lambda a, b: (*linalg.qr(a), *linalg.qr(b), linalg.qr(b, "r")), TALL, WIDE),
    "complete qr": (complete_qr, TALL),
    "eigh": (lambda a: (*linalg.eigh(a), linalg.eigvalsh(a, "U")), SQUARE),
    "eig": (linalg.eig, SQUARE),
    "eigvals": (linalg.eigvals, SQUARE),
    "svd": (lambda a: (*linalg.svd(a, full_matrices=False), linalg.svdvals(a)), WIDE),
    "full svd": (full_svd, TALL),
    "pinv": (lambda a, b: (linalg.pinv(a), linalg.pinv(b)), TALL, WIDE),
    "lstsq": (linalg.lstsq, TALL, (5, 2)),
    "lstsq of low rank": (lambda u, v, b: linalg.lstsq(u @ v, b, 1e-9)[0], (4, 2), (2, 3), (4,)),
    "vector norms": (lambda a: tuple(linalg.norm(a, p, -1) for p in (1, 2, 3, -np.inf)), WIDE),
    "matrix norms": (lambda a: tuple(linalg.matrix_norm(a, ord=p) for p in ("fro", "nuc", 2, 1)), TALL),
}


def weighed(function):
    def loss(*arrays):
        results = function(*arrays)
        total = 0.0
        for i, y in enumerate(results if isinstance(results, tuple) else [results]):
            angles = np.arange(i, i + y.size).reshape(y.shape) ** 2.0
            total += ox.sum(ox.real(y) * np.cos(angles) + ox.imag(y) * np.sin(angles))
        return total

    return loss


@pytest.mark.sweep
@pytest.mark.parametrize("parts", [1, 2], ids=["real", "complex"])
@pytest.mark.parametrize("name", CASES)
def test_a_gradient_and_a_tangent_match_finite_differences(rng, name, parts):
    function, *shapes = CASES[name]
    point, direction = (tuple(rng.normal(size=(parts, *shape)) for shape in shapes) for _ in range(2))

    def loss(*planes):
        return weighed(function)(*(x[0] if parts == 1 else x[0] + 1j * x[1] for x in planes))

    @ox.jit
    def slopes(point, direction):
        gradients = ox.grad(loss, range(len(shapes)))(*point)
        ends = [ox.stack([x + STEP * d, x - STEP * d]) for x, d in zip(point, direction)]
        reverse = sum(ox.sum(g * d) for g, d in zip(gradients, direction))
        return reverse, ox.jvp(loss, point, direction)[1], ox.diff(ox.vmap(loss)(*ends))[0] / (-2 * STEP)

    reverse, forward, differences = slopes(point, direction)
    assert reverse == pytest.approx(differences, 1e-6) and forward == pytest.approx(reverse, 1e-10)


@pytest.mark.parametrize("name", ["inv", "det", "slogdet", "cholesky", "eigh", "svd", "pinv"])
def test_second_derivatives_match_finite_differences(rng, name):
    function, *shapes = CASES[name]
    point, direction = (tuple(rng.normal(size=shape) for shape in shapes) for _ in range(2))
    gradient = ox.jit(ox.grad(weighed(function)))
    after, before = (gradient(*(x + h * d for x, d in zip(point, direction))) for h in (STEP, -STEP))
    np.testing.assert_allclose(
        ox.jvp(gradient, point, direction)[1], (after - before) / (2 * STEP), 1e-5, 1e-7
    )


def test_gradients_hold_where_the_factors_have_none():
    singular, identity = np.array([[1.0, 2], [2, 4]]), np.eye(2)
    np.testing.assert_allclose(ox.grad(linalg.det)(singular), [[4, -2], [-2, 1]])
    np.testing.assert_allclose(ox.grad(lambda a: linalg.pinv(a)[0, 1])(identity), [[0, -1], [0, 0]])
    np.testing.assert_allclose(ox.grad(lambda a: linalg.eigh(a).eigenvalues.sum())(identity), identity)
    assert ox.grad(linalg.norm)(np.zeros(2)).tolist() == [0, 0]


def test_a_kalman_filter_under_scan_has_a_gradient(rng):
    def surprise(noise, seen):
        def step(state, y):
            mean, covariance = state[0], state[1] + noise @ noise.T
            total = covariance + ox.eye(2)
            gain, error = linalg.solve(total, covariance).T, y - mean
            cost = error @ linalg.solve(total, error) + linalg.slogdet(total).logabsdet
            return (mean + gain @ error, covariance - gain @ covariance), cost

        return ox.scan(step, (np.zeros(2), np.eye(2)), seen)[1].sum()

    noise, direction, seen = rng.normal(size=(2, 2)), rng.normal(size=(2, 2)), rng.normal(size=(20, 2))
    both = ox.jit(ox.value_and_grad(surprise))
    after, before = (both(noise + h * direction, seen)[0] for h in (STEP, -STEP))
    assert np.sum(both(noise, seen)[1] * direction) == pytest.approx((after - before) / (2 * STEP), 1e-6)


@pytest.mark.parametrize("name", ["solve", "det", "eig", "lstsq"])
def test_a_mapped_row_has_the_bits_of_the_call(rng, name):
    function, *shapes = CASES[name]
    both, rows = ox.value_and_grad(weighed(function)), [rng.normal(size=(2, *shape)) for shape in shapes]
    mapped = ox.vmap(both, (0, None)[: len(rows)])(rows[0], *(x[1] for x in rows[1:]))
    assert [ox.digest(y[1]) for y in mapped] == list(map(ox.digest, both(*(x[1] for x in rows))))
