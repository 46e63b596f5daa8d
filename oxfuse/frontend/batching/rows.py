"""Records a graph for many rows at once, with its branches, loops and custom VJPs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import compress

from oxfuse import ops
from oxfuse.frontend.batching.rules import Call, batched, choose, for_each_row, row_by_row
from oxfuse.frontend.flow import Flow, Marks
from oxfuse.frontend.gradients.control import spread
from oxfuse.frontend.gradients.entries import Entry, Gradients, for_operands, is_inexact, joint_rule, or_zeros
from oxfuse.frontend.replay import Replay
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import HOST
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import prune
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays
from oxfuse.ops.recording import CustomVjp, note_custom_vjp, read_by_rules


def map_rows(
    function: Callable[..., Sequence[Array]],
    operands: Sequence[Array],
    size: Dim,
    active: Array | None = None,
) -> tuple[Arrays, Marks]:
    """The function of each row of the operands, and which of its results have the batch axis."""
    graph = control.record_body(function, [(x.dtype, x.shape[1:]) for x in operands])
    graph = prune(graph, read_by_rules(graph))
    arguments = [*operands, *map(Array, graph.arguments[len(operands) :])]
    mapped = [i < len(operands) for i in range(len(arguments))]
    marks = _flow().results(graph, mapped)
    try:
        return _Rows(size, active, {}).run(graph, arguments, mapped, marks), marks
    except _Ragged:
        return row_by_row(lambda *row: Replay()(graph, row), arguments, mapped), [True] * len(marks)


class _Ragged(Exception):
    """A size depends on a row's data, so that the rows cannot go side by side."""


def _flow() -> Flow:
    return Flow(
        ops.recorder().custom_vjps, lambda by_node, by_operands: by_node or by_operands, lambda _: True
    )


