"""For one set of feeds, puts the nodes that are compiled during a run into the graph itself."""

from collections.abc import Callable
from dataclasses import replace

from oxfuse.backends.executable import Outputs
from oxfuse.graph.boxes import form_of
from oxfuse.graph.dtypes import HOST
from oxfuse.graph.model import Graph, Node
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.ops.boxes import BOXING
from oxfuse.ops.recording import CUSTOM_VJPS


def without_deferred(graph: Graph, run: Callable[[Graph], Outputs]) -> Graph:
    """`run` runs a part of the graph on those feeds. The deferred nodes of branches and loops stay."""
    while node := next((each for each in graph.nodes if each.op == "deferred"), None):
        asks = node.attributes["asks"]
        awaited = (*node.inputs[:asks], *(x for x in node.inputs[asks:] if x.dtype == HOST))
        specs = tuple(Spec(x.shape, x.dtype, str(i)) for i, x in enumerate(awaited))
        found = list(run(prune(replace(graph, results=awaited, outputs=specs))))
        body = node.attributes["region"](found[0] if asks else None, tuple(map(form_of, found[asks:])))
        graph = _spliced(graph, node, body)
    return graph


def _spliced(graph: Graph, node: Node, body: Graph) -> Graph:
    """The body reads the graph's own values. Its results are boxed only for the nodes that read them."""
    place, results = graph.nodes.index(node), dict(zip(node.outputs, body.results))
    boxing = [Node("host", (y,), (box,), BOXING, node.origin) for box, y in results.items()]
    made = replace(
        graph,
        nodes=(*graph.nodes[:place], *body.nodes, *boxing, *graph.nodes[place + 1 :]),
        results=tuple(results.get(y, y) for y in graph.results),
        constants=tuple(dict.fromkeys(graph.constants + body.constants)),
        guards={**graph.guards, **body.guards},
    )
    made = prune(made)
    CUSTOM_VJPS[made] = {**CUSTOM_VJPS.get(graph, {}), **CUSTOM_VJPS[body]}
    return made
