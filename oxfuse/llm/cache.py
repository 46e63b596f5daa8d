"""The keys and values of several sequences, each in a slot, and the runs of the decoder that extend them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oxfuse.backends.accelerator import Accelerator
from oxfuse.backends.protocol import Backend
from oxfuse.errors import allocating
from oxfuse.graph.dtypes import FLOAT32, Data
from oxfuse.llm.config import Config
from oxfuse.runtime.model import Model, run_donating

# The tokens of a prompt that one run takes. It bounds the memory for activations, and changes no bit.
PREFILL_CHUNK = 256
MIN_CAPACITY = 256


class KVCache:
    """Logits come back as the backend made them: NumPy arrays, or buffers on its device."""

    def __init__(self, decoder: Model, config: Config, backend: Backend) -> None:
        self._decoder, self._config, self._backend = decoder, config, backend
        self.tokens: list[list[int]] = []
        """For each slot, those whose keys and values it holds."""
        self._capacity = 0
        self._arrays: list[Any] = [None] * (2 * len(config.layers))
        self._donated = frozenset(range(3, 3 + len(self._arrays)))
        self._views: tuple[range, list[Any]] | None = None

    def set_slots(self, count: int) -> None:
        """The first slots keep what they hold."""
        if count != len(self.tokens):
            self.tokens = (self.tokens + [[] for _ in range(count)])[:count]
            self._reallocate(max(map(len, self.tokens)))

    def shared_prefix(self, slot: int, prompt: Sequence[int]) -> int:
        held = self.tokens[slot]
        return next((i for i, (a, b) in enumerate(zip(held, prompt)) if a != b), min(len(held), len(prompt)))

    def prefill(self, slot: int, prompt: Sequence[int]) -> Any:
        """Make the slot hold the prompt, computing only what it lacks. Returns the last token's logits."""
        del self.tokens[slot][min(self.shared_prefix(slot, prompt), len(prompt) - 1) :]
        *_, logits = self._chunks(slot, prompt, every_row=False)
        return logits

    def all_logits(self, slot: int, tokens: Sequence[int]) -> Iterator[Any]:
        """Make the slot hold the tokens, and yield the logits of them all, chunk by chunk."""
        self.tokens[slot].clear()
        return self._chunks(slot, tokens, every_row=True)

    def decode(self, tokens: Mapping[int, int]) -> Any:
        """Add one token to each of some slots. Returns their logits, in the order of `tokens`."""
        slots = range(min(tokens), max(tokens) + 1)
        # An idle slot between them runs too, on a token that lands beyond those that it holds.
        rows = [[tokens.get(slot, 0)] for slot in slots]
        logits = self._run(slots, rows, [slot - slots.start for slot in tokens])
        for slot, token in tokens.items():
            self.tokens[slot].append(token)
        return logits

    def _chunks(self, slot: int, tokens: Sequence[int], every_row: bool) -> Iterator[Any]:
        held = self.tokens[slot]
        self._reserve(len(tokens))
        while chunk := tokens[len(held) : len(held) + PREFILL_CHUNK]:
            is_last = len(held) + len(chunk) == len(tokens)
            last_row = [len(chunk) - 1] if is_last else []
            wanted = range(len(chunk)) if every_row else last_row
            logits = self._run(range(slot, slot + 1), [chunk], wanted)
            held += chunk
            yield logits

    def _run(self, slots: range, rows: Sequence[Sequence[int]], wanted: Sequence[int]) -> Any:
        lengths, chunk = [len(self.tokens[slot]) for slot in slots], len(rows[0])
        self._reserve(max(lengths) + chunk)
        if self._views is None or self._views[0] != slots:
            self._views = slots, [_rows(array, slots) for array in self._arrays]
        views = self._views[1]
        positions = np.array(lengths, np.int64)[:, None] + np.arange(chunk)
        feeds = [np.array(rows, np.int64), positions, np.array(wanted, np.int64), *views]
        logits, *updated = run_donating(self._decoder, feeds, self._donated)
        for index, (view, new) in enumerate(zip(views, updated)):
            if new is not view:
                self._put_back(index, slots, new)
        return logits

    def _put_back(self, index: int, slots: range, rows: Any) -> None:
        """For a backend that does not update in place."""
        whole = np.asarray(self._arrays[index])
        whole[slots.start : slots.stop] = np.asarray(rows)
        self._arrays[index], self._views = _like(self._arrays[index], whole), None

    def _reserve(self, length: int) -> None:
        if length > self._capacity:
            self._reallocate(length)

    @allocating()
    def _reallocate(self, length: int) -> None:
        """Capacities are powers of two, so that the decoder sees few shapes."""
        self._capacity, self._views = max(MIN_CAPACITY, 1 << (length - 1).bit_length()), None
        shape = len(self.tokens), self._config.kv_heads, self._capacity, self._config.head_dim
        for index, old in enumerate(self._arrays):
            if any(self.tokens):
                new, on_host = np.zeros(shape, FLOAT32), np.asarray(old)
                for slot, held in enumerate(self.tokens[: len(on_host)]):
                    new[slot, :, : len(held)] = on_host[slot, :, : len(held)]
                self._arrays[index] = _like(old, new)
            elif isinstance(self._backend, Accelerator):
                self._arrays[index] = self._backend.zeros(shape, FLOAT32)
            else:
                self._arrays[index] = np.zeros(shape, FLOAT32)


def _like(array: Any, on_host: Data) -> Any:
    return on_host if isinstance(array, np.ndarray) else array.beside(on_host)


def _rows(array: Any, slots: range) -> Any:
    return (
        array[slots.start : slots.stop]
        if isinstance(array, np.ndarray)
        else array.rows(slots.start, slots.stop)
    )
