"""What a function recorded, and the walk back along it."""

from collections.abc import Iterator, Sequence

from oxfuse import ops
from oxfuse.frontend.flow import Flow
from oxfuse.frontend.gradients.entries import Entry, Gradients, add_parts, is_inexact, or_zeros
from oxfuse.frontend.gradients.rules import rule
from oxfuse.frontend.gradients.totals import Total
from oxfuse.graph.model import Node, Value
from oxfuse.ops.array import Array
from oxfuse.ops.attention import with_a_mask


def alias(x: Array) -> Array:
    """A new value equal to x. Nothing is known of its contents, so no composite takes a short cut."""
    return Array(ops.recorder().builder.emit("reshape", x.value, shape=x.shape).output)


def gradient_flow() -> Flow:
    """Follows floats, and does not look inside a custom VJP."""
    return Flow(ops.recorder().custom_vjps, lambda by_node, by_operands: by_operands, is_inexact)


class Tape:
    """Watches the trace from now until `stop`. Only what reads `variables` counts as depending on them."""

    def __init__(self, primals: Sequence[Array]) -> None:
        self._recorder = ops.recorder()
        self._recorder.differentiates = True
        self.variables = [alias(x) for x in primals]
        self._start = len(self._recorder.builder.nodes)
        self.entries: list[Entry] = []
        self._varying = {x.value for x in self.variables}
        """Floats that follow from the variables through floats alone."""
        self._cut_off: dict[Value, Entry] = {}
        """Other values that follow from them, each with an entry that turned floats into something else."""

    def stop(self) -> None:
        flow = gradient_flow()
        for node in self._recorder.builder.nodes[self._start :]:
            varying = [y for y, mark in zip(node.outputs, flow.outputs(node, self._varying)) if mark]
            for entry in self._entries_of(node):
                if not self._varying.isdisjoint(entry.operands):
                    self.entries.append(entry)
                    self._cut_off.update({y: entry for y in entry.results if not is_inexact(y)})
                elif cause := next((self._cut_off[x] for x in entry.operands if x in self._cut_off), None):
                    self._cut_off.update(dict.fromkeys(entry.results, cause))
            self._varying.update(varying)

    def _entries_of(self, node: Node) -> Iterator[Entry]:
        vjps, builder = self._recorder.custom_vjps, self._recorder.builder
        if not all(y in vjps for y in node.outputs):
            yield Entry(node.op, node.inputs, node.attributes, node.outputs, node, builder)
        for y in node.outputs:
            if (vjp := vjps.get(y)) and y is vjp.results[-1]:
                yield Entry(*vjp, node, builder)

    def check_reaches(self, results: Sequence[Array]) -> None:
        """A gradient of zero is a mistake if the results do change with the variables, but only in jumps."""
        if self._varying.isdisjoint(y.value for y in results):
            for y in results:
                if entry := self._cut_off.get(y.value):
                    kind = next(x.dtype for x in entry.results if not is_inexact(x))
                    raise entry.no_gradient(
                        f", since it gives {kind}, and the result depends on nothing that has one"
                    )

    def pull_back(self, results: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        """The gradient for each variable, given that for each result."""
        sums = self.sums(results, cotangents, rows_last=False)
        return [self.finished(or_zeros(g, x)) for x, g in zip(self.variables, sums)]

    def sums(
        self, results: Sequence[Array], cotangents: Gradients, start: Gradients = (), rows_last: bool = True
    ) -> Gradients:
        """As `pull_back`, for a part of a gradient. The first variables' sums may go on from a `start`."""
        totals = {x.value: Total(x.value, g, rows_last) for x, g in zip(self.variables, start)}

        def total(x: Value) -> Total:
            return totals.get(x) or totals.setdefault(x, Total(x, None, rows_last))

        for y, g in zip(results, cotangents, strict=True):
            if y.value in self._varying and g is not None:
                total(y.value).add(g)
        for entry in reversed(self.entries):
            # So `x[i, j]` too adds to a loop's sum in place.
            if entry.name == "reshape" and (waiting := total(entry.results[0]).only_rows()):
                for rows in waiting:
                    total(entry.operands[0]).add(rows)
                continue
            gradients = [totals.pop(y).result() if y in totals else None for y in entry.results]
            if any(g is not None for g in gradients):
                add_parts(
                    entry, gradients, [total(x) if x in self._varying else None for x in entry.operands]
                )
        return [total(x.value).result() for x in self.variables]

    def finished(self, g: Array) -> Array:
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
