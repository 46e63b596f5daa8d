"""Runs a graph on enclosures."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.executable import Seed
from oxfuse.backends.reference.evaluate import evaluate, filled_in
from oxfuse.backends.routines import carriers, check_stackable
from oxfuse.errors import IndexOutOfRange, OxfuseError, ShapeRule, allocating
from oxfuse.evidence.bounds import elementwise, functions, intervals, kernels, movement, products, reductions
from oxfuse.evidence.bounds.affine import Affine
from oxfuse.evidence.bounds.arithmetic import ANY_ORDER, Arithmetic
from oxfuse.evidence.bounds.enclosure import Enclosure
from oxfuse.evidence.bounds.preparation import function_of, prepared
from oxfuse.evidence.settings import Progress
from oxfuse.graph import dims
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.boxes import box, form_of, unbox
from oxfuse.graph.dtypes import CASTABLE, FLOATS, HOST, INT64, Data
from oxfuse.graph.feeds import Signature
from oxfuse.graph.limits import check_tensor
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.sizes import Sizes
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.control import ACTIONS, no_rows
from oxfuse.weights.store import Weight

# None stands for a value of which not even the shape is certain, or that holds no numbers.
Known: TypeAlias = Enclosure | None
# Given a node, its operands and what its rule makes of them, it returns the enclosure to go on with.
Adjust: TypeAlias = Callable[[Node, Sequence[Enclosure], Enclosure], Enclosure]

RULES = elementwise.RULES | functions.RULES | reductions.RULES | products.RULES | movement.RULES
# These give floats, and never round.
_EXACT = {
    *movement.VIEWS,
    *("take", "where", "bitcast", "negative", "abs", "floor", "ceil", "round", "remainder"),
    *("maximum", "minimum", "max", "min", "window_max", "count_ngrams"),
}
# Every runtime gives the true result of these, where the type can hold it.
_BASIC = ("add", "subtract", "multiply", "divide", "sqrt", "cast")
# A loop may end in float32 and never in real numbers, so those of one graph get this many nodes in all.
MAX_LOOP_NODES = 100_000
# And one goes on for this many iterations after it may have ended.
_MAX_UNCERTAIN_ITERATIONS = 64


@ieee_mode()
@allocating()
def enclose(
    graph: Graph,
    inputs: Sequence[Data | Enclosure],
    arithmetic: Arithmetic = ANY_ORDER,
    *,
    seed: int = 0,
    affine: bool = False,
    adjust: Adjust | None = None,
    overflows: Mapping[Value, Data] | None = None,
    progress: Progress | None = None,
) -> list[Known]:
    """An enclosure of each result of a graph, given each of its arguments. Complex ones are pairs.

    With `affine`, affine forms narrow the intervals of tensors that are small enough. `overflows` marks the
    elements that were not finite in a run. Those are unbounded, and so is what follows from them.
    """
    # Operands that are one object are one tensor.
    arguments = [copy(x) if isinstance(x, Enclosure) else Enclosure.of(np.asarray(x)) for x in inputs]
    interpreter = _Interpreter(arithmetic, affine, adjust, overflows or {})
    return interpreter.run(prepared(graph), arguments, (seed,), progress)


def evaluate_exactly(node: Node, operands: Sequence[Data]) -> Sequence[Data]:
    """An evaluator that refuses whatever may round. A model that is read with it keeps those nodes.

    So a branch, a size or a table that follows from constants is enclosed like any other.
    """
    if _rounds(node):
        is_basic = node.op in _BASIC and all(x.dtype in CASTABLE for x in operands)
        y = is_basic and RULES[node.op](ANY_ORDER, *map(Enclosure.of, operands), **node.attributes)
        if not y or not np.array_equal(y.lo, y.hi):
            raise OxfuseError("not known without rounding")
    return evaluate(node, operands)


def _rounds(node: Node) -> bool:
    if node.op == "scatter" and node.attributes["combine"] in ("copy", "maximum", "minimum"):
        return False
    return node.op == "suppress" or (node.op not in _EXACT and any(y.dtype in FLOATS for y in node.outputs))


def _constant(weight: Weight) -> Enclosure:
    """A matrix that stays quantized stands for `(code - zero) * scale`, which decoding rounds up to twice."""
    stored = Enclosure.of(weight.array())
    if not weight.storage.encoder:
        return stored
    error = 4 * ANY_ORDER.half_ulp(stored.ends.magnitude, stored.dtype)
    return Enclosure.between(intervals.add(stored.ends, intervals.Interval(-error, error)), stored.dtype)


def _unknown(value: Value, sizes: Sizes) -> Known:
    if value.dtype not in CASTABLE or not dims.symbols(value.shape) <= sizes.symbols.keys():
        return None
    return Enclosure.unknown(sizes.shape(value.shape), value.dtype)


def _overflowed(y: Known, where: Data | None) -> Known:
    """An infinity that is the real result too, such as a mask's, is no overflow."""
    if y is None or where is None or y.exact is not None:
        return y
    where = where if where.shape == y.shape else np.ones(y.shape, bool)
    made = Enclosure.between(y.ends.unless(where & ~(np.isinf(y.lo) & (y.lo == y.hi))), y.dtype)
    made.form = y.form and y.form.or_else(made.ends)
    return made


