"""A function that is called once, and can then be recorded any number of times."""

from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.errors import ForeignValue
from oxfuse.frontend import trees
from oxfuse.frontend.lazy.tensor import Tensor
from oxfuse.frontend.trace_builder import tracing
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array


class RecordedFunction:
    """Does to its arguments what `function` did to ones like `examples`, with the data that it captured."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Any]) -> None:
        with tracing(None) as builder:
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
        arrays = dict(zip(self._builder.inputs, trees.leaves(arguments, Array), strict=True))
        arrays |= {x: ops.constant(x.weight) for x in self._builder.constants if x.weight}
        for node in self._builder.nodes:
            operands = [arrays[x] for x in node.inputs]
            arrays.update(zip(node.outputs, ops.emit_all(node.op, *operands, **node.attributes)))
            if whole := self._custom_vjps.get(node.outputs[0]):
                ops.with_custom_vjp(
                    whole.name, arrays[node.output], *(arrays[x] for x in whole.operands), **whole.settings
                )
        builder.guards.update(self._builder.guards)
        return trees.mapped(lambda y: arrays[y.value], self._returned, Array)
