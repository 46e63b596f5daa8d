"""Lowers a pool, or a convolution with few channels in a group: one lane folds all the terms of a result."""

from contextlib import ExitStack

import numpy as np

from oxfuse.graph import dims
from oxfuse.graph.dtypes import WIDE_FLOATS
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Point, offset_at, position_along
from oxfuse.kernel.lowering import LANES, for_each
from oxfuse.kernel.steps import Lowered, as_program
from oxfuse.plan.nests import Axis
from oxfuse.plan.steps import Conv


def lower_direct(step: Conv, padding: int = 0) -> Lowered:
    """A float convolution's terms must fit in one chunk. An integer one's image has this `padding`."""
    node, work = step.nodes[0], step.work
    program, buffers = as_program(step.epilogue)
    operands = [work.left] if work.right is None else [work.left, work.right]
    own = [*operands, *(view for view, _ in work.coordinates)]
    views = [*own, *map(work.over_domain, program.views())]
    k = KernelBuilder(node.op, LANES)
    pointers = [k.buffer(f"operand{i}", view.dtype) for i, view in enumerate(operands)]
    elements = Elements(k, program)

    def write(index: Scalar) -> None:
        position = position_along(k, views, range(len(work.domain)), index)
        total = k.accumulator(-np.inf if node.op == "window_max" else 0, work.dtype)
        with ExitStack() as loops:
            term = list(position)
            for axis, size in zip(work.term_axes, work.terms):
                tap = loops.enter_context(k.range(k.extent(size)))
                term.append((Axis(size, tuple(view.strides[axis] for view in own)), tap))
            offsets = [offset_at(k, view.offset, term, i) for i, view in enumerate(own)]
            inside = k.constant(True)
            for place, (_, length) in zip(offsets[len(operands) :], work.coordinates):
                inside &= (place >= 0) & (place < k.extent(length))
            x = pointers[0].load(offsets[0], inside)
            if node.op == "window_max":
                total.value = k.apply("where", inside, k.apply("maximum", total.value, x), total.value)
            elif node.op == "window_sum":
                total.value += x
            elif work.dtype in WIDE_FLOATS:
                total.value = k.apply("fma", x, pointers[1][offsets[1]], total.value)
            else:
                x = k.apply("where", inside, x, padding)
                total.value += x.astype(work.dtype) * pointers[1][offsets[1]].astype(work.dtype)
        # A chain's zero result is +0.
        result = total.value + 0 if node.op == "convolve" else total.value
        elements.finish(Point(position, {node.output: result}))

    kernel = for_each(k, dims.product(work.domain), write)
    return Lowered(kernel, [*(view.buffer for view in operands), *buffers])
