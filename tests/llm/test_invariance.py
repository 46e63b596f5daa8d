"""A prompt's tokens and log-probabilities depend on nothing but the weights, the options and the seed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oxfuse as ox
from oxfuse import llm
from oxfuse.llm import cache

PROMPTS = [[7, 8, 9, 10, 11], [200], [7, 8, 9, 33]]
SEEDS = [1, 2**64 - 1, 3]
SAMPLED = {"max_tokens": 4, "temperature": 1.5, "top_p": 0.9}
DIGESTS = ["a499fa5cd533669d", "82448dcdfc9a001a", "fd811e6aceca1aca"]
GREEDY_DIGEST = "ceb88a2cc405a87f"


@pytest.fixture(scope="module")
def gemma(tiny):
    return tiny("gemma3").folder()


@pytest.fixture
def load(gemma, target):
    return lambda **options: llm.load(gemma, target.backend, **target.options, **options)


def digests(generations):
    return [each.digest[:16] for each in generations]


def alone(lm):
    return digests(lm.generate(prompt, seed=seed, **SAMPLED) for prompt, seed in zip(PROMPTS, SEEDS))


def test_alone_and_in_any_batch(load):
    lm = load()
    assert alone(lm) == DIGESTS
    assert digests(lm.generate_many(PROMPTS, SEEDS, **SAMPLED)) == DIGESTS
    assert digests(lm.generate_many(PROMPTS[::-1], SEEDS[::-1], batch_size=2, **SAMPLED)) == DIGESTS[::-1]


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 3}, {"optimize": False}], ids=str)
def test_on_any_thread_count_and_without_passes(load, options):
    assert digests(load(**options).generate_many(PROMPTS, SEEDS, **SAMPLED)) == DIGESTS


def test_in_any_chunks_and_at_any_capacity(load, monkeypatch):
    monkeypatch.setattr(cache, "PREFILL_CHUNK", 2)
    monkeypatch.setattr(cache, "MIN_CAPACITY", 1)
    assert digests(load().generate_many(PROMPTS, SEEDS, **SAMPLED)) == DIGESTS


def test_decoding_equals_prefill(load):
    lm, prompt = load(), PROMPTS[0]
    out = lm.generate(prompt, max_tokens=4)
    logits = lm.logits(prompt + out.tokens)[len(prompt) - 1 : -1]
    assert out.tokens == logits.argmax(-1).tolist()
    logprobs = np.asarray(ox.nn.log_softmax(ox.tensor(logits)))[range(4), out.tokens]
    assert ox.digest(out.logprobs) == ox.digest(logprobs)
    assert out.digest[:16] == GREEDY_DIGEST


def test_a_cached_prefix_is_not_computed_again_and_changes_no_bit(load, monkeypatch):
    lm, fed, run = load(), [], cache.run_donating
    lm.generate(PROMPTS[0], max_tokens=1)

    def spy(model, feeds, donated):
        fed.append(feeds[0].tolist())
        return run(model, feeds, donated)

    monkeypatch.setattr(cache, "run_donating", spy)
    assert lm.generate(PROMPTS[2], seed=SEEDS[2], **SAMPLED).digest[:16] == DIGESTS[2]
    assert fed[0] == [[33]]


def test_rows_that_finish_early_disturb_no_other(load):
    lm, prompts = load(), [[1, 2], [3], [4, 5, 6]]
    lm.context = 5  # Each prompt then gets as many tokens as fit, and the middle slot falls idle first.
    prompts[1] *= 4
    expected = [lm.generate(prompt) for prompt in prompts]
    assert [len(each.tokens) for each in expected] == [3, 1, 2]
    assert lm.generate_many(prompts) == expected == lm.generate_many(prompts)


def test_a_long_prompt_crosses_chunks_and_capacities(lm, rng):
    prompt = rng.integers(0, 256, 505).tolist()
    out, short = lm.generate_many([prompt, [1]], max_tokens=12, ignore_eos=True)
    assert out.tokens == lm.logits(prompt + out.tokens)[504:-1].argmax(-1).tolist()
    assert short == lm.generate([1], max_tokens=12, ignore_eos=True)


def test_a_sampled_text_can_be_resumed(lm):
    whole = lm.generate([1, 2], max_tokens=8, temperature=1, seed=5)
    assert (
        lm.generate([1, 2, *whole.tokens[:3]], max_tokens=5, temperature=1, seed=5).tokens == whole.tokens[3:]
    )


def test_streams_may_interleave_or_be_dropped(gemma):
    lm = llm.load(gemma)
    next(lm.stream(PROMPTS[0]))
    streams = [lm.stream(prompt, seed=seed, **SAMPLED) for prompt, seed in zip(PROMPTS, SEEDS)]
    assert digests(map(llm.Generation.of, zip(*zip(*streams)))) == DIGESTS


def test_threads_may_share_a_model(gemma):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(alone, [llm.load(gemma)] * 6)) == [DIGESTS] * 6
