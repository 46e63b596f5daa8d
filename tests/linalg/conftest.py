"""Matrices of every troublesome kind."""

import numpy as np
import pytest


@pytest.fixture(params=["float64", "complex128"])
def dtype(request):
    return np.dtype(request.param)


@pytest.fixture
def normal(rng, dtype):
    def draw(*shape):
        x = rng.normal(size=shape)
        return x + 1j * rng.normal(size=shape) if dtype.kind == "c" else x

    return draw


@pytest.fixture
def hard(rng, normal, dtype):
    """A batch of finite matrices, each of which defeats some careless algorithm."""

    def draw(m, n):
        k, (i, j) = min(m, n), np.indices((m, n))
        u, v = (np.linalg.qr(normal(size, k))[0] for size in (m, n))
        graded = 10.0 ** (-60 * (i / m + j / n))
        matrices = [
            normal(m, n),
            u * np.logspace(0, -15, k) @ v.conj().T,
            u * (1 + 1e-15 * rng.integers(5, size=k)) @ v.conj().T,
            normal(m, k // 2) @ normal(k // 2, n),
            normal(m, n) * graded,
            normal(m, n) * graded[::-1, ::-1],
            normal(m, n) * 1e300,
            normal(m, n) * 1e-290,
            normal(m, n) * (abs(i - j) <= 1) * (rng.random((m, n)) < 0.7),
            np.ones((m, n)),
            np.zeros((m, n)),
            1 / (i + j + 1),
            (i - j) % k == 1,
            i - j == 1,
            (j - i == 1) * 1.0 - (i - j == 1),
            (abs(i - j) == 1) + (i == j) * abs(i - k // 2),
            (i == j ^ 1) + 1e-9 * (j - i) * (abs(i - j) == 1) * (np.minimum(i, j) % 2),
        ]
        return np.array(matrices, dtype)

    return draw
