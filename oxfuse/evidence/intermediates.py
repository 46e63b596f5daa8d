"""Looks inside a graph for a difference that its outputs hide, as an arg-max hides a change of scale."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from oxfuse.evidence.bisect import Culprit, portions, taking
from oxfuse.evidence.invariance import Feeds, Pair, paired
from oxfuse.graph.dtypes import HOST, INEXACT, OBJECT, Data
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import prune
from oxfuse.numerics.digests import canonical_bits

# These have the values of their operand.
_VIEWS = {"reshape", "transpose", "broadcast"}
# These leave elements out, or give them a weight of zero. So one that agrees has dropped what differed.
_SELECTING = {"slice", "take", "scatter", "where", "multiply", "fma", "matmul", "convolve"}

Compiler: TypeAlias = Callable[[Graph], Callable[[Feeds], Sequence[Data]]]


class _Taint(NamedTuple):
    source: Node
    hidden: bool = False
    """Whether rounding or a decision has swallowed the difference, as it would not for other inputs."""


def hidden_difference(graph: Graph, pairs: Sequence[Pair], compile: Compiler) -> Culprit | None:
    """The first node whose result differs within a pair, unless what differs is dropped before an output."""
    graph = prune(taking(graph, pairs[0].large))
    agrees: dict[Value, bool] = {}
    novel: set[Value] = set()
    for portion in portions(graph, pairs[0].large, _watched(graph)):
        for pair, larges, smalls in paired(compile(portion), pairs):
            for value, large, small in zip(portion.results, larges, smalls):
                same = bool(pair.agrees(large, small))
                agrees[value] = agrees.get(value, True) and same
                # Values that are merely elsewhere, as in a reversed sequence, are no difference.
                if not same and value not in novel and not _contains(large, small):
                    novel.add(value)
    taints = _taints(graph, agrees, novel)
    sources = {taints[value].source for value in graph.results if value in taints}
    return next((Culprit(*node.origin) for node in graph.nodes if node in sources), None)


def _watched(graph: Graph) -> Iterator[tuple[str, Value]]:
    """The values that depend on the feeds' elements. Those made of sizes alone are bound to differ."""
    fed = set(graph.arguments)
    for node in graph.nodes:
        if not fed.isdisjoint(node.inputs):
            for value in node.outputs:
                fed.add(value)
                if node.op not in _VIEWS and value.dtype != HOST:
                    yield str(len(fed)), value


def _contains(large: Data, small: Data) -> bool:
    if large.dtype == OBJECT:
        return set(small.flat) <= set(large.flat)
    return bool(np.isin(canonical_bits(small), canonical_bits(large)).all())


def _taints(graph: Graph, agrees: Mapping[Value, bool], novel: set[Value]) -> dict[Value, _Taint]:
    """Follows each difference forwards. One that starts in integers may be an offset, and is never hidden."""
    taints: dict[Value, _Taint] = {}
    for node in graph.nodes:
        inherited = [taints[value] for value in node.inputs if value in taints]
        worst = max(inherited, key=lambda each: (each.hidden, _in_floats(each)), default=None)
        for value in node.outputs:
            if worst is None:
                if value in novel:
                    taints[value] = _Taint(node)
            elif worst.hidden or not agrees.get(value):
                taints[value] = worst
            elif node.op not in _SELECTING:
                taints[value] = _Taint(worst.source, _in_floats(worst))
    return taints


def _in_floats(taint: _Taint) -> bool:
    return any(value.dtype in INEXACT for value in taint.source.outputs)