def _either(a: Known, b: Known) -> Known:
    if a is b:
        return a
    if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype not in CASTABLE:
        return None
    return Enclosure.between(intervals.hull(a.ends, b.ends), a.dtype)


def _exact(operands: Sequence[Enclosure]) -> list[Data] | None:
    arrays = [x.exact for x in operands if x.exact is not None]
    return arrays if len(arrays) == len(operands) else None


def _stacked(column: Sequence[Known]) -> Known:
    rows = [x for x in column if x is not None and x.dtype != HOST]
    if len(rows) < len(column):
        return None
    check_stackable(x.shape for x in rows)
    if arrays := _exact(rows):
        return Enclosure.of(np.stack(arrays))
    ends = intervals.Interval(np.stack([x.lo for x in rows]), np.stack([x.hi for x in rows]))
    return Enclosure.between(ends, rows[0].dtype)


def _no_body(graph: Graph) -> Any:
    raise AssertionError("only a deferred node compiles")


class _Interpreter:
    def __init__(
        self, arithmetic: Arithmetic, affine: bool, adjust: Adjust | None, overflows: Mapping[Value, Data]
    ) -> None:
        self._adjust, self._overflows = adjust, overflows
        self._arithmetic, self._loop_nodes = arithmetic, MAX_LOOP_NODES
        self._affine = Affine(arithmetic) if affine else None
        self._signatures: dict[Graph, Signature] = {}

    def run(
        self, graph: Graph, arguments: Sequence[Enclosure], seed: Seed, progress: Progress | None = None
    ) -> list[Known]:
        if graph not in self._signatures:
            self._signatures[graph] = Signature(graph)
        signature = self._signatures[graph]
        sizes = signature.bind([x.shape for x in arguments])
        live: dict[Value, Known] = dict(zip(graph.arguments, arguments))
        readers = Counter([*graph.results, *(x for node in graph.nodes for x in node.inputs)])

        def read(value: Value) -> Known:
            return _constant(value.weight) if value.weight else live[value]

        for done, node in enumerate(graph.nodes):
            check_cancelled()
            if progress:
                progress("bounding", done, len(graph.nodes))
            # What a box holds is known only if it is exact.
            given = zip(node.inputs, map(read, node.inputs))
            operands = [x for value, x in given if x is not None and x.dtype == value.dtype]
            results: Sequence[Known] = [None] * len(node.outputs)
            if len(operands) == len(node.inputs) and node.needed_symbols() <= sizes.symbols.keys():
                shared = [x for value, x in zip(node.inputs, operands) if readers[value] > 1]
                try:
                    results = self._apply(node, operands, shared, sizes, seed) or results
                except OxfuseError as error:
                    raise node.origin.blame(error) from None
                if self._adjust:
                    results = [y and self._adjust(node, operands, y) for y in results]
                results = list(map(_overflowed, results, map(self._overflows.get, node.outputs)))
            if node.new_symbols:
                found = [(value.shape, y.shape) for value, y in zip(node.outputs, results) if y is not None]
                sizes = signature.extend([pair[0] for pair in found], sizes, [pair[1] for pair in found])
            live.update((value, y or _unknown(value, sizes)) for value, y in zip(node.outputs, results))
            readers.subtract(node.inputs)
            for value in (*node.inputs, *node.outputs):
                if not readers[value]:
                    live.pop(value, None)
        return list(map(read, graph.results))

    def _apply(
        self,
        node: Node,
        operands: Sequence[Enclosure],
        shared: Collection[Enclosure],
        sizes: Sizes,
        seed: Seed,
    ) -> Sequence[Known] | None:
        """None where no rule applies."""
        if function := function_of(node):
            op, attributes = function, {}
        elif kind_of(node) is Kind.CORE:
            return self._control(node, operands, sizes, seed)
        else:
            op, attributes = node.op, {key: filled_in(each, sizes) for key, each in node.attributes.items()}
            if (arrays := _exact(operands)) is not None and not _rounds(node):
                if kind_of(node) in (Kind.PRODUCT, Kind.POOL):
                    return [Enclosure.of(kernels.primitive(op, *arrays, **attributes))]
                return list(map(Enclosure.of, evaluate(node, arrays, sizes)))
            if op not in RULES or any(x.dtype not in CASTABLE for x in operands):
                return None
            if 0 in operands[0].shape and op != "concatenate" and kind_of(node) is not Kind.PRODUCT:
                blanks = [np.zeros(x.shape, x.dtype) if x.exact is None else x.exact for x in operands]
                return list(map(Enclosure.of, evaluate(node, blanks, sizes)))  # Such as a sum of nothing.
        result = RULES[op](self._arithmetic, *operands, **attributes)
        return [self._affine.narrowed(result, op, operands, attributes, shared) if self._affine else result]

    def _control(
        self, node: Node, operands: Sequence[Enclosure], sizes: Sizes, seed: Seed
    ) -> Sequence[Known] | None:
        given = [*operands, *map(Enclosure.of, carriers(node.attributes.get("sizes", ()), sizes))]
        if node.op == "branch":
            return self._branch(node, given, seed)
        if node.op == "loop":
            return self._loop(node, given, sizes, seed)
        if node.op == "deferred":
            return self._deferred(node, given, seed)
        if (arrays := _exact(operands)) is None:
            return None
        return list(map(Enclosure.of, ACTIONS[node.op](node, (), _no_body)(arrays, sizes, seed)))

    def _perhaps(self, body: Graph, arguments: Sequence[Enclosure], seed: Seed) -> list[Known]:
        """Of a body that may never run, and so may fail."""
        try:
            return self.run(body, arguments, seed)
        except (IndexOutOfRange, ShapeRule):
            return [None] * len(body.results)

    def _branch(self, node: Node, operands: Sequence[Enclosure], seed: Seed) -> list[Known]:
        condition, *arguments = operands
        if condition.exact is not None:
            return self.run(node.bodies[0 if condition.exact else 1], arguments, seed)
        return list(map(_either, *(self._perhaps(body, arguments, seed) for body in node.bodies)))

    def _loop(
        self, node: Node, operands: Sequence[Enclosure], sizes: Sizes, seed: Seed
    ) -> list[Known] | None:
        """The carries of every iteration at which it may end. Rows are stacked only if that is one."""
        (body,), carried, (count, go_on, *arguments) = node.bodies, carry_count(node), operands
        exits: list[Known] = []
        rows: list[Sequence[Known]] = []
        uncertain = 0
        while True:
            if (number := len(rows)) >= count.lo or not go_on.lo:
                exits = list(map(_either, exits or arguments[:carried], arguments[:carried]))
                if number >= count.hi or not go_on.hi:
                    break
                uncertain += 1
            self._loop_nodes -= len(body.nodes) + 1
            if self._loop_nodes < 0 or uncertain > _MAX_UNCERTAIN_ITERATIONS:
                return None
            given = [Enclosure.of(np.array(number, INT64)), *arguments]
            results = (self._perhaps if uncertain else self.run)(body, given, (*seed, number))
            passed_on = [x for x in results[: 1 + carried] if x is not None]
            if len(passed_on) <= carried:
                return None
            go_on, *arguments[:carried] = passed_on
            rows.append([row and row.without_form() for row in results[1 + carried :]])
            for row in filter(None, rows[-1]):
                check_tensor(body.limits, (len(rows), *row.shape), row.dtype.itemsize)
        if uncertain:
            return exits + [None] * (len(node.outputs) - carried)
        return [
            *exits,
            *(map(_stacked, zip(*rows)) if rows else map(Enclosure.of, no_rows(node)((), sizes, seed))),
        ]

    def _deferred(self, node: Node, operands: Sequence[Enclosure], seed: Seed) -> list[Known] | None:
        """A result that is not exact stays outside its box, so it is of use only as an output."""
        asks = node.attributes["asks"]
        if asks and operands[0].exact is None:
            return None
        forms = tuple(form_of(unbox(x.exact)) for x in operands if x.dtype == HOST and x.exact is not None)
        body = node.attributes["region"](operands[0].exact if asks else None, forms)
        return [
            Enclosure.of(box(y.exact)) if y and y.exact is not None and y.dtype != HOST else y
            for y in self.run(prepared(body), operands[asks:], seed)
        ]
