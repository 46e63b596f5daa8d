"""Lowers a program with reductions or scans: a group of 32 lanes, one warp, for each row.

The lanes sweep the row once for each reduction that waits for another. They hold its first elements in
registers, and each sweep computes the rest again. So a row of any length needs no memory.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import NamedTuple

from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Position, unravel
from oxfuse.kernel.folds import Fold, is_chain, is_float_sum, start_fold
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.numerics.reductions import RUN
from oxfuse.plan.space import Axis, row_space

# Rule 4's lanes.
WARP = 32
# Runs of runs of runs hold 2**42 terms, which is more than any memory does.
_DEEPEST_RUNS = 2
# The turns of 32 elements that are held: all those of a short row, and a few of one that may be long.
_MOST_HELD, _FEW_HELD = 32, 4
# Each held turn is a copy of the program, so a long program holds none.
_MOST_COPIED_NODES = 512


def lower_rows(program: Program, axis: int) -> Kernel:
    order = list(range(len(program.domain)))
    order.append(order.pop(axis))
    views = [view.transpose(order) for view in program.views()]
    space = row_space(views[0].shape, views)
    outer = [*space.outer, space.rows]
    rows = dims.product(each.size for each in outer)

    k = KernelBuilder(program.name, WARP)
    elements = Elements(k, program)
    with k.range(k.group, k.extent(rows), k.groups) as row:
        Row(k, program, elements, unravel(k, row, outer), space.cols, axis).write()
    return k.finish(rows)


def _is(node: Node, kind: Kind) -> bool:
    return node.op != "copy" and PRIMITIVES[node.op].kind is kind


class _Turn(NamedTuple):
    """One element for each lane."""

    column: Scalar
    inside: Scalar | None
    """Whether the lane's column is in the row, unless all are."""
    known: dict[Value, Scalar]


