"""Records the nodes of a graph, a subgraph or a function.

A node that cannot be recorded yet, because it needs the contents of a run-time value or a look
inside a box, waits. So does whatever depends on it. Together they become one `deferred` node,
which records them when the graph runs and the answer is at hand.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

from oxfuse import ops
from oxfuse.errors import OxfuseError, UnknownOutput, WrongArity, allocating
from oxfuse.graph import dims
from oxfuse.graph.bodies import not_given
from oxfuse.graph.dtypes import HOST, Data
from oxfuse.graph.model import Graph, Origin, Value
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.primitives import Kind, carrier, kind_of
from oxfuse.graph.primitives.control import Form
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.onnx.attributes import is_ignored, without_legacy_axis
from oxfuse.onnx.catalog import Catalog, Opsets, full_name, instantiate, opsets_of, schema_function
from oxfuse.onnx.files import ModelFile, initializers
from oxfuse.onnx.interface import declared_tensor
from oxfuse.onnx.messages import FunctionProto, GraphProto, NodeProto
from oxfuse.onnx.operators.questions import StillBoxed, Undecided, answering
from oxfuse.onnx.operators.registry import Operator
from oxfuse.onnx.ordering import in_order, names_read, origin_of, subgraphs
from oxfuse.onnx.qdq.patterns import Pattern, with_patterns
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import BOX, unboxed
from oxfuse.ops.recording import Recorder, recorder, with_simple_sizes

# None stands for an optional input that the call of a function left out.
Names: TypeAlias = MutableMapping[str, Array | None]


class PlacedNode(NamedTuple):
    position: tuple[int, ...]
    node: NodeProto
    pattern: Pattern | None = None
    """The nodes for which it stands, if those may be an integer product."""


@dataclass(frozen=True)
class Reader:
    file: ModelFile
    catalog: Catalog
    opsets: Opsets
    generic: bool
    merges: bool

    def graph(
        self,
        graph: GraphProto,
        inputs: Mapping[str, Array],
        outer: Names,
        position: tuple[int, ...] = (),
    ) -> list[Array]:
        """The graph's outputs. An input takes the place of the initializer with its name."""
        own: Names = dict(inputs)
        for name, tensor in initializers(graph):
            if name not in inputs:
                try:
                    with allocating():
                        own[name] = ops.constant(self.file.weight(tensor))
                except OxfuseError as error:
                    raise Origin(name).blame(error) from None
        return self._nodes(graph.node, own, outer, [info.name for info in graph.output], position)

    def _nodes(
        self,
        nodes: Sequence[NodeProto],
        own: Names,
        outer: Names,
        wanted: Sequence[str],
        position: tuple[int, ...],
    ) -> list[Array]:
        steps = [PlacedNode((*position, index), nodes[index]) for index in in_order(nodes, own, outer)]
        if self.file.integer_products:
            steps = [
                PlacedNode(steps[i].position, pattern.as_node, pattern) if pattern else steps[i]
                for i, pattern in with_patterns([step.node for step in steps], wanted)
            ]
        return self.steps(steps, ChainMap(own, outer) if outer else own, wanted)

    def steps(
        self,
        steps: Sequence[PlacedNode],
        names: Names,
        wanted: Sequence[str],
        answers: Sequence[Data] | None = None,
    ) -> list[Array]:
        """The values of the wanted names. `answers` is given where the first step has waited for them."""
        waiting: list[PlacedNode] = []
        missing: set[str] = set()
        question, answered = None, answers or ()
        for step in steps:
            resumed = answers if step is steps[0] else None
            if not missing or missing.isdisjoint(names_read(step.node)):
                obstacle = self._attempt(step, names, resumed)
                if obstacle is None:
                    continue
                if not waiting:
                    question = obstacle.operand if isinstance(obstacle, Undecided) else None
                    answered = resumed or ()
            waiting.append(step)
            missing.update(filter(None, step.node.output))
        if late := [name for name in dict.fromkeys(wanted) if name in missing]:
            read = {name: names[name] for s in waiting for name in names_read(s.node) if name not in missing}
            with recorder().recording(origin_of(waiting[0].node)):
                names.update(zip(late, _defer(self, waiting, read, late, question, answered)))
        return [_output(names, name) for name in wanted]

    def _attempt(
        self, step: PlacedNode, names: Names, answers: Sequence[Data] | None
    ) -> Undecided | StillBoxed | None:
        """Record a node, or say what it must wait for."""
        position, node, pattern = step
        active, inputs = recorder(), [names[name] if name else None for name in node.input]
        key = self._identity(node, inputs) if self.merges and answers is None and not pattern else None
        if (results := active.recorded.get(key)) is None:
            start = len(active.builder.nodes)
            with active.recording(origin_of(node), position):
                try:
                    with answering(answers or ()):
                        results = list(map(with_simple_sizes, self._apply(step, inputs, names)))
                except (Undecided, StillBoxed) as obstacle:
                    if isinstance(obstacle, StillBoxed) and answers is not None:
                        raise  # The boxes have been opened, and this one holds no tensor.
                    return obstacle
            # Random numbers, for one, depend on the node's position too.
            if key is not None and Kind.CORE not in map(kind_of, active.builder.nodes[start:]):
                active.recorded[key] = results
        names.update(zip(node.output, results))
        return None

    def _identity(self, node: NodeProto, inputs: Sequence[Array | None]) -> Hashable:
        """Equal for nodes that have equal results, such as those that find a shape in every layer."""
        if subgraphs(node):
            return None
        values = [None if x is None else x.value for x in inputs]
        what = node.op_type, node.domain, node.overload, *self.opsets.items()
        return what, len(node.output), *values, *node.attribute

    def _apply(self, step: PlacedNode, inputs: Sequence[Array | None], names: Names) -> list[Array]:
        position, node, pattern = step
        if pattern:
            from oxfuse.onnx.qdq.recording import PatternRecorder  # It imports some of the rarer operators.

            def as_written(inner: NodeProto, operands: Sequence[Array | None]) -> Array:
                return self._apply(PlacedNode(position, inner), operands, names)[0]

            return [PatternRecorder(pattern, names, self.file, as_written).record()]
        found = self.catalog.find(node, self.opsets)
        if isinstance(found, FunctionProto):
            return self._call(found, step, inputs)
        if not isinstance(found, Operator):
            return self._call(schema_function(found, node, inputs, self.opsets), step, inputs)
        op = full_name(node)
        attributes: dict[str, Any] = {}
        if node.attribute:
            # Classical models keep their weights in attributes, millions of them.
            forms = op == "Constant", op.startswith("ai.onnx.ml.")
            attributes = {each.name: self.file.attribute(each, *forms) for each in node.attribute}
            for number, (name, graph) in enumerate(sorted(subgraphs(node).items())):
                attributes[name] = Subgraph(self, graph, names, (*position, number))
            attributes = {name: x for name, x in attributes.items() if not is_ignored(op, found, name)}
        return found.apply(*without_legacy_axis(op, found.opset, inputs, attributes), len(node.output))

    def _call(self, function: FunctionProto, step: PlacedNode, inputs: Sequence[Array | None]) -> list[Array]:
        for kind, found, most in (
            ("inputs", len(inputs), len(function.input)),
            ("outputs", len(step.node.output), len(function.output)),
        ):
            if found > most:
                raise WrongArity(f"has at most {most} {kind}, not {found}", expected=f"{most}", found=found)
        own: Names = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        inner = replace(self, opsets={**self.opsets, **opsets_of(function)})
        wanted = function.output[: len(step.node.output)]
        return inner._nodes(instantiate(function, step.node), own, {}, wanted, step.position)


