"""Lowers a program with reductions or scans: a group of 32 lanes, one warp, for each row.

The lanes sweep the row once for each reduction that waits for another. They hold a short row in registers.
Of a long one, each sweep computes again the elements that it needs, so no row needs memory.
"""

from collections.abc import Callable, Iterable
from itertools import product

from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Point, Position, unravel
from oxfuse.kernel.folds import Fold, is_float_sum, start_fold
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.nests import Axis, row_nest

# Rule 4's lanes.
WARP = 32
# Runs of runs of runs hold 2**42 terms, which is more than any memory does.
_MAX_CHUNK_LEVELS = 2
# A turn is one element for each lane. A row of fixed length is held if it has no more turns than this.
_MAX_HELD = 32
# The turns that are held, or taken at once, of a row whose length is a symbol.
_FEW_TURNS = 4
# Each turn is a copy of the program, so a long program takes fewer.
_MAX_COPIED_NODES = 512


def lower_rows(program: Program, axis: int) -> Kernel:
    order = list(range(len(program.domain)))
    order.append(order.pop(axis))
    views = [view.transpose(order) for view in program.views()]
    nest = row_nest(views[0].shape, views)
    outer = [*nest.outer, nest.rows]
    rows = dims.product(each.size for each in outer)

    k = KernelBuilder(program.name, WARP)
    elements = Elements(k, program)
    with k.range(k.group, k.extent(rows), k.groups) as row:
        write_row(k, program, elements, unravel(k, row, outer), nest.cols)
    return k.finish(rows)


def write_row(k: KernelBuilder, program: Program, elements: Elements, row: Position, cols: Axis) -> None:
    """What one group does with one row."""
    most = min(_MAX_COPIED_NODES // max(len(program.nodes), 1), _MAX_HELD)
    few = min(most, _FEW_TURNS) or 1

    def write(turns: int, held: bool) -> None:
        _Row(k, program, elements, row, cols, turns, held).write()

    if isinstance(cols.size, int):
        held = 0 < cols.size <= most * WARP
        # The loads of one round overlap, and with few rows nothing else hides their wait.
        write(-(-cols.size // WARP) if held else 1 << (most // 2).bit_length(), held)
    else:
        short = k.extent(cols.size) <= few * WARP
        with k.when(short):
            write(few, held=True)
        with k.when(~short):
            write(few, held=False)


def _is(node: Node, kind: Kind) -> bool:
    return PRIMITIVES[node.op].kind is kind


class _Row:
    def __init__(
        self,
        k: KernelBuilder,
        program: Program,
        elements: Elements,
        row: Position,
        cols: Axis,
        turns: int,
        held: bool,
    ) -> None:
        """The lanes take `turns` elements each at once. If the row is `held`, those are all."""
        axis = program.axis
        assert axis is not None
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
        self._turns = turns
        self._held = self._points(k.constant(0), k.extent(cols.size), held) if held else None

    def _points(self, first: Scalar, stop: Scalar, held: bool = False) -> list[Point]:
        size, stride = self._cols.size, self._turns * WARP
        points = []
        for offset in range(0, stride, WARP):
            column = first + self._k.lane + offset
            whole = dims.at_most(offset + WARP, size) if held else size % stride == 0 == CHUNK % stride
            points.append(Point([*self._row, (self._cols, column)], {}, None if whole else column < stop))
        return points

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
            self._elements.compute(uniform, [Point(self._row, self._known)])
            reductions = [n for n in nodes if _is(n, Kind.REDUCTION) and ready[n.output] == sweep + 1]
            stores = [i for i in sweep_of if sweep_of[i] == sweep]
            if reductions or stores:
                self._sweep(reductions, stores)

        if per_row := [i for i in range(len(stored)) if i not in sweep_of]:
            if any(program.stores[i][1].buffer in loaded for i in per_row):
                k.barrier()
            self._elements.store(per_row, [Point(self._row, self._known, k.lane == 0)])

    def _sweep(self, reductions: list[Node], stores: list[int]) -> None:
        k, elements = self._k, self._elements
        wanted = [*(node.inputs[0] for node in reductions), *(self._program.stores[i][0] for i in stores)]
        scans = [node for node in elements.needs(wanted, self._known)[1] if _is(node, Kind.SCAN)]
        sums = [node for node in reductions if is_float_sum(node)]
        folds = {node: start_fold(k, node) for node in (*scans, *reductions) if node not in sums}

        def fold(node: Node, point: Point) -> Scalar:
            return folds[node].add(point.known[node.inputs[0]], point.position[-1][1], point.inside)

        def take(points: list[Point]) -> None:
            for point in points:
                point.known.update(self._known)
            elements.compute(wanted, points, lambda node, point: fold(node, point).astype(node.output.dtype))
            for node, point in product(reductions, points):
                fold(node, point)
            elements.store(stores, points)

        def run(start: Scalar, stop: Scalar) -> list[Scalar]:
            folds.update({node: start_fold(k, node) for node in sums})
            if self._held:
                take(self._held)
            else:
                with k.range(start, stop, self._turns * WARP) as first:
                    take(self._points(first, stop))
            return [folds[node].total() for node in sums]

        length, longest = k.extent(self._cols.size), dims.bounds(self._cols.size)[1]
        in_chunks = sums and not self._held
        depth = sum(longest > CHUNK ** (level + 1) for level in range(_MAX_CHUNK_LEVELS)) if in_chunks else 0
        totals = dict(zip(sums, self._in_chunks(run, len(sums), depth, k.constant(0), length)))
        for node in reductions:
            total = totals[node] if node in totals else folds[node].total()
            if node.op == "mean":
                total /= length.astype(FLOAT64)
            self._known[node.output] = total.astype(node.output.dtype)

    def _in_chunks(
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
        k, span = self._k, CHUNK**depth
        folds = [Fold(k, "sum", FLOAT64) for _ in range(sums)]
        totals = [k.accumulator(0.0, FLOAT64) for _ in folds]
        with k.range(start, stop, span) as first:
            parts = self._in_chunks(run, sums, depth - 1, first, k.apply("minimum", first + span, stop))
            for fold, total, part in zip(folds, totals, parts):
                fold.add(part, first, first / span % WARP == k.lane)
                total.value = part
        # A single run, the usual case, is its own total.
        with k.when(stop - start > span):
            for fold, total in zip(folds, totals):
                total.value = fold.total()
        return [total.value for total in totals]
