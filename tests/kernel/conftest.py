"""A backend that runs a plan's fused groups as kernels, on the interpreter."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import oxfuse as ox
from oxfuse.backends.executable import Executable
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph import dims
from oxfuse.graph.primitives import stays_on_host
from oxfuse.kernel import KernelBuilder, launch
from oxfuse.kernel.steps import Epilogue, Lowered, lower_step
from oxfuse.plan.schedule import Step, schedule
from oxfuse.plan.views import Buffer
from oxfuse.testing import Target


def with_epilogue(step, product):
    """A kernel that takes a finished product through its epilogue."""
    k = KernelBuilder("epilogue", 32)
    elements = k.buffer("product", product.dtype)
    epilogue = Epilogue(k, step)
    rows, cols = k.extent(epilogue.space.rows.size), k.extent(epilogue.space.cols.size)
    with k.range(k.lane, cols, k.lanes) as col:
        epilogue.write(elements[k.group * cols + col], k.group / rows, k.group % rows, col)
    return Lowered(k.finish(dims.product(product.shape[:-1])), [product, *epilogue.buffers])


def tasks(step):
    """Kernels, and pairs of a node and its views for the reference backend."""
    group, source, views = step.group, step.group.source, dict(step.views)
    if scores := group.scores:
        before, after = scores.source.output, source.inputs[0]
        views |= {x: Buffer(x.dtype, x.shape).whole() for x in (before, after)}
        yield scores.source, views
        yield lower_step(Step(replace(scores, reads={before: None, **scores.reads}, writes=[after]), views))
    if source is None:
        yield lower_step(step)
    elif source.op == "matmul":
        product = Buffer(source.output.dtype, source.output.shape)
        yield source, views | {source.output: product.whole()}
        yield with_epilogue(step, product)
    else:
        yield source, views


class OnKernels(Executable):
    def __init__(self, graph):
        super().__init__(graph)
        self.plan = schedule(graph)
        self.tasks = [task for step in self.plan.steps for task in tasks(step)]

    def _execute(self, arrays, sizes, seed):
        given = dict(zip(self.plan.inputs, arrays))

        @cache
        def memory(buffer):
            data = given.get(buffer, buffer.data)
            return np.ones(sizes.shape(buffer.shape), buffer.dtype) if data is None else data.copy()

        def window(view):
            start = memory(view.buffer).ravel()[sizes[view.offset] :]
            strides = [stride * start.itemsize for stride in sizes.shape(view.strides)]
            return np.lib.stride_tricks.as_strided(start, sizes.shape(view.shape), strides)

        for task in self.tasks:
            if isinstance(task, Lowered):
                launch(task.kernel, *map(memory, task.buffers), sizes=sizes.symbols)
            else:
                node, views = task
                results = evaluate(node, [window(views[x]) for x in node.inputs], sizes)
                for value, result in zip(node.outputs, results):
                    window(views[value])[...] = result
        return [memory(buffer) for buffer in self.plan.outputs]


class KernelBackend(ox.Backend):
    name = "kernels"

    def supports(self, node):
        return not stays_on_host(node)

    def compile(self, graph, **options):
        return OnKernels(graph)


@pytest.fixture
def on_kernels():
    return Target(KernelBackend(), strict=True)
