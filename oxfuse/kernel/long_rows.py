"""Lowers a program over long rows to several kernels, so that one row can keep a whole GPU busy.

Rule 4 makes a row 32 independent chains for each chunk. For each sweep, one kernel folds those chains and
another folds their results. A last kernel stores what varies along the rows.
"""

from collections.abc import Callable, Iterator
from functools import partial

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import INT64, DType
from oxfuse.graph.model import Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.views import Buffer, typical
from oxfuse.kernel.builder import KernelBuilder, Pointer, Scalar
from oxfuse.kernel.elements import Elements, Point, Position, offset_at, unravel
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
from oxfuse.kernel.lowering import LANES, for_each
from oxfuse.kernel.rows import LONGEST_HELD, most_turns
from oxfuse.kernel.steps import Lowered, Scratch, as_program
from oxfuse.kernel.sweeps import Sweeps
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.nests import Axis, elementwise_nest, row_nest
from oxfuse.plan.steps import FusedProgram

# The lanes that compute the terms of 32 chains.
_FOLDING_LANES = 512
# More terms for each would not fit in its registers.
_MAX_TURNS = 16
# The chunks whose results a lane loads together, so that their waits overlap.
_CHUNKS_AT_ONCE = 16
# Rows whose length is a symbol may well be long if they have about an image's pixels, or are this few.
_IMAGE, _FEW_ROWS = 4096, 32
# No group holds such a row, so it counts as long sooner.
_LONGEST_SWEPT = 2048


def has_long_rows(fused: FusedProgram) -> Dim:
    """1 at the sizes at which these kernels are to run, and 0 at the others."""
    loaded, stored = ({view.buffer for view in each.values()} for each in (fused.loads, fused.stores))
    reduces = any(kind_of(node) is Kind.REDUCTION for node in fused.nodes)
    # A scan is one chain, and a kernel must not overwrite what a later one reads.
    if not reduces or any(map(is_chain, fused.nodes)) or loaded & stored:
        return 0
    *rows, length = fused.domain
    if isinstance(length, int):
        return int(length > LONGEST_HELD)
    likely = typical(length) >= _IMAGE or dims.at_most(dims.product(rows), _FEW_ROWS)
    return dims.less(_LONGEST_SWEPT, length) if likely else 0


def lower_long_rows(fused: FusedProgram) -> Iterator[Lowered]:
    """Kernels to run in turn, only at the sizes that `has_long_rows` names."""
    start = partial(_Stage, fused, {})
    sweeps = start(WARP).sweeps
    for sweep in range(sweeps.last):
        yield start(_FOLDING_LANES).fold_chains(sweep)
        yield start(WARP).fold_chunks(sweep)
    if sweeps.varying.intersection(fused.stores):
        yield start(LANES).store_rows()


