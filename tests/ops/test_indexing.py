import itertools

import numpy as np
import pytest

import oxfuse as ox

X = np.arange(120, dtype=np.int32).reshape(2, 3, 4, 5)


def random_key(rng):
    def end():
        return None if rng.random() < 0.3 else int(rng.integers(-7, 8))

    makers = [
        lambda: int(rng.integers(-2, 2)),
        lambda: slice(end(), end(), [None, 1, 2, 3, -1, -2][rng.integers(6)]),
        lambda: rng.integers(-2, 2, [(), (3,), (2, 1), (1,)][rng.integers(4)]),
        lambda: rng.integers(-2, 2, 3).tolist(),
    ]
    key = [makers[rng.integers(4)]() for _ in range(rng.integers(5))]
    for extra in [None, None, ...]:
        if rng.random() < 0.35:
            key.insert(rng.integers(len(key) + 1), extra)
    return tuple(key)


@pytest.mark.parametrize("symbolic", [False, True])
def test_random_keys_pick_what_numpy_picks(like_numpy, rng, symbolic):
    keys = [random_key(rng) for _ in range(40 if symbolic else 200)]
    like_numpy(lambda xp, x: [x[key] for key in keys], X, symbolic=symbolic)


def test_slices_of_a_symbolic_axis_hold_at_every_size(target):
    ends = [None, -3, -1, 0, 2]
    keys = [slice(*key) for key in itertools.product(ends, ends, [1, 2, -1, -3])]

    def cut(x):
        half = x.shape[0] // 2
        return [x[:half], x[half:], x[-half:], *(x[key] for key in keys)]

    model = target.compile(ox.trace(cut, ox.Spec(["n"], "int64")))
    for size in range(6):
        x = np.arange(size)
        assert [part.tolist() for part in model.run([x])] == [part.tolist() for part in cut(x)]


def test_indices_may_be_inputs_of_any_integer_type(like_numpy):
    rows, columns = np.array([[1], [-2]], np.int8), np.array([3, 0, 2], np.uint64)
    like_numpy(
        lambda xp, x, i, j: [x[i, :, j], x[:, i, j], x[..., j], x[i[0, 0]], x[[]], x[x.shape[0] - 1]],
        X,
        rows,
        columns,
    )


def test_each_index_is_checked_against_its_own_axis(target):
    model = target.compile(ox.trace(lambda x, j: x[[0], j], ox.Spec([2, 3]), ox.Spec([1], "int64")))
    with pytest.raises(ox.errors.IndexOutOfRange, match="index 3 is out of range for an axis of size 3"):
        model.run([np.ones((2, 3), np.float32), [3]])


def test_a_value_unpacks_along_its_first_axis(like_numpy):
    like_numpy(lambda xp, x: [*x, *reversed(x), x[len(x) - 1]], X)


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        (2, IndexError, "index 2 is out of range"),
        ((0, -4), IndexError, "index -4 is out of range"),
        ((0, 0, 0), IndexError, "3 indices are too many"),
        ((..., ...), ValueError, "one ellipsis"),
        (1.0, TypeError, "must be integers"),
        ("a", TypeError, "must be integers"),
        ([True, False, True], ValueError, "the mask must be"),
        (slice(0, 1, 0), ValueError, "step"),
        (slice(0.5), ox.errors.InvalidShape, "whole number"),
        (([0, 1], [0, 1, 2]), ValueError, "cannot broadcast"),
    ],
)
def test_a_bad_key_is_refused(key, error, message):
    with pytest.raises(error, match=message) as caught:
        ox.trace(lambda x: x[key], ox.Spec([2, 3]))
    assert isinstance(caught.value, ox.OxfuseError)
