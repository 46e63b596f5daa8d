"""A function that is called once, and can then be recorded any number of times."""

from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.frontend import trees
from oxfuse.frontend.lazy.tensor import Tensor
from oxfuse.frontend.replay import Replay
from oxfuse.frontend.trace_builder import tracing
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array


class RecordedFunction:
    """Does to its arguments what `function` did to ones like `examples`, with the data that it captured."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[Any]) -> None:
        with tracing(None) as builder:
            ops.recorder().differentiates = True
            arguments = trees.mapped(lambda x: Array(builder.input(Spec(x.shape, x.dtype))), examples, Tensor)
            self._returned = trees.mapped(ops.asarray, function(*arguments), Array)
            results = [y.value for y in trees.leaves(self._returned, Array)]
            self._graph, self._vjps = builder.finish(results, [""] * len(results)), ops.recorder().custom_vjps

    def __call__(self, *arguments: Any) -> Any:
        results = Replay(self._vjps)(self._graph, trees.leaves(arguments, Array))
        return trees.refilled(self._returned, results, Array)
