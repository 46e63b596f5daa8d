"""Turns the steps of a plan into launches. It needs no GPU."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oxfuse.backends.cuda.gemm import has_quads, lower_attention, lower_gemm, lower_ranged_attention
from oxfuse.backends.cuda.indexing import lower_gather, lower_scatter
from oxfuse.backends.cuda.properties import DeviceProperties
from oxfuse.backends.cuda.source import Launch
from oxfuse.backends.cuda.statements import plain_launch
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import Data
from oxfuse.graph.sizes import STATIC
from oxfuse.graph.views import Buffer, View, dense_strides, typical
from oxfuse.kernel.direct import lower_direct
from oxfuse.kernel.long_rows import has_long_rows, lower_long_rows
from oxfuse.kernel.steps import lower_fused, lower_numbers
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.contractions import Contraction
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.steps import Attention, Conv, Fused, Gather, Gemm, Numbers, Scatter, Step
from oxfuse.plan.zero_points import without_zero_points
from oxfuse.weights.store import Weight, derived_key

# A convolution with no more channels than this in a group would leave most of a tile empty.
_FEW_CHANNELS = 4
# Unless it has one group and this many terms, which a tile reads far better.
_TILED_DEPTH = 64
_WORD = np.dtype(np.uint32)


class Task(NamedTuple):
    step: int
    launches: list[Launch]
    """Each does all the task's work. The sizes decide which one runs."""


def lower(plan: Schedule, properties: DeviceProperties) -> list[Task]:
    tasks = []
    for i, step in enumerate(plan.steps):
        long = has_long_rows(step.body) if isinstance(step, Fused) else 0
        if isinstance(step, Fused) and long != 0:
            tasks += [Task(i, [_only_if(long, plain_launch(x))]) for x in lower_long_rows(step.body)]
        if long != 1:
            tasks.append(Task(i, [_only_if(1 - long, x) for x in _launches(step, i + 1, properties)]))
    return [task for task in tasks if task.launches[0].blocks != 0]


def _only_if(condition: Dim, launch: Launch) -> Launch:
    return launch._replace(blocks=condition * launch.blocks)


def _launches(step: Step, number: int, properties: DeviceProperties) -> list[Launch]:
    """`number` is what the step reports with an index out of range."""
    match step:
        case Fused():
            return [plain_launch(lower_fused(step.body))]
        case Conv() if step.nodes[0].op == "convolve_bytes":
            step, padding = without_zero_points(step)
            if _has_few_channels(step.work) or not _has_words(step.work):
                return [plain_launch(lower_direct(step, padding))]
            return lower_gemm(step, _in_quads(_in_words(step.work)), properties, byte_padding=padding)
        case Gemm() if step.nodes[0].op == "matmul_bytes" and _has_words(step.work):
            return lower_gemm(step, _in_quads(_in_words(step.work)), properties, byte_padding=0)
        case Conv() if step.work.right is None or _has_few_channels(step.work):
            return [plain_launch(lower_direct(step))]
        case Gemm() if not isinstance(step, Conv) and (matrix := step.work.encoded_right):
            return lower_gemm(step, step.work, properties, matrix)
        case Attention() if step.ranges:
            return [lower_ranged_attention(step, step.ranges, properties)]
        case Gemm():
            return lower_gemm(step, _in_quads(step.work), properties)
        case Attention():
            return lower_attention(step, properties)
        case Gather():
            return [lower_gather(step, number)]
        case Scatter():
            return [lower_scatter(step, number)]
        case Numbers():
            return [plain_launch(lower_numbers(step))]
    raise TypeError(f"no kernel runs {type(step).__name__}")


def _has_few_channels(work: Contraction) -> bool:
    wide = work.domain[-2] == 1 and typical(work.depth) >= _TILED_DEPTH
    return dims.at_most(work.domain[-1], _FEW_CHANNELS) and dims.at_most(work.depth, CHUNK) and not wide


def _has_words(work: Contraction) -> bool:
    """Whether a product of bytes suits tensor cores: its right operand is constant, and its left aligned."""
    *strides, last = work.left.strides
    aligned = all(number % 4 == 0 for number in (work.left.offset, *strides, work.terms[-1]))
    return aligned and last == 1 and work.matrices.is_fixed and work.depth != 0


def _in_words(work: Contraction) -> Contraction:
    """With four terms in each element."""
    weight, terms = work.matrices.as_weight(), (*work.terms[:-1], work.terms[-1] // 4)
    *batch, depth, cols = *weight.shape[: len(work.batch_axes)], STATIC[work.depth] // 4, weight.shape[-1]

    def words() -> Data:
        fours = weight.array().reshape(*batch, depth, 4, cols).swapaxes(-1, -2)
        return np.ascontiguousarray(fours).view(_WORD)[..., 0]

    right = Weight.on_demand(_WORD, (*batch, depth, cols), words, derived_key("words", weight))
    shape, strides = (*work.domain, *terms), (*(stride // 4 for stride in work.left.strides[:-1]), 1)
    left = View(Buffer(_WORD, ()), shape, strides, work.left.offset // 4)
    coordinates = [(replace(view, shape=shape), length) for view, length in work.coordinates]
    return replace(work, terms=terms, left=left, coordinates=coordinates).with_matrices(View.of(right))


def _in_quads(work: Contraction) -> Contraction:
    """With a constant right operand in row-major order, and its rows padded to whole fours."""
    matrices, rank = work.matrices, len(work.batch_axes)
    evenly = matrices.strides[rank:-1] == dense_strides(work.terms, work.right_strides[0])
    if not matrices.is_fixed or (evenly and has_quads(matrices, -1)):
        return work
    weight = matrices.as_weight()
    *leading, cols = *weight.shape[:rank], STATIC[work.depth], weight.shape[-1]
    shape = (*leading, cols + -cols % 4)

    def pad() -> Data:
        padded = np.zeros(shape, weight.dtype)
        padded[..., :cols] = weight.array().reshape(*leading, cols)
        return padded

    padded = Weight.on_demand(weight.dtype, shape, pad, derived_key("quads", weight))
    return work.with_matrices(Buffer(weight.dtype, shape, padded).whole().slice(rank + 1, 0, 1, cols))
