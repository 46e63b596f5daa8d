"""A program at one element: where its operands lie, and its nodes as instructions."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import product
from typing import NamedTuple, TypeAlias

from oxfuse.graph.dims import Dim
from oxfuse.graph.model import Node, Value
from oxfuse.graph.views import Buffer, View
from oxfuse.kernel.builder import KernelBuilder, Pointer, Scalar
from oxfuse.kernel.program import Program
from oxfuse.numerics.tables import ELEMENTWISE
from oxfuse.plan.nests import Axis, gemm_nest

# An index along each of some axes, outermost first.
Position: TypeAlias = Sequence[tuple[Axis, Scalar]]


class Point(NamedTuple):
    """One element for each lane."""

    position: Position
    known: dict[Value, Scalar]
    """The values there so far."""
    inside: Scalar | None = None
    """The lanes whose element exists, unless all do. The others load zeros and store nothing."""


def unravel(k: KernelBuilder, index: Scalar, axes: Sequence[Axis]) -> Position:
    """A row-major index as a position, with a division for each axis but one."""
    axes = [axis for axis in axes if axis.size != 1]
    inner = []
    for axis in reversed(axes[1:]):
        outer = index / k.extent(axis.size)
        inner.append((axis, index - outer * k.extent(axis.size)))
        index = outer
    return [*((axis, index) for axis in axes[:1]), *reversed(inner)]


def position_along(k: KernelBuilder, views: Sequence[View], axes: Sequence[int], index: Scalar) -> Position:
    """The position that a row-major index has among some axes of the views."""
    shape = (*(views[0].shape[axis] for axis in axes), 1)
    picked = [View(view.buffer, shape, (*(view.strides[axis] for axis in axes), 0)) for view in views]
    nest = gemm_nest(shape, picked, shared=())
    return unravel(k, index, [*nest.outer, nest.rows])


def offset_at(k: KernelBuilder, start: Dim, position: Position, operand: int) -> Scalar:
    """Where a position lies in the operand that has this number among the axes' strides."""
    terms = [] if start == 0 else [k.extent(start)]
    for axis, index in position:
        stride = axis.strides[operand]
        if stride != 0:
            terms.append(index if stride == 1 else index * k.extent(stride))
    return sum(terms[1:], terms[0]) if terms else k.constant(0)


class Elements:
    """Declares a program's parameters in a kernel, and writes its parts there.

    The last strides of each axis must be those of `program.views()`.
    """

    def __init__(self, k: KernelBuilder, program: Program) -> None:
        self._k, self._program = k, program
        self._pointers: dict[Buffer, Pointer] = {}
        self.scalars: dict[Value, Scalar] = {}
        """The values that are the same everywhere."""
        for parameter, name in program.parameters.items():
            if isinstance(parameter, Buffer):
                self._pointers[parameter] = k.buffer(name, parameter.dtype)
            else:
                self.scalars[parameter] = k.scalar(name, parameter.dtype)
        for value, view in program.loads.items():
            if view.buffer not in self._pointers:
                assert view.buffer.weight is not None
                self.scalars[value] = k.constant(view.buffer.weight.array().flat[0])
        self._views = program.views()
        self._load_numbers = {value: i for i, value in enumerate(program.loads)}

    def compute(
        self,
        wanted: Iterable[Value],
        points: Sequence[Point],
        scan: Callable[[Node, Point], Scalar] | None = None,
    ) -> None:
        """Add to what each point knows the wanted values and what they need. All points know the same ones.

        Loads come first, and each node is written for all the points together, so that their waits overlap.
        """
        loads, nodes = self.needs(wanted, points[0].known)
        for value, (position, known, mask) in product(loads, points):
            pointer, index = self._element(self._load_numbers[value], position)
            known[value] = pointer.load(index, mask)
        for node, point in product(nodes, points):
            operands = [point.known[x] for x in node.inputs]
            if scan and node.op not in ELEMENTWISE:
                point.known[node.output] = scan(node, point)
            else:
                point.known[node.output] = self._k.apply(node.op, *operands, **node.attributes)

    def needs(self, wanted: Iterable[Value], known: Iterable[Value]) -> tuple[list[Value], list[Node]]:
        """The loads and nodes that lead from the known values to the wanted ones."""
        known = set(known)
        missing, nodes = set(wanted) - known, []
        for node in reversed(self._program.nodes):
            if node.output in missing:
                nodes.append(node)
                missing |= set(node.inputs) - known
        return [value for value in self._program.loads if value in missing], nodes[::-1]

    def store(self, numbers: Sequence[int], points: Sequence[Point]) -> None:
        """Make the program's stores that have these numbers."""
        for position, known, mask in points if numbers else ():
            with nullcontext() if mask is None else self._k.when(mask):
                for number in numbers:
                    pointer, index = self._element(len(self._program.loads) + number, position)
                    pointer[index] = known[self._program.stores[number][0]]

    def finish(self, *points: Point) -> None:
        """All of an elementwise program."""
        for point in points:
            point.known.update(self.scalars)
        self.compute((value for value, _ in self._program.stores), points)
        self.store(range(len(self._program.stores)), points)

    def _element(self, number: int, position: Position) -> tuple[Pointer, Scalar]:
        view = self._views[number]
        index = offset_at(self._k, view.offset, position, number - len(self._views))
        return self._pointers[view.buffer], index
