"""A session's random operators go on from run to run, in a sequence that the seed decides."""

import queue

import pytest

import oxfuse as ox

CALLS = 4


@pytest.fixture(autouse=True)
def default_seed():
    yield
    ox.set_seed(0)


@pytest.fixture(
    params=[
        "y = RandomUniform<shape = [8]>()",
        "p = Constant<value = float[1, 3] {0, 0, 0}>() "
        "i = Multinomial<sample_size = 32>(p) y = Cast<to = 1>(i)",
    ]
)
def sampler(request, parse):
    return parse(f"() => (float[] y) {{ {request.param} }}").SerializeToString()


def draws(session):
    return [ox.digest(session.run(None, {})[0]) for _ in range(CALLS)]


def test_successive_runs_differ_and_a_new_session_repeats_them(sampler):
    first = draws(ox.InferenceSession(sampler))
    assert len(set(first)) == CALLS
    assert draws(ox.InferenceSession(sampler)) == first


def test_set_seed_starts_the_sequence_again_with_the_bits_of_that_seed(sampler):
    session = ox.InferenceSession(sampler)
    ox.set_seed(5)
    first = draws(session)
    assert first[0] == ox.digest(ox.compile(sampler).run(seed=5)[0])
    ox.set_seed(5)
    assert draws(session) == first


def test_the_sequences_of_neighbouring_seeds_share_nothing(parse):
    session = ox.InferenceSession(
        parse("() => (float[8] y) { y = RandomNormal<shape = [8]>() }").SerializeToString()
    )
    found = set()
    for seed in range(3):
        ox.set_seed(seed)
        found.update(draws(session))
    assert len(found) == 3 * CALLS


def test_every_way_to_run_takes_the_next_of_one_sequence(sampler):
    session, results = ox.InferenceSession(sampler), queue.Queue()
    binding = session.io_binding()
    binding.bind_output("y")
    session.run_async(None, {}, lambda *call: results.put(call[0]), None)
    session.run_with_iobinding(binding)
    found = [
        results.get(),
        binding.get_outputs(),
        session.run_with_ort_values(None, {}),
        session.run(None, {}),
    ]
    assert [ox.digest(outputs[0].__array__()) for outputs in found] == draws(ox.InferenceSession(sampler))
