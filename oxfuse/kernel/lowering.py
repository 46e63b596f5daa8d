"""Lowers a program to SSA. Sizes, strides and offsets that depend on symbols become arguments."""

from collections.abc import Callable

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.kernel.builder import KernelBuilder, Scalar
from oxfuse.kernel.elements import Elements, Point, unravel
from oxfuse.kernel.program import Program
from oxfuse.kernel.rows import lower_rows
from oxfuse.kernel.ssa import Kernel
from oxfuse.plan.nests import elementwise_nest

# Eight warps: enough for a GPU's processor to fill up before it runs out of groups.
LANES = 256


def lower(program: Program) -> Kernel:
    """A kernel that is right on a grid of any size. Its own `groups` has a lane or group for each task."""
    return _lower_elementwise(program) if program.axis is None else lower_rows(program, program.axis)


def for_each(k: KernelBuilder, size: Dim, write: Callable[[Scalar], None]) -> Kernel:
    """Finish a kernel in which neighbouring lanes take neighbouring indices, and stride over the grid."""
    with k.range(k.group * k.lanes + k.lane, k.extent(size), k.groups * k.lanes) as index:
        write(index)
    return k.finish((size + k.lanes - 1) // k.lanes)


def _lower_elementwise(program: Program) -> Kernel:
    """The elements go in the order of the last store."""
    k = KernelBuilder(program.name, LANES)
    elements = Elements(k, program)
    nest = elementwise_nest(program.domain, program.views())
    axes = [*nest.outer, nest.rows, nest.cols]
    return for_each(
        k, dims.product(program.domain), lambda i: elements.finish(Point(unravel(k, i, axes), {}))
    )