class _Stage:
    """Writes one of the kernels. They hand on numbers in `scratch`, by a value or by a node and a part."""

    def __init__(self, fused: FusedProgram, scratch: dict[object, Buffer], lanes: int) -> None:
        self._program, self._buffers = as_program(fused)
        self._k, self._scratch = KernelBuilder(self._program.name, lanes), scratch
        self._elements = Elements(self._k, self._program)
        self.sweeps = Sweeps(self._program, self._elements)
        *rows, self._length = fused.domain
        self._rows, self._chunks = dims.product(rows), (self._length + CHUNK - 1) // CHUNK
        # Short rows never come here, and their scratch could be far larger than they are.
        self._scratch_rows = has_long_rows(fused) * self._rows
        # The first view's offset is the number of the row.
        self._views = [Buffer(INT64, (*rows, 1)).whole().broadcast(fused.domain), *self._program.views()]
        self._nest = row_nest(fused.domain, self._views)

    def fold_chains(self, sweep: int) -> Lowered:
        """A group takes 32 chains that lie side by side: those of one row, or one of each of 32 rows."""
        k, nest, reductions = self._k, self._nest, self.sweeps.reductions(sweep)
        # A power of two divides a chunk.
        turns = min(most_turns(self._program), RELAY_BYTES // term_bytes(reductions) // k.lanes)
        relay = Relay(k, reductions, 1 << (min(turns, _MAX_TURNS) // 2).bit_length())
        # A lane of rule 4 is an axis that moves nothing, since the column holds it.
        lanes = Axis(WARP, (0,) * len(self._views))
        axes = [*nest.outer, *([lanes, nest.rows] if nest.transposes else [nest.rows, lanes])]
        with k.range(k.group, k.extent(self._rows * self._chunks), k.groups) as group:
            chunk = group / k.extent(self._rows)
            row = unravel(k, (group - chunk * k.extent(self._rows)) * WARP + k.lane % WARP, axes)
            lane = next(index for axis, index in row if axis is lanes)
            known, folds = self._known(row, sweep), {node: start_fold(k, node) for node in reductions}
            stop = k.apply("minimum", chunk * CHUNK + CHUNK, k.extent(self._length))
            with k.range(chunk * CHUNK, stop, relay.span) as first:
                own = first + k.lane / WARP * WARP + lane
                columns = [own + offset for offset in range(0, relay.span, k.lanes)]
                whole = self._length % relay.span == 0
                points = [
                    Point([*row, (nest.cols, column)], dict(known), None if whole else column < stop)
                    for column in columns
                ]
                self._elements.compute([node.inputs[0] for node in reductions], points)
                for node, fold in folds.items():
                    relay.fold(fold, [(x.known[node.inputs[0]], x.inside) for x in points], first + lane)
            place = (self._number(row) * k.extent(self._chunks) + chunk) * WARP + lane
            with k.when(k.lane < WARP):
                for node, fold in folds.items():
                    for part, x in enumerate(fold.state()):
                        self._handed((node, part), x.dtype, self._chunks * WARP)[place] = x
        return Lowered(k.finish(self._rows * self._chunks), self._buffers)

    def fold_chunks(self, sweep: int) -> Lowered:
        """A warp ends a row's reductions, and works out the values of the whole row that follow."""
        k, sweeps = self._k, self.sweeps
        with k.range(k.group, k.extent(self._rows), k.groups) as group:
            row = unravel(k, group, [*self._nest.outer, self._nest.rows])
            point = Point(row, self._known(row, sweep), k.lane == 0)
            for node in sweeps.reductions(sweep):
                total = self._total(node, self._number(row) * k.extent(self._chunks))
                point.known[node.output] = finished(node, total, k.extent(self._length))
            stores = self._stores(lambda x: x not in sweeps.varying and sweep + 1 == sweeps.last)
            self._elements.compute([*sweeps.uniform(sweep + 1), *stores.values()], [point])
            self._elements.store(list(stores), [point])
            with k.when(k.lane == 0):
                for x in sweeps.uniform(sweep + 1):
                    self._handed(x, x.dtype)[self._number(row)] = point.known[x]
        return Lowered(k.finish(self._rows), self._buffers)

    def store_rows(self) -> Lowered:
        k, domain = self._k, self._program.domain
        nest, stores = elementwise_nest(domain, self._views), self._stores(self.sweeps.varying.__contains__)

        def write(index: Scalar) -> None:
            position = unravel(k, index, [*nest.outer, nest.rows, nest.cols])
            point = Point(position, self._known(position, self.sweeps.last))
            self._elements.compute(stores.values(), [point])
            self._elements.store(list(stores), [point])

        return Lowered(for_each(k, dims.product(domain), write), self._buffers)

    def _total(self, node: Node, first: Scalar) -> Scalar:
        """Of the row whose chunks are numbered from `first`."""
        k = self._k
        parts = [self._handed((node, i), x.dtype) for i, x in enumerate(start_fold(k, node).state())]

        def sum_of_chunks(start: Scalar, stop: Scalar) -> list[Scalar]:
            fold = start_fold(k, node)
            with k.range(start + k.lane, stop, WARP) as chunk:
                lanes = [parts[0][(first + chunk) * WARP + lane] for lane in range(WARP)]
                while half := len(lanes) // 2:
                    lanes = [a + b for a, b in zip(lanes[:half], lanes[half:])]
                fold.add(lanes[0], chunk, None)
            return [fold.total()]

        if is_float_sum(node):
            return in_chunks(k, sum_of_chunks, 1, self._chunks)[0]
        fold, step = start_fold(k, node), min(dims.bounds(self._chunks)[1], _CHUNKS_AT_ONCE)
        with k.range(0, k.extent(self._chunks), step) as start:
            states = []
            for chunk in (start + i for i in range(step)):
                place, inside = (first + chunk) * WARP + k.lane, chunk < k.extent(self._chunks)
                states.append(([part.load(place, inside) for part in parts], inside))
            for state, inside in states:
                fold.add(state[0], state[-1], inside)
        return fold.total()

    def _stores(self, chosen: Callable[[Value], bool]) -> dict[int, Value]:
        return {i: x for i, (x, _) in enumerate(self._program.stores) if chosen(x)}

    def _number(self, row: Position) -> Scalar:
        return offset_at(self._k, 0, row, 0)

    def _known(self, row: Position, sweep: int) -> dict[Value, Scalar]:
        """What the sweeps before this one have found."""
        found = [x for earlier in range(sweep) for x in self.sweeps.uniform(earlier + 1)]
        return self._elements.scalars | {x: self._handed(x, x.dtype)[self._number(row)] for x in found}

    def _handed(self, key: object, dtype: DType, per_row: Dim = 1) -> Pointer:
        self._buffers.append(self._scratch.setdefault(key, Scratch(dtype, (self._scratch_rows, per_row))))
        return self._k.buffer(f"scratch{len(self._buffers)}", dtype)
