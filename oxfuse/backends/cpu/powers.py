"""Finds rule 8's powers of float32 in a fused program. An estimate settles most tiles without their nodes."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from oxfuse.graph.dtypes import FLOAT32, FLOAT64
from oxfuse.graph.model import Node, Origin, Value
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.float64.logarithms import positive_power
from oxfuse.ops.recording import Recorder
from oxfuse.passes.tuning import UNLIMITED
from oxfuse.plan.steps import FusedProgram

# A power has more nodes than this, so shorter programs need no search.
_MIN_NODES = 64


class Power(NamedTuple):
    """The first of its nodes casts the base to float64, and the last casts the result back."""

    widened: Value
    exponent: Value
    result: Value


def find_powers(program: FusedProgram) -> Iterator[Power]:
    nodes = program.nodes
    for first, node in enumerate(nodes[:-_MIN_NODES]):
        if node.op != "cast" or (node.inputs[0].dtype, node.output.dtype) != (FLOAT32, FLOAT64):
            continue
        exponent, model = _definition()
        own = nodes[first : first + len(model)]
        if (known := _matched(model, own)) is None or any(x.output.shape != program.domain for x in own):
            continue
        wanted = {*program.stores, *(x for later in nodes[first + len(model) :] for x in later.inputs)}
        if all(x.output not in wanted and x.output is not known[exponent] for x in own[:-1]):
            yield Power(node.output, known[exponent], own[-1].output)


@cache
def _definition() -> tuple[Value, Sequence[Node]]:
    """The exponent, and the nodes of a power."""
    recorder = Recorder(UNLIMITED, evaluate=lambda node, operands: [])
    base, exponent = (recorder.builder.input(Spec((), dtype)) for dtype in (FLOAT32, FLOAT64))
    with recorder.recording(Origin()):
        positive_power(Array(base), Array(exponent))
    return exponent, tuple(recorder.builder.nodes)


def _matched(model: Sequence[Node], nodes: Sequence[Node]) -> dict[Value, Value] | None:
    """What stands for each of the model's values, if the nodes do the same with the same constants."""
    known: dict[Value, Value] = {}
    for wanted, node in zip(model, nodes):
        if (wanted.op, wanted.attributes) != (node.op, node.attributes):
            return None
        for x, y in zip((*wanted.inputs, wanted.output), (*node.inputs, node.output)):
            if x.dtype != y.dtype or not (_same_number(x, y) if x.weight else known.setdefault(x, y) is y):
                return None
    return known if len(nodes) == len(model) else None


def _same_number(x: Value, y: Value) -> bool:
    return not y.shape and x.data is not None and y.data is not None and x.data.tobytes() == y.data.tobytes()
