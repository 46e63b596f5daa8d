"""`ox.random`: the distributions, and their bits."""

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import random
from oxfuse.errors import ShapeRule, TypeRule

stats = pytest.importorskip("scipy.stats")

KEY = random.key(7)
COUNT = 100_000
LOGITS = np.float32([0.5, -np.inf, 2, -1, 0])

DRAWS = {
    "split": (lambda key, n: random.split(key, n), "a839047f4347346f"),
    "fold_in": (
        lambda key, n: ox.vmap(lambda i: random.fold_in(key, i - 2))(ox.arange(n)),
        "74fbad49ff777da3",
    ),
    "uniform": (lambda key, n: random.uniform(key, (n,)), "84676998433cb9ee"),
    "uniform float64": (lambda key, n: random.uniform(key, (n,), "float64", -3, 0.1), "f9351e250a314a89"),
    "uniform float16": (lambda key, n: random.uniform(key, (n,), "float16", 1, 2), "6c03a03d0b4270bb"),
    "normal": (lambda key, n: random.normal(key, (n,)), "208494565fd95898"),
    "normal float64": (lambda key, n: random.normal(key, (n,), "float64"), "84544454b1d54c64"),
    "randint": (lambda key, n: random.randint(key, (n,), -5, 10**15), "323210d8ef3452eb"),
    "bernoulli": (lambda key, n: random.bernoulli(key, 0.3, (n,)), "d37679b427b39429"),
    "categorical": (lambda key, n: random.categorical(key, LOGITS, shape=(n,)), "9bceed672ec964d8"),
    "permutation": (random.permutation, "0604673e2a42c4a5"),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_bits_are_pinned_and_depend_on_no_size(name):
    draw, digest = DRAWS[name]
    drawn = np.asarray(draw(KEY, 100))
    assert ox.digest(drawn)[:16] == digest
    for backend in ("cpu", "reference"):
        sized = ox.jit(
            lambda key, x: draw(key, x.shape[0]), ox.Spec([], "uint64"), ox.Spec(["n"]), backend=backend
        )
        assert ox.digest(sized(KEY, np.zeros(100, np.float32))) == ox.digest(drawn)
        fewer = drawn[drawn < 37] if name == "permutation" else drawn[:37]
        assert np.array_equal(sized(KEY, np.zeros(37, np.float32)), fewer)


def test_an_element_depends_on_its_flat_index():
    assert ox.digest(random.normal(KEY, (3, 4))) == ox.digest(random.normal(KEY, 12))
    assert random.uniform(KEY) == random.uniform(KEY, (2, 2))[0, 0]
    rows = random.categorical(KEY, np.tile(LOGITS[:, None], 50), axis=0)
    assert ox.digest(rows) == ox.digest(random.categorical(KEY, LOGITS, shape=(50,)))
    keys = random.split(KEY, 3)
    assert ox.digest(ox.vmap(lambda key: random.normal(key, 4))(keys)[2]) == ox.digest(
        random.normal(keys[2], 4)
    )


def test_keys_are_numpys_unless_they_come_from_lazy_ones():
    assert (type(KEY), KEY.dtype, random.key(-1)) == (np.ndarray, np.uint64, 2**64 - 1)
    first, second = random.split(KEY)
    assert isinstance(ox.jit(random.normal)(first), np.ndarray)
    assert random.split(ox.tensor(KEY))[1].item() == second
    assert ox.jit(lambda seed: random.split(random.key(seed)))(7)[1] == second
    assert len({*random.split(KEY, 50).tolist(), *(int(random.fold_in(KEY, i)) for i in range(5))}) == 55


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_follow_their_distributions(dtype):
    first, second = random.split(KEY)
    u, z = (
        np.asarray(random.uniform(first, COUNT, dtype, 2, 5)),
        np.asarray(random.normal(second, COUNT, dtype)),
    )
    assert stats.kstest(u, stats.uniform(2, 3).cdf).pvalue > 0.01 and stats.kstest(z, "norm").pvalue > 0.01
    across_keys = ox.vmap(lambda seed: random.normal(random.key(seed), (), dtype))(np.arange(COUNT))
    assert stats.kstest(across_keys, "norm").pvalue > 0.01
    assert abs(np.corrcoef([u, z, np.roll(u, 1), np.roll(z, 1), across_keys]) - np.eye(5)).max() < 0.012


@pytest.mark.parametrize("dtype", [ox.float16, ox.bfloat16, ox.float32])
def test_uniform_never_gives_its_upper_end(dtype):
    for low, high in (0.0, 1.0), (64, 65):
        drawn = np.asarray(random.uniform(KEY, COUNT, dtype, low, high).astype("float64"))
        assert low <= drawn.min() and drawn.max() < high


def follows(drawn, probabilities):
    counts = np.bincount(np.asarray(drawn, np.int64), minlength=len(probabilities))
    possible = np.array(probabilities) > 0
    expected = np.array(probabilities, float)[possible] / np.sum(probabilities, dtype=float) * counts.sum()
    return not counts[~possible].any() and stats.chisquare(counts[possible], expected).pvalue > 0.01


def test_integers_follow_their_distributions():
    assert follows(random.randint(KEY, COUNT, -3, 4) + 3, [1] * 7)
    assert follows(random.randint(KEY, COUNT, 0, 256, "uint8"), [1] * 256)
    assert follows(random.randint(KEY, COUNT, 0, 3 * 2**62, "uint64") >> 62, [1] * 3)
    assert follows(random.randint(KEY, COUNT, 0, 3 * 2**62, "uint64") % 3, [1] * 3)
    assert follows(random.randint(KEY, COUNT, -(2**63), 2**63) >> 62 & 3, [1] * 4)
    assert random.randint(KEY, 3, np.int8([5, 1, -128]), np.int8([6, 1, -128])).tolist() == [5, 1, -128]
    assert follows(random.bernoulli(KEY, 0.1, COUNT), [9, 1])
    assert random.bernoulli(KEY, np.float32([0, 1])).tolist() == [False, True]
    assert follows(random.categorical(KEY, LOGITS + 100, shape=COUNT), np.exp(LOGITS))


def test_every_order_is_as_likely():
    orders = np.asarray(random.permutation(KEY, np.tile([0, 1, 2], (COUNT, 1)), axis=1, independent=True))
    assert follows(orders[:, 0] * 3 + orders[:, 1], [0, 1, 1, 1, 0, 1, 1, 1])
    table = np.arange(12).reshape(6, 2)
    assert random.permutation(KEY, table).tolist() == table[np.asarray(random.permutation(KEY, 6))].tolist()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_fills_a_range_whose_width_overflows(dtype):
    end = 2.0 ** (np.finfo(dtype).maxexp - 1)
    wide, narrow = (np.asarray(random.uniform(KEY, 50, dtype, -x, x)) for x in (end, 1))
    assert (wide / end == narrow).all()


def test_a_gradient_passes_through_the_ends_of_uniform():
    assert ox.grad(lambda high: random.uniform(KEY, maxval=high))(3.0) == random.uniform(KEY)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: random.normal(7), TypeRule, "ox.random.key"),
        (lambda: random.normal(random.split(KEY)), ShapeRule, "one key"),
        (lambda: random.key(0.5), TypeRule, "one integer"),
        (lambda: random.normal(KEY, 2, "int32"), TypeRule, "real floats"),
        (lambda: random.randint(KEY, 2, 0, 1.5), TypeRule, "integers"),
        (lambda: random.uniform(KEY, 2, maxval=np.ones(3)), ShapeRule, "does not broadcast"),
        (lambda: random.categorical(KEY, np.ones(0)), ShapeRule, "no category"),
        (lambda: random.normal(KEY, -1), ShapeRule, "negative"),
    ],
)
def test_mistakes_are_named(call, error, words):
    with pytest.raises(error, match=words):
        call()
