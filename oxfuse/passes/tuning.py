"""The passes that prepare a segment for a plan. They serve the backends that run one, and no other."""

import sys
from collections.abc import Iterable
from dataclasses import fields, replace

from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.rewrite import prune
from oxfuse.passes.borders import take_from_parts
from oxfuse.passes.conv_forms import pad_lines, pool_by_axes
from oxfuse.passes.inline import inline_into_reductions
from oxfuse.passes.manager import Pass
from oxfuse.passes.rows import along_rows, split_long_rows
from oxfuse.passes.sink import sink_views
from oxfuse.passes.slices import slice_operands
from oxfuse.passes.updates import read_before_updating

# The graph has met its own limits, and what these passes add takes little memory.
UNLIMITED = Limits(**{field.name: sys.maxsize for field in fields(Limits)})

FOR_THREADS: tuple[Pass, ...] = pad_lines, pool_by_axes, split_long_rows
FOR_A_DEVICE: tuple[Pass, ...] = pool_by_axes, slice_operands


def legalized(graph: Graph) -> Graph:
    """The least that a plan needs."""
    return _after(graph, [along_rows])


def tuned(graph: Graph, own: Iterable[Pass] = FOR_THREADS) -> Graph:
    """With a backend's `own` passes among those that serve all."""
    first, last = [along_rows, sink_views, take_from_parts], [inline_into_reductions, read_before_updating]
    return _after(graph, [*first, *own, *last])


def _after(graph: Graph, passes: Iterable[Pass]) -> Graph:
    limits, graph = graph.limits, replace(graph, limits=UNLIMITED)
    for run in passes:
        graph, _ = run(graph)
    return replace(prune(graph), limits=limits)
