"""`x[key] = values`, on lazy tensors and in traces."""

import weakref

import numpy as np
import pytest

import oxfuse as ox

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def filled(xp, x):
    y = x.copy()
    before = y + 0
    y[0] = y[1] * 2
    y[1:, ::-2] += 1
    y[y > 11] = -1
    y[[2, 0], [0, 1]] = xp.asarray([7, 8])
    y[x[0, 0] > 0] = 99
    y[x[0, 0] == 0, 1, 1] = 0.5
    counts = xp.zeros(3, dtype=xp.int8)
    counts[-1] = 2.9
    return x, before, y, counts


def test_assignments_are_numpys():
    lazy, symbolic = filled(ox, ox.tensor(X)), ox.jit(lambda x: filled(ox, x), ox.Spec(["n", 4]))(X)
    for found in (lazy, symbolic):
        for ours, theirs in zip(found, filled(np, X), strict=True):
            np.testing.assert_array_equal(np.asarray(ours), theirs, strict=True)


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x[[0, 1, 2]],
        lambda x: x.reshape(-1).reshape(x.shape),
        ox.positive,
        ox.array,
        lambda x: x.astype(x.dtype),
        lambda x: ox.broadcast_arrays(x)[0],
    ],
)
def test_a_computed_array_changes_alone(derive):
    def both(x):
        x = x * 1
        ox.realize(*[x] * isinstance(x, ox.Tensor))
        y = derive(x)
        y[0], x[1] = -1, -2
        return x[:2, 0], y[:2, 0]

    for found in (both(ox.tensor(X)), ox.jit(both)(X)):
        assert [each.tolist() for each in found] == [[0, -2], [-1, 4]]


def test_an_assignment_reaches_the_arrays_that_were_sliced():
    def function(x, i):
        y = x.copy()
        y[i][1:][::2] = -1
        column = y[:, 0]
        y[2, 0] = 50
        top = column[:2]
        top[1] += 100
        for row in y:
            row[2] = row[1]
        return y, column[:2], top

    for found in (function(ox.tensor(X), 1), ox.jit(function)(X, 1)):
        assert [each.tolist() for each in found] == [each.tolist() for each in function(X, 1)]


def test_a_slice_keeps_its_elements_and_not_its_source():
    x = ox.tensor(X)
    row, source = x[0], weakref.ref(x)
    x[0] = 0
    del x
    row[0] = 9
    assert (row.tolist(), source()) == ([9, 1, 2, 3], None)


def test_what_was_read_before_stays():
    x = ox.tensor(X)
    view, waiting, same = np.asarray(x), x.sum(), x
    x[...] = 0
    assert (view.sum(), waiting.item(), same.sum().item()) == (66, 66, 0)


def test_an_augmented_assignment_makes_a_new_tensor():
    x = first = ox.ones(2)
    x += 1
    assert (first.tolist(), x.tolist()) == ([1, 1], [2, 2])


def test_jit_sees_an_assignment_to_what_it_captured():
    weights = ox.ones(2)
    total = ox.jit(lambda x: (x * weights).sum())
    assert total(X[0, :2]) == 1
    weights[1] = 5
    assert total(X[0, :2]) == 5


def test_gradients_pass_through_an_assignment():
    def function(x):
        y = x * x
        y[0] = 3 * x[1]
        return y.sum()

    assert ox.grad(function)(np.array([1.0, 2.0])).tolist() == [0, 7]


def test_an_assignment_to_a_transpose_reaches_the_array():
    def function(x, xp):
        y = x.copy()
        y.T[0][1] = 5
        xp.permute_dims(y[1:], (-1, 0, 1))[::2] = -1
        return y

    x = np.arange(24.0).reshape(2, 3, 4)
    expected = function(x, np).tolist()
    assert function(ox.tensor(x), ox).tolist() == ox.jit(lambda x: function(x, ox))(x).tolist() == expected


def test_an_assignment_that_would_be_lost_is_refused():
    def chained(x):
        y = x.copy()
        y.reshape(1, -1)[0][1] = 5

    def argument(x):
        x[0] = 5
        return x.sum()

    outside = ox.tensor(X)
    for call, message in [
        (lambda: chained(outside), "dropped"),
        (lambda: ox.jit(chained)(X), "dropped"),
        (lambda: ox.jit(argument)(X), "an argument"),
        (lambda: ox.jit(lambda x: argument(x[1:]))(X), "an argument"),
        (lambda: ox.grad(argument)(X), "an argument"),
        (lambda: ox.vmap(argument)(X), "an argument"),
        (lambda: ox.scan(lambda carry, x: (carry, argument(carry)), X[0], X), "an argument"),
        (lambda: ox.jit(lambda: argument(outside))(), "from outside"),
    ]:
        with pytest.raises(ox.errors.TypeRule, match=message):
            call()


@pytest.mark.parametrize(
    "run",
    [
        lambda count: ox.fori_loop(0, 3, lambda i, _: count(), np.float64(0)),
        lambda count: ox.cond(False, count, count),
        lambda count: ox.vmap(lambda _: count())(np.ones(3)),
    ],
)
def test_a_body_cannot_assign_to_an_array_from_around_it(run):
    def counted(x):
        counts = x.copy()

        def count():
            counts[0] += 1
            return counts[0]

        return run(count)

    with pytest.raises(ox.errors.TypeRule, match="from outside"):
        ox.jit(counted)(np.zeros(2))


def test_a_body_assigns_to_its_own_copy():
    def counted(x):
        def step(i, total):
            counts = x.copy()
            counts[i] += 1
            return total + counts

        return ox.fori_loop(0, 2, step, x)

    assert ox.jit(counted)(np.ones(3)).tolist() == [4, 4, 3]


def test_a_wrong_assignment_changes_nothing():
    x = ox.tensor(X)
    for key, values, error in [(3, 0, IndexError), (0, [1, 2], ValueError), ([True], 0, IndexError)]:
        with pytest.raises(error):
            x[key] = values
    assert x.tolist() == X.tolist()
