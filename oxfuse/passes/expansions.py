"""Writes attention, trees, factorizations and special convolutions with simpler primitives, if need be."""

from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, INT32, INT64
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.partial_evaluation import Evaluator
from oxfuse.graph.primitives import Kind, kind_of
from oxfuse.graph.rewrite import rewrite
from oxfuse.ops.array import Array
from oxfuse.ops.attention import with_a_mask
from oxfuse.ops.convolution import SpatialAxis, convolve_last, window_settings
from oxfuse.ops.integer_matmul import centred, integer_matmul
from oxfuse.ops.recording import Recorder
from oxfuse.ops.trees import level_by_level
from oxfuse.passes.byte_conv import in_direct_form
from oxfuse.passes.transposed import transposed_convolution

EXPANDED = ("attend", "convolve_transposed", "convolve_bytes", "tree_votes", "weighted_take")

# With fewer channels, im2col costs more than multiplying bytes saves.
_MIN_CHANNELS = 16


def expand_primitives(
    graph: Graph, evaluate: Evaluator, supports: Callable[[Node], bool], fast: bool
) -> tuple[Graph, int]:
    """Without `fast`, each becomes what defines it."""

    def expand(builder: Builder, node: Node) -> list[Value] | None:
        # No other primitives can hide a key whatever its value is.
        if not _is_expandable(node) or not node.attributes.get("additive", True) or supports(node):
            return None
        recorder = Recorder(builder.limits, evaluate, generic=True)
        recorder.builder = builder
        # A loop here must not take the symbols of one around it for its own.
        recorder.scope = f"{node.op}#"
        with recorder.recording(node.origin):
            if kind_of(node) is Kind.FACTORIZATION:
                from oxfuse.ops.matrices.definitions import expanded  # Few models need that package.

                return [y.value for y in expanded(node)]
            y = in_direct_form(node, supports) if fast and node.op == "convolve_bytes" else None
            if y is None:
                y = _WRITERS[node.op](fast, *map(Array, node.inputs), **node.attributes)
            return [ops.reshape(y, node.output.shape).value]

    return rewrite(graph, expand) if any(map(_is_expandable, graph.nodes)) else (graph, 0)


def _is_expandable(node: Node) -> bool:
    return node.op in EXPANDED or kind_of(node) is Kind.FACTORIZATION


def _of_bytes(
    fast: bool,
    x: Array,
    w: Array,
    x_zero: Array,
    w_zero: Array,
    *,
    groups: int,
    pads: Shape,
    strides: Sequence[int],
    dilations: Sequence[int],
) -> Array:
    axes = list(map(SpatialAxis, x.shape[1:-1], w.shape, strides, dilations, pads, pads[len(strides) :]))
    terms = dims.product(w.shape[:-1])
    if fast and groups == 1 and dims.is_static(w.shape) and dims.at_most(_MIN_CHANNELS, w.shape[-2]):
        return integer_matmul(_im2col(x, x_zero, axes), ops.reshape(w, (terms, w.shape[-1])), x_zero, w_zero)
    if not fast:
        return convolve_last(centred(x, x_zero), centred(w, w_zero), groups, **window_settings(axes))
    # Floats are exact while every partial sum fits their significand.
    exact = FLOAT32 if dims.at_most(terms * 255 * 255, 2**24) else FLOAT64
    total = convolve_last(
        centred(x, x_zero, exact), centred(w, w_zero, exact), groups, **window_settings(axes)
    )
    # Straight from a float, a sum beyond int32 would saturate and not wrap.
    return ops.astype(total if exact == FLOAT32 else ops.astype(total, INT64), INT32)


def _im2col(x: Array, zero: Array, axes: Sequence[SpatialAxis]) -> Array:
    """[batch, *outputs, taps * channels], where the padding is `zero`."""
    x = ops.pad(x, [(0, 0), *((axis.before, axis.after) for axis in axes), (0, 0)], constant_values=zero)
    for i, axis in reversed(list(enumerate(axes, 1))):
        taps = [ops.window(x, i, k * axis.dilation, axis.outputs, axis.stride) for k in range(int(axis.taps))]
        x = ops.concat(taps, axis=-1)
    return x


def _attention(fast: bool, *operands: Array, additive: bool) -> Array:
    return with_a_mask(*operands)


def _trees(fast: bool, rows: Array, **attributes: Any) -> Array:
    return level_by_level(rows, **attributes)


def _weighted(fast: bool, *operands: Array, **attributes: Any) -> Array:
    return ops.summed_terms(*operands, **attributes)


_WRITERS: dict[str, Callable[..., Array]] = dict(
    zip(EXPANDED, (_attention, transposed_convolution, _of_bytes, _trees, _weighted))
)
