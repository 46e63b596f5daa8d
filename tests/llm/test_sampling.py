import numpy as np
import pytest

import oxfuse as ox
from oxfuse.llm import sampling
from oxfuse.llm.sampling import Sampler, Sampling

DRAWS = 2000


def draw(logits, temperature=1.0, top_k=0, top_p=1.0, compile=ox.compile, draws=DRAWS):
    rows = np.tile(np.float32(logits), (draws, 1))
    chosen = Sampler(len(logits), compile).choose(
        rows, Sampling(temperature, top_k, top_p), [7] * draws, range(draws)
    )
    return np.array([token for token, _ in chosen])


@pytest.mark.parametrize(
    "options, weights",
    [
        ({}, [1, 4, 2, 3, 0]),
        ({"temperature": 0.5}, [1, 16, 4, 9, 0]),
        ({"temperature": 1e-60}, [0, 1, 0, 0, 0]),
        ({"top_k": 2}, [0, 4, 0, 3, 0]),
        ({"top_k": 99}, [1, 4, 2, 3, 0]),
        ({"top_p": 0.75}, [0, 4, 2, 3, 0]),
        ({"top_p": 0.0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [0, 4, 0, 3, 0]),
    ],
    ids=str,
)
def test_tokens_are_drawn_in_proportion(options, weights):
    shares = np.bincount(draw([*np.log([1, 4, 2, 3]), -np.inf], **options), minlength=5) / DRAWS
    np.testing.assert_allclose(shares, np.divide(weights, sum(weights)), atol=0.03)
    assert list(shares > 0) == [weight > 0 for weight in weights]


def test_equal_logits_rank_by_token_id(target):
    logits, options = [0, 1, 0, 1, 1, 1], {"compile": target.compile, "draws": 30}
    assert set(draw(logits, temperature=0, **options)) == {1}
    assert set(draw(logits, top_k=2, **options)) == {1, 3}
    assert set(draw(logits, top_p=0.5, **options)) == {1, 3, 4}


@pytest.mark.parametrize("top_p", [1.0, 0.2, 0.9])
def test_ranking_fewer_candidates_changes_no_draw(rng, monkeypatch, top_p):
    logits = rng.standard_normal(100) * 2
    whole = draw(logits, top_p=top_p, draws=40)
    monkeypatch.setattr(sampling, "CANDIDATES", (2, 16))
    sampler, row = Sampler(100, ox.compile), np.float32([logits])
    alone = [sampler.choose(row, Sampling(1.0, 0, top_p), [7], [position])[0][0] for position in range(40)]
    assert alone == whole.tolist()


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_finite_are_an_error(temperature):
    with pytest.raises(ox.errors.InvalidModel, match="not finite"):
        draw([0, np.nan, 1], temperature, draws=1)
