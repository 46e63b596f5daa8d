"""The cuda backend. NVIDIA's libraries are imported only when it is asked for."""

from typing import Any, NoReturn

from oxfuse.backends.protocol import Backend, hookimpl
from oxfuse.errors import BackendError
from oxfuse.graph.model import Graph, Node


class CudaBackend(Backend):
    name = "cuda"

    def unavailable_reason(self) -> str | None:
        try:
            from oxfuse.backends.cuda.device import why_no_device
        except ImportError as error:
            return f"{error}; install oxfuse[cuda]"
        return why_no_device() or "it has no kernels yet"

    def supports(self, node: Node) -> bool:
        return False

    def compile(self, graph: Graph, **options: Any) -> NoReturn:
        raise BackendError("the cuda backend has no kernels yet")


@hookimpl
def oxfuse_backends() -> list[Backend]:
    return [CudaBackend()]
