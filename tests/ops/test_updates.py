"""`x.at[key]`, against NumPy's assignments."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.errors import IndexOutOfRange, InvalidAttribute, ShapeRule

X = np.random.default_rng(0).integers(1, 9, (4, 5, 3)).astype(np.float32)
ROWS, GRID = np.array([2, 0, 2, -1]), np.array([[0], [-1]])
at = np.s_
KEYS = [
    *(at[()], at[...], at[:], 1, -1, at[1, 2, 0], at[..., 1], at[None, 1, None], at[9:], at[:, 3:1]),
    *(at[1:, ::2], at[::-1, 4:0:-2], at[1:, :-1], at[:1, 2:3], at[2, 1:4], at[..., :2], at[:, :, None]),
    *(
        ROWS,
        [0, 0],
        at[:, ROWS],
        at[ROWS, ROWS],
        at[GRID, ROWS],
        at[ROWS, :, GRID],
        at[1, :, GRID],
        at[:, ROWS, 1],
    ),
    *(at[:, GRID, None, GRID], at[:, 1, ..., GRID], at[None, ROWS, 1:], np.zeros(0, np.int64)),
    *(X > 4, X[..., 0] > 4, at[:, X[0] > 4], at[ROWS > 0, 1:, 0]),
]
UFUNCS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def updated(method, x, key, values):
    x = x.copy()
    if method == "set":
        x[key] = values
    else:
        UFUNCS[method].at(x, key, values)
    return x


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_updates_equal_numpys(key):
    values = np.arange(X[key].size, dtype=np.float32).reshape(X[key].shape) % 7
    cases = [(method, given) for method in ("set", *UFUNCS) for given in (values, 3)]

    def function(x):
        read = [x.at[key].get(), x.at[key].get(mode="clip")]
        return [getattr(x.at[key], method)(given) for method, given in cases] + read

    expected = [updated(method, X, key, given) for method, given in cases] + [X[key]] * 2
    symbolic = ox.jit(function, ox.Spec(["a", "b", "c"]), backend="reference")
    for found in (ox.jit(function)(X), symbolic(X), function(ox.tensor(X))[:2]):
        for y, want in zip(found, expected):
            np.testing.assert_array_equal(y, want, strict=True)


def test_the_other_methods():
    x = ox.tensor([8.0, 3.0, 2.0])
    assert x.at[[0, 0]].divide(2).tolist() == [2, 3, 2]
    assert x.at[1:].power(2).tolist() == [8, 9, 4]
    assert x.at[::2].apply(ox.negative).tolist() == [-8, 3, -2]
    assert x.at[:2].set([[1, 2]], unique_indices=True).tolist() == [1, 2, 2]
    assert ox.zeros(2, "uint8").at[0].subtract(1).tolist() == [255, 0]
    assert ox.zeros(2, "bool").at[0].add(True).tolist() == [True, False]
    assert ox.zeros(2, "complex64").at[[0, 0]].add(1j).tolist() == [2j, 0]


def test_a_mode_says_what_an_index_out_of_range_does():
    x, key = ox.arange(6).reshape(2, 3), (np.array([0, 2, -1, 1]), np.array([1, 0, -1, -4]))
    assert x.at[key].set([6, 7, 8, 9], mode="drop").tolist() == [[0, 6, 2], [3, 4, 8]]
    assert x.at[key].add([6, 7, 8, 9], mode="clip").tolist() == [[0, 7, 2], [19, 4, 13]]
    assert x.at[key].get(mode="fill", fill_value=-1).tolist() == [1, -1, 5, -1]
    assert np.isnan(ox.ones((2, 2)).at[2].get(mode="fill")).all()
    assert x.at[:, 3].set(9, mode="drop").tolist() == x.tolist()
    with pytest.raises(IndexOutOfRange):
        x.at[key].set(0).numpy()
    with pytest.raises(IndexOutOfRange):
        x.at[0, 3].set(0)
    with pytest.raises(InvalidAttribute, match="mode"):
        x.at[0].set(0, mode="wrap")
    with pytest.raises(ShapeRule, match="broadcast"):
        x.at[0].set([1, 2])


def test_a_new_index_compiles_nothing():
    x = ox.tensor(X)
    assert len({ox.prepare(x.at[i, 2].set(i)).model for i in range(-2, 3)}) == 1
