"""A backend that runs on the interpreter all that is generated as SSA, with NumPy in the place of tiles."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.executable import Executable
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph import dims
from oxfuse.graph.primitives import stays_on_host
from oxfuse.kernel import launch
from oxfuse.kernel.contractions import of_product, of_window
from oxfuse.kernel.direct import lower_direct
from oxfuse.kernel.matrices import EPILOGUE_ROWS, Matrices, locate_term
from oxfuse.kernel.steps import lower_numbers, lower_step
from oxfuse.numerics.products import matmul
from oxfuse.plan.schedule import Step, schedule
from oxfuse.plan.views import Buffer, View
from oxfuse.testing import Target

# The routines of a tile take a launch for every few results.
MOST_TILED = 128


class Run:
    def __init__(self, given, sizes):
        @cache
        def memory(buffer):
            data = given.get(buffer, buffer.data)
            return np.ones(sizes.shape(buffer.shape), buffer.dtype) if data is None else data.copy()

        self.memory, self.sizes = memory, sizes

    def step(self, step):
        node = step.group.source
        if node is None:
            self.call(lower_step(step))
        elif not step.group.scores and self.sizes[dims.product(node.output.shape)] > MOST_TILED:
            self.on_reference(step, node)
        elif step.group.scores:
            self.attention(step, node)
        elif node.op == "matmul":
            self.tiled(step, of_product(node, *(step.views[x] for x in node.inputs)))
        elif node.op == "convolve" or node.op.startswith("window"):
            self.windowed(step, node)
        elif node.op in ("iota", "sizes"):
            self.call(lower_numbers(step, node))
        else:
            self.on_reference(step, node)

    def on_reference(self, step, node):
        """Only what follows the node is a kernel."""
        (result,) = evaluate(node, [self.window(step.views[x]) for x in node.inputs], self.sizes)
        rest = replace(step.group, source=None, reads={node.output: None, **step.group.reads})
        views = {node.output: Buffer(result.dtype, node.output.shape).whole(), **step.views}
        self.window(views[node.output])[...] = result
        if rest.nodes:
            self.call(
                lower_step(
                    Step(replace(rest, writes=[x for x in rest.writes if x is not node.output]), views)
                )
            )

    def call(self, lowered, *arguments):
        launch(lowered.kernel, *arguments, *map(self.memory, lowered.buffers), sizes=self.sizes.symbols)

    def window(self, view):
        start = self.memory(view.buffer).ravel()[self.sizes[view.offset] :]
        strides = [stride * start.itemsize for stride in self.sizes.shape(view.strides)]
        return np.lib.stride_tricks.as_strided(start, self.sizes.shape(view.shape), strides)

    def windowed(self, step, node):
        image, *weights = (step.views[x] for x in node.inputs)
        matrix = None
        if weights:
            elements = self.window(weights[0]).reshape(-1, weights[0].shape[-1])
            matrix = Buffer(elements.dtype, elements.shape, elements).whole()
        work = of_window(node, image, matrix)
        if weights and node.attributes["groups"] <= 2:
            self.tiled(step, work)
        else:
            self.call(lower_direct(step, node, work))

    def places(self, lowered, count, indices):
        found = np.zeros((len(indices), count), np.int64)
        for row, index in zip(found, indices):
            self.call(lowered, row, *index)
        return found

    def left(self, matrices, work, matrix):
        count, depth = len(work.left_views), self.sizes[work.depth]
        indices = [(matrix, row) for row in range(self.sizes[matrices.rows])]
        rows = self.places(matrices.locate_row(work.left_views), count, indices)
        places = rows[:, None] + self.places(locate_term(work), count, [(k,) for k in range(depth)])
        lengths = [self.sizes[length] for _, length in work.coordinates]
        inside = ((places[..., 1:] >= 0) & (places[..., 1:] < lengths)).all(-1)
        elements = np.zeros(inside.shape, work.left.dtype)
        elements[inside] = self.memory(work.left.buffer).ravel()[places[..., 0][inside]]
        return elements

    def right(self, matrices, work, matrix):
        start = int(self.places(matrices.locate_row([work.right]), 1, [(matrix, 0)])[0, 0])
        shape = work.depth, work.domain[-1]
        return self.window(View(work.right.buffer, shape, work.right_strides, start))

    def finish(self, epilogue, matrix, sums):
        for row in range(0, len(sums), EPILOGUE_ROWS):
            for col, part in enumerate(sums[row : row + EPILOGUE_ROWS].T):
                self.call(epilogue, np.resize(part, EPILOGUE_ROWS), matrix, row, len(part), col)

    def tiled(self, step, work):
        matrices = Matrices(work)
        epilogue = matrices.epilogue(step, work)
        for i in range(self.sizes[matrices.count]):
            self.finish(epilogue, i, matmul(self.left(matrices, work, i), self.right(matrices, work, i)))

    def attention(self, step, node):
        first, (weights, values) = step.group.scores.source, node.inputs
        scores = of_product(first, *(step.views[x] for x in first.inputs))
        mix = of_product(node, Buffer(weights.dtype, weights.shape).whole(), step.views[values])
        matrices = Matrices(scores, mix)
        weigh, epilogue = matrices.weigh(step, weights), matrices.epilogue(step, mix)
        for i in range(self.sizes[matrices.count]):
            rows = matmul(self.left(matrices, scores, i), self.right(matrices, scores, i)).copy()
            for number, row in enumerate(rows):
                self.call(weigh, i, number, row)
            self.finish(epilogue, i, matmul(rows, self.right(matrices, mix, i)))


class OnKernels(Executable):
    def __init__(self, graph):
        super().__init__(graph)
        self.plan = schedule(graph)

    def _execute(self, arrays, sizes, seed):
        run = Run(dict(zip(self.plan.inputs, arrays)), sizes)
        for step in self.plan.steps:
            run.step(step)
        return [run.memory(buffer) for buffer in self.plan.outputs]


class KernelBackend(ox.Backend):
    name = "kernels"

    def supports(self, node):
        return not stays_on_host(node)

    def compile(self, graph, **options):
        return OnKernels(graph)


@pytest.fixture
def on_kernels():
    return Target(KernelBackend(), strict=True)
