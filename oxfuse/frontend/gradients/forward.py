"""Forward mode. A step's derivative is the transpose of its gradient, so one table of rules serves both."""

from collections.abc import Sequence
from functools import partial
from itertools import compress

from oxfuse import ops
from oxfuse.frontend.gradients.control import run_on_tape, spread
from oxfuse.frontend.gradients.entries import (
    Entry,
    Gradients,
    for_operands,
    is_inexact,
    or_zeros,
    shaped_like,
)
from oxfuse.frontend.gradients.tape import Tape, gradient_flow
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.model import Graph, Value
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays


def push_forward(tape: Tape, results: Sequence[Array], tangents: Gradients) -> Gradients:
    """The tangent of each result, given that of each variable."""
    needed, vjps = {y.value for y in results}, ops.recorder().custom_vjps
    steps = []
    for entry in reversed(tape.entries):
        if wanted := [y for y in entry.results if y in needed and is_inexact(y)]:
            steps.append((entry, wanted))
            needed.difference_update(y for y in wanted if y in vjps)  # Or its node would be asked too.
            needed.update(entry.operands)

    known: dict[Value, Array | None] = {x.value: t for x, t in zip(tape.variables, tangents, strict=True)}
    for entry, wanted in reversed(steps):
        given = [known.get(x) for x in entry.operands]
        if any(t is not None for t in given):
            found = zip(entry.results, _DIRECT.get(entry.name, _transposed)(entry, given), strict=True)
            known.update({y: shaped_like(t, y) for y, t in found if y in wanted and t is not None})
    return [known.get(y.value) for y in results]


def _transposed(entry: Entry, tangents: Gradients) -> Gradients:
    """The gradient is linear in its cotangents, so its own gradient for them does not read them."""
    floats = [is_inexact(y) for y in entry.results]
    tape = Tape([or_zeros(None, y) for y in compress(entry.results, floats)])
    gradients = for_operands(entry, spread(tape.variables, floats), [t is not None for t in tangents])
    tape.stop()
    pairs = [(g, t) for g, t in zip(gradients, tangents) if g is not None]
    return spread(tape.sums([g for g, _ in pairs], [t for _, t in pairs]), floats)


def _linear(entry: Entry, tangents: Gradients) -> Gradients:
    """The step itself, which costs less than a sum over its operands."""
    if entry.settings.get("combine", "copy") not in ("copy", "add"):
        return _transposed(entry, tangents)
    operands = [or_zeros(t, x) if is_inexact(x) else Array(x) for t, x in zip(tangents, entry.operands)]
    return ops.emit_all(entry.name, *operands, **entry.settings)


def _branch(entry: Entry, tangents: Gradients) -> Gradients:
    (condition, *operands), varying = map(Array, entry.operands), [t is not None for t in tangents[1:]]
    moving = [any(pair) for pair in zip(*(gradient_flow().results(x, varying) for x in entry.node.bodies))]

    def pushed(body: Graph) -> Arrays:
        tape, results = run_on_tape(body, operands, varying)
        return _filled(tape, list(compress(results, moving)), list(compress(tangents[1:], varying)))

    return spread(control.branch(condition, *(partial(pushed, x) for x in entry.node.bodies)) or (), moving)


def _loop(entry: Entry, tangents: Gradients) -> Gradients:
    """A second loop, which carries the tangents beside their values."""
    (count, condition, *operands), n = map(Array, entry.operands), carry_count(entry.node)
    given = [t is not None for t in tangents]
    varying, (_, *reached) = gradient_flow().loop(entry.node, given)
    moving, fixed = [*varying, *reached[n:]], list(compress(tangents[2 + n :], given[2 + n :]))
    first = [or_zeros(t, x) for t, x in compress(zip(tangents[2:], operands), varying)]

    def step(number: Array, current: Arrays) -> tuple[Array, Arrays, Arrays]:
        arguments, marks = [number, *current[:n], *operands[n:]], [False, *varying, *given[2 + n :]]
        tape, (go_on, *results) = run_on_tape(entry.node.bodies[0], arguments, marks)
        now = [shaped_like(t, x) for t, x in zip(current[n:], tape.variables)]
        found = _filled(tape, list(compress(results, moving)), [*now, *fixed])
        return go_on, [*results[:n], *found[: len(first)]], found[len(first) :]

    last, stacked = control.loop(step, count, condition, [*operands[:n], *first])
    return spread([*last[n:], *stacked], moving)


def _filled(tape: Tape, results: Arrays, tangents: Gradients) -> Arrays:
    return list(map(or_zeros, push_forward(tape, results, tangents), results))


_DIRECT = {"branch": _branch, "loop": _loop, "scatter": _linear, "concatenate": _linear}
