"""Gives every stored value a view, and adds a copy wherever strides alone will not do."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from oxfuse.graph.dims import Dim
from oxfuse.graph.model import FrozenDict, Graph, Node, Origin, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.plan.arrange import arrange
from oxfuse.plan.groups import WITH_EPILOGUE, Group, fuse
from oxfuse.plan.views import Buffer, View, inverse


@dataclass(frozen=True)
class Step:
    """A group, and the views of what it reads and writes. Its nodes may include the elementwise "copy"."""

    group: Group
    views: Mapping[Value, View]

    def __str__(self) -> str:
        nodes = self.group.all_nodes()
        return f"{' '.join(node.op for node in nodes)} -> {', '.join(map(str, self.group.writes))}"


@dataclass(frozen=True)
class Schedule:
    """Each input and each output has a buffer of its own."""

    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    steps: tuple[Step, ...]


def schedule(graph: Graph) -> Schedule:
    return _Scheduler(arrange(graph)).schedule()


def _fresh(value: Value) -> View:
    return Buffer(value.dtype, value.shape, value.data).whole()


def _parts(concatenate: Node, whole: View) -> Iterator[tuple[Value, View]]:
    axis = concatenate.attributes["axis"]
    start: Dim = 0
    for part in concatenate.inputs:
        target = whole.slice(axis, start, 1, part.shape[axis])
        # The other sizes are equal, though a guard may be all that says so.
        yield part, View(target.buffer, part.shape, target.strides, target.offset)
        start += part.shape[axis]


class _Scheduler:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._views = {value: _fresh(value) for value in (*graph.arguments, *graph.constants)}
        self._wishes: dict[Value, View] = {}
        """Where a value would save a copy by being computed."""
        self._pending: dict[Value, Node] = {}
        """Views are worked out when first read, since what they show may be computed only just before."""
        self._steps: list[Step] = []

    def schedule(self) -> Schedule:
        graph = self._graph
        inputs = tuple(self._views[value].buffer for value in graph.arguments)
        outputs = [Buffer(value.dtype, value.shape).whole() for value in graph.results]
        self._wishes.update(zip(graph.results, outputs))
        self._spread_wishes()
        for group in fuse(graph):
            if group.source is not None and kind_of(group.source) is Kind.VIEW:
                self._pending[group.source.output] = group.source
            elif group.source is not None and group.source.op == "concatenate":
                whole = self._views[group.source.output] = self._wishes[group.source.output]
                for part, target in _parts(group.source, whole):
                    self._put(self._view(part), target, group.source.origin)
            else:
                self._compute(group)
        for value, target, spec in zip(graph.results, outputs, graph.outputs):
            self._put(self._view(value), target, Origin(spec.name))
        return Schedule(inputs, tuple(view.buffer for view in outputs), tuple(self._steps))

    def _spread_wishes(self) -> None:
        """Carry the places of outputs and of concatenated parts back to what computes them."""
        graph, wishes = self._graph, self._wishes
        uses = Counter(x for node in graph.nodes for x in node.inputs) + Counter(graph.results)
        reshaped = {node.inputs[0] for node in graph.nodes if node.op == "reshape"}
        for node in reversed(graph.nodes):
            result = node.outputs[0]
            if node.op == "concatenate":
                for part, target in _parts(node, wishes.setdefault(result, _fresh(result))):
                    wishes.setdefault(part, target)
            elif node.op == "transpose":
                (x,), perm = node.inputs, node.attributes["perm"]
                keeps_rows = perm[-1] == len(perm) - 1
                if keeps_rows and result in reshaped and uses[x] == 1:
                    wishes.setdefault(result, _fresh(result))
                if result in wishes and (keeps_rows or uses[x] == 1):
                    wishes.setdefault(x, wishes[result].transpose(inverse(perm)))
            elif node.op == "reshape" and result in wishes:
                view = wishes[result].reshape(node.inputs[0].shape)
                if view is not None:
                    wishes.setdefault(node.inputs[0], view)

    def _view(self, value: Value) -> View:
        chain = [value]
        while chain[-1] not in self._views:
            chain.append(self._pending[chain[-1]].inputs[0])
        for node in (self._pending[x] for x in reversed(chain[:-1])):
            (x,) = node.inputs
            view = getattr(self._views[x], node.op)(**node.attributes)
            if view is None:
                view = self._dense(x, node.origin).reshape(node.output.shape)
            assert view is not None
            self._views[node.output] = view
        return self._views[value]

    def _compute(self, group: Group) -> None:
        views = {}
        strided_results = True
        for stage in filter(None, (group.scores, group)):
            views.update({x: self._view(x) for x in stage.reads})
            if (source := stage.source) is None:
                continue
            strided_results = kind_of(source) in WITH_EPILOGUE
            for number, x in enumerate(source.inputs):
                if not (stage.scores and number == 0):
                    usable = _usable(source, number, self._view(x))
                    views[x] = self._views[x] if usable else self._dense(x, source.origin)
        for value in group.writes:
            wish = self._wishes.get(value)
            granted = wish is not None and (strided_results or wish.is_dense)
            views[value] = self._views[value] = wish if wish and granted else _fresh(value)
        self._steps.append(Step(group, views))

    def _dense(self, value: Value, origin: Origin) -> View:
        """Copy a value to row-major order, which its later readers get too."""
        wish = self._wishes.get(value)
        target = wish if wish and wish.is_dense else Buffer(value.dtype, value.shape).whole()
        self._put(self._views[value], target, origin)
        self._views[value] = target
        return target

    def _put(self, view: View, target: View, origin: Origin) -> None:
        if view != target:
            x, y = Value(view.dtype, view.shape), Value(view.dtype, view.shape)
            copy = Node("copy", (x,), (y,), FrozenDict(), origin)
            group = Group(view.shape, -1, [copy], reads={x: None}, writes=[y])
            self._steps.append(Step(group, {x: view, y: target}))


def _usable(node: Node, number: int, view: View) -> bool:
    """Whether a node that is not fused can read an operand where it lies."""
    if kind_of(node) not in WITH_EPILOGUE:
        return view.is_dense
    if number == 0:
        return view.shape[-1] == 1 or view.strides[-1] == 1
    return node.op != "convolve" or view.is_fixed or view.is_dense
