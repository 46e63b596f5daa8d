"""The cpu backend: fused programs and register-tiled products, on a pool of threads."""

import os
from typing import Any

from oxfuse._kernels.processor import instruction_sets
from oxfuse.backends.cpu.cores import usable_cores
from oxfuse.backends.cpu.executable import CpuExecutable
from oxfuse.backends.cpu.lowering import can_lower
from oxfuse.backends.driver.program import Compiler, Program
from oxfuse.backends.executable import Executable
from oxfuse.backends.protocol import Backend, hookimpl
from oxfuse.errors import BackendError
from oxfuse.graph.model import Graph, Node


class CpuBackend(Backend):
    name = "cpu"
    isas = instruction_sets()
    """The instruction sets that this processor runs, slowest first."""

    def supports(self, node: Node) -> bool:
        return can_lower(node)

    def compile(
        self, graph: Graph, threads: int | None = None, isa: str | None = None, **options: Any
    ) -> Executable:
        """`isa` defaults to the variable OXFUSE_ISA, and else to the fastest."""
        if options:
            raise BackendError(f"the cpu backend has no option `{next(iter(options))}`")
        chosen = isa or os.environ.get("OXFUSE_ISA") or self.isas[-1]
        if chosen not in self.isas:
            source = "isa" if isa else "OXFUSE_ISA"
            raise BackendError(f"{source} is `{chosen}`, but this processor runs {', '.join(self.isas)}")
        if graph.has_boxes or not all(map(can_lower, graph.nodes)):
            return Program(graph, Compiler(self, {"threads": threads, "isa": chosen}))
        return CpuExecutable(graph, chosen, threads or usable_cores())


@hookimpl
def oxfuse_backends() -> list[Backend]:
    return [CpuBackend()]
