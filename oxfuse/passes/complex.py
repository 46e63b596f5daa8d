"""Replaces each complex value by two real ones, so that no backend meets a complex type.

A complex input or output becomes a real one with a last axis of 2, which is the same memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from oxfuse.errors import TypeRule
from oxfuse.graph.bodies import with_arguments
from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import COMPLEX, Data, real_dtype
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.passes.tuning import UNLIMITED
from oxfuse.weights.store import Weight, derived_key

_MOVES = ("concatenate", "take", "scatter", "where")


def without_complex(graph: Graph) -> Graph:
    if not _has_complex(graph):
        return graph
    real = _Splitter(graph)
    for spec, value in zip(graph.inputs, graph.arguments):
        if value.dtype in COMPLEX:
            pairs = real.builder.input(Spec((*value.shape, 2), real_dtype(value.dtype), spec.name))
            real.parts[value] = real.parted(pairs)
        else:
            real.parts[value] = [real.builder.input(spec)]
    real.add_nodes()
    results = [real.paired(*real.parts[y]) if y.dtype in COMPLEX else real.parts[y][0] for y in graph.results]
    return real.finish(results, [spec.name for spec in graph.outputs])


def _has_complex(graph: Graph) -> bool:
    return any(value.dtype.kind == "c" for value in (*graph.arguments, *graph.constants)) or any(
        node.op == "complex" or (node.attributes and any(map(_has_complex, node.bodies)))
        for node in graph.nodes
    )


def _body(graph: Graph) -> Graph:
    """With two arguments or results in place of each complex one."""
    real = _Splitter(graph)
    for value in graph.arguments:
        spec = Spec(value.shape, real_dtype(value.dtype))
        real.parts[value] = [real.builder.input(spec) for _ in range(1 + (value.dtype in COMPLEX))]
    real.add_nodes()
    results = real.flat(graph.results)
    body = real.finish(results, [f"output{i}" for i in range(len(results))])
    return with_arguments(body, body.arguments)


class _Splitter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        # The graph has met its own limits, in which a complex element counts once.
        self.builder = Builder(UNLIMITED)
        self.builder.guards = dict(graph.guards)
        self.parts: dict[Value, Sequence[Value]] = {}
        """What stands for each value: one new value, or a real and an imaginary part."""

    def flat(self, values: Iterable[Value]) -> list[Value]:
        return [part for value in values for part in self.parts[value]]

    def finish(self, results: Sequence[Value], names: Sequence[str]) -> Graph:
        return replace(prune(self.builder.finish(results, names)), limits=self._graph.limits)

    def add_nodes(self) -> None:
        for value in self._graph.constants:
            assert value.weight is not None
            if value.dtype in COMPLEX:
                self.parts[value] = [self.builder.constant(_part(value.weight, n)) for n in ("real", "imag")]
            else:
                self.builder.adopt(value)
                self.parts[value] = [value]
        for node in self._graph.nodes:
            self.builder.origin = node.origin
            made = iter(self._results(node))
            for value in node.outputs:
                self.parts[value] = [next(made) for _ in range(1 + (value.dtype in COMPLEX))]

    def _results(self, node: Node) -> Sequence[Value]:
        operands = [self.parts[value] for value in node.inputs]
        if node.op == "complex":
            return [self._stretched(part, node.output.shape) for (part,) in operands]
        if node.op in ("real", "imag"):
            return [operands[0][node.op == "imag"]]
        if node.bodies:
            return self._control(node)
        if not any(value.dtype in COMPLEX for value in (*node.inputs, *node.outputs)):
            inputs = self.flat(node.inputs)
            # A pair that is taken apart and put together again, as around a Fourier transform.
            if node.op == "concatenate" and (whole := self._source(inputs, node.output.shape)):
                return [whole]
            self.builder.append(replace(node, inputs=tuple(inputs)))
            return node.outputs
        if kind_of(node) is not Kind.VIEW and node.op not in _MOVES:
            raise node.origin.blame(TypeRule(f"`{node.op}` takes no complex operands"))
        # An index or a condition serves both parts.
        return [
            self.builder.emit(node.op, *(parts[i] for parts in operands), **node.attributes).output
            for i in (0, -1)
        ]

    def _control(self, node: Node) -> Sequence[Value]:
        captured = node.inputs[len(node.inputs) - node.attributes["captures"] :]
        types = [
            (real_dtype(dtype), shape)
            for dtype, shape in node.attributes["types"]
            for _ in range(1 + (dtype in COMPLEX))
        ]
        attributes = {
            **node.attributes,
            "bodies": tuple(map(_body, node.bodies)),
            "captures": len(self.flat(captured)),
            "types": tuple(types),
        }
        return self.builder.emit(node.op, *self.flat(node.inputs), **attributes).outputs

    def _stretched(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.builder.emit("broadcast", x, shape=shape).output

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        return self.builder.emit("reshape", x, shape=shape).output

    def parted(self, pairs: Value) -> list[Value]:
        shape = pairs.shape[:-1]
        slices = (self.builder.emit("slice", pairs, axis=len(shape), start=i, step=1, size=1) for i in (0, 1))
        return [self._reshaped(each.output, shape) for each in slices]

    def paired(self, real: Value, imag: Value) -> Value:
        columns = [self._reshaped(part, (*real.shape, 1)) for part in (real, imag)]
        whole = self._source(columns, (*real.shape, 2))
        return whole or self.builder.emit("concatenate", *columns, axis=len(real.shape)).output

    def _source(self, columns: Sequence[Value], shape: Shape) -> Value | None:
        """The array of pairs, of this shape, that the two columns were cut from."""
        if len(columns) != 2 or shape[-1] != 2:
            return None
        sources = set()
        for i, column in enumerate(columns):
            node = self.builder.producers[column]
            while node and node.op == "reshape":
                node = self.builder.producers[node.inputs[0]]
            cut = {"axis": len(shape) - 1, "start": i, "step": 1, "size": 1}
            if not node or node.attributes != cut or column.shape != (*shape[:-1], 1):
                return None
            sources.add(node.inputs[0])
        source = sources.pop()
        return None if sources or source.shape != shape else source


def _part(weight: Weight, name: str) -> Weight:
    def read() -> Data:
        part: Data = getattr(weight.array(), name).copy()
        return part

    return Weight.on_demand(real_dtype(weight.dtype), weight.shape, read, derived_key(name, weight))
