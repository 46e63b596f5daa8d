"""The order of a row's work: a sweep along it for each reduction that waits for another."""

from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.kernel.elements import Elements
from oxfuse.kernel.program import Program


class Sweeps:
    def __init__(self, program: Program, elements: Elements) -> None:
        axis = program.axis
        assert axis is not None
        self.varying = {x for x in program.loads if len(x.shape) >= -axis and x.shape[axis] != 1}
        """The values that are not the same all along a row."""
        self.ready = dict.fromkeys([*program.loads, *elements.scalars], 0)
        """The number of sweeps that must have ended before a value can be computed."""
        for node in program.nodes:
            reduces = kind_of(node) is Kind.REDUCTION
            self.ready[node.output] = max(self.ready[x] for x in node.inputs) + reduces
            if kind_of(node) is Kind.SCAN or not (reduces or self.varying.isdisjoint(node.inputs)):
                self.varying.add(node.output)
        loads, self._nodes = elements.needs([value for value, _ in program.stores], elements.scalars)
        self._values = [*loads, *(node.output for node in self._nodes)]
        self.last = max((self.ready[x] for x in self._values), default=0)
        """The number of the sweep that has no reduction left."""

    def uniform(self, sweep: int) -> list[Value]:
        """The values of the whole row that become known just before a sweep."""
        return [x for x in self._values if self.ready[x] == sweep and x not in self.varying]

    def reductions(self, sweep: int) -> list[Node]:
        return [n for n in self._nodes if kind_of(n) is Kind.REDUCTION and self.ready[n.output] == sweep + 1]
