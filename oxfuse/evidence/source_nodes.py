"""An ONNX model as its file has it: the nodes, and the named tensors between them.

A runtime's results come as one mapping for each node, in the order of `SourceModel.nodes`. So two runtimes
are compared by zipping theirs, and neither holds all of its tensors at once.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, cast

import numpy as np

from oxfuse import ops
from oxfuse.backends.executable import Outputs
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.evidence.bisect import Culprit, portions, taking
from oxfuse.evidence.bounds import Enclosure
from oxfuse.graph.boxes import BoxSpec, box
from oxfuse.graph.dtypes import CASTABLE, FLOAT32, Data
from oxfuse.graph.limits import Limits, or_default
from oxfuse.graph.model import Graph, Origin, Value
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.onnx.catalog import Catalog, opsets_of
from oxfuse.onnx.files import ModelFile, initializers
from oxfuse.onnx.messages import GraphProto, NodeProto, ValueInfoProto
from oxfuse.onnx.ordering import in_order, names_read, origin_of
from oxfuse.onnx.qdq import AS_WRITTEN
from oxfuse.onnx.scopes import Reader
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder
from oxfuse.runtime.api import Source, compile, read

# Tensors, sequences and maps, by name.
Results: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class SourceNode:
    index: int
    """Its place in the file."""
    proto: NodeProto
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    frees: list[str] = field(default_factory=list)
    """The names that no later node reads."""

    @property
    def culprit(self) -> Culprit:
        return Culprit(*origin_of(self.proto))

    def forget(self, *tables: dict[str, Any]) -> None:
        for table in tables:
            for name in self.frees:
                table.pop(name, None)


@dataclass(frozen=True)
class Recorded:
    """One node as a graph. An operand that is known is a constant, and any other an argument."""

    graph: Graph
    arguments: list[Data | Enclosure]
    _first: Value | None

    @property
    def first_operand(self) -> Enclosure | None:
        if self._first is None or self._first.dtype not in CASTABLE:
            return None
        if self._first.weight:
            return Enclosure.of(self._first.weight.array())
        return cast(Enclosure, self.arguments[self.graph.arguments.index(self._first)])

    @cached_property
    def ours(self) -> Outputs:
        """The results that oxfuse gives, if there are no arguments."""
        return compile(self.graph, optimize=False, picklable=False).run({})


class SourceModel:
    def __init__(self, source: Source, limits: Limits | None = None, qdq: str = AS_WRITTEN) -> None:
        self._file, self._qdq = ModelFile(source, or_default(limits)), qdq
        proto = self._file.model.graph
        self._stored = dict(initializers(proto))
        self.nodes: list[SourceNode] = []
        for index in in_order(proto.node, {info.name for info in proto.input} | self._stored.keys(), ()):
            node = proto.node[index]
            reads, writes = tuple(dict.fromkeys(names_read(node))), tuple(filter(None, node.output))
            self.nodes.append(SourceNode(index, node, reads, writes))
        for name, last in {name: each for each in self.nodes for name in each.reads + each.writes}.items():
            last.frees.append(name)

    @cached_property
    def graph(self) -> Graph:
        """The model, with every node's results as its outputs."""
        file = ModelFile(self._file, self._file.limits)
        outputs = [ValueInfoProto(name=name) for node in self.nodes for name in node.writes]
        file.model = file.model.but(graph=file.model.graph.but(output=outputs))
        return read(cast(Source, file), None, fold_defaults=True, qdq=self._qdq)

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
        recorder = Recorder(self._file.limits, evaluate, generic=True)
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
        return Recorded(
            recorder.source_of(graph), arguments, next((x.value for x in operands.values()), None)
        )

    @cached_property
    def _reader(self) -> Reader:
        file = self._file
        return Reader(file, Catalog(file.model, file.limits), opsets_of(file.model), True, False)
