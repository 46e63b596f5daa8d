"""Gradients of branches and loops. Each runs its body again, and then undoes it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

from oxfuse import ops
from oxfuse.frontend.gradients.entries import Entry, Gradients, joint_rule, or_zeros, shaped_like
from oxfuse.frontend.gradients.tape import Tape, alias, gradient_flow
from oxfuse.frontend.replay import Replay
from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOAT32, HOST, INT64, NARROW_FLOATS
from oxfuse.graph.model import FrozenDict, Graph, Node, Value
from oxfuse.graph.spec import Spec
from oxfuse.ops import control
from oxfuse.ops.array import Array
from oxfuse.ops.control import Arrays


def run_on_tape(
    body: Graph, arguments: Sequence[Array], varying: Sequence[bool], replay: Replay | None = None
) -> tuple[Tape, Arrays]:
    """The body's results, and their tape, whose variables are the varying arguments."""
    tape = Tape(list(compress(arguments, varying)))
    variables = iter(tape.variables)
    given = [next(variables) if varies else x for x, varies in zip(arguments, varying)]
    results = (replay or Replay())(body, given)
    tape.stop()
    return tape, results


def spread(items: Gradients, places: Sequence[bool]) -> Gradients:
    """The items in the places that are true, and None in the others."""
    remaining = iter(items)
    return [next(remaining) if taken else None for taken in places]


@joint_rule("branch")
def _branch(entry: Entry, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    condition, *operands = map(Array, entry.operands)

    def undone(body: Graph) -> Arrays:
        tape, results = run_on_tape(body, operands, wanted[1:])
        given = [None if g is None else shaped_like(g, y) for g, y in zip(gradients, results)]
        return [shaped_like(or_zeros(g, x), x) for g, x in zip(tape.sums(results, given), tape.variables)]

    return spread(control.branch(condition, *(partial(undone, x) for x in entry.node.bodies)) or (), wanted)


@joint_rule("loop")
def _loop(entry: Entry, gradients: Gradients, wanted: Sequence[bool]) -> Gradients:
    """The carries of every step are kept. A captured value's gradient is one sum, from the last step on."""
    _check_reversible(entry)
    (body,), n = entry.node.bodies, carry_count(entry.node)
    varying, _ = gradient_flow().loop(entry.node, wanted)
    captured = [Array(x) for x in entry.operands[2 + n :]]
    last = [or_zeros(g, y) for g, y in compress(zip(gradients, entry.results), varying)]
    sums = [
        ops.zeros(x.shape, FLOAT32 if x.dtype in NARROW_FLOATS else x.dtype)
        for x in compress(captured, wanted[2 + n :])
    ]
    saved = _by_step(entry.builder, entry.node, [*body.arguments[1 : 1 + n], *_rows_of_carries(body, n)])
    trips = ops.asarray(next(iter(saved.values()), entry.results[0]).shape[0], INT64)

    def step(number: Array, current: Arrays) -> tuple[bool, Arrays, Arrays]:
        index = trips - 1 - number
        then = {x: ops.take(stack, index, axis=0) for x, stack in saved.items()}
        arguments, marks = [index, *list(then.values())[:n], *captured], [False, *varying, *wanted[2 + n :]]
        tape, (_, *results) = run_on_tape(body, arguments, marks, _Recalling(then))
        rows = [
            None if g is None else shaped_like(ops.take(g, index, axis=0), y)
            for g, y in zip(gradients[n:], results[n:])
        ]
        start = [*[None] * len(last), *current[len(last) :]]
        found = tape.sums(results, [*spread(current, varying), *rows], start)
        return True, [shaped_like(or_zeros(g, x), x) for g, x in zip(found, current)], []

    first, _ = control.loop(step, trips, ops.asarray(True), [*last, *sums])
    return [None, None, *spread(first, varying), *spread(first[len(last) :], wanted[2 + n :])]


def _rows_of_carries(body: Graph, n: int) -> list[Value]:
    """What a step picks from its carries. With those saved, a large carry seldom needs to be."""
    carried, picked = set(body.arguments[1 : 1 + n]), []
    for node in () if any(node.new_symbols for node in body.nodes) else body.nodes:
        if node.op in ("reshape", "scatter") and node.inputs[0] in carried:
            carried.add(node.output)
        elif node.op == "take" and node.inputs[0] in carried:
            picked.append(node.output)
    return picked


class _Recalling(Replay):
    """Takes the results of some gathers as they were saved."""

    def __init__(self, saved: Mapping[Value, Array]) -> None:
        super().__init__()
        self._saved = saved

    def node(self, node: Node) -> Sequence[Array]:
        if (saved := self._saved.get(node.outputs[0])) is None:
            return super().node(node)
        return [ops.with_custom_vjp(node.op, alias(saved), *self.arrays(node.inputs), **node.attributes)]


def _check_reversible(entry: Entry) -> None:
    (body,), n = entry.node.bodies, carry_count(entry.node)
    if not ops.recorder().evaluator.numbers(body.results[0]):
        raise entry.no_gradient(
            " in reverse mode, since it runs while a condition holds: write it with `ox.scan` or "
            "`ox.fori_loop`, or use `ox.jvp`"
        )
    if any(y.dtype == HOST for y in entry.results) or any(
        x.shape != y.shape for x, y in zip(entry.operands[2:], entry.results[:n])
    ):
        raise entry.no_gradient(", since what it carries changes its shape")
    if _draws(body):
        raise entry.no_gradient(", since its random operators would draw other numbers on the way back")


def _draws(body: Graph) -> bool:
    return any(node.op == "random_key" or any(map(_draws, node.bodies)) for node in body.nodes)


def _by_step(builder: Builder, recorded: Node, values: Sequence[Value]) -> dict[Value, Array]:
    """Make the loop stack these values of its body too, where it stands, so that it need not run twice.

    `passes/loops.py` drops the stacks that the gradient turns out not to read.
    """
    node = builder.producers[recorded.outputs[0]] or recorded
    (body,), n = node.bodies, carry_count(node)
    stacks = dict(zip(body.results[1 + n :], node.outputs[n:]))
    if missing := [x for x in values if x not in stacks]:
        place, symbols = builder.nodes.index(node), node.new_symbols
        count, goes = (ops.recorder().evaluator.contents(x) for x in node.inputs[:2])
        if stacks:
            trips = node.outputs[n].shape[0]
        elif count is not None and goes is not None and goes.item() == 1:
            trips = dims.maximum(count.item(), 0)
        else:
            symbols += (f"{ops.fresh_symbol()}:steps of {place}",)
            trips = dims.symbol(symbols[-1])
        added = [Value(x.dtype, (trips, *x.shape)) for x in missing]
        specs = (Spec(x.shape, x.dtype, f"output{i}") for i, x in enumerate(missing, len(body.results)))
        body = replace(body, results=(*body.results, *missing), outputs=(*body.outputs, *specs))
        types = (*node.attributes["types"], *((y.dtype, y.shape) for y in added))
        attributes = FrozenDict({**node.attributes, "bodies": (body,), "types": types, "symbols": symbols})
        builder.nodes[place] = node = replace(node, outputs=(*node.outputs, *added), attributes=attributes)
        builder.producers.update(dict.fromkeys(node.outputs, node))
        stacks.update(zip(missing, added))
    return {x: Array(stacks[x]) for x in values}
