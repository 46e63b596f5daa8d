"""Complex feeds and outputs, for a plan that sees each as pairs of reals."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

import numpy as np

from oxfuse.backends.executable import BINDING_CACHE_SIZE, Executable, Outputs
from oxfuse.graph.feeds import Adopt, Feeds, Signature
from oxfuse.graph.model import Graph
from oxfuse.numerics._types import as_pairs, from_pairs


class ComplexInterface:
    """Gives `plan`, which was compiled from `graph`, the graph's own types."""

    def __init__(self, graph: Graph, plan: Executable, adopt: Adopt | None) -> None:
        self._plan, self._signature = plan, Signature(replace(graph, nodes=(), guards={}), adopt)
        self._check = lru_cache(BINDING_CACHE_SIZE)(self._signature.bind)
        self._complex = [spec.dtype.kind == "c" for spec in graph.outputs]

    def run(self, feeds: Feeds, seed: int, donated: Collection[object] = ()) -> Outputs:
        arrays = self._signature.collect(feeds)
        self._check(tuple([x.shape for x in arrays]))  # So that an error shows the caller's shapes.
        arrays = [as_pairs(np.asarray(x)) if x.dtype.kind == "c" else x for x in arrays]
        outputs = self._plan.run_checked(arrays, tuple([x.shape for x in arrays]), seed, donated)
        results = [from_pairs(np.asarray(y)) if pairs else y for y, pairs in zip(outputs, self._complex)]
        return Outputs(results, outputs.names)
