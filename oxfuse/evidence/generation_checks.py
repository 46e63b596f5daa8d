"""Requests to a language model that must give the same tokens and log-probabilities."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from oxfuse.evidence.generations import load_language_model
from oxfuse.evidence.grid import Runner, Tensors
from oxfuse.evidence.invariance import CACHED, DECODING, ROWS, Check, NotApplicable, Pair
from oxfuse.evidence.prompts import Lengths
from oxfuse.evidence.settings import Settings

if TYPE_CHECKING:
    from oxfuse.llm import LanguageModel

_USUAL = Lengths(batch=3, prompt=19, generated=6)
# Sampling takes every step that the greedy choice does, and more.
_SAMPLING: Mapping[str, Any] = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "ignore_eos": True}


class GenerationChecks:
    """`feeds` is a batch of random prompts of several lengths. Each check varies how they are generated."""

    def __init__(self, source: Any, dims: Mapping[str, int], seed: int) -> None:
        from oxfuse.llm.sources import read_checkpoint  # It needs an extra.

        checkpoint = read_checkpoint(source)
        config, files = checkpoint.config, checkpoint.files
        # Every way loads these same files, and does not ask the Hub again.
        self._path = next((file.parent for file in files if file.name == "config.json"), files[0])
        lengths = _USUAL.chosen(dims, config.context)
        drawn = lengths.prompts(f"{seed} prompts", config.vocabulary)
        prompts = [row[: lengths.prompt - i * lengths.prompt // lengths.batch] for i, row in enumerate(drawn)]
        self._vocabulary = config.vocabulary
        self.inputs = {f"prompt[{i}]": np.array(prompt, np.int64) for i, prompt in enumerate(prompts)}
        seeds = [(seed + i) % 2**64 for i in range(lengths.batch)]
        self.feeds: dict[str, Any] = {"prompts": prompts, "seeds": seeds, "stages": [lengths.generated]}
        self._alone = [self.feeds | {"prompts": [x], "seeds": [n]} for x, n in zip(prompts, seeds)]
        weights = sum(
            math.prod(shape) for name, shape in config.tensor_shapes() if name != "token_embd.weight"
        )
        self.multiply_adds = weights * sum(len(prompt) + lengths.generated for prompt in prompts)

    def runner(self, way: Settings) -> Runner:
        generate = partial(_generated, load_language_model(self._path, way))
        return lambda feeds: generate(**feeds)

    def rows(self) -> Check:
        if (count := len(self._alone)) < 2:
            raise NotApplicable("the batch has fewer than two rows")
        return Check([Pair(ROWS, self.feeds, x, count, range(i, i + 1)) for i, x in enumerate(self._alone)])

    def decoding(self) -> Check:
        """Half of the new tokens are prefilled with the prompt, where they had been decoded."""
        (count,) = self.feeds["stages"]
        return self._first_prompt_with(DECODING, stages=[count // 2, count - count // 2])

    def cached(self) -> Check:
        """The cache starts with a text that has the prompt's first half, and then other tokens."""
        prompt = self.feeds["prompts"][0]
        if not (half := len(prompt) // 2):
            raise NotApplicable("a prompt of one token has no prefix")
        other = [(token + 1) % self._vocabulary for token in prompt[half:]]
        return self._first_prompt_with(CACHED, cached=prompt[:half] + other)

    def _first_prompt_with(self, kind: str, **changes: object) -> Check:
        return Check([Pair(kind, self._alone[0], self._alone[0] | changes, 1, range(1))])


def _generated(
    lm: "LanguageModel",
    prompts: Sequence[list[int]],
    seeds: Sequence[int],
    stages: Sequence[int],
    cached: Sequence[int] = (),
) -> Tensors:
    """Each stage adds that many tokens to the text so far, from a cache that holds only `cached`."""
    texts, tokens, logprobs = prompts, [], []
    for count in stages:
        lm._last_cache.clear()
        if cached:
            lm.generate(cached, max_tokens=1)
        results = lm.generate_many(texts, seeds, max_tokens=count, batch_size=len(texts), **_SAMPLING)
        texts = [text + result.tokens for text, result in zip(texts, results)]
        tokens.append(np.array([result.tokens for result in results], np.int64))
        logprobs.append(np.array([result.logprobs for result in results]))
    return {"tokens": np.hstack(tokens), "logprobs": np.hstack(logprobs)}
