import numpy as np
import pytest

import oxfuse as ox
from oxfuse.ops.random import threefry

DRAWS = """(float[4, 250] p, bool on) => (float u, double v, float n, double m, float b, int32 c, float d) {
    u = RandomUniform<shape = [1000], low = -1.0, high = 3.0>()
    v = RandomUniformLike<dtype = 11, seed = 5.0>(p)
    n = RandomNormalLike<mean = 2.0, scale = 3.0>(p)
    m = RandomNormal<shape = [1000], dtype = 11>()
    b = Bernoulli(p)
    c = Multinomial<sample_size = 250>(p)
    d = Dropout(p, "", on)
}"""
FEEDS = [np.full((4, 250), 0.25, "f"), True]
DIGESTS = "74acede0 2857e72d b23d92ab 5d9a47db 5440df07 8e94728c 98caa05b"


@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        (0, 0, [0x6B200159, 0x99BA4EFE]),
        (2**64 - 1, 2**64 - 1, [0x1CB996FC, 0xBB002BE7]),
        (0x0370734413198A2E, 0x85A308D3243F6A88, [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_the_generator_gives_the_published_answers(key, counter, words):
    signed = np.array([[key], [counter]], np.uint64).view(np.int64)
    assert [word.item() for word in ox.jit(threefry)(*signed)] == words


def test_random_operators_keep_their_bits(target, parse):
    results = target.compile(parse(DRAWS)).run(FEEDS, seed=3)
    assert [ox.digest(result)[:8] for result in results] == DIGESTS.split()


def test_many_samples_start_with_the_few_at_any_number_of_classes(parse):
    text = """(float[1, n] p) => (int32 few, int32 many) {
        few = Multinomial<sample_size = 8, seed = 1.0>(p)  many = Multinomial<sample_size = 99, seed = 1.0>(p)
    }"""
    model, rng = ox.compile(parse(text)), np.random.default_rng(0)
    for classes in (0, 1, 2, 7, 8, 1000):
        for rare in (-np.inf, np.nan):
            logits = np.where(rng.random((1, classes)) < 0.3, rare, rng.random((1, classes)))
            few, many = model.run([logits.astype("f")])
            assert few.tolist() == many[:, :8].tolist()


def test_counters_stay_in_the_segment_that_draws_from_them(parse):
    plan = ox.compile(parse("(float[n, 3] x) => (float y) { y = RandomNormalLike(x) }")).plan
    assert [part.backend for part in plan] == ["core", "cpu"]


def test_each_has_its_distribution_and_only_an_unseeded_one_follows_the_run(parse):
    model = ox.compile(parse(DRAWS))
    first, second = model.run(FEEDS), model.run(FEEDS, seed=1)
    means = [1, 0.5, 2, 0, 0.25, 124.5, 0.25]
    deviations = np.array([4 / 12**0.5, 1 / 12**0.5, 3, 1, 0.433, 72.2, 0.25])
    assert (abs(np.array([x.mean() for x in first]) - means) < deviations * 0.12).all()
    np.testing.assert_allclose([x.std() for x in first], deviations, rtol=0.08)
    assert [name for name in first.names if (first[name] == second[name]).all()] == ["v"]
    assert (model.run([FEEDS[0], False])["d"] == 0.25).all()


def test_equal_nodes_and_iterations_draw_different_numbers(runner):
    run = runner("""(int64 n) => (float a, float b, float c) {
        a, b, c = Loop(n, "") <body = g (int64 i, bool go) => (bool go, float u, float v, float w) {
            u = RandomUniform<shape = [1]>()  v = RandomUniform<shape = [1]>()
            w = RandomUniform<shape = [1], seed = 1.0>()
        }>
    }""")
    assert len(set(np.ravel(run(3)))) == 9
    assert run(3) == run(3)
