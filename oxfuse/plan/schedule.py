"""Gives every stored value a view, and adds a copy wherever strides alone will not do."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.graph.model import Graph, Node, Origin, Value
from oxfuse.graph.primitives import Kind, kind_of, stays_on_host
from oxfuse.graph.spec import Spec
from oxfuse.graph.views import Buffer, View, inverse
from oxfuse.ops.array import Array
from oxfuse.ops.attention import masked_softmax
from oxfuse.ops.recording import Recorder
from oxfuse.passes.tuning import UNLIMITED, legalized
from oxfuse.plan.contractions import of_matmul, of_window, window_axes
from oxfuse.plan.fusion import WITH_EPILOGUE, Group, fuse
from oxfuse.plan.steps import (
    Attention,
    Conv,
    Factorization,
    Fused,
    FusedProgram,
    Gather,
    Gemm,
    Numbers,
    Ranges,
    Scatter,
    Standalone,
    Step,
    WeightedGather,
)

_GEMMS = ("matmul", "matmul_bytes")
_WINDOWS = ("convolve", "window_sum", "window_max")
_OTHERS = ("attend", "concatenate", "take", "scatter", "iota", "sizes")
# These are planned only for a backend that says it supports them.
STANDALONE = ("argsort", "tree_votes")


@dataclass(frozen=True)
class Schedule:
    """Each input and each output has a buffer of its own."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]


def can_plan(node: Node) -> bool:
    fuses = kind_of(node) in (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN, Kind.VIEW)
    return (fuses or node.op in _GEMMS + _WINDOWS + _OTHERS) and not stays_on_host(node)


def schedule(graph: Graph) -> Schedule:
    return _Scheduler(legalized(graph)).schedule()


def _fresh(value: Value) -> View:
    return Buffer(value.dtype, value.shape, value.weight).whole()


def _parts(concatenate: Node, whole: View) -> Iterator[tuple[Value, View]]:
    axis = concatenate.attributes["axis"]
    start: Dim = 0
    for part in concatenate.inputs:
        target = whole.slice(axis, start, 1, part.shape[axis])
        # The other sizes are equal, though a guard may be all that says so.
        yield part, View(target.buffer, part.shape, target.strides, target.offset)
        start += part.shape[axis]


def _scanned(graph: Graph) -> set[Value]:
    """The results of scans, and of the elementwise work that follows them."""
    found: set[Value] = set()
    for node in graph.nodes:
        if (kind := kind_of(node)) is Kind.SCAN or (
            kind is Kind.ELEMENTWISE and not found.isdisjoint(node.inputs)
        ):
            found.add(node.output)
    return found


