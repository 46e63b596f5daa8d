"""Runs a graph node by node."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.executable import Donated, Executable, Seed
from oxfuse.backends.profile import Label, profiled, timed
from oxfuse.backends.reference.rules import RULES
from oxfuse.errors import OutOfMemory, OxfuseError
from oxfuse.graph.dims import Expr
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.sizes import STATIC, Sizes
from oxfuse.graph.text import node_summary
from oxfuse.numerics.mode import ieee_mode


def filled_in(attribute: Any, sizes: Sizes) -> Any:
    if isinstance(attribute, tuple):
        return tuple(filled_in(item, sizes) for item in attribute)
    return sizes[attribute] if isinstance(attribute, Expr) else attribute


def evaluate(node: Node, operands: Sequence[Data], sizes: Sizes = STATIC) -> list[Data]:
    """The results of one node. They may be views of its operands."""
    with ieee_mode():
        return _results(node, operands, sizes)


def _results(node: Node, operands: Sequence[Data], sizes: Sizes) -> list[Data]:
    attributes = node.attributes and {key: filled_in(x, sizes) for key, x in node.attributes.items()}
    try:
        results = RULES[node.op](*operands, **attributes)
    except OxfuseError as error:
        raise node.origin.blame(error) from None
    except MemoryError as error:
        raise node.origin.blame(OutOfMemory(str(error))) from None
    return list(map(np.asarray, results)) if isinstance(results, tuple) else [np.asarray(results)]


class Interpreter(Executable):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph, [node_summary(node) for node in graph.nodes])
        self._graph = graph
        self._constants = {value: value.weight.array() for value in graph.constants if value.weight}
        last_use = {x: node for node in graph.nodes for x in node.inputs + node.outputs}
        self._freed_after: dict[Node, list[Value]] = {node: [] for node in graph.nodes}
        for value in last_use.keys() - graph.results:
            self._freed_after[last_use[value]].append(value)

    @ieee_mode()
    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        graph = self._graph
        contents = self._constants | dict(zip(graph.arguments, arrays))
        steps = profiled.get()
        for node in graph.nodes:
            check_cancelled()
            start = time.monotonic()
            results = _results(node, [contents[value] for value in node.inputs], sizes)
            if node.new_symbols:
                declared = [value.shape for value in node.outputs]
                sizes = self.signature.extend(declared, sizes, [result.shape for result in results])
            if steps is not None:
                label = Label.of(node.op, [node], node.outputs[0].shape, node.origin)
                steps += timed([label], [start, time.monotonic()], sizes)
            contents.update(zip(node.outputs, results))
            for value in self._freed_after[node]:
                del contents[value]
        try:
            return [np.array(contents[value], order="C") for value in graph.results]
        except MemoryError as error:
            raise OutOfMemory(str(error)) from None
