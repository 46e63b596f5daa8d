"""The reference backend: the numerical contract in NumPy, one node at a time."""

from typing import Any

from oxfuse.backends.executable import Executable
from oxfuse.backends.protocol import Backend, hookimpl
from oxfuse.backends.reference.evaluate import Interpreter
from oxfuse.backends.reference.rules import RULES
from oxfuse.errors import BackendError
from oxfuse.graph.model import Graph, Node


class ReferenceBackend(Backend):
    name = "reference"

    def supports(self, node: Node) -> bool:
        return node.op in RULES

    def compile(self, graph: Graph, threads: int | None = None, **options: Any) -> Executable:
        """It runs on one thread, whatever `threads` says."""
        if options:
            raise BackendError(f"the reference backend has no option `{next(iter(options))}`")
        if missing := sorted({node.op for node in graph.nodes if not self.supports(node)}):
            raise BackendError(f"the backend `reference` lacks {', '.join(missing)}; use `oxfuse.compile`")
        return Interpreter(graph)


@hookimpl
def oxfuse_backends() -> list[Backend]:
    return [ReferenceBackend()]
