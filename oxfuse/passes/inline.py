"""Moves elementwise work into the reduction that reads it through views, so that it is never stored."""

from collections import Counter
from collections.abc import Sequence

from oxfuse.graph.builder import Builder
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.views import Buffer, View, has_few_long_rows
from oxfuse.passes.layout import broadcast_shape_after

# These cost less to compute again than to store.
_CHEAP = ("add", "subtract", "multiply")
# It bounds the recursion, and the work that is repeated.
_MAX_DEPTH = 8


def inline_into_reductions(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, _Inliner(graph).rule)


class _Inliner:
    builder: Builder

    def __init__(self, graph: Graph) -> None:
        readers = Counter(x for node in graph.nodes for x in set(node.inputs)) + Counter(graph.results)
        # A long row is read through two slices: its whole chunks, and the rest.
        slices = Counter(node.inputs[0] for node in graph.nodes if node.op == "slice")
        statistics: set[Value] = set()
        self._movable: set[Value] = set()
        for node in graph.nodes:
            kind, value = kind_of(node), node.outputs[0]
            given = [x.shape for x in node.inputs if x in statistics]
            if kind is Kind.REDUCTION or (given and kind is Kind.VIEW) or value.shape in given:
                statistics.add(value)
            # What needs a statistic can be no GEMM's epilogue, so storing it would take a step of its own.
            is_cheap = node.op in _CHEAP and (given or readers[value] == slices[value] == 2)
            if kind is Kind.ELEMENTWISE and (readers[value] == 1 or is_cheap):
                self._movable.add(value)

    def rule(self, builder: Builder, node: Node) -> list[Value] | None:
        if kind_of(node) is not Kind.REDUCTION:
            return None
        self.builder = builder
        (rows,) = node.inputs
        if (inlined := self._under(rows)) is rows:
            return None
        return [builder.emit(node.op, inlined, **node.attributes).output]

    def _under(self, rows: Value) -> Value:
        source, views = rows, list[Node]()
        while (node := self.builder.producers[source]) and node.op in ("transpose", "reshape", "slice"):
            source, views = node.inputs[0], [node, *views]
        if (
            not views
            and node
            and node.op == "cast"
            and (inner := self._under(node.inputs[0])) is not node.inputs[0]
        ):
            return self.builder.emit("cast", inner, **node.attributes).output
        if source in self._movable and views and 0 not in source.shape and _is_read_in_place(source, views):
            return self._inlined(source, views, {}, _MAX_DEPTH) or rows
        return rows

    def _inlined(
        self, x: Value, views: Sequence[Node], done: dict[Value, Value | None], depth: int
    ) -> Value | None:
        """`x` through the views, but computed after them if it may be."""
        if x in done or not x.shape:
            return done.get(x, x)
        node, found = self.builder.producers[x], None
        if node and depth and x in self._movable and x.shape == views[0].inputs[0].shape:
            operands = [y for each in node.inputs if (y := self._inlined(each, views, done, depth - 1))]
            if len(operands) == len(node.inputs):
                found = self.builder.emit(node.op, *operands, **node.attributes).output
        done[x] = found or self._viewed(x, views)
        return done[x]

    def _viewed(self, x: Value, views: Sequence[Node]) -> Value | None:
        """The views of an operand that may be broadcast. None if strides could not express them.

        They are not merged with those before, so one statistic is never fused with the next.
        """
        emit = self.builder.emit
        x = emit("reshape", x, shape=(1,) * (len(views[0].inputs[0].shape) - len(x.shape)) + x.shape).output
        for view in views:
            whole = view.inputs[0].shape
            if any(size not in (1, full) for size, full in zip(x.shape, whole)):
                return None
            if view.op == "reshape":
                if (shape := broadcast_shape_after(whole, view.output.shape, x.shape)) is None:
                    return None
                x = emit("reshape", x, shape=shape).output
            elif view.op == "transpose" or x.shape[view.attributes["axis"]] == whole[view.attributes["axis"]]:
                x = emit(view.op, x, **view.attributes).output
        return x


def _is_read_in_place(source: Value, views: Sequence[Node]) -> bool:
    """Down its columns, or along rows that threads can share."""
    view: View | None = Buffer(source.dtype, source.shape).whole()
    for node in views:
        view = view and view.through(node)
    if view is None or view.strides[-1] == 0 or 1 not in view.strides:
        return False
    return view.strides[-1] != 1 or not has_few_long_rows(view.shape)
