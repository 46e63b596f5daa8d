"""Packs a GEMM's right operand once in a run, where several blocks of rows would each pack it again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from oxfuse._kernels.microkernels import PANEL_ROW_BYTES
from oxfuse.graph import dims
from oxfuse.graph.dtypes import WIDE_FLOATS
from oxfuse.graph.model import Value
from oxfuse.graph.views import Buffer, View, typical
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.steps import Fused, FusedProgram, Gemm, Step

# Fewer rows are one block, or little more.
_MIN_ROWS = 256


@dataclass(frozen=True)
class PackedGemm(Gemm):
    """Its right operand lies in panels. A column's stride leads from one panel to the next."""


def with_panels(plan: Schedule) -> Schedule:
    return replace(plan, steps=tuple(each for step in plan.steps for each in _packing(step)))


def _packing(step: Step) -> Iterator[Step]:
    if not (type(step) is Gemm and _repays(step)):
        yield step
        return
    work, matrix = step.work, step.work.matrices
    (depth, cols), (row, col), width = matrix.shape, matrix.strides, PANEL_ROW_BYTES // work.dtype.itemsize
    panels = Buffer(work.dtype, (cols // width, depth, width))
    source = View(matrix.buffer, panels.shape, (col * width * (cols != width), row, col), matrix.offset)
    x = Value(work.dtype, panels.shape)
    yield Fused((), step.origin, FusedProgram(panels.shape, {x: source}, (), {x: panels.whole()}))
    packed = work.with_matrices(View(panels, matrix.shape, (0, depth)))
    yield PackedGemm(step.nodes, step.origin, packed, step.epilogue)


def _repays(step: Gemm) -> bool:
    work, (*rows, cols) = step.work, step.work.domain
    if work.dtype not in WIDE_FLOATS or work.batch_axes or work.matrices.buffer.weight is not None:
        return False
    return cols * work.dtype.itemsize % PANEL_ROW_BYTES == 0 and typical(dims.product(rows)) >= _MIN_ROWS
