"""An ONNX model as its file has it: the nodes, and the named tensors between them.

A runtime's results come as one mapping for each node, in the order of `SourceModel.nodes`. So two runtimes
are compared by zipping theirs, and neither holds all of its tensors at once.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np

from oxfuse import ops
from oxfuse.backends.executable import Outputs
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.evidence.bisect import Culprit, portions, taking
from oxfuse.evidence.bounds import Enclosure, evaluate_exactly
from oxfuse.graph.boxes import BoxSpec, box
from oxfuse.graph.dtypes import CASTABLE, FLOAT32, Data
from oxfuse.graph.limits import Limits, or_default
from oxfuse.graph.model import Graph, Origin, Value
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.onnx.catalog import Catalog, opsets_of
from oxfuse.onnx.files import ModelFile, initializers
from oxfuse.onnx.messages import GraphProto, NodeProto, ValueInfoProto
from oxfuse.onnx.operators.registry import Operator
from oxfuse.onnx.ordering import in_order, names_read, origin_of, subgraphs
from oxfuse.onnx.qdq import AS_WRITTEN
from oxfuse.onnx.scopes import Reader
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder
from oxfuse.runtime.api import Source, compile, read

# Tensors, sequences and maps, by name.
Results: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class SourceNode:
    proto: NodeProto
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    frees: list[str] = field(default_factory=list)
    """The names that no later node reads."""

    @property
    def culprit(self) -> Culprit:
        return Culprit(*origin_of(self.proto))

    @property
    def computes(self) -> bool:
        return self.proto.op_type != "Constant"

    def forget(self, *tables: dict[str, Any]) -> None:
        for table in tables:
            for name in self.frees:
                table.pop(name, None)


@dataclass(frozen=True)
class Recorded:
    """One node as a graph. An operand that is known is a constant, and any other an argument."""

    graph: Graph
    arguments: list[Data | Enclosure]
    operands: Mapping[str, Value]
    is_single: bool
    """Whether it is one operator, with no body and no function that the model defines."""

    def operand(self, name: str) -> Enclosure | None:
        if (x := self.operands[name]).dtype not in CASTABLE:
            return None
        if x.weight:
            return Enclosure.of(x.weight.array())
        return cast(Enclosure, self.arguments[self.graph.arguments.index(x)])

    @cached_property
    def ours(self) -> Outputs:
        """The results that oxfuse gives, if there are no arguments."""
        return compile(self.graph, optimize=False, picklable=False).run({})


class SourceModel:
    def __init__(self, source: Source, limits: Limits | None = None, qdq: str = AS_WRITTEN) -> None:
        self._file, self._qdq = ModelFile(source, or_default(limits)), qdq
        self.taken: list[dict[str, str]] = []
        """For each depth, the branches that stand in the place of an If, by the name of its first result."""
        self.outputs = {info.name for info in self._file.model.graph.output}
        self._set_graph(self._file.model.graph)

    def _set_graph(self, proto: GraphProto) -> None:
        self._file.model = self._file.model.but(graph=proto)
        self._stored = dict(initializers(proto))
        self.nodes: list[SourceNode] = []
        for index in in_order(proto.node, {info.name for info in proto.input} | self._stored.keys(), ()):
            node = proto.node[index]
            reads, writes = tuple(dict.fromkeys(names_read(node))), tuple(filter(None, node.output))
            self.nodes.append(SourceNode(node, reads, writes))
        for name, last in {name: each for each in self.nodes for name in each.reads + each.writes}.items():
            last.frees.append(name)
        self.graph = self._returning(name for node in self.nodes for name in node.writes)
        """The model, with every node's results as its outputs."""

    def _returning(self, names: Iterable[str]) -> Graph:
        file, outputs = (
            ModelFile(self._file, self._file.limits),
            [ValueInfoProto(name=name) for name in names],
        )
        file.model = file.model.but(graph=file.model.graph.but(output=outputs))
        return read(cast(Source, file), None, fold_defaults=True, qdq=self._qdq)

    def enter_branches(self, feeds: Results, run: Callable[[Graph], Outputs]) -> None:
        """Put in the place of each If the nodes of the branch that it takes in our run."""
        kept: set[tuple[str, ...]] = set()
        while ifs := [n for n in self.nodes if n.proto.op_type == "If" and n.writes and n.writes not in kept]:
            conditions = run(taking(self._returning(node.proto.input[0] for node in ifs), feeds))
            proto, taken = self._file.model.graph, {}
            for node, condition in zip(ifs, conditions):
                side = "then_branch" if condition.all() else "else_branch"
                if entered := _with_branch(proto, node.proto, subgraphs(node.proto)[side]):
                    proto, taken[node.writes[0]] = entered, side
                else:
                    kept.add(node.writes)
            self.taken.append(taken)
            self._set_graph(proto)

    def our_results(self, feeds: Results, run: Callable[[Graph], Outputs]) -> Iterator[dict[str, Data]]:
        """The tensors of one run, computed a portion at a time."""
        graph = taking(self.graph, feeds)
        watched = [(spec.name, value) for spec, value in zip(graph.outputs, graph.results)]
        values = (value for portion in portions(graph, feeds, watched) for value in run(portion))
        for node in self.nodes:
            yield {name: y for name, y in zip(node.writes, values) if isinstance(y, np.ndarray)}

    def can_record(self, node: SourceNode, known: Results) -> bool:
        return all(name in known or name in self._stored for name in node.reads)

    def recorded(self, node: SourceNode, known: Results) -> Recorded:
        # How one operator rounds its own sizes is part of its definition. Bodies and functions hold several.
        found = self._reader.catalog.find(node.proto, self._reader.opsets)
        is_single = isinstance(found, Operator) and not subgraphs(node.proto)
        recorder = Recorder(self._file.limits, evaluate if is_single else evaluate_exactly, generic=True)
        arguments: list[Data | Enclosure] = []

        def operand(name: str) -> Array:
            if name not in known:
                return ops.constant(self._file.weight(self._stored[name]))
            if isinstance(x := known[name], np.ndarray):
                return ops.constant(x.view())
            is_tensor = isinstance(x, Enclosure)
            arguments.append(x if is_tensor else box(x))
            spec = Spec(x.shape, x.dtype, name) if is_tensor else BoxSpec((), FLOAT32, name)
            return Array(recorder.builder.input(spec))

        alone = GraphProto(node=[node.proto], output=[ValueInfoProto(name=name) for name in node.writes])
        with recorder.recording(Origin()):
            operands = {name: operand(name) for name in node.reads}
            results = self._reader.graph(alone, operands, {})
        graph = prune(recorder.builder.finish([y.value for y in results], node.writes))
        values = {name: x.value for name, x in operands.items()}
        return Recorded(recorder.source_of(graph), arguments, values, is_single)

    @cached_property
    def _reader(self) -> Reader:
        file = self._file
        return Reader(file, Catalog(file.model, file.limits), opsets_of(file.model), True, False)


def _defined(graph: GraphProto) -> set[str]:
    names = {name for node in graph.node for name in node.output if name}
    return names.union(dict(initializers(graph)), (info.name for info in graph.input))


def _with_branch(graph: GraphProto, node: NodeProto, branch: GraphProto) -> GraphProto | None:
    """None if the branch has a name that the graph has too, as that of an earlier branch."""
    copies = [
        NodeProto(op_type="Identity", input=[info.name], output=[name])
        for info, name in zip(branch.output, node.output)
        if name not in ("", info.name)
    ]
    others = graph.but(node=[each for each in graph.node if each is not node])
    inner = _defined(branch)
    if not inner.isdisjoint(_defined(others).union(each.output[0] for each in copies)):
        return None
    place = next(index for index, each in enumerate(graph.node) if each is node)
    return graph.but(
        node=[*others.node[:place], *branch.node, *copies, *others.node[place:]],
        initializer=[*graph.initializer, *branch.initializer],
        sparse_initializer=[*graph.sparse_initializer, *branch.sparse_initializer],
    )
