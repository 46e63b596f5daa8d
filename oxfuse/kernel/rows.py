"""Lowers a program with reductions or scans: a group for each row, usually one warp of 32 lanes.

The lanes sweep the row once for each reduction that waits for another. They hold a short row in registers,
and several warps hold a longer one. Otherwise each sweep computes again the elements that it needs.
"""

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Point, Position, unravel
from oxfuse.kernel.folds import (
    RELAY_BYTES,
    WARP,
    Relay,
    finished,
    in_chunks,
    is_chain,
    is_float_sum,
    start_fold,
    term_bytes,
)
from oxfuse.kernel.program import Program
from oxfuse.kernel.ssa import Kernel
from oxfuse.kernel.sweeps import Sweeps
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.nests import Axis, row_nest

# A turn is one element for each lane. One warp holds a row of fixed length that has no more turns than this.
_MAX_HELD = 32
# The turns of a row that several warps hold, and the longest such row.
_WIDE_TURNS, LONGEST_HELD = 8, 8192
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

    k = KernelBuilder(program.name, _lanes(program, nest.cols.size))
    elements = Elements(k, program)
    with k.range(k.group, k.extent(rows), k.groups) as row:
        write_row(k, program, elements, unravel(k, row, outer), nest.cols)
    return k.finish(rows)


def most_turns(program: Program) -> int:
    return min(_MAX_COPIED_NODES // max(len(program.nodes), 1), _MAX_HELD)


def _reductions(program: Program) -> list[Node]:
    return [node for node in program.nodes if kind_of(node) is Kind.REDUCTION]


def _lanes(program: Program, length: Dim) -> int:
    if not (isinstance(length, int) and _MAX_HELD * WARP < length <= LONGEST_HELD):
        return WARP
    lanes = -(-length // (_WIDE_TURNS * WARP)) * WARP
    fits = lanes * _WIDE_TURNS * term_bytes(_reductions(program)) <= RELAY_BYTES
    return (
        lanes
        if fits and most_turns(program) >= _WIDE_TURNS and not any(map(is_chain, program.nodes))
        else WARP
    )


def write_row(k: KernelBuilder, program: Program, elements: Elements, row: Position, cols: Axis) -> None:
    """What one group does with one row."""
    most = most_turns(program)
    few = min(most, _FEW_TURNS) or 1

    def write(turns: int, held: bool) -> None:
        _Row(k, program, elements, row, cols, turns, held).write()

    if isinstance(cols.size, int):
        held = 0 < cols.size <= most * k.lanes
        # The loads of one round overlap, and with few rows nothing else hides their wait.
        write(-(-cols.size // k.lanes) if held else 1 << (most // 2).bit_length(), held)
    else:
        short = k.extent(cols.size) <= few * WARP
        with k.when(short):
            write(few, held=True)
        with k.when(~short):
            write(few, held=False)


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
        self._k, self._program, self._elements, self._row, self._cols = k, program, elements, row, cols
        self._known = dict(elements.scalars)
        """Values that are the same along the row, once computed."""
        self._turns = turns
        self._held = self._points(k.constant(0), k.extent(cols.size), held) if held else None
        self._relay = Relay(k, _reductions(program), turns) if k.lanes > WARP else None

    def _points(self, first: Scalar, stop: Scalar, held: bool = False) -> list[Point]:
        size, lanes = self._cols.size, self._k.lanes
        stride, points = self._turns * lanes, []
        for offset in range(0, stride, lanes):
            column = first + self._k.lane + offset
            whole = dims.at_most(offset + lanes, size) if held else size % stride == 0 == CHUNK % stride
            points.append(Point([*self._row, (self._cols, column)], {}, None if whole else column < stop))
        return points

    def write(self) -> None:
        k, program = self._k, self._program
        sweeps = Sweeps(program, self._elements)
        loaded = {view.buffer for view in program.loads.values()}
        # What overwrites an operand waits until no sweep needs that.
        sweep_of = {
            i: sweeps.last if view.buffer in loaded else sweeps.ready[value]
            for i, (value, view) in enumerate(program.stores)
            if value in sweeps.varying
        }
        for sweep in range(sweeps.last + 1):
            self._elements.compute(sweeps.uniform(sweep), [Point(self._row, self._known)])
            reductions, stores = sweeps.reductions(sweep), [i for i in sweep_of if sweep_of[i] == sweep]
            if reductions or stores:
                self._sweep(reductions, stores)

        if per_row := [i for i in range(len(program.stores)) if i not in sweep_of]:
            if any(program.stores[i][1].buffer in loaded for i in per_row):
                k.barrier()
            self._elements.store(per_row, [Point(self._row, self._known, k.lane == 0)])

    def _sweep(self, reductions: list[Node], stores: list[int]) -> None:
        k, elements = self._k, self._elements
        wanted = [*(node.inputs[0] for node in reductions), *(self._program.stores[i][0] for i in stores)]
        scans = [node for node in elements.needs(wanted, self._known)[1] if kind_of(node) is Kind.SCAN]
        sums = [node for node in reductions if is_float_sum(node)]
        folds = {node: start_fold(k, node) for node in (*scans, *reductions) if node not in sums}

        def fold(node: Node, point: Point) -> Scalar:
            return folds[node].add(point.known[node.inputs[0]], point.position[-1][1], point.inside)

        def take(points: list[Point]) -> None:
            for point in points:
                point.known.update(self._known)
            elements.compute(wanted, points, lambda node, point: fold(node, point).astype(node.output.dtype))
            for node in reductions:
                if self._relay:
                    self._relay.fold(
                        folds[node], [(x.known[node.inputs[0]], x.inside) for x in points], k.lane
                    )
                else:
                    for point in points:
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

        totals = dict(zip(sums, in_chunks(k, run, 0 if self._held else len(sums), self._cols.size)))
        for node in reductions:
            total = totals[node] if node in totals else folds[node].total()
            self._known[node.output] = finished(node, total, k.extent(self._cols.size))
