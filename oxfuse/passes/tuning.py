"""The passes that prepare a segment for a plan. They serve the backends that run one, and no other."""

import sys
from collections.abc import Iterable
from dataclasses import fields, replace

from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.rewrite import prune
from oxfuse.passes.borders import take_from_parts
from oxfuse.passes.conv_forms import cheapen_windows
from oxfuse.passes.inline import inline_into_reductions
from oxfuse.passes.manager import Pass
from oxfuse.passes.rows import along_rows, split_long_rows
from oxfuse.passes.sink import sink_views
from oxfuse.passes.updates import read_before_updating

# The graph has met its own limits, and what these passes add takes little memory.
UNLIMITED = Limits(**{field.name: sys.maxsize for field in fields(Limits)})


def legalized(graph: Graph) -> Graph:
    """The least that a plan needs."""
    return _after(graph, [along_rows])


def tuned(graph: Graph) -> Graph:
    return _after(
        graph,
        [
            along_rows,
            sink_views,
            take_from_parts,
            cheapen_windows,
            split_long_rows,
            inline_into_reductions,
            read_before_updating,
        ],
    )


def _after(graph: Graph, passes: Iterable[Pass]) -> Graph:
    limits, graph = graph.limits, replace(graph, limits=UNLIMITED)
    for run in passes:
        graph, _ = run(graph)
    return replace(prune(graph), limits=limits)
