"""Makes reductions and scans run along the last axis, and cuts a few long rows into chunks."""

from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, DType
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import rewrite
from oxfuse.graph.views import has_few_long_rows, inverse
from oxfuse.numerics.reductions import CHUNK
from oxfuse.passes.layout import reshaped, transposed

_ALONG_AXES = Kind.REDUCTION, Kind.SCAN


def along_rows(graph: Graph) -> tuple[Graph, int]:
    return rewrite(graph, _along_rows, only=_crosses_rows)


def _axes(node: Node) -> tuple[int, ...]:
    axes: tuple[int, ...] = node.attributes.get("axes", (node.attributes.get("axis"),))
    return axes


def _crosses_rows(node: Node) -> bool:
    return kind_of(node) in _ALONG_AXES and _axes(node) != (len(node.inputs[0].shape) - 1,)


def _along_rows(builder: Builder, node: Node) -> list[Value]:
    (x,), axes = node.inputs, _axes(node)
    kept = tuple(axis for axis in range(len(x.shape)) if axis not in axes)
    shape = (*(x.shape[axis] for axis in kept), dims.product(x.shape[axis] for axis in axes))
    last = {"axes": (len(kept),)} if "axes" in node.attributes else {"axis": len(kept)}
    result = builder.emit(
        node.op, reshaped(builder, transposed(builder, x, kept + axes), shape), **last
    ).output
    if kind_of(node) is Kind.SCAN:
        return [transposed(builder, result, inverse(kept + axes))]
    return [reshaped(builder, result, node.output.shape)]


def split_long_rows(graph: Graph) -> tuple[Graph, int]:
    """Rule 4's totals of chunks become values of their own, so that threads can share one long row."""
    return rewrite(graph, _by_chunks, only=_folds_long_rows)


def _folds_long_rows(node: Node) -> bool:
    return node.op in ("sum", "mean", "max", "min") and has_few_long_rows(node.inputs[0].shape)


def _by_chunks(builder: Builder, node: Node) -> list[Value]:
    (rows,) = node.inputs
    *leading, count = rows.shape

    def cast(x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else builder.emit("cast", x, dtype=dtype).output

    axis, whole = len(leading), count // CHUNK
    each = "sum" if node.op == "mean" else node.op
    wide = FLOAT64 if each == "sum" and rows.dtype == FLOAT32 else rows.dtype
    totals = []
    # The last chunk may be empty. Its total, +0 or the far extreme, then changes nothing.
    for start, chunks, length in ((0, whole, CHUNK), (whole * CHUNK, 1, count - whole * CHUNK)):
        part = builder.emit("slice", rows, axis=axis, start=start, step=1, size=chunks * length).output
        part = cast(reshaped(builder, part, (*leading, chunks, length)), wide)
        totals.append(
            reshaped(builder, builder.emit(each, part, axes=(axis + 1,)).output, (*leading, chunks))
        )
    total = builder.emit(each, builder.emit("concatenate", *totals, axis=axis).output, axes=(axis,)).output
    if node.op == "mean":
        total = builder.emit(
            "divide", total, cast(builder.emit("sizes", values=(count,)).output, wide)
        ).output
    return [cast(total, rows.dtype)]
