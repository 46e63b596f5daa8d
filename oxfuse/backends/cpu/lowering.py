"""Turns each step of a plan into a kernel and its words. The kernels' sources give the order of the words."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

from oxfuse._kernels.indexing import CopyWords, Iota, Take
from oxfuse._kernels.loops import has_loop
from oxfuse._kernels.panels import Multiplier
from oxfuse._kernels.products import Attention, Product
from oxfuse._kernels.program import Fused
from oxfuse._kernels.step import Step as Kernel
from oxfuse.backends.cpu import constants
from oxfuse.backends.cpu.programs import Strides, compile_program, dtype_name
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import INT64, Data, DType
from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import Kind, kind_of, stays_on_host
from oxfuse.plan.groups import Group
from oxfuse.plan.schedule import Step
from oxfuse.plan.space import Space, free_space, product_space, row_space
from oxfuse.plan.views import Buffer, View

Lowered: TypeAlias = tuple[Kernel, list[Dim]]


def can_lower(node: Node) -> bool:
    if stays_on_host(node):
        return False
    if kind_of(node) in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN):
        return has_loop(node.op, dtype_name(node.inputs[-1].dtype), dtype_name(node.output.dtype))
    return kind_of(node) is Kind.VIEW or node.op == "concatenate" or node.op in _SOURCES


@cache
def _multiplier(isa: str, dtype: DType) -> Multiplier:
    return Multiplier(isa, dtype)


class Lowering:
    def __init__(self, isa: str, numbers: Mapping[Buffer, int], first_constant: int) -> None:
        self.constants: list[Data] = []
        """Those that a kernel reads. One that only products read is kept packed, and no other way."""
        self._isa, self._numbers, self._first_constant = isa, dict(numbers), first_constant
        self._packed: dict[View, View] = {}

    def lower(self, step: Step) -> Lowered:
        source = step.group.source
        if source is None:
            return self._fused(step)
        return self._attention(step) if step.group.scores else _SOURCES[source.op](self, step, source)

    def _address(self, view: View) -> list[Dim]:
        buffer = view.buffer
        if buffer not in self._numbers:
            assert buffer.data is not None
            self._numbers[buffer] = self._first_constant + len(self.constants)
            self.constants.append(constants.contiguous(buffer.data))
        return [self._numbers[buffer], view.offset * view.dtype.itemsize]

    def _space_words(self, space: Space, views: Sequence[View]) -> list[Dim]:
        sizes = [axis.size for axis in space.outer]
        words = [len(sizes), len(views), dims.product(sizes), space.rows.size, space.cols.size, *sizes]
        for i, view in enumerate(views):
            words += self._address(view)
            words += [
                axis.strides[i] * view.dtype.itemsize for axis in (space.rows, space.cols, *space.outer)
            ]
        return words

    def _fused(self, step: Step) -> Lowered:
        group = step.group
        operands = _operands(step, group)
        views = list(operands.values())
        space = (row_space if group.whole_rows else free_space)(group.domain, views)
        program = compile_program(group, _strides(space, operands), self._isa)
        return Fused(program, group.whole_rows, space.transposes), self._space_words(space, views)

    def _product(self, step: Step, node: Node) -> Lowered:
        group = step.group
        left, right = (step.views[x] for x in node.inputs)
        multiplier = _multiplier(self._isa, left.dtype)
        header = _depth_words(right)
        if packed := constants.is_fixed(right):
            if right not in self._packed:
                self._packed[right] = constants.pack(right, multiplier)
            right = self._packed[right]
        operands = _operands(step, group)
        views = [_as_left(left, group.domain), _as_right(right, group.domain), *operands.values()]
        space = product_space(group.domain, views, shared=[1])
        epilogue = compile_program(group, _strides(space, operands, 2), self._isa)
        return Product(multiplier, epilogue, packed), header + self._space_words(space, views)

    def _attention(self, step: Step) -> Lowered:
        group, scores = step.group, step.group.scores
        assert scores is not None and scores.source is not None and group.source is not None
        queries, keys, values = (step.views[x] for x in (*scores.source.inputs, group.source.inputs[1]))
        early, late = _operands(step, scores), _operands(step, group)
        views = [
            _as_left(queries, scores.domain),
            _as_right(keys, scores.domain),
            _as_right(values, group.domain),
            *early.values(),
            *late.values(),
        ]
        space = product_space(scores.domain, views, shared=[1, 2])
        weigh = compile_program(scores, _strides(space, early, 3), self._isa, to_tile=True)
        epilogue = compile_program(group, _strides(space, late, 3 + len(early)), self._isa)
        header = [*_depth_words(keys), _depth_words(values)[1], group.domain[-1]]
        kernel = Attention(_multiplier(self._isa, keys.dtype), weigh, epilogue, len(early))
        return kernel, header + self._space_words(space, views)

    def _addresses(self, step: Step, node: Node) -> list[Dim]:
        return [word for value in (*node.inputs, *node.outputs) for word in self._address(step.views[value])]

    def _take(self, step: Step, node: Node) -> Lowered:
        (table, indices), axis = node.inputs, node.attributes["axis"]
        outer, picked = dims.product(table.shape[:axis]), dims.product(table.shape[axis + 1 :])
        sizes = [outer, table.shape[axis], dims.product(indices.shape), picked * table.dtype.itemsize]
        return Take(indices.dtype == INT64), self._addresses(step, node) + sizes

    def _iota(self, step: Step, node: Node) -> Lowered:
        return Iota(), [*self._addresses(step, node), *node.output.shape]

    def _sizes(self, step: Step, node: Node) -> Lowered:
        return CopyWords(), [*self._addresses(step, node), *node.output.shape, *node.attributes["values"]]


_SOURCES: dict[str, Callable[[Lowering, Step, Node], Lowered]] = {
    "matmul": Lowering._product,
    "take": Lowering._take,
    "iota": Lowering._iota,
    "sizes": Lowering._sizes,
}


def _operands(step: Step, group: Group) -> dict[Value, View]:
    """What a program reads and writes, stretched over its domain."""
    return {value: step.views[value].broadcast(group.domain) for value in (*group.reads, *group.writes)}


def _strides(space: Space, operands: Mapping[Value, View], first: int = 0) -> dict[Value, Strides]:
    rows, cols = space.rows.strides, space.cols.strides
    return {value: Strides(rows[i], cols[i]) for i, value in enumerate(operands, first)}


def _depth_words(right: View) -> list[Dim]:
    return [right.shape[-2], right.strides[-2] * right.dtype.itemsize]


def _as_left(view: View, domain: Shape) -> View:
    """The start of each row, for every result of that row."""
    return view.slice(len(view.shape) - 1, 0, 1, 1).broadcast(domain)


def _as_right(view: View, domain: Shape) -> View:
    """The start of each column, for every result of that column."""
    return view.slice(len(view.shape) - 2, 0, 1, 1).broadcast(domain)
