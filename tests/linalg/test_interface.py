"""Arguments, shapes and types as NumPy has them, reached through `np.linalg` on lazy tensors."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import linalg
from oxfuse.errors import InvalidAttribute, ShapeRule

la = np.linalg
ORDERS = [1, -1, 2, -2, np.inf, -np.inf]


def condition(a, p):
    found = la.cond(a, p)
    return found.real if isinstance(a, np.ndarray) else found  # NumPy 2.2 gives some of them a complex type.


# Each takes an array [2, 3, 3].
CALLS = {
    "solve": lambda a: [la.solve(a, a[0, 0]), la.solve(a[0], a), la.solve(a[:, None], a), la.inv(a)],
    "factors": lambda a: [*la.qr(a, mode="complete"), la.svd(a, compute_uv=False), la.eigvalsh(a, "U")],
    "determinants": lambda a: [la.det(a), *la.slogdet(a)],
    "ranks": lambda a: [
        la.matrix_rank(a, 1.5),
        la.matrix_rank(a, rtol=np.array([0.1, 0.6])),
        la.matrix_rank(a[0, 0]),
        la.pinv(a, rcond=0.5),
        la.lstsq(a.reshape(6, 3), a[:, 0].reshape(6) ** 2, rcond=-1)[1],
    ],
    "vector norms": lambda a: [
        *(la.vector_norm(a, ord=p, axis=(0, 2)) for p in [*ORDERS, 0, 0.5]),
        la.norm(a),
        la.norm(a, 3, 1, True),
    ],
    "matrix norms": lambda a: [
        *(la.matrix_norm(a, ord=p) for p in [*ORDERS, "fro", "nuc"]),
        la.norm(a, 1, (2, 0), True),
    ],
    "condition": lambda a: [condition(a, p) for p in (None, -2, "fro", np.inf)],
    "powers": lambda a: [la.matrix_power(a, n) for n in (0, 1, 6, -3)],
    "products": lambda a: [
        la.cross(a, a[0].T, axis=-2),
        la.diagonal(a, offset=1),
        la.trace(a, offset=-1),
        la.outer(a[0, 0], a[1, 1]),
        la.multi_dot([a[0, 0], a[1], a[0]]),
        la.tensordot(a, a[0], axes=1),
        la.vecdot(a, a[0], axis=-2),
        la.tensorinv(a[0, :, None], 2),
        la.tensorsolve(a[0, None], a[1, 0], axes=(0,)),
    ],
}


def agree(function, a, tolerance):
    found = function(ox.tensor(a))
    assert not found[-1].is_realized
    ox.realize(*found)
    for i, (ours, theirs) in enumerate(zip(found, map(np.asarray, function(a)), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), i
        np.testing.assert_allclose(ours.numpy(), theirs, tolerance, tolerance, err_msg=str(i))


@pytest.mark.parametrize("name", CALLS)
def test_numpy_records_our_functions(normal, dtype, name):
    a = normal(2, 3, 3) + 2 * np.eye(3)
    agree(CALLS[name], a, 1e-12)
    agree(CALLS[name], a.astype("complex64" if dtype.kind == "c" else "float32"), 1e-4)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 3, 0), (0, 3)])
def test_empty_matrices_and_batches(backend, shape):
    def everything(a):
        found = [*la.svd(a), *la.qr(a, "complete"), la.pinv(a), la.matrix_norm(a)]
        if shape[-1] == shape[-2]:
            found += [la.inv(a), la.det(a), *la.slogdet(a), la.cholesky(a), *la.eigh(a), *la.eig(a)]
        return found

    a = np.zeros(shape)
    for ours, theirs in zip(ox.jit(everything, backend=backend)(a), everything(a), strict=True):
        assert np.array_equal(ours, theirs)


def test_norms_neither_overflow_nor_underflow():
    x = np.array([[3e300, 4e300], [3e-300, 4e-300], [0, 0], [np.inf, 1]])
    np.testing.assert_allclose(linalg.vector_norm(x, axis=1), [5e300, 5e-300, 0, np.inf], 1e-15)
    np.testing.assert_allclose(linalg.vector_norm(x, axis=1, ord=5000), x.max(1), 1e-15)
    assert linalg.norm(np.float32([3, 4]) * 2**100).item() == 5 * 2**100


def test_integers_are_not_rounded_before_they_are_factorized():
    n = 2**24  # In float32, n + 1 is n, and these matrices are singular.
    a, b = np.array([[n + 1, n], [1, 1]]), np.array([1, 0])
    np.testing.assert_allclose(linalg.inv(a), [[1, -n], [-1, n + 1]], 1e-6)
    np.testing.assert_allclose(linalg.solve(a, b), [1, -1], 1e-6)
    np.testing.assert_allclose(linalg.lstsq(a, b, 0).solution, [1, -1], 1e-6)
    assert linalg.solve_triangular(np.array([[1, 1], [0, 1]]), np.array([n + 1, n])).tolist() == [1, n]
    assert linalg.cholesky(np.array([[n, n], [n, n + 1]])).tolist() == [[4096, 0], [4096, 1]]


def test_integers_become_the_default_float_and_narrow_floats_stay():
    a = [[2, 1], [1, 3]]
    assert (
        linalg.inv(a).dtype == linalg.svd(a).S.dtype == "float32" and linalg.eigvals(a).dtype == "complex64"
    )
    assert linalg.matrix_power(a, 2).tolist() == [[5, 5], [5, 10]]
    assert (
        linalg.solve(np.float16(a), np.float16([3, 4])).dtype == linalg.det(np.float16(a)).dtype == "float16"
    )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: linalg.det(a), ShapeRule, "must be square"),
        (lambda a: linalg.svd(a[0]), ShapeRule, "at least two axes"),
        (lambda a: linalg.solve(a[:, :2], a[0]), ShapeRule, "does not fit"),
        (lambda a: linalg.lstsq(a, 1.0), ShapeRule, "does not fit"),
        (lambda a: linalg.outer(a, a), ShapeRule, "must be vectors"),
        (lambda a: linalg.cross(a, a, axis=0), ShapeRule, "three elements"),
        (lambda a: linalg.qr(a, mode="raw"), InvalidAttribute, "mode is one of"),
        (lambda a: linalg.matrix_norm(a, ord=3), InvalidAttribute, "order of a matrix norm"),
        (lambda a: linalg.norm(a[0], "fro"), InvalidAttribute, "order of a vector norm"),
        (lambda a: linalg.pinv(a, 0.1, rtol=0.1), InvalidAttribute, "cannot both"),
        (lambda a: ox.jit(linalg.svd, ox.Spec(["m", 3], "float64"))(a), ShapeRule, "no fewer rows"),
    ],
)
def test_bad_arguments_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(np.ones((2, 3)))


def test_onnx_runtimes_inverse(builder, rng):
    y = builder.node("y", "com.microsoft.Inverse", [builder.input("x", ["batch", 3, 3])])
    x = rng.normal(size=(5, 3, 3)).astype(np.float32)
    np.testing.assert_allclose(ox.compile(builder.finish([y])).run([x])[0], la.inv(x), 1e-6)


def test_a_factorization_counts_against_the_limit_on_work():
    with pytest.raises(ox.errors.WorkLimit):
        ox.trace(linalg.inv, ox.Spec([100, 100]), limits=ox.Limits(max_macs=100**3 - 1))
