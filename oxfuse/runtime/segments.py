"""Cuts a graph into segments, each of which one backend runs in one call.

A segment ends where the backend changes, and where a size is taken from data, since a
backend lays out its memory before it starts.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from oxfuse.graph import dims
from oxfuse.graph.draft import Draft
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import carrier
from oxfuse.graph.spec import Spec


@dataclass(frozen=True)
class Segment:
    """A graph that stands alone. Its results are distinct values that its own nodes compute."""

    graph: Graph
    native: bool
    """Whether the chosen backend runs it, or else the reference backend."""
    carried: tuple[str, ...]
    """Symbols that no operand's shape gives. Each has an empty array as an input, after the others."""


def partition(graph: Graph, supports: Callable[[Node], bool]) -> list[Segment]:
    # Even stages are native and odd ones are not. Each node takes the earliest that it can.
    stages: dict[int, list[Node]] = defaultdict(list)
    ready: dict[Value, int] = {}
    guarded = 0
    for node in graph.nodes:
        stage = max((ready.get(value, 0) for value in node.inputs), default=0)
        # Guards on a new symbol protect nodes that do not mention it, so all later ones wait.
        stage = max(stage, guarded)
        stage += (stage % 2 == 0) != bool(supports(node))
        stages[stage].append(node)
        ready.update(dict.fromkeys(node.outputs, stage))
        if node.new_symbols:
            guarded = stage + 1

    exported = set(graph.results)
    for stage, nodes in stages.items():
        exported.update(value for node in nodes for value in node.inputs if ready.get(value) != stage)
        exported.update(value for node in nodes if node.new_symbols for value in node.outputs)
    return [_segment(graph, stages[stage], stage % 2 == 0, exported) for stage in sorted(stages)]


def _segment(whole: Graph, nodes: Sequence[Node], native: bool, exported: set[Value]) -> Segment:
    computed = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value not in computed)
    draft = Draft(whole.limits)
    draft.constants = [value for value in read if value.data is not None]
    draft.producers = dict.fromkeys(read)
    for value in read:
        if value.data is None:
            draft.inputs[value] = Spec(value.shape, value.dtype, f"input{len(draft.inputs)}")

    given = {dims.symbol_name(dim) for value in draft.inputs for dim in value.shape}
    given.update(symbol for node in nodes for symbol in node.new_symbols)
    needed = frozenset[str]().union(*(node.needed_symbols() for node in nodes))
    carried = tuple(sorted(needed - given))
    for symbol in carried:
        dtype, shape = carrier(symbol)
        draft.input(Spec(shape, dtype, f"input{len(draft.inputs)}"))

    for node in nodes:
        draft.append(node)
    draft.guards = {guard: why for guard, why in whole.guards.items() if dims.symbols(guard) <= needed}
    results = [value for value in computed if value in exported]
    return Segment(draft.finish(results, [f"output{i}" for i in range(len(results))]), native, carried)
