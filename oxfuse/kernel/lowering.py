"""Lowers a program to SSA. Sizes, strides and offsets that depend on symbols become arguments."""

from oxfuse.graph import dims
from oxfuse.kernel.builder import KernelBuilder
from oxfuse.kernel.elements import Elements, unravel
from oxfuse.kernel.program import Program
from oxfuse.kernel.rows import lower_rows
from oxfuse.kernel.ssa import Kernel
from oxfuse.plan.space import free_space

# Eight warps: enough for a GPU's processor to fill up before it runs out of groups.
_LANES = 256


def lower(program: Program) -> Kernel:
    """A kernel that is right on a grid of any size. Its own `groups` has a lane or group for each task."""
    return _lower_elementwise(program) if program.axis is None else lower_rows(program, program.axis)


def _lower_elementwise(program: Program) -> Kernel:
    """Neighbouring lanes take neighbouring elements of the last store, and stride over the grid."""
    k = KernelBuilder(program.name, _LANES)
    elements = Elements(k, program)
    space = free_space(program.domain, program.views())
    size = dims.product(program.domain)
    with k.range(k.group * _LANES + k.lane, k.extent(size), k.groups * _LANES) as index:
        elements.finish(unravel(k, index, [*space.outer, space.rows, space.cols]))
    return k.finish((size + _LANES - 1) // _LANES)
