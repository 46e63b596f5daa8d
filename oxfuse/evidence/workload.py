"""How much work a run is, and how long a backend would need for it."""

import timeit
from collections.abc import Mapping

import numpy as np

from oxfuse.evidence.settings import Settings
from oxfuse.frontend.builder import GraphBuilder
from oxfuse.graph import dims
from oxfuse.graph.model import Graph
from oxfuse.graph.primitives import multiply_adds
from oxfuse.graph.sizes import Sizes

# The slowest backends need seconds for this many multiply-adds.
HEAVY = 10**9
_SIDE = 256


def total_multiply_adds(graph: Graph, sizes: Mapping[str, int]) -> int | None:
    """The multiply-adds of a run, or None if they depend on more than these sizes."""
    work = sum(map(multiply_adds, graph.nodes))
    return Sizes(sizes)[work] if dims.symbols([work]) <= sizes.keys() else None


def expected_seconds(way: Settings, work: int) -> float:
    """A rough guess, from the time of one small product."""
    square, builder = np.ones((_SIDE, _SIDE), np.float32), GraphBuilder()
    product = builder.node("y", "MatMul", [builder.input("x", square.shape), builder.constant("w", square)])
    model = way.compile(builder.finish([product]))
    return min(timeit.repeat(lambda: model.run([square]), number=1, repeat=2)) * work / _SIDE**3