class _Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._views = {value: _fresh(value) for value in (*graph.arguments, *graph.constants)}
        self._destinations: dict[Value, View] = {}
        """Where a value would save a copy by being computed."""
        self._pending: dict[Value, Node] = {}
        """Views are worked out when first read, since what they show may be computed only just before."""
        self._steps: list[Step] = []

    def schedule(self) -> Schedule:
        graph = self._graph
        inputs = tuple(self._views[value].buffer for value in graph.arguments)
        outputs = [Buffer(value.dtype, value.shape).whole() for value in graph.results]
        self._destinations.update(zip(graph.results, outputs))
        self._spread_destinations()
        for group in fuse(graph):
            if group.source is not None and kind_of(group.source) is Kind.VIEW:
                self._pending[group.source.output] = group.source
            elif group.source is not None and group.source.op == "concatenate":
                whole = self._views[group.source.output] = self._destinations[group.source.output]
                for part, target in _parts(group.source, whole):
                    self._put(self._view(part), target, group.source.origin)
            else:
                self._compute(group)
        for value, target, spec in zip(graph.results, outputs, graph.outputs):
            self._put(self._view(value), target, Origin(spec.name))
        return Schedule(inputs, tuple(view.buffer for view in outputs), tuple(self._steps))

    def _spread_destinations(self) -> None:
        """Carry the places of outputs and of concatenated parts back to what computes them."""
        graph, destinations = self._graph, self._destinations
        uses = Counter(x for node in graph.nodes for x in node.inputs) + Counter(graph.results)
        reshaped = {node.inputs[0] for node in graph.nodes if node.op == "reshape"}
        scanned = _scanned(graph)
        for node in reversed(graph.nodes):
            result = node.outputs[0]
            if node.op == "concatenate":
                for part, target in _parts(node, destinations.setdefault(result, _fresh(result))):
                    destinations.setdefault(part, target)
            elif node.op == "transpose":
                (x,), perm = node.inputs, node.attributes["perm"]
                keeps_rows = perm[-1] == len(perm) - 1
                # A scan down columns writes its results as its operand lay.
                if (keeps_rows and result in reshaped) or (x in scanned and uses[x] == 1):
                    destinations.setdefault(result, _fresh(result))
                if result in destinations and (keeps_rows or uses[x] == 1):
                    destinations.setdefault(x, destinations[result].transpose(inverse(perm)))
            elif node.op == "reshape" and result in destinations:
                view = destinations[result].reshape(node.inputs[0].shape)
                if view is not None:
                    destinations.setdefault(node.inputs[0], view)

    def _view(self, value: Value) -> View:
        chain = [value]
        while chain[-1] not in self._views:
            chain.append(self._pending[chain[-1]].inputs[0])
        for node in (self._pending[x] for x in reversed(chain[:-1])):
            (x,) = node.inputs
            view = self._views[x].through(node)
            if view is None:
                view = self._dense(x, node.origin).reshape(node.output.shape)
            assert view is not None
            self._views[node.output] = view
        return self._views[value]

    def _compute(self, group: Group) -> None:
        """Add the step of a group, after any copies that it needs."""
        nodes, node = tuple(group.all_nodes()), group.source
        origin = nodes[0].origin
        step: Step
        if node is None:
            step = Fused(nodes, origin, self._program(group))
        elif group.scores and group.scores.source:
            first, weights = group.scores.source, node.inputs[0]
            scoring, softmax = of_matmul(first.output, *self._operands(first)), self._program(group.scores)
            mixing = of_matmul(node.output, _fresh(weights), self._view(node.inputs[1]))
            step = Attention(
                nodes, origin, scoring, first.output, softmax, mixing, node.output, self._program(group)
            )
        elif node.op == "attend":
            step = _ranged_attention(nodes, self._operands(node), self._program(group))
        elif node.op in _GEMMS:
            step = Gemm(nodes, origin, of_matmul(node.output, *self._operands(node)), self._program(group))
        elif node.op in (*_WINDOWS, "convolve_bytes"):  # A backend may take some of those too.
            image, *kernel = self._operands(node)
            work = of_window(node, image, kernel[0] if kernel else None)
            step = Conv(nodes, origin, work, self._program(group), image, window_axes(node))
        else:
            step = self._unfused(node)
        self._steps.append(step)

    def _unfused(self, node: Node) -> Step:
        nodes, origin = (node,), node.origin
        if node.op == "take":
            (table, indices), axis = self._operands(node), node.attributes["axis"]
            outer, inner = dims.product(table.shape[:axis]), dims.product(table.shape[axis + 1 :])
            result = self._place(node.output, dense=True)
            return Gather(nodes, origin, indices, result, table.shape[axis], inner, table, outer)
        if node.op == "weighted_take":
            table, indices, weights = self._operands(node)
            result = self._place(node.output, dense=True)
            return WeightedGather(nodes, origin, table, indices, weights, result, **node.attributes)
        if node.op == "scatter":
            table, *others = self._operands(node)
            indices, updates = (self._apart(view, table, origin) for view in others)
            result, combine = self._place(node.output, dense=True), node.attributes["combine"]
            self._put(table, result, origin)
            size, inner = table.shape[0], dims.product(table.shape[1:])
            return Scatter(
                nodes, origin, indices, result, size, inner, updates, None if combine == "copy" else combine
            )
        if kind_of(node) is Kind.FACTORIZATION:
            given = tuple(map(self._view, node.inputs))
            return Factorization(
                nodes, origin, given, tuple(self._place(y, dense=False) for y in node.outputs)
            )
        if node.op in STANDALONE:
            (operand,) = self._operands(node)
            return Standalone(nodes, origin, operand, self._place(node.output, dense=True))
        return Numbers(nodes, origin, self._place(node.output, dense=True), node.attributes.get("values", ()))

    def _operands(self, node: Node) -> list[View]:
        """Where a node that is not fused reads its operands."""
        return [
            self._views[x] if _usable(node, number, self._view(x)) else self._dense(x, node.origin)
            for number, x in enumerate(node.inputs)
        ]

    def _program(self, group: Group) -> FusedProgram:
        loads = {x: self._view(x) for x in group.reads}
        stores = {y: self._place(y, dense=False) for y in group.writes}
        return FusedProgram(group.domain, loads, tuple(group.nodes), stores, group.whole_rows)

    def _place(self, value: Value, dense: bool) -> View:
        """Choose where a value is written."""
        wanted = self._destinations.get(value)
        granted = wanted is not None and (wanted.is_dense or not dense)
        self._views[value] = wanted if wanted and granted else Buffer(value.dtype, value.shape).whole()
        return self._views[value]

    def _dense(self, value: Value, origin: Origin) -> View:
        """Copy a value to row-major order, which its later readers get too."""
        view = self._views[value]
        self._put(view, self._place(value, dense=True), origin)
        return self._views[value]

    def _apart(self, view: View, table: View, origin: Origin) -> View:
        """A part of a table is copied out of it, so that the table can then be updated in place."""
        if view.buffer is not table.buffer or table.buffer.weight is not None or not table.is_whole:
            return view
        self._put(view, copy := Buffer(view.dtype, view.shape).whole(), origin)
        return copy

    def _put(self, view: View, target: View, origin: Origin) -> None:
        if view != target:
            x = Value(view.dtype, view.shape)
            self._steps.append(Fused((), origin, FusedProgram(view.shape, {x: view}, (), {x: target})))


