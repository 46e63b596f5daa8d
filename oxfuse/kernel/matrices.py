"""A contraction as a batch of matrices, and the SSA routines that a tiled GEMM calls on them."""

from collections.abc import Sequence
from dataclasses import replace

from oxfuse.graph import dims
from oxfuse.graph.dtypes import INT64
from oxfuse.graph.views import Buffer, View
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Point, Position, offset_at, position_along
from oxfuse.kernel.folds import WARP
from oxfuse.kernel.rows import write_row
from oxfuse.kernel.steps import Lowered, as_program
from oxfuse.plan.contractions import Contraction
from oxfuse.plan.nests import Axis
from oxfuse.plan.steps import Attention, Gemm

# The rows that an epilogue takes at once, so that their loads overlap.
EPILOGUE_ROWS = 8


class Matrices:
    """The rows are all the axes along which the right operands stay put. The others number the matrices."""

    def __init__(self, *works: Contraction) -> None:
        """The contractions' domains may differ in their last axis."""
        leading = works[0].domain[:-1]
        rights = [work.right for work in works if work.right is not None]
        self.row_axes = [i for i in range(len(leading)) if all(view.strides[i] == 0 for view in rights)]
        self._batch_axes = [i for i in range(len(leading)) if i not in self.row_axes]
        self.count = dims.product(leading[i] for i in self._batch_axes)
        self.rows = dims.product(leading[i] for i in self.row_axes)

    def _position(self, k: KernelBuilder, views: Sequence[View], matrix: Scalar, row: Scalar) -> Position:
        batch = position_along(k, views, self._batch_axes, matrix)
        return [*batch, *position_along(k, views, self.row_axes, row)]

    def locate_row(self, views: Sequence[View]) -> Lowered:
        """(places, matrix, row): the offset of a row's first term in each view."""
        k = KernelBuilder("locate_row")
        places = k.buffer("places", INT64)
        position = self._position(k, views, k.scalar("matrix"), k.scalar("row"))
        for i, view in enumerate(views):
            places[i] = offset_at(k, view.offset, position, i)
        return Lowered(k.finish(), [])

    def epilogue(self, step: Gemm | Attention, work: Contraction) -> Lowered:
        """(sums, matrix, row, count, column): finishes and stores the first `count` of EPILOGUE_ROWS sums."""
        program, buffers = as_program(step.epilogue)
        views = [work.over_domain(view) for view in program.views()]
        k = KernelBuilder("epilogue")
        sums = k.buffer("sums", work.dtype)
        matrix, row = k.scalar("matrix"), k.scalar("row")
        count, column = k.scalar("count", "int32"), k.scalar("column")
        elements = Elements(k, program)
        across = (Axis(work.domain[-1], tuple(view.strides[-1] for view in views)), column)
        positions = [[*self._position(k, views, matrix, row + i), across] for i in range(EPILOGUE_ROWS)]

        first = Point(positions[0], dict(elements.scalars))
        still = [
            x for x, view in zip(program.loads, views) if all(view.strides[i] == 0 for i in self.row_axes)
        ]
        elements.compute(still, [first])
        elements.finish(
            *(Point(at, first.known | {step.sums: sums[i]}, count > i) for i, at in enumerate(positions))
        )
        return Lowered(k.finish(), buffers)

    def weigh(self, step: Attention) -> Lowered:
        """(matrix, row, scores): one warp turns a row of attention's scores into weights, in place."""
        softmax, keys = step.softmax, step.softmax.domain[-1]
        line = Buffer(step.scores.dtype, (keys,)).whole().broadcast(softmax.domain)
        in_place = replace(
            softmax, loads={step.scores: line, **softmax.loads}, stores={softmax.nodes[-1].output: line}
        )
        program, buffers = as_program(in_place)
        views = program.views()
        k = KernelBuilder("weigh", WARP)
        position = self._position(k, views, k.scalar("matrix"), k.scalar("row"))
        cols = Axis(keys, tuple(view.strides[-1] for view in views))
        write_row(k, program, Elements(k, program), position, cols)
        return Lowered(k.finish(), buffers[1:])


def locate_term(work: Contraction) -> Lowered:
    """(places, term): a term's offset from its row's first, in each of the left views."""
    k = KernelBuilder("locate_term")
    places = k.buffer("places", INT64)
    position = position_along(k, work.left_views, work.term_axes, k.scalar("term"))
    for i in range(len(work.left_views)):
        places[i] = offset_at(k, 0, position, i)
    return Lowered(k.finish(), [])
