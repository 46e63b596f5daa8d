"""A function that is called once, and can then be recorded any number of times."""

from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import ForeignValue
from oxfuse.frontend import trees
from oxfuse.frontend.lazy.tensor import Tensor
from oxfuse.frontend.trace_builder import tracing
from oxfuse.graph.builder import Builder
from oxfuse.graph.model import Node, Value
from oxfuse.graph.rewrite import replay
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array


class RecordedFunction:
    """Does to its arguments what `function` did to ones like `examples`, with the data that it captured."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Any]) -> None:
        with tracing(None) as builder:
            ops.recorder().differentiates = True
            arguments = trees.mapped(lambda x: Array(builder.input(Spec(x.shape, x.dtype))), examples, Tensor)
            self._returned = trees.mapped(ops.asarray, function(*arguments), Array)
            self._builder, self._custom_vjps = builder, ops.recorder().custom_vjps

    def __call__(self, *arguments: Any) -> Any:
        builder = ops.recorder().builder
        taken = {symbol for node in builder.nodes for symbol in node.new_symbols}
        if taken and any(node.new_symbols for node in self._builder.nodes):
            raise ForeignValue(
                "a pullback with sizes that depend on data must be made in the trace that calls it"
            )
        operands = [x.value for x in trees.leaves(arguments, Array)]
        values = dict(zip(self._builder.inputs, operands, strict=True))
        values |= {x: builder.constant(x.weight) for x in self._builder.constants if x.weight}
        replay(builder, self._builder.nodes, _emit, values)
        for result, vjp in self._custom_vjps.items():
            if self._builder.producers.get(result):
                arrays = [Array(values[x]) for x in (result, *vjp.operands)]
                ops.with_custom_vjp(vjp.name, *arrays, **vjp.settings)
        builder.guards.update(self._builder.guards)
        return trees.mapped(lambda y: Array(values[y.value]), self._returned, Array)


def _emit(builder: Builder, node: Node) -> list[Value]:
    return [y.value for y in ops.emit_all(node.op, *map(Array, node.inputs), **node.attributes)]