class Row:
    """Writes what one group does with one row."""

    def __init__(
        self, k: KernelBuilder, program: Program, elements: Elements, row: Position, cols: Axis, axis: int
    ) -> None:
        self._k, self._program, self._elements, self._row, self._cols = k, program, elements, row, cols
        self._known = dict(elements.scalars)
        """Values that are the same along the row, once computed."""
        self._varying = {x for x in program.loads if len(x.shape) >= -axis and x.shape[axis] != 1}
        self._first_sweep = dict.fromkeys([*program.loads, *elements.scalars], 0)
        """The number of sweeps that must have ended before a value can be computed."""
        for node in program.nodes:
            reduces = _is(node, Kind.REDUCTION)
            self._first_sweep[node.output] = max(self._first_sweep[x] for x in node.inputs) + reduces
            if _is(node, Kind.SCAN) or not (reduces or self._varying.isdisjoint(node.inputs)):
                self._varying.add(node.output)
        self._held = [self._turn(first) for first in range(0, self._turns_to_hold() * WARP, WARP)]

    def _turns_to_hold(self) -> int:
        nodes, size = self._program.nodes, self._cols.size
        turns = -(-size // WARP) if isinstance(size, int) and size <= _MOST_HELD * WARP else _FEW_HELD
        one_sweep = not any(self._first_sweep[x] for x in self._varying)
        return 0 if one_sweep or any(map(is_chain, nodes)) or turns * len(nodes) > _MOST_COPIED_NODES else turns

    def _turn(self, first: int) -> _Turn:
        column, size = self._k.lane + first, self._cols.size
        return _Turn(column, None if dims.at_most(first + WARP, size) else column < self._k.extent(size), {})

    def write(self) -> None:
        k, program, ready = self._k, self._program, self._first_sweep
        stored = [value for value, _ in program.stores]
        loads, nodes = self._elements.needs(stored, self._known)
        values = [*loads, *(node.output for node in nodes)]
        last = max((ready[x] for x in values), default=0)
        loaded = {view.buffer for view in program.loads.values()}
        # What overwrites an operand waits until no sweep needs that.
        sweep_of = {
            i: last if view.buffer in loaded else ready[value]
            for i, (value, view) in enumerate(program.stores)
            if value in self._varying
        }
        for sweep in range(last + 1):
            uniform = [x for x in values if ready[x] == sweep and x not in self._varying]
            self._elements.compute(uniform, self._known, self._row)
            reductions = [n for n in nodes if _is(n, Kind.REDUCTION) and ready[n.output] == sweep + 1]
            stores = [i for i in sweep_of if sweep_of[i] == sweep]
            if reductions or stores:
                self._sweep(reductions, stores)

        if per_row := [i for i in range(len(stored)) if i not in sweep_of]:
            if any(program.stores[i][1].buffer in loaded for i in per_row):
                k.barrier()
            with k.when(k.lane == 0):
                self._elements.store(per_row, self._known, self._row)

    def _sweep(self, reductions: list[Node], stores: list[int]) -> None:
        k, elements = self._k, self._elements
        wanted = [*(node.inputs[0] for node in reductions), *(self._program.stores[i][0] for i in stores)]
        scans = [node for node in elements.needs(wanted, self._known)[1] if _is(node, Kind.SCAN)]
        sums = [node for node in reductions if is_float_sum(node)]
        folds = {node: start_fold(k, node) for node in (*scans, *reductions) if node not in sums}
        together = any(map(is_chain, folds))

        def compute(turn: _Turn) -> None:
            def scan(node: Node, x: Scalar) -> Scalar:
                return folds[node].add(x, turn.column, turn.inside).astype(x.dtype)

            elements.compute(wanted, turn.known, [*self._row, (self._cols, turn.column)], turn.inside, scan)

        def add(nodes: Iterable[Node], turn: _Turn) -> None:
            for node in nodes:
                folds[node].add(turn.known[node.inputs[0]], turn.column, turn.inside)

        def store(turn: _Turn) -> None:
            with k.when(turn.inside) if stores and turn.inside is not None else nullcontext():
                elements.store(stores, turn.known, [*self._row, (self._cols, turn.column)])

        # Loads come first, so that they overlap.
        for turn in self._held:
            turn.known.update(self._known)
            loads = elements.needs(wanted, turn.known)[0]
            elements.compute(loads, turn.known, [*self._row, (self._cols, turn.column)], turn.inside)
        for turn in self._held:
            compute(turn)
            add((node for node in reductions if node not in sums), turn)
            store(turn)
        held = len(self._held) * WARP

        def run(start: Scalar, stop: Scalar) -> list[Scalar]:
            folds.update({node: start_fold(k, node) for node in sums})
            if held:
                with k.when(start == 0):
                    for turn in self._held:
                        add(sums, turn)
                start = k.apply("maximum", start, held)
            if not dims.at_most(self._cols.size, held):
                with k.range(start if together else start + k.lane, stop, WARP) as index:
                    column = index + k.lane if together else index
                    turn = _Turn(column, column < stop if together else None, dict(self._known))
                    compute(turn)
                    add(reductions, turn)
                    store(turn)
            return [folds[node].total() for node in sums]

        length, longest = k.extent(self._cols.size), dims.bounds(self._cols.size)[1]
        depth = sum(longest > RUN ** (level + 1) for level in range(_DEEPEST_RUNS)) if sums else 0
        totals = dict(zip(sums, self._in_runs(run, len(sums), depth, k.constant(0), length)))
        for node in reductions:
            total = totals[node] if node in totals else folds[node].total()
            if node.op == "mean":
                total /= length.astype(FLOAT64)
            self._known[node.output] = total.astype(node.output.dtype)

    def _in_runs(
        self,
        run: Callable[[Scalar, Scalar], list[Scalar]],
        sums: int,
        depth: int,
        start: Scalar,
        stop: Scalar,
    ) -> Iterable[Scalar]:
        """The totals of some columns. Those of their runs are terms of a sum in turn, `depth` times over."""
        if depth == 0:
            return run(start, stop)
        k, span = self._k, RUN**depth
        folds = [Fold(k, "sum", FLOAT64) for _ in range(sums)]
        totals = [k.accumulator(0.0, FLOAT64) for _ in folds]
        with k.range(start, stop, span) as first:
            parts = self._in_runs(run, sums, depth - 1, first, k.apply("minimum", first + span, stop))
            for fold, total, part in zip(folds, totals, parts):
                fold.add(part, first, first / span % WARP == k.lane)
                total.value = part
        # A single run, the usual case, is its own total.
        with k.when(stop - start > span):
            for fold, total in zip(folds, totals):
                total.value = fold.total()
        return [total.value for total in totals]
