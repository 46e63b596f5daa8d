"""Lowers a program with reductions or scans: a group of 32 lanes, one warp, for each row.

The lanes sweep the row once for each reduction that waits for another, and each sweep computes again the
elements that it needs. So a row of any length needs no memory.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext

from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Position, unravel
from oxfuse.kernel.folds import Fold, is_chain, is_float_sum, start_fold
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.numerics.reductions import RUN
from oxfuse.plan.space import Axis, row_space

# Rule 4's lanes.
_LANES = 32
# Runs of runs of runs hold 2**42 terms, which is more than any memory does.
_DEEPEST_RUNS = 2


def lower_rows(program: Program, axis: int) -> Kernel:
    order = list(range(len(program.domain)))
    order.append(order.pop(axis))
    views = [view.transpose(order) for view in program.views()]
    space = row_space(views[0].shape, views)
    outer = [*space.outer, space.rows]
    rows = dims.product(each.size for each in outer)

    k = KernelBuilder(program.name, _LANES)
    elements = Elements(k, program)
    with k.range(k.group, k.extent(rows), k.groups) as row:
        _Row(k, program, elements, unravel(k, row, outer), space.cols, axis).write()
    return k.finish(rows)


def _is(node: Node, kind: Kind) -> bool:
    return node.op != "copy" and PRIMITIVES[node.op].kind is kind


class _Row:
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

        def run(start: Scalar, stop: Scalar) -> list[Scalar]:
            folds.update({node: start_fold(k, node) for node in sums})
            with k.range(start if together else start + k.lane, stop, _LANES) as index:
                column = index + k.lane if together else index
                inside = column < stop if together else None

                def scan(node: Node, x: Scalar) -> Scalar:
                    return folds[node].add(x, column, inside).astype(x.dtype)

                known, position = dict(self._known), [*self._row, (self._cols, column)]
                elements.compute(wanted, known, position, inside, scan)
                for node in reductions:
                    folds[node].add(known[node.inputs[0]], column, inside)
                with k.when(inside) if stores and inside is not None else nullcontext():
                    elements.store(stores, known, position)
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
                fold.add(part, first, first / span % _LANES == k.lane)
                total.value = part
        # A single run, the usual case, is its own total.
        with k.when(stop - start > span):
            for fold, total in zip(folds, totals):
                total.value = fold.total()
        return [total.value for total in totals]
