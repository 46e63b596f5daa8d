"""Turns a loop over tiny arrays, with the loops and branches inside it, into code for one small machine.

A kernel takes about as long to start as that machine takes for fifty operations on one element.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from oxfuse._kernels.executor import Executor
from oxfuse._kernels.small_loops import Machine, PlanCall
from oxfuse.backends.cpu.loops import computed_in
from oxfuse.backends.cpu.small_code import Code, Slots
from oxfuse.backends.cpu.small_functions import with_whole_functions
from oxfuse.errors import index_out_of_range
from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import INT64, INTEGERS, WIDE_FLOATS, Data, DType
from oxfuse.graph.model import Graph, Node, Origin, Value
from oxfuse.graph.primitives import Kind, kind_of, multiply_adds
from oxfuse.graph.sizes import STATIC
from oxfuse.graph.spec import Spec
from oxfuse.passes.tuning import UNLIMITED

# Beyond this many elements, the fused kernels of a plan are as quick.
MAX_ELEMENTS = 256
_MAX_INSTRUCTIONS = 20_000
_MAX_POSITIONS = 1 << 20
_MAX_OFFSET = 2**31
# A product goes to its kernel if its terms, and three more for each result, exceed this.
_MAX_DOT_COST = 200


class Kernels(NamedTuple):
    """How the backend runs the primitives that have no instructions."""

    isa: str
    supports: Callable[[Node], bool]
    compile: Callable[[Graph], Executor]


@dataclass(frozen=True)
class _Table:
    """An array that stays where it is, since the loop only reads and replaces some of its rows."""

    number: int
    dtype: DType
    shape: Shape
    rows: Slots
    """The size of its first axis."""
    version: object
    """Rows are replaced in place, so only a table's latest version can be read."""


_Held: TypeAlias = Slots | _Table


class SmallLoop(NamedTuple):
    """Numbers count the loop's operands, and then the `constants`."""

    machine: Machine
    constants: list[Data]
    loads: list[tuple[int, int]]
    """An operand, and its offset among the registers."""
    tables: list[tuple[int, int, bool]]
    """An operand, the offset for the size of its first axis, and whether it is written."""
    stores: list[tuple[int, int]]
    """A carry's operand, and the offset at which it ends."""


class _Unsuitable(Exception):
    """The loop must run as a plan."""


def lower_small_loop(node: Node, kernels: Kernels) -> SmallLoop | None:
    try:
        return _Lowering(node, kernels).whole()
    except _Unsuitable:
        return None


def _insist(holds: object) -> None:
    if not holds:
        raise _Unsuitable


def _is_small(x: Value) -> bool:
    _insist(not x.dtype.hasobject)
    return dims.is_static(x.shape) and 0 < math.prod(STATIC.shape(x.shape)) <= MAX_ELEMENTS


def _static(shape: Shape) -> tuple[int, ...]:
    _insist(dims.is_static(shape))
    return STATIC.shape(shape)


def _small(held: _Held) -> Slots:
    if isinstance(held, _Table):
        raise _Unsuitable
    return held