class _Rows(Replay):
    def __init__(self, size: Dim, active: Array | None, sizes: Mapping[str, Dim]) -> None:
        """Only the `active` rows count, and there is at least one."""
        super().__init__(None, sizes)
        self._size, self._active, self._flow = size, active, _flow()
        self._mapped: set[Value] = set()

    def run(self, graph: Graph, arguments: Sequence[Array], mapped: Marks, wanted: Marks) -> Arrays:
        """The `wanted` results get the batch axis, and no other has it."""
        self._mapped.update(compress(graph.arguments, mapped))
        return self._widened(self(graph, arguments), self._marks(graph.results), wanted)

    def shape_of(self, old: Value) -> Shape:
        return super().shape_of(old)[old in self._mapped :]

    def node(self, node: Node) -> Sequence[Array]:
        given, marks = self._marks(node.inputs), self._flow.outputs(node, self._mapped)
        self._mapped.update(compress(node.outputs, marks))
        operands = self.arrays(node.inputs)
        if not any(given):
            return self._widened(super().node(node), [False] * len(marks), marks)
        if any(y.dtype == HOST for y in node.outputs) or (node.new_symbols and not node.bodies):
            raise _Ragged
        if node.op == "branch":
            return self._branch(node, operands, given, marks)
        if node.op == "loop":
            return self._mapped_loop(node, operands, given, marks)
        if kind_of(node) is Kind.PRODUCT and self._active is not None:
            # The gradient for a shared operand sums over the rows, and would take in another row's NaN.
            operands = [
                choose(self._active, x, 0) if mapped and is_inexact(x) else x
                for x, mapped in zip(operands, given)
            ]
        return batched(
            Call(node.op, operands, given, self.settings(node.attributes), self._size, self._active)
        )

    def custom_vjp(self, vjp: CustomVjp) -> None:
        marks = self._marks([*vjp.results, *vjp.operands])
        if not any(marks):
            super().custom_vjp(vjp)
            return
        operands = [*self.arrays(vjp.operands), *([] if self._active is None else [self._active])]
        settings = {
            "name": vjp.name,
            "settings": self.settings(vjp.settings),
            "mapped": marks[len(vjp.results) :],
        }
        note_custom_vjp("vmap", self.arrays(vjp.results), operands, settings)

    def _marks(self, values: Sequence[Value]) -> Marks:
        return [x in self._mapped for x in values]

    def _widened(self, arrays: Sequence[Array], have: Marks, wanted: Marks) -> Arrays:
        return [
            for_each_row(x, self._size) if new and not old else x for x, old, new in zip(arrays, have, wanted)
        ]

    def _inner(self, active: Array | None) -> "_Rows":
        return _Rows(self._size, active, self.sizes)

    def _among_active(self, rows: Array) -> Array:
        rows = ops.broadcast_to(rows, self._size)
        return rows if self._active is None else rows & self._active

    def _branch(self, node: Node, operands: Arrays, given: Marks, marks: Marks) -> Sequence[Array]:
        condition, *arguments = operands

        def arm(body: Graph, active: Array | None) -> Arrays:
            return self._inner(active).run(body, arguments, given[1:], marks)

        if not given[0]:
            return (
                control.branch(condition, *(partial(arm, body, self._active) for body in node.bodies)) or ()
            )
        if node.new_symbols:
            raise _Ragged

        def unused() -> Arrays:
            return [ops.zeros((self._size, *self.sized(y.shape)), y.dtype) for y in node.outputs]

        # A branch that no row takes does not run.
        yes, no = (
            control.branch(rows.any(), partial(arm, body, rows), unused) or ()
            for body, rows in zip(node.bodies, map(self._among_active, (condition, ~condition)))
        )
        return [choose(condition, a, b) for a, b in zip(yes, no)]

    def _mapped_loop(self, node: Node, operands: Arrays, given: Marks, marks: Marks) -> Arrays:
        (body,), n, (count, condition, *rest) = node.bodies, carry_count(node), operands
        carried, (ends_apart, *results) = self._flow.loop(node, given)
        first, inputs = self._widened(rest[:n], given[2:], carried), [False, *carried, *given[2 + n :]]
        wanted = [ends_apart, *carried, *results[n:]]

        def together(number: Array, current: Arrays) -> tuple[Array, Arrays, Arrays]:
            go_on, *made = self._inner(self._active).run(body, [number, *current, *rest[n:]], inputs, wanted)
            return go_on, made[:n], made[n:]

        def apart(number: Array, current: Arrays) -> tuple[Array, Arrays, Arrays]:
            """A row that has ended keeps its carries."""
            going, *old = current
            go_on, *new = self._inner(going).run(body, [number, *old, *rest[n:]], inputs, wanted)
            still = going & go_on & (number + 1 < count)
            return still.any(), [still, *map(partial(choose, going), new, old)], []

        if not ends_apart:
            last, stacked = control.loop(together, count, condition, first)
            stacked = [ops.swapaxes(y, 0, 1) if mapped else y for y, mapped in zip(stacked, results[n:])]
            return self._widened([*last, *stacked], wanted[1:], marks)
        if node.new_symbols:
            raise _Ragged
        going = self._among_active(condition & (count > 0))
        return control.loop(apart, count.max(), going.any(), [going, *first])[0][1:]


@joint_rule("vmap")
def _mapped_rule(entry: Entry, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The gradient of a mapped custom VJP is its own, mapped."""
    name, settings, mapped = (entry.settings[key] for key in ("name", "settings", "mapped"))
    operands, count = [Array(x) for x in entry.operands[: len(mapped)]], len(entry.results)
    active = Array(entry.operands[-1]) if len(entry.operands) > len(mapped) else None
    present, size = [g is not None for g in gradients], entry.results[0].shape[0]

    def of_row(*rows: Array) -> Arrays:
        remaining = iter(rows[count:])
        values = tuple((next(remaining) if each else x).value for x, each in zip(operands, mapped))
        row = Entry(name, values, settings, tuple(y.value for y in rows[:count]), entry.node, entry.builder)
        found = for_operands(row, spread(list(remaining), present), wanted[: len(mapped)])
        return [or_zeros(g, x) for g, x in compress(zip(found, values), wanted)]

    given = [
        *map(Array, entry.results),
        *compress(operands, mapped),
        *(g for g in gradients if g is not None),
    ]
    parts = [y if mark else for_each_row(y, size) for y, mark in zip(*map_rows(of_row, given, size, active))]
    return spread([y if active is None else choose(active, y, 0) for y in parts], wanted)
