"""Lowers gathers and scatters to the templates of indexing.cuh."""

from oxfuse.backends.cuda.encoded import describe_encoded
from oxfuse.backends.cuda.expressions import c_type, stored_type
from oxfuse.backends.cuda.source import FAULT, Launch, Source
from oxfuse.backends.cuda.tiles import parts
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.kernel.folds import WARP
from oxfuse.kernel.lowering import LANES
from oxfuse.plan.steps import Gather, Indexed, Scatter

_UNITS = {16: "Quad<uint32_t>", 8: "uint64_t", 4: "uint32_t", 2: "uint16_t", 1: "uint8_t"}
# Each warp of a scatter reads all the indices, so more would gain nothing.
_SCATTERING_WARPS = 1024


def lower_gather(step: Gather, number: int) -> Launch:
    if matrix := step.encoded_table:
        source = Source()
        lookup, table_text = _lookup(source, step, 1, step.inner, number), describe_encoded(source, matrix)
        call = f"take_decoded({lookup}, {table_text}, {source[step.result]});"
        return source.launch(call, parts(step.count * step.inner, LANES), LANES)
    table, result, itemsize = step.table, step.result, step.table.dtype.itemsize
    unit = next(
        n for n in _UNITS if all(x * itemsize % n == 0 for x in (step.inner, table.offset, result.offset))
    )
    inner = step.inner * itemsize // unit
    source = Source()
    lookup = _lookup(source, step, step.outer, inner, number)
    call = f"take({lookup}, (const {_UNITS[unit]} *){source[table]}, ({_UNITS[unit]} *){source[result]});"
    return source.launch(call, parts(dims.maximum(step.outer * step.count * inner, step.count), LANES), LANES)


def lower_scatter(step: Scatter, number: int) -> Launch:
    across = dims.maximum(parts(step.inner, WARP), 1)
    owners = dims.maximum(dims.minimum(_SCATTERING_WARPS // across, step.count), 1)
    element = c_type(step.result.dtype)
    combined = f"{step.combine}({element}(x), {element}(y))" if step.combine else "y"
    source = Source()
    call = (
        f"scatter({_lookup(source, step, 1, step.inner, number)}, {source[step.updates]}, "
        f"{source[step.result]}, {source[owners]}, "
        f"[](auto x, auto y) {{ return {stored_type(step.result.dtype)}({combined}); }});"
    )
    return source.launch(call, across * owners, WARP)


def _lookup(source: Source, step: Indexed, outer: Dim, inner: Dim, number: int) -> str:
    source.include("indexing.cuh")
    fields = [source[x] for x in (step.indices, outer, step.size, step.count, inner, FAULT)]
    return f"Lookup<{c_type(step.indices.dtype)}>{{{', '.join(fields)}, {source.argument(number)}}}"
