"""Recognises an exported decoder by the names that exporters give its inputs, and feeds it step by step."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.graph.dims import Dim
from oxfuse.graph.model import Graph
from oxfuse.graph.spec import Spec
from oxfuse.numerics.casts import cast

MASK = "attention_mask"
_TOKENS = ("input_ids", "inputs_embeds")
_POSITIONS = ("position_ids", "cache_position")
# optimum's merged exports hold one graph for an empty cache and one for a filled one.
_BRANCH = "use_cache_branch"


@dataclass(frozen=True)
class Cache:
    """An input that takes what the output `present` was a step earlier."""

    present: str
    axis: int | None
    """The one that counts tokens. A recurrent layer's state has none."""


@dataclass(frozen=True)
class Decoder:
    specs: Mapping[str, Spec]
    tokens: str
    mask: str | None
    caches: Mapping[str, Cache]

    @classmethod
    def of(cls, graph: Graph, mask: str | None = None) -> "Decoder | None":
        specs = {spec.name: spec for spec in graph.inputs if spec.required}
        tokens = next((name for name in _TOKENS if name in specs and len(specs[name].shape) > 1), None)
        presents = {key: spec for spec in graph.outputs if (key := _layer("present", spec.name))}
        caches = {
            name: Cache(presents[key].name, _growing_axis(spec, presents[key]))
            for name, spec in specs.items()
            if (key := _layer("past", name)) in presents
        }
        mask = mask or MASK
        masked = mask in specs and len(specs[mask].shape) == 2
        return cls(specs, tokens, mask if masked else None, caches) if tokens and caches else None

    @property
    def batch(self) -> Dim | str:
        return self.specs[self.tokens].shape[0]

    @property
    def new(self) -> Dim | str:
        """The number of tokens in a step."""
        return self.specs[self.tokens].shape[1]

    @property
    def past(self) -> list[Dim | str]:
        """The number of tokens in the cache. Where the model names no sizes, each input has its own."""
        return [self.specs[name].shape[each.axis] for name, each in self.caches.items() if each.axis]

    @property
    def total(self) -> Dim | str | None:
        """The length of the mask, which covers the cache and the step."""
        return self.specs[self.mask].shape[1] if self.mask else None

    @property
    def per_token(self) -> dict[str, int]:
        """The inputs that have an element for each token of a step, and the axis that counts them."""
        found = {
            name: spec.shape.index(self.new)
            for name, spec in self.specs.items()
            if isinstance(self.new, str) and self.new in spec.shape and name not in {self.mask, *self.caches}
        }
        return found | {name: len(self.specs[name].shape) - 1 for name in _POSITIONS if name in self.specs}

    @property
    def unknown(self) -> list[str]:
        """The inputs of which it is not known how they change from step to step."""
        known = {self.tokens, self.mask, _BRANCH, *self.caches, *self.per_token}
        return [name for name in self.specs if name not in known]

    def lengths(self, known: Mapping[str, int], cached: int) -> dict[str, int]:
        """Sizes at which the mask covers the cache and the step: one token after `cached`, unless known.

        No guard says so for GroupQueryAttention, which takes a shorter mask to mean a part-filled cache.
        """

        def size(dim: Dim | str | None) -> int | None:
            return dim if isinstance(dim, int) else known.get(str(dim))

        new, total = size(self.new), size(self.total)
        past = next((n for n in map(size, self.past) if n is not None), None)
        if new is None:
            new = 1 if past is None or total is None else max(total - past, 1)
        if past is None:
            past = cached if total is None else max(total - new, 0)
        steps = [self.specs[name].shape[axis] for name, axis in self.per_token.items()]
        sizes = {self.total: past + new} | dict.fromkeys(self.past, past) | dict.fromkeys(steps, new)
        return {dim: size for dim, size in sizes.items() if isinstance(dim, str)}

    def step(
        self, prompt: Mapping[str, Any], span: range, earlier: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The feeds for those tokens of the prompt, after the outputs `earlier` or from an empty cache."""
        feeds = dict(prompt)
        for name, axis in self.per_token.items():
            feeds[name] = prompt[name].take(span, axis)
            if name in _POSITIONS:
                feeds[name] = cast(np.broadcast_to(span, feeds[name].shape), prompt[name].dtype)
        for name, cache in self.caches.items():
            shape = [0 if axis == cache.axis else size for axis, size in enumerate(prompt[name].shape)]
            feeds[name] = earlier[cache.present] if earlier else np.zeros(shape, prompt[name].dtype)
        if self.mask:
            length = self.total if isinstance(self.total, int) else span.stop
            seen = np.broadcast_to(np.arange(length) < span.stop, (len(prompt[self.mask]), length))
            feeds[self.mask] = cast(seen, prompt[self.mask].dtype)
        if _BRANCH in feeds:
            feeds[_BRANCH] = np.full_like(prompt[_BRANCH], bool(earlier))
        return feeds


def _layer(tense: str, name: str) -> str:
    """What `past_key_values.0.key` and `present.0.key` share. An encoder's keys are not carried over."""
    match = re.fullmatch(rf"{tense}(?:_key_values)?(.*)", name)
    return f"_{match[1]}" if match and not re.search("encoder|cross", name) else ""


def _growing_axis(past: Spec, present: Spec) -> int | None:
    """It is last but one, or last in transposed keys. A head's size is a symbol only in the input."""
    sides = list(enumerate(zip(past.shape, present.shape or past.shape)))[1:][-2:]
    return next((axis for axis, sizes in sides if not any(isinstance(n, int) for n in sizes)), None)
