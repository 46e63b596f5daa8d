"""A token depends only on its row's logits, its seed and its position. docs/llm.md defines how."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from oxfuse import ops
from oxfuse.errors import InvalidModel
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT64
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.spec import Spec
from oxfuse.llm.graphs import record
from oxfuse.ops import Array
from oxfuse.ops.random import threefry
from oxfuse.ops.searching import first_in_order
from oxfuse.runtime.model import Model

# Nearly every draw falls among the first few tokens, so the rest are ranked only when one does not.
CANDIDATES = (128, 4096)
# A lower temperature is 0 in float32.
_MIN_TEMPERATURE = 1e-45
# Each `top_k` has its own.
_MAX_DRAWING_MODELS = 16

Compile: TypeAlias = Callable[[Graph], Model]


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int
    top_p: float


class Sampler:
    """Its graphs run where the logits are, and are compiled when first needed."""

    def __init__(self, vocabulary: int, compile: Compile) -> None:
        self._vocabulary = vocabulary
        self._greedy_model = cache(partial(_greedy_model, compile, vocabulary))
        self._drawing_model = lru_cache(_MAX_DRAWING_MODELS)(partial(_drawing_model, compile, vocabulary))

    def choose(
        self, logits: Any, sampling: Sampling, seeds: Sequence[int], positions: Sequence[int]
    ) -> list[tuple[int, np.float32]]:
        """For each row, a token and its log-probability."""
        if sampling.temperature < _MIN_TEMPERATURE:
            tokens, logprobs = map(np.asarray, self._greedy_model(len(seeds) == 1).run([logits]))
        else:
            tokens, logprobs = self._draw(logits, sampling, seeds, positions)
        if np.isnan(logprobs).any():
            raise InvalidModel("the logits are not finite, so the model's weights are probably damaged")
        return list(zip(tokens.tolist(), logprobs))

    def _draw(self, logits: Any, sampling: Sampling, seeds: Sequence[int], positions: Sequence[int]) -> Any:
        keys = np.array(seeds, np.uint64).view(INT64)
        feeds = [logits, keys, np.array(positions, INT64), sampling.temperature, sampling.top_p]
        limited = 0 < sampling.top_k < self._vocabulary
        fewer = [count for count in CANDIDATES if count < self._vocabulary]
        for count in [sampling.top_k] if limited else [*fewer, self._vocabulary]:
            tokens, logprobs, settled = map(np.asarray, self._drawing_model(count, limited).run(feeds))
            if settled.all():
                break
        return tokens, logprobs


def _greedy_model(compile: Compile, vocabulary: int, alone: bool) -> Model:
    # A row that is known to be alone is shared out among threads or warps.
    logits = Spec((1 if alone else "rows", vocabulary), FLOAT32, "logits")
    return compile(record(_greedy, [logits], ["tokens", "logprobs"], Limits()))


def _drawing_model(compile: Compile, vocabulary: int, count: int, limited: bool) -> Model:
    inputs = [Spec(("rows", vocabulary), FLOAT32, "logits")]
    inputs += [Spec(("rows",), INT64, "seeds"), Spec(("rows",), INT64, "positions")]
    inputs += [Spec((), FLOAT32, "temperature"), Spec((), FLOAT64, "top_p")]
    outputs = ["tokens", "logprobs", "settled"]
    return compile(record(partial(_drawn, count, limited), inputs, outputs, Limits()))


def _at(rows: Array, columns: Array) -> Array:
    """One element of each row."""
    return ops.take(rows, ops.iota(rows.shape[0]) * rows.shape[1] + columns)


def _greedy(logits: Array) -> list[Array]:
    tokens = ops.argmax(logits, -1)
    return [tokens, _at(ops.nn.log_softmax(logits), tokens)]


def _drawn(
    count: int, limited: bool, logits: Array, seeds: Array, positions: Array, temperature: Array, top_p: Array
) -> list[Array]:
    """A draw among the `count` first tokens in rank, and whether ranking more would give the same.

    If `limited`, the others have no weight.
    """
    order = first_in_order(logits, count, -1, descending=True)
    ranked = ops.take(logits, ops.iota(logits.shape[0])[:, None] * logits.shape[1] + order)

    def weights(x: Array) -> Array:
        return ops.astype(ops.exp((x - ranked[:, :1]) / temperature), FLOAT64)

    running = ops.cumulative_sum(weights(ranked), -1)
    reached = running[:, -1]

    def first_rank(holds: Array) -> Array:
        """Where it first holds, or else the last rank that adds weight."""
        return ops.argmax(ops.astype(holds | (running >= reached[:, None]), INT64), -1)

    total = reached if limited else ops.sum(weights(logits), -1)
    nucleus = ops.where(top_p < 1, _at(running, first_rank(running >= (total * top_p)[:, None])), total)
    threshold = ops.astype(threefry(seeds, positions)[0], FLOAT64) * 2.0**-32 * nucleus
    tokens = _at(order, first_rank(running > threshold[:, None]))
    settled = ops.where(top_p < 1, reached >= total * top_p, reached > threshold)
    return [tokens, _at(ops.nn.log_softmax(logits), tokens), settled]
