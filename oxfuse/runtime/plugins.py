"""Holds a plugin's compiled graph to what the core promises its callers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from oxfuse.backends.executable import Donated, Executable, Seed
from oxfuse.backends.protocol import Runnable
from oxfuse.errors import BackendError, OxfuseError, allocating
from oxfuse.graph import dims
from oxfuse.graph.dtypes import Data, frozen
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.text import node_summary
from oxfuse.numerics.mode import ieee_mode


@contextmanager
def blaming(backend: str, failure: str) -> Iterator[None]:
    """Turn whatever a backend's own code raises into an error that names the backend."""
    try:
        with allocating():
            yield
    except OxfuseError:
        raise
    except Exception as error:
        raise BackendError(f"the backend `{backend}` {failure}: {error!r}") from error


class PluginAdapter(Executable):
    def __init__(self, graph: Graph, backend: str, runnable: Runnable) -> None:
        super().__init__(graph, [node_summary(node) for node in graph.nodes])
        self._backend, self._runnable = backend, runnable
        self._types = [(value.dtype, value.shape) for value in graph.results]

    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        with blaming(self._backend, "failed"), ieee_mode():
            results = [np.asarray(result) for result in self._runnable.run([frozen(x) for x in arrays])]
        self._check(results, sizes)

        # A view, or an array met before, may share memory with an input, a constant or a result.
        seen = {id(array) for array in arrays}
        for i, result in enumerate(results):
            if id(result) in seen or not (result.flags.owndata and result.flags.carray):
                results[i] = result.copy()
            seen.add(id(result))
        return results

    def _check(self, results: Sequence[Data], sizes: Sizes) -> None:
        if len(results) != len(self._types):
            raise BackendError(
                f"the backend `{self._backend}` gave {len(results)} of {len(self._types)} results"
            )
        for result, (dtype, shape) in zip(results, self._types):
            sized = dims.symbols(shape) <= sizes.symbols.keys()
            if result.dtype != dtype or (sized and result.shape != sizes.shape(shape)):
                raise BackendError(
                    f"the backend `{self._backend}` gave {result.dtype}{dims.show(result.shape)} "
                    f"for {dtype}{dims.show(shape)}"
                )
