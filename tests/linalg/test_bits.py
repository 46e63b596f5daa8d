"""The kernels have the bits of the definitions, at any size, and those bits never change."""

from functools import cache

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import linalg
from oxfuse.backends.cpu import CpuBackend
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.numerics.reductions import CHUNK


class WithoutKernels(CpuBackend):
    """Runs the definitions, far faster than `reference` does."""

    def supports(self, node):
        return kind_of(node) is not Kind.FACTORIZATION and super().supports(node)


def digests(results):
    return list(map(ox.digest, results))


def check(function, *arrays):
    graph = ox.trace(function, *(ox.Spec(x.shape, x.dtype) for x in arrays))
    wanted = digests(ox.compile(graph, WithoutKernels(), threads=1).run(arrays))
    for isa in CpuBackend.isas:
        assert digests(ox.compile(graph, isa=isa, threads=2).run(arrays)) == wanted, isa


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("lu", (45, 38)),
        ("lu", (11, 50)),
        ("qr", (45, 38)),
        ("qr", (11, 50)),
        ("svd", (38, 35)),
        ("eigh", (35, 35)),
    ],
)
def test_a_kernel_has_the_bits_of_its_definition(hard, name, shape):
    check(getattr(linalg, name), hard(*shape))


def test_so_has_that_of_the_schur_form(hard):
    check(linalg.eig, hard(10, 10))


@pytest.mark.parametrize(("n", "sides"), [(8, 5), (29, 37)])
def test_so_have_those_that_solve(hard, normal, n, sides):
    a = hard(n, n)
    a[0, 2, 3], a[1, 5, 1] = np.nan, np.inf

    def solutions(a, b):
        triangular = linalg.solve_triangular(a, b), linalg.solve_triangular(a, b, "C", unit_diagonal=True)
        return linalg.solve(a, b), linalg.cholesky(a @ a.conj().mT), *triangular

    check(solutions, a, normal(n, sides))


def test_deep_updates_and_long_columns_keep_the_bits(normal):
    def factors(square, tall):
        return linalg.solve(square, square[0]), linalg.cholesky(square + 99 * ox.eye(270)), *linalg.qr(tall)

    check(factors, normal(270, 270), normal(CHUNK + 9, 3))


def test_symbolic_sizes_change_no_bit(normal):
    def factors(a):
        square = a.mT @ a
        return *linalg.svd(a), *linalg.qr(a), *linalg.lu(a), *linalg.eigh(square), linalg.inv(square)

    spec = ox.Spec(["batch", "m", "n"], normal(1).dtype)
    models = [ox.jit(factors, spec), ox.jit(factors, spec, backend=WithoutKernels())]
    for a in (normal(2, 5, 3), normal(1, 2, 2), normal(2, 3, 0)):
        assert digests(models[0](a)) == digests(models[1](a)) == digests(ox.jit(factors)(a))


def test_definitions_run_inside_a_loop_whose_sizes_are_symbols(normal):
    def powers(a):
        def step(x, _):
            q, r = linalg.qr(x)
            return r @ q, linalg.det(x) + linalg.eigvals(x)[..., 0] + linalg.lstsq(x, q).solution[..., 0, 0]

        return ox.scan(step, a, None, 2)

    a = normal(2, 3, 3)
    symbolic = ox.jit(powers, ox.Spec(["batch", "n", "n"], a.dtype), backend=WithoutKernels())
    assert digests(symbolic(a)) == digests(ox.jit(powers)(a))


def gradient(a):
    def total(a):
        square = a[:, :4] + 90 * ox.eye(4)
        of_square = linalg.inv(square), linalg.det(square), linalg.cholesky(square), *linalg.eigh(square)
        results = *of_square, *linalg.lu(a), *linalg.qr(a), *linalg.svd(a), linalg.pinv(a)
        return sum(ox.sum(ox.real(y * y)) / abs(ox.stop_gradient(y)).max() for y in results)

    return ox.grad(total)(a)


FUNCTIONS = {
    "solve": lambda a: (linalg.solve(a[:, :4], a.mT), linalg.solve_triangular(a[:, :4], a.mT)),
    "cholesky": lambda a: linalg.cholesky(a[:, :4] + 90 * ox.eye(4)),
    "lu": linalg.lu,
    "det": lambda a: (linalg.det(a[:, :4]), *linalg.slogdet(a[:, :4])),
    "qr": linalg.qr,
    "eigh": lambda a: linalg.eigh(a[:, :4]),
    "eig": lambda a: linalg.eig(a[:, :4]),
    "svd": linalg.svd,
    "lstsq": lambda a: (linalg.pinv(a), *linalg.lstsq(a[..., 1:], a[..., :1])),
    "gradient": gradient,
    "norms": lambda a: (linalg.vector_norm(a, ord=3), *(linalg.matrix_norm(a, ord=p) for p in ("fro", 1))),
}
# Of real and of complex matrices.
DIGESTS = {
    "solve": ["44535c2743622fdc", "42513f9c6174b269"],
    "cholesky": ["c59d8f06ed6fb539", "588519b9dd87798d"],
    "lu": ["faff087fe3589560", "f5a749e202e37b35"],
    "det": ["a52eb68a8620e044", "17bd6247a22bf990"],
    "qr": ["05f409477f78e7d9", "08da635a064d32a5"],
    "eigh": ["fb510dc600b28d55", "468bb5adab015bc8"],
    "eig": ["9867665e2f444b86", "ecffc61fb1cfa241"],
    "svd": ["44ac7c1e83c98d3b", "afb66286e37ec48c"],
    "lstsq": ["3ae00f9d51e1f637", "dc7ed2834ce20a5b"],
    "gradient": ["37370d1df60c6fd1", "7863778028143654"],
    "norms": ["37f46cfd7cd5bb47", "a3d8dfc6bcf423f0"],
}


@cache
def graph_of(name, shape, dtype):
    return ox.trace(FUNCTIONS[name], ox.Spec(shape, dtype))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_keeps_its_bits(target, name):
    x = (np.arange(40).reshape(2, 5, 4) ** 2 * 7919 % 1009 - 400) / 37
    runs = [target.compile(graph_of(name, a.shape, a.dtype)).run([a]) for a in (x, x + 1j * x[::-1, ::-1])]
    found = ["".join(digests(results)) for results in runs]
    assert [ox.digest(np.frombuffer(each.encode(), np.uint8))[:16] for each in found] == DIGESTS[name]
