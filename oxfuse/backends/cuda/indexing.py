"""Lowers take and scatter to the templates of indexing.cuh."""

from oxfuse.backends.cuda.expressions import c_type, stored_type
from oxfuse.backends.cuda.source import FAULT, Launch, Source
from oxfuse.backends.cuda.statements import plain_launch
from oxfuse.backends.cuda.tiles import parts
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.model import Node
from oxfuse.kernel.lowering import LANES
from oxfuse.kernel.rows import WARP
from oxfuse.kernel.steps import lower_copy
from oxfuse.plan.schedule import Step
from oxfuse.plan.views import View

_UNITS = {16: "Quad<uint32_t>", 8: "uint64_t", 4: "uint32_t", 2: "uint16_t", 1: "uint8_t"}
# Each warp of a scatter reads all the indices, so more would gain nothing.
_SCATTERING_WARPS = 1024


def lower_take(step: Step, node: Node, number: int) -> Launch:
    """`number` is what the step reports with an index out of range."""
    table, indices, result = (step.views[x] for x in (*node.inputs, node.output))
    axis, itemsize = node.attributes["axis"], table.dtype.itemsize
    outer, line = dims.product(table.shape[:axis]), dims.product(table.shape[axis + 1 :])
    unit = next(n for n in _UNITS if all(x * itemsize % n == 0 for x in (line, table.offset, result.offset)))
    inner, count = line * itemsize // unit, dims.product(indices.shape)
    source = Source()
    lookup = _lookup(source, indices, outer, table.shape[axis], inner, number)
    call = f"take({lookup}, (const {_UNITS[unit]} *){source[table]}, ({_UNITS[unit]} *){source[result]});"
    return source.launch(call, parts(dims.maximum(outer * count * inner, count), LANES), LANES)


def lower_scatter(step: Step, node: Node, number: int) -> tuple[Launch, Launch]:
    """The copy of the operand, and then the updates."""
    table, indices, updates, result = (step.views[x] for x in (*node.inputs, node.output))
    inner = dims.product(table.shape[1:])
    across = dims.maximum(parts(inner, WARP), 1)
    owners = dims.maximum(dims.minimum(_SCATTERING_WARPS // across, dims.product(indices.shape)), 1)
    combine, element = node.attributes["combine"], c_type(table.dtype)
    combined = "y" if combine == "copy" else f"{combine}({element}(x), {element}(y))"
    source = Source()
    call = (
        f"scatter({_lookup(source, indices, 1, table.shape[0], inner, number)}, {source[updates]}, "
        f"{source[result]}, {source[owners]}, "
        f"[](auto x, auto y) {{ return {stored_type(table.dtype)}({combined}); }});"
    )
    return plain_launch(lower_copy(table, result)), source.launch(call, across * owners, WARP)


def _lookup(source: Source, indices: View, outer: Dim, size: Dim, inner: Dim, number: int) -> str:
    source.include("indexing.cuh")
    fields = [source[x] for x in (indices, outer, size, dims.product(indices.shape), inner, FAULT)]
    return f"Lookup<{c_type(indices.dtype)}>{{{', '.join(fields)}, {source.argument(number)}}}"
