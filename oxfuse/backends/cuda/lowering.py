"""Turns the steps of a plan into launches. It needs no GPU."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from oxfuse.backends.cuda.chip import Chip
from oxfuse.backends.cuda.indexing import lower_scatter, lower_take
from oxfuse.backends.cuda.products import has_quads, lower_attention, lower_product
from oxfuse.backends.cuda.source import Launch
from oxfuse.backends.cuda.statements import plain_launch
from oxfuse.graph import dims
from oxfuse.graph.model import Node
from oxfuse.graph.primitives import Kind, kind_of, stays_on_host
from oxfuse.kernel.contractions import of_product, of_window
from oxfuse.kernel.direct import lower_direct
from oxfuse.kernel.steps import lower_numbers, lower_step
from oxfuse.numerics.reductions import RUN
from oxfuse.plan.contents import contents
from oxfuse.plan.schedule import Schedule, Step
from oxfuse.plan.views import Buffer, View

_FUSED = (Kind.ELEMENTWISE, Kind.REDUCTION, Kind.SCAN, Kind.VIEW)
_PRODUCTS = ("matmul", "matmul_bytes")
_WINDOWS = ("convolve", "window_sum", "window_max")
_OTHERS = ("concatenate", "take", "scatter", "iota", "sizes")
# A convolution with no more channels than this in a group would leave most of a tile empty.
_FEW_CHANNELS = 4


class Task(NamedTuple):
    step: int
    launches: list[Launch]
    """Each does all the work. The sizes decide which one runs."""


def can_lower(node: Node) -> bool:
    return not stays_on_host(node) and (kind_of(node) in _FUSED or node.op in _PRODUCTS + _WINDOWS + _OTHERS)


def lower(plan: Schedule, chip: Chip) -> list[Task]:
    lowering = _Lowering(chip)
    return [
        Task(i, launches)
        for i, step in enumerate(plan.steps)
        for launches in lowering.launches(step, i + 1)
        if launches[0].blocks != 0
    ]


class _Lowering:
    def __init__(self, chip: Chip) -> None:
        self._chip = chip
        self._laid_out: dict[tuple[View, bool], View] = {}

    def launches(self, step: Step, number: int) -> Iterator[list[Launch]]:
        node = step.group.source
        if node is None:
            yield [plain_launch(lower_step(step))]
        elif step.group.scores is not None:
            yield lower_attention(step, node, self._chip)
        elif node.op in _PRODUCTS:
            left, right = (step.views[x] for x in node.inputs)
            if right.is_fixed and not has_quads(right, -1):
                right = self._in_quads(right, as_matrix=False)
            yield lower_product(step, of_product(node, left, right), self._chip)
        elif node.op in _WINDOWS:
            yield self._windowed(step, node)
        elif node.op == "take":
            yield [lower_take(step, node, number)]
        elif node.op == "scatter":
            yield from ([launch] for launch in lower_scatter(step, node, number))
        else:
            yield [plain_launch(lower_numbers(step, node))]

    def _windowed(self, step: Step, node: Node) -> list[Launch]:
        image, *weights = (step.views[x] for x in node.inputs)
        work = of_window(node, image, self._matrix(weights[0]) if weights else None)
        if not weights or (dims.at_most(work.domain[-1], _FEW_CHANNELS) and dims.at_most(work.depth, RUN)):
            return [plain_launch(lower_direct(step, node, work))]
        return lower_product(step, work, self._chip)

    def _matrix(self, weights: View) -> View:
        """A row for each term. The plan has made sure that the weights are dense or fixed."""
        shape = (dims.product(weights.shape[:-1]), weights.shape[-1])
        matrix = weights.reshape(shape) if weights.is_dense else None
        if matrix is not None and (has_quads(matrix, -1) or not weights.is_fixed):
            return matrix
        return self._in_quads(weights, as_matrix=True)

    def _in_quads(self, view: View, as_matrix: bool) -> View:
        """A constant copied to row-major order, with its rows padded to whole fours."""
        if (view, as_matrix) not in self._laid_out:
            elements = contents(view)
            *leading, cols = elements.shape
            padded = np.zeros((*leading, cols + -cols % 4), view.dtype)
            padded[..., :cols] = elements
            if as_matrix:
                padded = padded.reshape(np.prod(leading), padded.shape[-1])
            whole = Buffer(view.dtype, padded.shape, padded).whole()
            self._laid_out[view, as_matrix] = whole.slice(padded.ndim - 1, 0, 1, cols)
        return self._laid_out[view, as_matrix]
