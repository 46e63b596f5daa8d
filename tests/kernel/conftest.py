"""A backend that runs on the interpreter all that is generated as SSA, with NumPy in the place of tiles."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from oxfuse.backends.executable import Executable
from oxfuse.backends.planning import PlanningBackend
from oxfuse.backends.reference.rules import RULES
from oxfuse.graph import dims
from oxfuse.graph.views import Buffer, View
from oxfuse.kernel import launch
from oxfuse.kernel.direct import lower_direct
from oxfuse.kernel.long_rows import has_long_rows, lower_long_rows
from oxfuse.kernel.matrices import EPILOGUE_ROWS, Matrices, locate_term
from oxfuse.kernel.steps import lower_fused, lower_numbers
from oxfuse.numerics.matmul import matmul
from oxfuse.passes.tuning import FOR_A_DEVICE
from oxfuse.plan import steps
from oxfuse.plan.schedule import schedule
from oxfuse.testing import Target

# The routines of a tile take a launch for every few results.
MAX_TILED = 128


class Run:
    def __init__(self, given, sizes, lowered):
        @cache
        def memory(buffer):
            data = given.get(buffer, buffer.weight and buffer.weight.array())
            return np.ones(sizes.shape(buffer.shape), buffer.dtype) if data is None else data.copy()

        self.memory, self.sizes, self.lowered = memory, sizes, lowered

    def step(self, step):
        match step:
            case steps.Fused():
                for lowered in self.lowered(step.body, self.sizes[has_long_rows(step.body)]):
                    self.call(lowered)
            case steps.Attention():
                self.attention(step)
            case steps.Numbers():
                self.call(lower_numbers(step))
            case steps.Conv() if step.nodes[0].attributes.get("groups", 3) > 2:
                self.call(lower_direct(step))
            case steps.Gemm():
                self.gemm(step)
            case steps.Gather():
                axis = step.nodes[0].attributes["axis"]
                self.window(step.result)[...] = RULES["take"](
                    self.window(step.table), self.window(step.indices), axis=axis
                )
            case steps.Scatter():
                operands = map(self.window, (step.result, step.indices, step.updates))
                self.window(step.result)[...] = RULES["scatter"](*operands, combine=step.combine or "copy")

    def gemm(self, step):
        work = step.work
        elements = self.window(work.matrices)
        shape = (*elements.shape[: len(work.batch_axes)], self.sizes[work.depth], elements.shape[-1])
        if work.matrices.is_fixed:
            dense = Buffer(elements.dtype, shape).whole()
            self.window(dense)[...] = elements.reshape(shape)
            work = work.with_matrices(dense)
        if self.sizes[dims.product(work.domain)] <= MAX_TILED:
            return self.tiled(step, work)
        # Only what follows the sums is a kernel.
        sums = Buffer(step.sums.dtype, step.sums.shape).whole()
        self.window(work.over_domain(sums))[...] = self.sums(work)
        epilogue = replace(step.epilogue, loads={step.sums: sums, **step.epilogue.loads})
        return self.call(lower_fused(epilogue))

    def gathered(self, view):
        """Unlike `window`, it takes views that reach into padding."""
        return self.memory(view.buffer).ravel().take(self.offsets(view), mode="clip")

    def offsets(self, view):
        indices = np.indices(self.sizes.shape(view.shape), sparse=True)
        return self.sizes[view.offset] + sum(map(np.multiply, indices, self.sizes.shape(view.strides)))

    def sums(self, work):
        left, right = self.gathered(work.left), self.gathered(work.right)
        for view, length in work.coordinates:
            left[(self.offsets(view) < 0) | (self.offsets(view) >= self.sizes[length])] = 0
        domain = self.sizes.shape(work.domain)
        left, right = (x.astype(work.dtype).reshape(*domain, self.sizes[work.depth]) for x in (left, right))
        return matmul(left[..., None, :], right[..., None])[..., 0, 0]

    def call(self, lowered, *arguments):
        launch(lowered.kernel, *arguments, *map(self.memory, lowered.buffers), sizes=self.sizes.symbols)

    def window(self, view):
        start = self.memory(view.buffer).ravel()[self.sizes[view.offset] :]
        strides = [stride * start.itemsize for stride in self.sizes.shape(view.strides)]
        return np.lib.stride_tricks.as_strided(start, self.sizes.shape(view.shape), strides)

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
            operands = self.left(matrices, work, i), self.right(matrices, work, i)
            self.finish(epilogue, i, matmul(*(x.astype(work.dtype) for x in operands)))

    def attention(self, step):
        scores, mix = step.scoring, step.mixing
        matrices = Matrices(scores, mix)
        weigh, epilogue = matrices.weigh(step), matrices.epilogue(step, mix)
        for i in range(self.sizes[matrices.count]):
            rows = matmul(self.left(matrices, scores, i), self.right(matrices, scores, i)).copy()
            for number, row in enumerate(rows):
                self.call(weigh, i, number, row)
            self.finish(epilogue, i, matmul(rows, self.right(matrices, mix, i)))


class OnKernels(Executable):
    def __init__(self, graph):
        super().__init__(graph)
        self.plan = schedule(graph)
        self.kernels = {}

    def lowered(self, body, long):
        if (key := (id(body), long)) not in self.kernels:
            self.kernels[key] = list(lower_long_rows(body)) if long else [lower_fused(body)]
        return self.kernels[key]

    def execute(self, arrays, sizes, seed, donated=()):
        run = Run(dict(zip(self.plan.inputs, arrays)), sizes, self.lowered)
        for step in self.plan.steps:
            run.step(step)
        return [run.memory(buffer) for buffer in self.plan.outputs]


class KernelBackend(PlanningBackend):
    name = "kernels"
    tuning = FOR_A_DEVICE

    def supports(self, node):
        return node.op != "attend" and super().supports(node)

    def compile(self, graph, **options):
        return OnKernels(graph)


@pytest.fixture
def on_kernels():
    return Target(KernelBackend(), strict=True)
