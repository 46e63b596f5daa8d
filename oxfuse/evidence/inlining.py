"""For one set of feeds, puts the nodes that are compiled during a run into the graph itself."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from oxfuse.backends.executable import Outputs
from oxfuse.evidence.bisect import returning
from oxfuse.graph.boxes import form_of
from oxfuse.graph.dtypes import FLOATS, HOST, Data
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.rewrite import prune
from oxfuse.ops.boxes import BOXING, is_unboxing
from oxfuse.ops.recording import derived


def without_deferred(
    graph: Graph, run: Callable[[Graph], Outputs], is_settled: Callable[[Graph, Data], bool]
) -> Graph:
    """`run` runs a part of the graph on those feeds. The deferred nodes of branches and loops stay.

    So do all from the first that waits for integers or bools, unless `is_settled(part, those values)`.
    """

    def part(values: Sequence[Value]) -> Graph:
        return returning(graph, [(str(i), x) for i, x in enumerate(values)])

    while node := next((each for each in graph.nodes if each.op == "deferred"), None):
        asks = node.attributes["asks"]
        found = list(run(part([*node.inputs[:asks], *(x for x in node.inputs[asks:] if x.dtype == HOST)])))
        if asks and node.inputs[0].dtype not in FLOATS and not is_settled(part(node.inputs[:1]), found[0]):
            break
        body = node.attributes["region"](found[0] if asks else None, tuple(map(form_of, found[asks:])))
        graph = _spliced(graph, node, body)
    return graph


def _spliced(graph: Graph, node: Node, body: Graph) -> Graph:
    """The body reads the graph's own values. Its results are boxed only for the nodes that need a box."""
    place, results = graph.nodes.index(node), dict(zip(node.outputs, body.results))
    boxing = [Node("host", (y,), (box,), BOXING, node.origin) for box, y in results.items()]
    contents = {each.output: each.inputs for each in graph.nodes if each.attributes is BOXING}
    inner = [
        replace(each, inputs=contents.get(each.inputs[0], each.inputs)) if is_unboxing(each) else each
        for each in body.nodes
    ]
    made = replace(
        graph,
        nodes=(*graph.nodes[:place], *inner, *boxing, *graph.nodes[place + 1 :]),
        results=tuple(results.get(y, y) for y in graph.results),
        constants=tuple(dict.fromkeys(graph.constants + body.constants)),
        guards={**graph.guards, **body.guards},
    )
    return derived(prune(made), graph, body)
