"""NumPy's functions on lazy tensors."""

import numpy as np
import pytest

import oxfuse as ox

X = np.array([[1.5, -2, 3], [0, 5, -6.25]], np.float32)
RECORDED = {
    "where": lambda x: np.where(x > 0, x, 0),
    "concatenate": lambda x: np.concatenate([X, x], 1),
    "flattened": lambda x: np.concatenate((x, x), axis=None),
    "stack": lambda x: np.stack(arrays=[x, x], axis=-1),
    "dot": lambda x: np.dot(X.T, x),
    "linalg": lambda x: np.linalg.matmul(x, np.transpose(x)),
    "einsum": lambda x: np.einsum("ij,kj", x, x),
    "sum": lambda x: np.sum(x, 0, np.float64, None, True),
    "var": lambda x: np.var(a=x, axis=0, ddof=1),
    "clip": lambda x: np.clip(x, a_min=None, a_max=2),
    "sort": lambda x: np.sort(x, axis=None, kind="stable"),
    "round": lambda x: np.around(x, decimals=0),
    "reshape": lambda x: np.reshape(np.ravel(x, order="C"), (3, 2)),
    "pad": lambda x: np.pad(x, 1, constant_values=2),
    "tile": lambda x: np.tile(x, reps=np.size(x, 0)),
    "like": lambda x: np.full_like(x, 3, dtype=np.int8, order="C"),
    "split": lambda x: np.split(x, indices_or_sections=3, axis=1)[1],
}


@pytest.fixture
def waiting():
    return ox.tensor(X) * 1


@pytest.mark.parametrize("name", RECORDED)
def test_a_function_that_we_have_records_as_in_a_trace(waiting, name):
    found = RECORDED[name](waiting)
    assert isinstance(found, ox.Tensor)
    assert not (found.is_realized or waiting.is_realized)
    np.testing.assert_array_equal(found.numpy(), RECORDED[name](X), strict=True)
    assert ox.digest(ox.jit(RECORDED[name])(X)) == ox.digest(found.numpy())


def test_a_product_has_our_bits(rng):
    a = rng.standard_normal((8, 3000), np.float32)
    assert ox.digest(np.dot(ox.tensor(a), a.T).numpy()) == ox.digest(ox.matmul(a, a.T).numpy())


@pytest.mark.parametrize(
    "function",
    [
        np.cbrt,
        np.emath.sqrt,
        np.subtract.reduce,
        lambda x: np.sum(x, where=X > 0),
        lambda x: np.i0(x.astype("int32")),
        lambda x: np.gradient(x[0], edge_order=2),
    ],
)
def test_one_that_we_lack_and_that_rounds_is_refused(waiting, function):
    with pytest.raises(ox.errors.TypeRule, match=r"`numpy\.[\w.]+`.*np\.asarray\(t\)"):
        function(waiting)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.rot90(x),
        lambda x: np.append([], x),
        lambda x: np.append(x, 0.1),
        lambda x: np.isin(x / 10, [0.15, 0.5]),
        lambda x: np.where(x > 0)[1],
        lambda x: np.unique(x, return_counts=True)[1],
        lambda x: np.reshape(x, 6, order="F"),
        lambda x: np.linalg.diagonal(x[None]),
        lambda x: np.max(x, initial=4),
        lambda x: np.fmax(x, 0),
        lambda x: np.bincount(x.argmax(1)),
    ],
)
def test_one_that_rounds_nothing_gives_a_tensor(waiting, function):
    found = function(waiting)
    assert isinstance(found, ox.Tensor)
    np.testing.assert_array_equal(found.numpy(), function(X), strict=True)


def test_asking_for_a_shape_or_a_type_computes_nothing(waiting):
    assert (np.shape(waiting), np.ndim(waiting), np.size(waiting)) == ((2, 3), 2, 6)
    assert (np.result_type(waiting, np.int8), np.iscomplexobj(waiting)) == (np.float32, False)
    assert not waiting.is_realized


@pytest.mark.parametrize(
    "check",
    [
        np.testing.assert_allclose,
        np.testing.assert_array_equal,
        np.testing.assert_almost_equal,
        np.testing.assert_array_almost_equal,
        np.testing.assert_array_almost_equal_nulp,
        np.testing.assert_array_max_ulp,
    ],
)
def test_assertions_tell_equal_from_unequal(waiting, check):
    for ours, theirs in [(waiting, X), (X, waiting), (waiting.sum(), X.sum())]:
        check(ours, theirs)
        with pytest.raises(AssertionError):
            check(ours, theirs + 1)


def test_comparing_and_saving_read_the_tensor(waiting, tmp_path):
    assert np.allclose(waiting, X) is np.array_equal(X, waiting) is True
    np.testing.assert_equal(waiting, X)
    assert np.isclose(waiting, 3).sum() == 1
    np.save(tmp_path / "x.npy", waiting)
    np.savez(tmp_path / "x.npz", x=waiting)
    np.savetxt(tmp_path / "x.txt", waiting)
    with np.load(tmp_path / "x.npz") as archive:
        for found in (np.load(tmp_path / "x.npy"), archive["x"], np.loadtxt(tmp_path / "x.txt")):
            assert found.tolist() == X.tolist()


MASKED = np.ma.masked_less(X, 0)


@pytest.mark.parametrize(
    "use",
    [
        lambda t: ox.tensor(MASKED),
        lambda t: ox.tensor([MASKED[0], X[1]], "float64"),
        lambda t: ox.tensor([1.0, np.ma.masked]),
        lambda t: ox.sum(MASKED),
        lambda t: t + MASKED,
        lambda t: np.maximum(MASKED, t),
        lambda t: np.vstack([t, MASKED]),
        lambda t: t[np.ma.masked_equal([0, 1], 0)],
        lambda t: ox.jit(lambda x: x - MASKED)(X),
        lambda t: ox.GraphBuilder().constant("w", MASKED),
    ],
)
def test_a_mask_is_never_dropped(waiting, use):
    with pytest.raises(ox.errors.TypeRule, match="masked array"):
        use(waiting)


@pytest.mark.parametrize("feed", [MASKED, list(MASKED), [[1, 2, 3], [4, 5, np.ma.masked]]])
def test_a_model_refuses_a_masked_feed(feed):
    model = ox.compile(ox.trace(lambda x: x + 1, ox.Spec([2, 3])))
    with pytest.raises(ox.errors.InputType, match="masked array"):
        model.run([feed])


def test_a_masked_array_that_hides_nothing_is_an_array():
    assert ox.tensor(np.ma.array(X)).tolist() == X.tolist()
