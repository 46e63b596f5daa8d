"""Continuous batching: all sequences decode together, and a slot that falls free takes the next prompt."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from oxfuse.llm.cache import KVCache
from oxfuse.llm.generation import FinishReason, Token
from oxfuse.llm.sampling import Sampler, Sampling
from oxfuse.llm.text_stream import TextStream


@dataclass
class Request:
    """One prompt, and how far its generation has come."""

    index: int
    tokens: list[int]
    """The prompt, and then the new tokens."""
    max_length: int
    seed: int
    eos: frozenset[int]
    text: TextStream | None

    def add(self, token: int, logprob: np.float32) -> Token:
        self.tokens.append(token)
        reason: FinishReason | None = None
        if token in self.eos:
            reason = "eos"
        elif len(self.tokens) == self.max_length:
            reason = "length"
        if self.text is None:
            return Token(token, "", logprob, reason)
        text = self.text.add(None if reason == "eos" else token, is_last=reason is not None)
        return Token(token, text, logprob, "stop" if self.text.stopped else reason)


def generate_tokens(
    cache: KVCache, sampler: Sampler, sampling: Sampling, requests: Sequence[Request], batch_size: int
) -> Iterator[tuple[int, Token]]:
    """Each token as it comes, with the index of its request."""
    waiting = deque(requests)
    active: dict[int, Request] = {}
    cache.set_slots(min(batch_size, len(requests)))
    while waiting or active:
        free = [slot for slot in range(len(cache.tokens)) if slot not in active]
        if waiting and free:
            request = waiting.popleft()
            slot = max(free, key=lambda slot: cache.shared_prefix(slot, request.tokens))
            active[slot] = request
            slots, logits = [slot], cache.prefill(slot, request.tokens)
        else:
            slots, logits = list(active), cache.decode({slot: x.tokens[-1] for slot, x in active.items()})
        rows = [active[slot] for slot in slots]
        chosen = sampler.choose(logits, sampling, [x.seed for x in rows], [len(x.tokens) for x in rows])
        for slot, row, choice in zip(slots, rows, chosen):
            token = row.add(*choice)
            if token.finish_reason:
                del active[slot]
            yield row.index, token
