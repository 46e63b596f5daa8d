"""The cpu backend: fused programs and register-tiled GEMMs, on a pool of threads."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

from oxfuse._kernels.executor import Executor
from oxfuse._kernels.processor import has_amx, instruction_sets
from oxfuse.backends.cpu.cores import usable_cores
from oxfuse.backends.cpu.executable import CpuExecutable
from oxfuse.backends.cpu.gemm import AMX, vectors_of
from oxfuse.backends.cpu.linker import link
from oxfuse.backends.executable import Executable
from oxfuse.backends.planning import PlanningBackend
from oxfuse.backends.protocol import Backend, hookimpl
from oxfuse.backends.routines import Linked, Routine
from oxfuse.errors import BackendError
from oxfuse.graph.dtypes import OBJECT
from oxfuse.graph.model import Graph, Node
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.passes.byte_conv import is_direct
from oxfuse.plan.schedule import STANDALONE

if TYPE_CHECKING:
    from oxfuse.backends.cpu.small_loops import SmallLoop


class CpuBackend(PlanningBackend):
    name = "cpu"
    isas = (*instruction_sets(), *[AMX] * has_amx())
    """The instruction sets that this processor runs, slowest first."""

    def supports(self, node: Node) -> bool:
        if node.op in STANDALONE:
            return node.inputs[0].dtype != OBJECT
        has_kernel = node.op == "weighted_take" or kind_of(node) is Kind.FACTORIZATION
        return has_kernel or super().supports(node) or is_direct(node)

    def compile(
        self, graph: Graph, threads: int | None = None, isa: str | None = None, **options: Any
    ) -> Executable:
        """`isa` defaults to the variable OXFUSE_ISA, and else to the fastest."""
        if options:
            raise BackendError(f"the cpu backend has no option `{next(iter(options))}`")
        return CpuExecutable(graph, self._schedule(graph), self._chosen(isa), threads or usable_cores())

    def link(self, routine: Routine, isa: str | None = None, **options: Any) -> Linked:
        return link(routine, partial(self._small_loop, self._chosen(isa)))

    def _small_loop(self, isa: str, node: Node) -> "SmallLoop | None":
        from oxfuse.backends.cpu.small_loops import Kernels, lower_small_loop  # Few models have a loop.

        def compile(graph: Graph) -> Executor:
            return CpuExecutable(graph, self._schedule(graph), isa, threads=1).executor

        return lower_small_loop(node, Kernels(vectors_of(isa), self.supports, compile))

    def _chosen(self, isa: str | None) -> str:
        chosen = isa or os.environ.get("OXFUSE_ISA") or self.isas[-1]
        if chosen not in self.isas:
            source = "isa" if isa else "OXFUSE_ISA"
            raise BackendError(f"{source} is `{chosen}`, but this processor runs {', '.join(self.isas)}")
        return chosen


@hookimpl
def oxfuse_backends() -> list[Backend]:
    return [CpuBackend()]