def _output(names: Names, name: str) -> Array:
    if (value := names.get(name)) is None:
        raise UnknownOutput(f"nothing defines the output `{name}`", name=name)
    return value


class Subgraph:
    """A graph in an attribute, as its operator sees it (`operators.control.Body`)."""

    def __init__(self, reader: Reader, graph: GraphProto, outer: Names, position: tuple[int, ...]) -> None:
        self._reader, self._graph, self._outer, self._position = reader, graph, outer, position
        self.inputs = [declared_tensor(info) for info in graph.input]
        self.outputs = [declared_tensor(info) for info in graph.output]

    def __call__(self, *arguments: Array) -> list[Array]:
        names = [info.name for info in self._graph.input]
        defaults = dict(initializers(self._graph))
        if len(arguments) > len(names) or any(name not in defaults for name in names[len(arguments) :]):
            problem = f"its subgraph takes {len(names)} inputs, and is given {len(arguments)}"
            raise WrongArity(problem, expected=str(len(names)), found=len(arguments))
        return self._reader.graph(self._graph, dict(zip(names, arguments)), self._outer, self._position)


def _defer(
    reader: Reader,
    steps: Sequence[PlacedNode],
    read: Names,
    wanted: Sequence[str],
    question: Array | None,
    answers: Sequence[Data],
) -> list[Array]:
    outer = recorder()
    # Whether these nodes specialize shows only when they are recorded.
    outer.specializing.add(outer.builder.origin)
    values = list(dict.fromkeys(x.value for x in read.values() if x is not None))
    operands = [value for value in values if value.weight is None]
    known = {x: contents for x in operands if (contents := outer.evaluator.contents(x)) is not None}
    used = dims.symbols(dim for value in operands for dim in value.shape)
    used |= dims.symbols(dim for contents in known.values() for dim in contents.flat)
    symbols = not_given(used, operands)
    scope = f"{outer.fresh_symbol()}/"
    region = _Region(
        reader, steps, read, values, known, symbols, wanted, answers, scope, outer.evaluator.evaluate
    )
    asked = [] if question is None else [question]
    return ops.emit_all(
        "deferred",
        *asked,
        *map(Array, operands),
        region=region,
        asks=bool(asked),
        sizes=tuple(map(dims.symbol, symbols)),
        types=(BOX,) * len(wanted),
    )


@dataclass(frozen=True, eq=False, repr=False)
class _Region:
    """Waiting nodes, with all that is needed to record them later."""

    reader: Reader
    steps: Sequence[PlacedNode]
    read: Names
    values: Sequence[Value]
    known: Mapping[Value, Data]
    symbols: Sequence[str]
    wanted: Sequence[str]
    answers: Sequence[Data]
    scope: str
    evaluate: Evaluator

    def __call__(self, answer: Data | None, forms: Sequence[Form], /) -> Graph:
        inner = Recorder(self.reader.file.limits, self.evaluate, self.reader.generic)
        inner.scope, inner.merges = self.scope, self.reader.merges
        for value in self.values:
            inner.builder.adopt(value)
        for dtype, shape in map(carrier, self.symbols):
            inner.builder.input(Spec(shape, dtype))
        for value, contents in self.known.items():
            inner.evaluator.assume(value, contents)
        with inner.recording(origin_of(self.steps[0].node)):
            boxes = (value for value in self.values if value.dtype == HOST)
            opened = {value: unboxed(Array(value), *form) for value, form in zip(boxes, forms) if form}
            names = {name: x if x is None else opened.get(x.value, x) for name, x in self.read.items()}
            answers = self.answers if answer is None else [*self.answers, answer]
            results = self.reader.steps(self.steps, names, self.wanted, answers)
        return inner.source_of(prune(inner.builder.finish([x.value for x in results], self.wanted)))

    def __repr__(self) -> str:
        return dims.show(step.node.op_type for step in self.steps)
