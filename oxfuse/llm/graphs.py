"""Records a function of `ops` as a graph."""

from collections.abc import Callable, Sequence

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.spec import Spec
from oxfuse.ops import Array
from oxfuse.ops.recording import Recorder


def record(
    function: Callable[..., Sequence[Array]], inputs: Sequence[Spec], outputs: Sequence[str], limits: Limits
) -> Graph:
    """Unlike `ox.trace`, it neither copies constants nor looks up a line of source for each node."""
    recorder = Recorder(limits, evaluate)
    recorder.merges = True
    with recorder.recording(Origin()):
        results = function(*(Array(recorder.builder.input(spec)) for spec in inputs))
        return recorder.builder.finish([result.value for result in results], outputs)