def _ranged_attention(nodes: tuple[Node, ...], operands: list[View], epilogue: FusedProgram) -> Attention:
    q, k, v, *ranges = operands
    sums, rank = nodes[0].output, len(k.shape)
    scores, softmax = _softmax((*sums.shape[:-1], k.shape[-2]))
    scoring = of_matmul(scores, q, k.transpose((*range(rank - 2), rank - 1, rank - 2)))
    mixing = of_matmul(sums, _fresh(scores), v)
    spread = Ranges(*(view.broadcast(scores.shape) for view in ranges))
    return Attention(nodes, nodes[0].origin, scoring, scores, softmax, mixing, sums, epilogue, spread)


@lru_cache(maxsize=16)
def _softmax(shape: Shape) -> tuple[Value, FusedProgram]:
    """Scores, and the program that weighs them."""
    recorder = Recorder(UNLIMITED, evaluate=lambda node, operands: [])
    scores = recorder.builder.input(Spec(shape, FLOAT32))
    with recorder.recording(Origin()):
        masked_softmax(Array(scores))
    loads = {constant: _fresh(constant) for constant in recorder.builder.constants}
    return scores, FusedProgram(shape, loads, tuple(recorder.builder.nodes), {}, whole_rows=True)


def _usable(node: Node, number: int, view: View) -> bool:
    """Whether a node that is not fused can read an operand where it lies."""
    if kind_of(node) not in WITH_EPILOGUE:
        return view.is_dense or (node.op, number) == ("scatter", 0)
    if number == 0:
        return view.shape[-1] == 1 or view.strides[-1] == 1
    return node.op != "convolve" or view.is_fixed or view.is_dense
