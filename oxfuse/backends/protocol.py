"""What a backend is, and the hook through which it is found."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import pluggy

from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph, Node

hookspec = pluggy.HookspecMarker("oxfuse")
hookimpl = pluggy.HookimplMarker("oxfuse")


class Runnable(Protocol):
    def run(self, inputs: Sequence[Data], /) -> Sequence[Data]:
        """The graph's results, given an array for each of its inputs.

        The inputs are read-only and have been checked. The results must be arrays that the
        backend never touches again.
        """


class Backend(ABC):
    """Computes primitives with the bits of the numerical contract."""

    name: str

    def unavailable_reason(self) -> str | None:
        """Why this machine cannot run the backend, or None if it can."""
        return None

    @abstractmethod
    def supports(self, node: Node) -> bool:
        """Whether `compile` can take the node. Any other runs on the reference backend."""

    @abstractmethod
    def compile(self, graph: Graph, **options: Any) -> Runnable:
        """Prepare a graph of supported nodes."""


@hookspec
def oxfuse_backends() -> Iterable[Backend]:
    """Return the plugin's backends, whether or not this machine can run them."""
    return ()
