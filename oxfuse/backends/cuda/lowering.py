"""Turns the steps of a plan into launches. It needs no GPU."""

from typing import NamedTuple

import numpy as np

from oxfuse.backends.cuda.gemm import has_quads, lower_attention, lower_gemm, lower_ranged_attention
from oxfuse.backends.cuda.indexing import lower_gather, lower_scatter
from oxfuse.backends.cuda.properties import DeviceProperties
from oxfuse.backends.cuda.source import Launch
from oxfuse.backends.cuda.statements import plain_launch
from oxfuse.graph import dims
from oxfuse.graph.dtypes import Data
from oxfuse.graph.sizes import STATIC
from oxfuse.graph.views import Buffer, dense_strides
from oxfuse.kernel.direct import lower_direct
from oxfuse.kernel.steps import lower_fused, lower_numbers
from oxfuse.numerics.reductions import CHUNK
from oxfuse.plan.contractions import Contraction
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.steps import Attention, Conv, Fused, Gather, Gemm, Numbers, Scatter, Step
from oxfuse.weights.store import Weight, derived_key

# A convolution with no more channels than this in a group would leave most of a tile empty.
_FEW_CHANNELS = 4


class Task(NamedTuple):
    step: int
    launches: list[Launch]
    """Each does all the work. The sizes decide which one runs."""


def lower(plan: Schedule, properties: DeviceProperties) -> list[Task]:
    tasks = [Task(i, _launches(step, i + 1, properties)) for i, step in enumerate(plan.steps)]
    return [task for task in tasks if task.launches[0].blocks != 0]


def _launches(step: Step, number: int, properties: DeviceProperties) -> list[Launch]:
    """`number` is what the step reports with an index out of range."""
    match step:
        case Fused():
            return [plain_launch(lower_fused(step.body))]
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
    return dims.at_most(work.domain[-1], _FEW_CHANNELS) and dims.at_most(work.depth, CHUNK)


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
