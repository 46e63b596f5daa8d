"""Runs a graph on enclosures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.executable import Seed
from oxfuse.backends.reference.evaluate import evaluate, filled_in
from oxfuse.backends.routines import carriers, check_stackable
from oxfuse.errors import OxfuseError, allocating
from oxfuse.evidence.bounds import elementwise, functions, intervals, kernels, movement, products, reductions
from oxfuse.evidence.bounds.arithmetic import ANY_ORDER, Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.dtypes import CASTABLE, FLOATS, INT64, Data
from oxfuse.graph.feeds import Signature
from oxfuse.graph.model import FrozenDict, Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import prune
from oxfuse.graph.sizes import Sizes
from oxfuse.numerics.mode import ieee_mode
from oxfuse.passes.expansions import expand_primitives
from oxfuse.passes.manager import everywhere
from oxfuse.runtime.control import ACTIONS

# None stands for a value of which not even the shape is certain, or that holds no numbers.
Known: TypeAlias = Enclosure | None

RULES = elementwise.RULES | functions.RULES | reductions.RULES | products.RULES | movement.RULES
# These are enclosed through the primitives that define them.
_EXPANDED = ("attend", "tree_votes", "weighted_take")
# These give floats, and never round.
_EXACT = {
    *movement.VIEWS,
    *("take", "where", "bitcast", "negative", "abs", "floor", "ceil", "round", "remainder"),
    *("maximum", "minimum", "max", "min", "window_max", "count_ngrams", "host"),
}
# A loop may end in float32 and never in real numbers, so those of one graph get this many nodes in all.
MAX_LOOP_NODES = 200_000
# And one goes on for this many iterations after it may have ended.
_MAX_UNCERTAIN_ITERATIONS = 64


@ieee_mode()
@allocating()
def enclose(
    graph: Graph, inputs: Sequence[Data | Enclosure], arithmetic: Arithmetic = ANY_ORDER, *, seed: int = 0
) -> list[Known]:
    """An enclosure of each result of a graph without complex values, given each of its arguments."""
    arguments = [x if isinstance(x, Enclosure) else Enclosure.of(np.asarray(x)) for x in inputs]
    return _Interpreter(arithmetic).run(_prepared(graph), arguments, (seed,))


def _prepared(graph: Graph) -> Graph:
    def expand(part: Graph) -> tuple[Graph, int]:
        # An additive mask gives the result of the other kind, or else NaN.
        nodes = tuple(
            replace(node, attributes=FrozenDict(node.attributes, additive=True))
            if node.op == "attend"
            else node
            for node in part.nodes
        )
        return expand_primitives(
            replace(part, nodes=nodes), evaluate, lambda node: node.op not in _EXPANDED, fast=False
        )

    return everywhere(expand, prune(graph))[0]


def _rounds(node: Node) -> bool:
    if node.op == "scatter" and node.attributes["combine"] in ("copy", "maximum", "minimum"):
        return False
    return node.op == "suppress" or (node.op not in _EXACT and any(y.dtype in FLOATS for y in node.outputs))


def _unknown(value: Value, sizes: Sizes) -> Known:
    if value.dtype not in CASTABLE or not dims.symbols(value.shape) <= sizes.symbols.keys():
        return None
    return Enclosure.unknown(sizes.shape(value.shape), value.dtype)


def _either(a: Known, b: Known) -> Known:
    if a is b:
        return a
    if a is None or b is None or a.shape != b.shape or a.dtype not in CASTABLE:
        return None
    return Enclosure.between(intervals.hull(a.ends, b.ends), a.dtype)


class _Interpreter:
    def __init__(self, arithmetic: Arithmetic) -> None:
        self._arithmetic, self._loop_nodes = arithmetic, MAX_LOOP_NODES
        self._signatures: dict[Graph, Signature] = {}

    def run(self, graph: Graph, arguments: Sequence[Enclosure], seed: Seed) -> list[Known]:
        if graph not in self._signatures:
            self._signatures[graph] = Signature(graph)
        signature = self._signatures[graph]
        sizes = signature.bind([x.shape for x in arguments])
        live: dict[Value, Known] = dict(zip(graph.arguments, arguments))
        last: dict[Value, Node | None] = {x: node for node in graph.nodes for x in node.inputs}
        last |= dict.fromkeys(graph.results)

        def read(value: Value) -> Known:
            return Enclosure.of(value.weight.array()) if value.weight else live[value]

        for node in graph.nodes:
            check_cancelled()
            operands = [x for x in map(read, node.inputs) if x is not None]
            results: Sequence[Known] = [None] * len(node.outputs)
            if len(operands) == len(node.inputs) and node.needed_symbols() <= sizes.symbols.keys():
                try:
                    results = self._apply(node, operands, sizes, seed) or results
                except OxfuseError as error:
                    raise node.origin.blame(error) from None
            if node.new_symbols:
                found = [(value.shape, y.shape) for value, y in zip(node.outputs, results) if y is not None]
                sizes = signature.extend([pair[0] for pair in found], sizes, [pair[1] for pair in found])
            live.update((value, y or _unknown(value, sizes)) for value, y in zip(node.outputs, results))
            for value in (*node.inputs, *node.outputs):
                if last.get(value, node) is node:
                    live.pop(value, None)
        return list(map(read, graph.results))

    def _apply(
        self, node: Node, operands: Sequence[Enclosure], sizes: Sizes, seed: Seed
    ) -> Sequence[Known] | None:
        """None where no rule applies."""
        if node.bodies:
            given = [*operands, *map(Enclosure.of, carriers(node.attributes["sizes"], sizes))]
            return self._branch(node, given, seed) if node.op == "branch" else self._loop(node, given, seed)
        arrays = [x.exact for x in operands if x.exact is not None]
        if kind_of(node) is Kind.CORE:
            if len(arrays) < len(operands) or node.op == "deferred":
                return None
            return list(map(Enclosure.of, ACTIONS[node.op](node, (), _no_body)(arrays, sizes, seed)))
        attributes = {key: filled_in(value, sizes) for key, value in node.attributes.items()}
        if len(arrays) == len(operands) and not _rounds(node):
            if kind_of(node) in (Kind.PRODUCT, Kind.POOL):
                return [Enclosure.of(kernels.primitive(node.op, *arrays, **attributes))]
            return list(map(Enclosure.of, evaluate(node, arrays, sizes)))
        if node.op not in RULES or any(x.dtype not in CASTABLE for x in operands):
            return None
        if 0 in operands[0].shape and node.op not in ("concatenate", "where"):  # Such as a sum of nothing.
            blanks = [np.zeros(x.shape, x.dtype) if x.exact is None else x.exact for x in operands]
            if kind_of(node) is not Kind.PRODUCT:
                return list(map(Enclosure.of, evaluate(node, blanks, sizes)))
        return [RULES[node.op](self._arithmetic, *operands, **attributes)]

    def _branch(self, node: Node, operands: Sequence[Enclosure], seed: Seed) -> list[Known]:
        condition, *arguments = operands
        if condition.exact is not None:
            return self.run(node.bodies[0 if condition.exact else 1], arguments, seed)
        return list(map(_either, *(self.run(body, arguments, seed) for body in node.bodies)))

    def _loop(self, node: Node, operands: Sequence[Enclosure], seed: Seed) -> list[Known] | None:
        """The carries of every iteration at which it may end. Rows are stacked only if that is one."""
        (body,), carried, (count, go_on, *arguments) = node.bodies, carry_count(node), operands
        exits: list[Known] = []
        rows: list[Sequence[Known]] = []
        number = uncertain = 0
        while True:
            if number >= count.lo or not go_on.lo:
                exits = list(map(_either, exits or arguments[:carried], arguments[:carried]))
                if number >= count.hi or not go_on.hi:
                    break
                uncertain += 1
            self._loop_nodes -= len(body.nodes) + 1
            if self._loop_nodes < 0 or uncertain > _MAX_UNCERTAIN_ITERATIONS:
                return None
            results = self.run(body, [Enclosure.of(np.array(number, INT64)), *arguments], (*seed, number))
            passed_on = [x for x in results[: 1 + carried] if x is not None]
            if len(passed_on) <= carried:
                return None
            go_on, *arguments[:carried] = passed_on
            rows.append(results[1 + carried :])
            number += 1
        if uncertain or not rows:
            return exits + [None] * (len(node.outputs) - carried)
        return exits + [self._stacked(column) for column in zip(*rows)]

    def _stacked(self, column: Sequence[Known]) -> Known:
        rows = [x for x in column if x is not None and x.dtype in CASTABLE]
        if len(rows) < len(column):
            return None
        check_stackable(x.shape for x in rows)
        if len(arrays := [x.exact for x in rows if x.exact is not None]) == len(rows):
            return Enclosure.of(np.stack(arrays))
        ends = intervals.Interval(np.stack([x.lo for x in rows]), np.stack([x.hi for x in rows]))
        return Enclosure.between(ends, rows[0].dtype)


def _no_body(graph: Graph) -> Any:
    raise AssertionError("only a deferred node compiles")
