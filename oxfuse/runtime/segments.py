"""Cuts a graph into segments, each of which one backend runs in one call.

A segment ends where the backend changes, and where a size is taken from data, since a
backend lays out its memory before it starts. Each node that the core calls is a segment.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from oxfuse.backends.host.actions import has_action
from oxfuse.backends.planning import PlanningBackend
from oxfuse.backends.protocol import Backend
from oxfuse.graph import dims
from oxfuse.graph.bodies import not_given
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import HOST, OBJECT
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, carrier, kind_of
from oxfuse.graph.spec import Spec


class Runner(IntEnum):
    """The stages of a graph go to these in turn."""

    BACKEND = 0
    REFERENCE = 1
    CORE = 2


@dataclass(frozen=True)
class Segment:
    """A graph that stands alone. Its results are distinct values that its own nodes compute."""

    graph: Graph
    runner: Runner
    reads: tuple[Value, ...]
    carried: tuple[str, ...]
    """Symbols that no operand's shape gives. Each has an empty array as an input, after the others."""

    @property
    def values(self) -> tuple[Value, ...]:
        """Those that it reads and writes."""
        return *self.reads, *self.graph.results

    @property
    def needs(self) -> tuple[str, ...]:
        """The symbols that must be known before it runs."""
        if self.runner is Runner.CORE:
            (node,) = self.graph.nodes
            if node.op == "host" or kind_of(node) is not Kind.CORE:  # These need no operand's symbols.
                return tuple(sorted(dims.symbols(node.attributes.get("shape", ()))))
            return tuple(sorted(node.needed_symbols()))
        return tuple(sorted(dims.symbols(dim for value in self.graph.arguments for dim in value.shape)))

    @property
    def only_measures(self) -> bool:
        nodes = self.graph.nodes
        return len(nodes) == 1 and nodes[0].op == "measure" and self.reads == nodes[0].inputs


def partition(graph: Graph, backend: Backend) -> list[Segment]:
    # Each node takes the earliest stage that it can.
    ready: dict[Value, int] = {}
    placed, guarded = [], 0
    for node in graph.nodes:
        stage = max((ready.get(value, 0) for value in node.inputs), default=0)
        # Guards on a new symbol protect nodes that do not mention it, so all later ones wait.
        stage = max(stage, guarded)
        stage += (_runner(node, backend) - stage) % len(Runner)
        placed.append(stage)
        ready.update(dict.fromkeys(node.outputs, stage))
        if node.new_symbols:
            guarded = stage + 1

    stages: dict[int, list[Node]] = defaultdict(list)
    for node, stage in zip(graph.nodes, _with_counting_delayed(graph, placed)):
        stages[stage].append(node)
        ready.update(dict.fromkeys(node.outputs, stage))

    exported = set(graph.results)
    for stage, nodes in stages.items():
        exported.update(value for node in nodes for value in node.inputs if ready.get(value) != stage)
        exported.update(value for node in nodes if node.new_symbols for value in node.outputs)
    segments: list[Segment] = []
    for stage, nodes in sorted(stages.items()):
        if (runner := Runner(stage % len(Runner))) is Runner.CORE:
            segments += map(_alone, nodes)
        else:
            segments.append(_segment(graph, nodes, runner, exported, only=len(stages) == 1))
    return segments


def _with_counting_delayed(graph: Graph, stages: list[int]) -> list[int]:
    """What follows from an iota alone waits for its first reader, and so need not leave a segment."""
    if not any(stages):
        return stages
    counting: set[Value] = set()
    for node, stage in zip(graph.nodes, stages):
        follows = kind_of(node) in (Kind.ELEMENTWISE, Kind.VIEW) and not counting.isdisjoint(node.inputs)
        alone = node.op == "iota" or (follows and all(x.weight or x in counting for x in node.inputs))
        if alone and stage % len(Runner) == Runner.BACKEND:
            counting.add(node.output)
    delayed, due = list(stages), dict[Value, int]()
    for i, node in reversed(list(enumerate(graph.nodes)) if counting else []):
        if not counting.isdisjoint(node.outputs) and node.output in due:
            delayed[i] = due[node.output] - due[node.output] % len(Runner)
        due.update({x: min(delayed[i], due.get(x, delayed[i])) for x in node.inputs if x in counting})
    return delayed


def _runner(node: Node, backend: Backend) -> Runner:
    if kind_of(node) is Kind.CORE or (isinstance(backend, PlanningBackend) and has_action(node)):
        return Runner.CORE
    return Runner.BACKEND if backend.supports(node) else Runner.REFERENCE


def _alone(node: Node) -> Segment:
    return Segment(Graph((), (), (), node.outputs, (), (node,)), Runner.CORE, node.inputs, ())


def _segment(
    whole: Graph, nodes: Sequence[Node], runner: Runner, exported: set[Value], only: bool
) -> Segment:
    computed = dict.fromkeys(value for node in nodes for value in node.outputs)
    read = dict.fromkeys(value for node in nodes for value in node.inputs if value not in computed)
    # The only segment keeps the graph's own order of arguments and results, so that it can stand for it.
    builder = Builder(whole.limits)
    kept = [x for x in whole.arguments if only and (x in read or x.dtype not in (HOST, OBJECT))]
    for value in dict.fromkeys([*kept, *read]):
        builder.adopt(value)
    reads = tuple(builder.inputs)

    needed = frozenset[str]().union(*(node.needed_symbols() for node in nodes))
    needed |= dims.symbols(dim for value in reads for dim in value.shape)
    carried = not_given(needed.difference(*(node.new_symbols for node in nodes)), reads)
    for symbol in carried:
        dtype, shape = carrier(symbol)
        builder.input(Spec(shape, dtype, f"input{len(builder.inputs)}"))

    for node in nodes:
        builder.append(node)
    builder.guards = {guard: why for guard, why in whole.guards.items() if dims.symbols(guard) <= needed}
    results = [x for x in dict.fromkeys([*whole.results, *computed]) if x in computed and x in exported]
    return Segment(
        builder.finish(results, [f"output{i}" for i in range(len(results))]), runner, reads, carried
    )
