"""What the backends that run a plan share."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

from oxfuse.backends.executable import Donated, Executable
from oxfuse.backends.profile import Label
from oxfuse.backends.protocol import Backend
from oxfuse.backends.routines import Linked, Routine
from oxfuse.errors import BackendError, OxfuseError, index_out_of_range
from oxfuse.graph.feeds import Adopt
from oxfuse.graph.model import Graph, Node
from oxfuse.passes.tuning import FOR_THREADS
from oxfuse.plan.in_place import Takeover, takeovers
from oxfuse.plan.schedule import Schedule, can_plan, schedule


class PlanningBackend(Backend):
    """Its segments go through passes/tuning.py first, unless the passes are off."""

    tuning = FOR_THREADS

    def supports(self, node: Node) -> bool:
        return can_plan(node)

    def link(self, routine: Routine, **options: Any) -> Linked | None:
        """A function that runs several segments and their control flow in one call, if there is one."""
        return None

    def _schedule(self, graph: Graph) -> Schedule:
        if missing := sorted({node.op for node in graph.nodes if not self.supports(node)}):
            raise BackendError(f"the backend `{self.name}` lacks {', '.join(missing)}; use `oxfuse.compile`")
        return schedule(graph)


class PlannedExecutable(Executable):
    def __init__(
        self,
        graph: Graph,
        plan: Schedule,
        adopt: Adopt | None = None,
        possible: Mapping[int, Takeover] | None = None,
        overwrites: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(graph, [str(step) for step in plan.steps], adopt)
        self._origins = [step.origin for step in plan.steps]
        self._labels = [
            Label.of(
                step.name,
                step.nodes,
                (step.nodes[-1].outputs if step.nodes else step.results)[0].shape,
                step.origin,
            )
            for step in plan.steps
        ]
        self.takeovers = takeovers(plan, {}) if possible is None else possible
        self._takeovers = lru_cache(4)(partial(_takeovers, self.takeovers, overwrites or {}))

    def _bad_index(self, step: int, index: int, size: int) -> OxfuseError:
        return self._origins[step].blame(index_out_of_range(index, size))


def _takeovers(
    possible: Mapping[int, Takeover], overwrites: Mapping[int, int], donated: Donated
) -> tuple[dict[int, int], frozenset[int]]:
    """The input that each output takes over, and the steps that are skipped."""
    taken = {i: possible[i] for i in donated if i in possible and not possible[i].resizes}
    inputs = {each.output: i for i, each in taken.items()} | {
        overwrites[i]: i for i in donated if i in overwrites
    }
    return inputs, frozenset(each.step for each in taken.values())
