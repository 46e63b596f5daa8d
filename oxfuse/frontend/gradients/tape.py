"""What a function recorded, and the walk back along it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from oxfuse import ops
from oxfuse.errors import UnsupportedOperator
from oxfuse.frontend.gradients.rules import RULES, rule
from oxfuse.frontend.gradients.totals import Total
from oxfuse.graph.dtypes import FLOAT32, INEXACT, NARROW_FLOATS
from oxfuse.graph.model import Node, Value
from oxfuse.ops.array import Array
from oxfuse.ops.attention import with_a_mask


class _Entry(NamedTuple):
    """A primitive, or a composite with a custom VJP, whose last node is `node`."""

    name: str
    operands: tuple[Value, ...]
    settings: Mapping[str, Any]
    node: Node


def alias(x: Array) -> Array:
    """A new value equal to x. Nothing is known of its contents, so no composite takes a short cut."""
    return Array(ops.recorder().builder.emit("reshape", x.value, shape=x.shape).output)


class Tape:
    """Watches the trace from now until `stop`. Only what reads `variables` counts as depending on them."""

    def __init__(self, primals: Sequence[Array]) -> None:
        self._recorder = ops.recorder()
        self._recorder.differentiates = True
        self.variables = [alias(x) for x in primals]
        self._start = len(self._recorder.builder.nodes)
        self._entries: list[_Entry] = []
        self._varying = {x.value for x in self.variables}
        """Floats that follow from the variables through floats alone."""
        self._cut_off: dict[Value, _Entry] = {}
        """Other values that follow from them, each with an entry that turned floats into something else."""

    def stop(self) -> None:
        for node in self._recorder.builder.nodes[self._start :]:
            vjp = self._recorder.custom_vjps.get(node.outputs[0])
            entry = _Entry(*vjp, node) if vjp else _Entry(node.op, node.inputs, node.attributes, node)
            if not self._varying.isdisjoint(entry.operands):
                self._entries.append(entry)
                self._varying.update(y for y in node.outputs if y.dtype in INEXACT)
                self._cut_off.update({y: entry for y in node.outputs if y.dtype not in INEXACT})
            elif cause := next((self._cut_off[x] for x in entry.operands if x in self._cut_off), None):
                self._cut_off.update(dict.fromkeys(node.outputs, cause))

    def check_reaches(self, results: Sequence[Array]) -> None:
        """A gradient of zero is a mistake if the results do change with the variables, but only in jumps."""
        if self._varying.isdisjoint(y.value for y in results):
            for y in results:
                if entry := self._cut_off.get(y.value):
                    kind = entry.node.outputs[0].dtype
                    raise _no_gradient(
                        entry, f", since it gives {kind}, and the result depends on nothing that has one"
                    )

    def pull_back(self, results: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        """The gradient for each variable, given that for each result."""
        totals = {x.value: Total(x.value) for x in self.variables}
        for y, g in zip(results, cotangents, strict=True):
            if y.value in self._varying:
                totals.setdefault(y.value, Total(y.value)).add(g)
        for entry in reversed(self._entries):
            if totals.keys().isdisjoint(entry.node.outputs):
                continue
            if entry.name not in RULES:
                raise _no_gradient(entry, "")
            arrays = [
                totals.pop(entry.node.output).result(),
                *map(Array, (entry.node.output, *entry.operands)),
            ]
            arrays = [ops.astype(x, FLOAT32) if x.dtype in NARROW_FLOATS else x for x in arrays]
            for i, operand in enumerate(entry.operands):
                part = RULES[entry.name](i, *arrays, **entry.settings) if operand in self._varying else None
                if part is not None:
                    totals.setdefault(operand, Total(operand)).add(part)
        return [self._finished(totals[x.value].result()) for x in self.variables]

    def _finished(self, g: Array) -> Array:
        # Or the sign of a zero would show whether a sum over one element was needed, as for symbolic sizes.
        return ops.with_custom_vjp("gradient", g + 0, g, *self.variables)


@rule("gradient")
def _gradient(i: int, g: Array, y: Array, *operands: Array) -> Array | None:
    """A gradient has a gradient even where it is a step, as that of relu is."""
    return None if i else g


@rule("attend")
def _attend(i: int, g: Array, y: Array, *operands: Array, additive: bool) -> Array:
    tape = Tape(operands[i : i + 1])
    result = with_a_mask(*operands[:i], *tape.variables, *operands[i + 1 :])
    tape.stop()
    return tape.pull_back([result], [g])[0]


def _no_gradient(entry: _Entry, reason: str) -> UnsupportedOperator:
    advice = "`ox.stop_gradient` makes a value count as a constant"
    error = UnsupportedOperator(f"`{entry.name}` has no gradient{reason}; {advice}", operators=(entry.name,))
    return entry.node.origin.blame(error)
