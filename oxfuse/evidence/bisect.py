"""Finds the first node at which two runs part, by making the values inside a graph its outputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from oxfuse.errors import InputShape, ShapeRule
from oxfuse.evidence.sizing import known_sizes
from oxfuse.graph.dtypes import HOST
from oxfuse.graph.feeds import Signature
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.rewrite import prune
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.spec import Spec
from oxfuse.ops.recording import derived

# One run returns about this much, so that a large model's values are never all in memory.
_BYTES_AT_ONCE = 2**28


@dataclass(frozen=True)
class Culprit:
    node: str | None
    operator: str | None

    def __str__(self) -> str:
        return f"`{self.node}` ({self.operator})" if self.operator else f"`{self.node}`"


def taking(graph: Graph, feeds: Mapping[str, Any]) -> Graph:
    """The form of the graph that takes these feeds as it stands, with no other plan to fall back on."""
    if variants := graph.variants:
        extra = feeds.keys() - {spec.name for spec in graph.inputs}
        graph = variants(extra, False) if extra else graph
        try:
            signature = Signature(graph)
            signature.bind([x.shape for x in signature.collect(feeds)])
        except (InputShape, ShapeRule):
            graph = variants(extra, variants.shares_symbols, True)
    return derived(replace(graph, variants=None), graph)


def portions(graph: Graph, feeds: Mapping[str, Any], values: Iterable[tuple[str, Value]]) -> Iterator[Graph]:
    """Graphs that between them return the values, in order and under those names."""
    sizes = Sizes(defaultdict(int, known_sizes(graph, {}, feeds)))
    groups: list[list[tuple[str, Value]]] = []
    room = 0
    for name, value in values:
        if room <= 0:
            groups.append([])
            room = _BYTES_AT_ONCE
        groups[-1].append((name, value))
        room -= math.prod(sizes.shape(value.shape)) * value.dtype.itemsize
    return (returning(graph, group) for group in groups)


def returning(graph: Graph, values: Sequence[tuple[str, Value]]) -> Graph:
    outputs = tuple(Spec(value.shape, value.dtype, name) for name, value in values)
    return derived(prune(replace(graph, outputs=outputs, results=tuple(value for _, value in values))), graph)


def handed_on(graph: Graph) -> list[Value]:
    """What one operator hands to another, or returns. The values inside a composite are not the user's."""
    makers = {value: node for node in graph.nodes for value in node.outputs}
    handed = {
        x for node in graph.nodes for x in node.inputs if x in makers and makers[x].origin != node.origin
    }
    handed.update(graph.results)
    return [x for x in makers if x in handed]


def first_differing_node(
    graph: Graph, feeds: Mapping[str, Any], judge: Callable[[Graph], Sequence[bool | None]]
) -> Culprit | None:
    """The first source node whose result differs, and goes on differing all the way to an output.

    `judge` runs a graph both ways, and says for each output whether they agree, or None if it cannot tell.
    """
    graph = prune(taking(graph, feeds))
    watched = [(str(i), x) for i, x in enumerate(handed_on(graph)) if x.dtype != HOST]
    agrees: dict[Value, bool | None] = {}
    for portion in portions(graph, feeds, watched):
        agrees.update(zip(portion.results, judge(portion)))

    first, suspects = None, set(graph.results)
    for node in reversed(graph.nodes):
        verdicts = [agrees.get(value) for value in node.outputs if value in suspects]
        if not all(verdicts):
            suspects.update(node.inputs)
            first = node if False in verdicts else first
    return None if first is None else Culprit(*first.origin)
