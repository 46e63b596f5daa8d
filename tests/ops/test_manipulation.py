import numpy as np
import pytest

import oxfuse as ox

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
either_sizes = pytest.mark.parametrize("symbolic", [False, True])


@either_sizes
def test_axes_move_as_in_numpy(like_numpy, symbolic):
    def move(xp, x):
        return [
            *(x.T, x.mT, x.transpose(1, 0, 2), x.transpose((2, 0, 1)), x.swapaxes(0, -1)),
            *(x.reshape(-1, 4), x.reshape((6, 2, 2)), x.reshape(x.shape[0], -1), x.flatten(), x.ravel()),
            *(xp.moveaxis(x, (0, 1), (-1, 0)), xp.permute_dims(x, (1, 2, 0)), xp.matrix_transpose(x)),
            *(xp.expand_dims(x, (0, -1)), xp.squeeze(x[None], 0), xp.broadcast_to(x, (2, *x.shape))),
            *(xp.flip(x), xp.flip(x, 1), x.diagonal(), x.diagonal(1, 1, 2), xp.diagonal(x, -1, 2, 0)),
        ]

    like_numpy(move, X, symbolic=symbolic)


@either_sizes
def test_arrays_join_split_and_repeat_as_in_numpy(like_numpy, symbolic):
    def arrange(xp, x):
        return [
            *(xp.concat([x, x[:1]]), xp.concat([x, x], axis=-1), xp.concat([x, x[0]], axis=None)),
            *(xp.stack([x, -x], axis=2), *xp.split(x, 2, -1), *xp.split(x, [1, 1, 9], 1)),
            *(xp.tile(x, 2), xp.tile(x, (2, 1, 3, 1)), xp.repeat(x, 2), x.repeat(3, 1), x.repeat(0, 2)),
            *(xp.repeat(x, [2, 0, 1], axis=1), xp.repeat(x, x.shape[0], axis=0), xp.take(x, [5, -1])),
            *(xp.roll(x, 5), xp.roll(x, -1, 1), xp.roll(x, (1, 6), (0, 2)), xp.roll(x, 1, (1, 2))),
            *(xp.tril(x), xp.triu(x, 1), xp.tril(x > 4, -1), *xp.broadcast_arrays(x, x[0, 0])),
            *xp.meshgrid(x[0, 0], x[0, :, 0], x[:, 0, 0]),
            *xp.meshgrid(x[0, 0], x[0, :, 0], indexing="ij"),
        ]

    like_numpy(arrange, X, symbolic=symbolic)


def test_empty_arrays_keep_their_shapes(like_numpy):
    like_numpy(
        lambda xp, x: [xp.roll(x, 1, 0), xp.tile(x, 2), x.flatten(), xp.pad(x, 1), *xp.unstack(x, axis=1)],
        np.zeros((0, 3), np.int8),
    )


@either_sizes
@pytest.mark.parametrize("mode", ["constant", "edge", "wrap", "reflect", "symmetric"])
def test_padding_matches_numpy(like_numpy, mode, symbolic):
    widths = [0, 2, (0, 1), [(1, 2)], ((3, 0), (0, 0), (9, 5)), np.array([[1], [2], [0]])]
    like_numpy(lambda xp, x: [xp.pad(x, width, mode) for width in widths], X[:1], symbolic=symbolic)


def test_each_side_may_have_its_own_padding_value(like_numpy):
    like_numpy(lambda xp, x: [xp.pad(x, 1, constant_values=v) for v in (7, (1, 2), ((1, 2), (3, 4)))], X[0])


@either_sizes
def test_arrays_are_made_as_in_numpy(like_numpy, symbolic):
    def make(xp, x):
        n, real = x.shape[-1], {"dtype": "float64"}
        return [
            *(xp.zeros((n, 2), "int8"), xp.ones(n, **real), xp.full((2, n), 3), xp.full_like(x, 0.1)),
            *(xp.zeros_like(x), xp.ones_like(x, dtype=bool), xp.eye(n, **real), xp.eye(n, 3, k=-1, **real)),
            *(xp.arange(n), xp.arange(9, n, -2), xp.arange(1, 2, 0.25, **real)),
            *(xp.linspace(0.1, 0.7, count, **real) for count in (0, 1, 7, n)),
            *(xp.linspace(0, 1, n, endpoint=False, **real), xp.linspace(-5, 5, 4, dtype="int32")),
        ]

    like_numpy(make, X, symbolic=symbolic)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ox.pad(x, -1), "cannot be negative"),
        (lambda x: ox.pad(x, (1, 2, 3)), "a pair for each of 2 axes"),
        (lambda x: ox.pad(x, 1, "median"), "mode is one of"),
        (lambda x: ox.pad(x[:0], 1, "edge"), "empty axis"),
        (lambda x: ox.split(x, 2, 1), "cannot split a size of 3"),
        (lambda x: ox.split(x, 0), "0 pieces"),
        (lambda x: ox.repeat(x, -1), "negative"),
        (lambda x: ox.repeat(x, [1, 2], 1), "2 repeats do not fit 3"),
        (lambda x: ox.roll(x, (1, 2, 3), (0, 1)), "3 shifts"),
        (lambda x: ox.tril(x[0]), "two axes"),
        (lambda x: ox.concat([]), "nothing to join"),
        (lambda x: ox.meshgrid(x, indexing="yx"), "indexing"),
        (lambda x: ox.diff(x, -1), "order"),
        (lambda x: ox.tensordot(x, x, ([0, 1], [1, 0])), "contracted sizes"),
        (lambda x: ox.tensordot(x, x, ([0, 1], [1])), "one length"),
        (lambda x: ox.vecdot(x, x.T), "inner dimensions"),
    ],
)
def test_a_bad_argument_is_refused(function, message):
    with pytest.raises(ox.OxfuseError, match=message):
        ox.trace(function, ox.Spec([2, 3]))
