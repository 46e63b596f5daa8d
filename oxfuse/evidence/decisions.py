"""Finds where rounding first changes a decision, after which two sound runs need not be close."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.evidence.bisect import Culprit
from oxfuse.evidence.comparison import type_of
from oxfuse.evidence.source_nodes import Results, SourceNode
from oxfuse.formats.json_tensors import plain_values
from oxfuse.graph.dtypes import FLOATS, INEXACT, Data

# These decide, though their results are floats. Any other decision gives integers, bools or strings.
_DISCRETE = ("Floor", "Ceil", "Round", "Sign", "Hardmax")


@dataclass(frozen=True)
class Decision:
    node: Culprit
    summary: str

    def __str__(self) -> str:
        return f"{self.node}: {self.summary}"


class Decisions:
    """Follows a run of ours beside the other runtime's. It ends at the first decision that differs."""

    def __init__(self, feeds: Results, ours: Iterator[dict[str, Data]]) -> None:
        self.first: Decision | None = None
        self._run: Iterator[dict[str, Data]] | None = ours
        self._ours, self._theirs = dict(feeds), dict(feeds)
        self._spoilt: set[str] = set()
        """What depends on a fault or on random numbers, and so differs by more than rounding."""

    def watch(self, node: SourceNode, theirs: Results, is_sound: bool) -> None:
        if self._run is None:
            return
        ours = next(self._run)
        if not is_sound or not self._spoilt.isdisjoint(node.reads):
            self._spoilt.update(node.writes)
        elif summary := next(self._differences(node, ours, theirs), None):
            self.first, self._run, self._ours, self._theirs = Decision(node.culprit, summary), None, {}, {}
            return
        self._ours |= ours
        self._theirs |= theirs
        node.forget(self._ours, self._theirs)

    def _differences(self, node: SourceNode, ours: Results, theirs: Results) -> Iterator[str]:
        for name, a in ours.items():
            if not isinstance(b := theirs.get(name), np.ndarray):
                continue
            if a.shape != b.shape:
                yield f"`{name}` is {type_of(b)} there and {type_of(a)} here"
            elif a.dtype not in INEXACT or node.proto.op_type in _DISCRETE:
                differs = np.asarray((a != b) & ((a == a) | (b == b)))
                if differs.any():
                    index, count = int(differs.argmax()), np.count_nonzero(differs)
                    found = f"`{name}` differs in {count} of {a.size} values; at index {index} it is "
                    yield "; ".join([found + _both(a, b, index), *self._operands(node, a.shape, index)])

    def _operands(self, node: SourceNode, shape: tuple[int, ...], index: int) -> Iterator[str]:
        """Those of an elementwise node that differ at the index."""
        for name in node.reads:
            a, b = self._ours.get(name), self._theirs.get(name)
            if not (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.dtype in FLOATS):
                continue
            if a.shape == b.shape == shape and a.flat[index] != b.flat[index]:
                yield f"`{name}` is {_both(a, b, index)}"


def _both(ours: Data, theirs: Data, index: int) -> str:
    def at(x: Data) -> Any:
        return plain_values(x.flat[index : index + 1])[0]

    return f"{at(theirs)} there and {at(ours)} here"