class _Lowering:
    """The tables are numbered: the registers themselves, the stacks, and then the large operands."""

    def __init__(self, node: Node, kernels: Kernels) -> None:
        self._node, self._kernels, self._code = node, kernels, Code(kernels.isa)
        self._stacks = len(node.outputs) - carry_count(node)
        self._constants: list[Callable[[], Data]] = []
        self._tables: list[tuple[int, _Table]] = []
        self._versions: dict[int, object] = {}
        self._written: set[int] = set()
        self._sites: list[Origin] = []

    def whole(self) -> SmallLoop:
        node, (body,) = self._node, self._node.bodies
        _insist(not self._stacks or body.results[0].data)  # Or the number of rows is not known.
        # A carry that changes its sizes has others in the body than outside.
        kinds = [*node.inputs[:2], *body.arguments[1 : len(node.inputs) - 1]]
        given = [self._new(x) if _is_small(x) else self._table(i, x) for i, x in enumerate(kinds)]
        last = self._loop(node, given, [(1 + i, 0) for i in range(self._stacks)])
        # The others belong to the caller, or to a later iteration of a loop around this one.
        _insist(self._written <= {x.number for x in last if isinstance(x, _Table)})
        machine = Machine(
            self._code.assembled(),
            bytes(self._code.image),
            [make() for make in self._code.callees],
            tables=self._stacks + len(self._tables),
            fault=partial(_fault, self._sites),
        )
        return SmallLoop(
            machine,
            [np.ascontiguousarray(data()) for data in self._constants],
            loads=[(i, x.first) for i, x in enumerate(given) if isinstance(x, Slots)],
            tables=[(i, x.rows.first, x.number in self._written) for i, x in self._tables],
            stores=[(i, x.first) for i, x in enumerate(last, 2) if isinstance(x, Slots)],
        )

    def _new(self, like: Value, varying: bool = False) -> Slots:
        _insist(_is_small(like))
        return self._code.new(like.dtype, _static(like.shape), varying)

    def _number(self, number: int) -> Slots:
        return self._code.constant(np.array(number, INT64))

    def _table(self, operand: int, like: Value) -> _Table:
        _insist(like.shape and 0 not in like.shape)
        number = 1 + self._stacks + len(self._tables)
        table = self._renewed(_Table(number, like.dtype, like.shape, self._number(0), None))
        self._tables.append((operand, table))
        return table

    def _renewed(self, table: _Table) -> _Table:
        self._versions[table.number] = version = object()
        return replace(table, version=version)

    def _latest(self, held: _Held) -> _Held:
        _insist(isinstance(held, Slots) or held.version is self._versions[held.number])
        return held

    def _constant(self, like: Value, data: Callable[[], Data]) -> _Held:
        if _is_small(like):
            return self._code.constant(data())
        self._constants.append(data)
        return self._table(len(self._node.inputs) + len(self._constants) - 1, like)

    def _graph(self, graph: Graph, arguments: Sequence[_Held]) -> list[_Held]:
        _insist(not graph.guards)
        # A table that is kept narrow or quantized must not be decoded whole.
        _insist(all(_is_small(x) or not x.weight.storage.encoder for x in graph.constants if x.weight))
        held = dict(zip(graph.arguments, arguments))
        held.update({x: self._constant(x, x.weight.array) for x in graph.constants if x.weight})
        for node in with_whole_functions(graph) if self._code.has_fma else graph.nodes:
            _insist(len(self._code) < _MAX_INSTRUCTIONS and not node.new_symbols)
            held.update(zip(node.outputs, self._results(node, [self._latest(held[x]) for x in node.inputs])))
        return [self._latest(held[y]) for y in graph.results]

    def _results(self, node: Node, operands: list[_Held]) -> Sequence[_Held]:
        first = operands[0] if operands else None
        match node.op:
            case "loop":
                stacks = [self._new(y, varying=True) for y in node.outputs[carry_count(node) :]]
                return [*self._loop(node, operands, [(0, y.first) for y in stacks]), *stacks]
            case "branch":
                return self._branch(node, _small(operands[0]), operands[1:])
            case "take":
                return [self._take(node, operands[0], _small(operands[1]))]
            case "scatter":
                return [self._scatter(node, operands[0], *map(_small, operands[1:]))]
            case "iota":
                (size,) = _static(node.output.shape)
                _insist(size <= _MAX_POSITIONS)
                return [self._constant(node.output, partial(np.arange, size, dtype=INT64))]
            case "sizes":
                return [
                    self._constant(node.output, partial(np.array, _static(node.attributes["values"]), INT64))
                ]
            case "reshape" if isinstance(first, _Table):
                shape = _static(node.output.shape)
                _insist(shape)
                return [replace(first, shape=shape, rows=self._number(shape[0]))]
        _insist(all(map(_is_small, node.outputs)) and not node.needed_symbols())
        small = list(map(_small, operands))
        result = self._in_registers(node, small)
        return self._with_kernels(node, small) if result is None else [result]

    def _in_registers(self, node: Node, operands: list[Slots]) -> Slots | None:
        kind, settings, code = kind_of(node), node.attributes, self._code
        if len(node.outputs) != 1 or not operands:
            return None
        x, dtype, shape = operands[0], node.output.dtype, _static(node.output.shape)
        if kind is Kind.VIEW:
            return x.viewed(partial(_VIEWS[node.op], **settings))
        if node.op == "concatenate":
            return Slots(dtype, np.concatenate([part.at for part in operands], settings["axis"]))
        alike = x.dtype == dtype or ({x.dtype, dtype} <= INTEGERS and x.dtype.itemsize == dtype.itemsize)
        if node.op == "cast" and alike:
            return Slots(dtype, x.at)
        if kind is Kind.ELEMENTWISE and all(computed_in(node.op, y.dtype) == y.dtype for y in operands):
            return code.function(node.op, x) or code.elementwise(node.op, dtype, *operands)
        if kind in (Kind.REDUCTION, Kind.SCAN):
            axes = settings["axes"] if "axes" in settings else (settings["axis"],)
            moved = np.moveaxis(x.at, axes, range(-len(axes), 0))
            rows = Slots(x.dtype, moved.reshape(-1, math.prod(x.at.shape[axis] for axis in axes)))
            if kind is Kind.REDUCTION:
                return code.along_rows(node.op, dtype, rows, 1).viewed(lambda at: at.reshape(shape))
            scanned = code.along_rows(node.op, dtype, rows, rows.at.shape[1])
            return scanned.viewed(lambda at: np.moveaxis(at.reshape(moved.shape), -1, axes[0]))
        cheap = dims.at_most(multiply_adds(node) + 3 * math.prod(shape), _MAX_DOT_COST)
        if node.op == "matmul" and dtype in WIDE_FLOATS and code.has_fma and cheap:
            columns = operands[1].viewed(lambda at: at.swapaxes(-1, -2)[..., None, :, :])
            return code.dots(x.viewed(lambda at: at[..., None, :]), columns)
        return None

    def _with_kernels(self, node: Node, operands: list[Slots]) -> list[Slots]:
        _insist(kind_of(node) is not Kind.CORE and self._kernels.supports(node))
        given = [self._code.dense(x) for x, value in zip(operands, node.inputs) if value.weight is None]
        results = list(map(self._new, node.outputs))
        self._code.call(
            partial(_planned, self._kernels, node, [x.first for x in given + results]), given, results
        )
        return results

    def _checked(self, node: Node, indices: Slots, size: Slots) -> list[Slots]:
        """Each index, counted from the front."""
        wide = indices if indices.dtype == INT64 else self._code.elementwise("cast", INT64, indices)
        checked = [self._code.new(INT64, (), varying=True) for _ in range(wide.at.size)]
        for y, x in zip(checked, wide.listed()):
            self._code.here("index", [y.item, x // INT64.itemsize, size.item, len(self._sites)], [x])
        self._sites.append(node.origin)
        return checked

    def _rows(
        self, op: str, rows: Slots, table: int, start: int, indices: Sequence[Slots], stride: int = 0
    ) -> None:
        """Load or store dense rows: those at these indices, in each of the table's lines."""
        lines = rows.at.reshape(len(rows.at), len(indices), -1)
        width = lines.shape[2] * rows.dtype.itemsize
        _insist(start + len(lines) * stride < _MAX_OFFSET)
        for line, places in enumerate(lines.tolist()):
            for row, index in zip(places, indices):
                self._code.here(op, [row[0], start + line * stride, index.item, width, table, width], row)

    def _take(self, node: Node, x: _Held, indices: Slots) -> Slots:
        axis, result = node.attributes["axis"], self._new(node.output, varying=True)
        shape, fixed = node.inputs[0].shape, node.inputs[1].data
        if isinstance(x, _Table):
            table, start, size = x.number, 0, self._number(_static(shape)[axis]) if axis else x.rows
        elif fixed is not None and all(-x.at.shape[axis] <= i < x.at.shape[axis] for i in fixed.flat):
            return x.viewed(lambda at: np.take(at, fixed, axis))
        else:
            table, start, size = 0, self._code.pinned(x).first, self._number(x.at.shape[axis])
        lines = result.viewed(lambda at: at.reshape(math.prod(_static(shape[:axis])), -1))
        stride = math.prod(_static(shape[axis:])) * x.dtype.itemsize if axis else 0
        self._rows("load", lines, table, start, self._checked(node, indices, size), stride)
        return result

    def _scatter(self, node: Node, x: _Held, indices: Slots, updates: Slots) -> _Held:
        result: _Held
        if isinstance(x, _Table):
            self._written.add(x.number)
            result, table, start, size = self._renewed(x), x.number, 0, x.rows
        else:
            self._code.copy(result := self._new(node.output, varying=True), x)
            table, start, size = 0, result.first, self._number(len(x.at))
        checked, combine = self._checked(node, indices, size), node.attributes["combine"]
        for index, places in zip(checked, updates.at.reshape(len(checked), 1, -1)):
            row = Slots(updates.dtype, places)
            if combine != "copy":
                self._rows(
                    "load", old := self._code.new(x.dtype, places.shape, varying=True), table, start, [index]
                )
                row = self._code.elementwise(combine, x.dtype, old, row)
            self._rows("store", self._code.dense(row), table, start, [index])
        return result

    def _branch(self, node: Node, condition: Slots, arguments: list[_Held]) -> list[_Held]:
        code, before, changed = self._code, dict(self._versions), set[int]()
        results = [self._new(y, varying=True) if _is_small(y) else None for y in node.outputs]
        jump, arms = code.here("jump_unless", [condition.first], [condition.first]), []
        for body in node.bodies:
            self._versions.update(before)
            arms.append(self._graph(body, arguments))
            for result, made in zip(results, arms[-1]):
                if result:
                    code.copy(result, _small(made))
            changed.update(number for number in before if self._versions[number] is not before[number])
            skipping = code.here("jump") if len(arms) == 1 else jump
            code.land(jump)
            jump = skipping
        self._versions.update({number: object() for number in changed})
        return [result or self._same_table(*pair) for result, *pair in zip(results, *arms)]

    def _same_table(self, first: _Held, second: _Held) -> _Table:
        if not (isinstance(first, _Table) and isinstance(second, _Table) and first.number == second.number):
            raise _Unsuitable
        _insist(first.shape == second.shape)
        return replace(first, version=self._versions[first.number])

    def _loop(self, node: Node, operands: Sequence[_Held], stacks: Sequence[tuple[int, int]]) -> list[_Held]:
        """The last carries. Each stack is a table, and an offset in it."""
        (body,), n, code = node.bodies, carry_count(node), self._code
        counter = self._new(body.arguments[0], varying=True)
        carries = [self._entered(x, like) for x, like in zip(operands[2:], body.arguments[1 : 1 + n])]
        going = _small(self._entered(operands[1], node.inputs[1]))
        carried = {x.number for x in carries if isinstance(x, _Table)}
        others = {number: version for number, version in self._versions.items() if number not in carried}
        control = [going.first, counter.item, _small(operands[0]).item]
        enter = code.here("enter", control, _small(operands[0]).listed())
        top = code.here("label")

        go_on, *results = self._graph(body, [counter, *map(self._latest, carries), *operands[2 + n :]])
        _insist(others.items() <= self._versions.items())
        for row, (table, start) in zip(map(_small, results[n:]), stacks):
            self._rows("store", code.dense(row.viewed(lambda at: at.reshape(1, -1))), table, start, [counter])
        moves = [(x, _small(new)) for x, new in zip(carries, results) if isinstance(x, Slots)]
        code.copy_at_once(moves if body.results[0].data else [(going, _small(go_on)), *moves])
        code.here("repeat", control, target=top)
        code.land(enter)
        return [x if isinstance(x, Slots) else self._same_table(x, new) for x, new in zip(carries, results)]

    def _entered(self, first: _Held, like: Value) -> _Held:
        """A carry. What the body captures of the same table becomes stale."""
        if isinstance(first, _Table):
            return self._renewed(first)
        self._code.copy(carry := self._new(like, varying=True), first)
        return carry


def _slice(at: Data, axis: int, start: int, step: int, size: int) -> Data:
    return np.take(at, np.arange(size) * step + start, axis)


_VIEWS: dict[str, Callable[..., Data]] = {
    "reshape": lambda at, shape: at.reshape(shape),
    "transpose": lambda at, perm: at.transpose(perm),
    "broadcast": np.broadcast_to,
    "slice": _slice,
}


def _planned(kernels: Kernels, node: Node, offsets: Sequence[int]) -> PlanCall:
    builder = Builder(UNLIMITED)
    inputs = [
        builder.constant(x.weight) if x.weight else builder.input(Spec(x.shape, x.dtype)) for x in node.inputs
    ]
    results = builder.emit(node.op, *inputs, **node.attributes).outputs
    return PlanCall(kernels.compile(builder.finish(results, [""] * len(results))), offsets)


def _fault(sites: Sequence[Origin], site: int, index: int, size: int) -> None:
    raise sites[site].blame(index_out_of_range(index, size))
