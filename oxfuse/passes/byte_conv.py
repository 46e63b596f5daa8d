"""Brings a convolution of bytes into the direct form, which a processor multiplies without an im2col buffer.

In that form the image is uint8 and all else is constant. Unless the convolution is depthwise, the weights are
int8 with the zero point 0, and each group's channels are whole fours.
"""

from collections.abc import Callable

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import INT8, INT32, UINT8, Data
from oxfuse.graph.model import Node, Value
from oxfuse.graph.views import typical
from oxfuse.ops.array import Array
from oxfuse.ops.integer_matmul import recoded
from oxfuse.ops.recording import known_numbers
from oxfuse.weights.store import Weight, derived_key

# Longer padding could take far more memory than the image and the result.
_SHORT_PADDING = 64


def is_direct(node: Node) -> bool:
    if node.op != "convolve_bytes":
        return False
    x, w, x_zero, w_zero = node.inputs
    if x.dtype != UINT8 or w.weight is None or x_zero.weight is None or w_zero.weight is None:
        return False
    return _is_depthwise(node) or (
        w.dtype == INT8 and w.shape[-2] % 4 == 0 and not w_zero.weight.array().any()
    )


def _is_depthwise(node: Node) -> bool:
    return node.inputs[1].shape[-2:] == (1, node.attributes["groups"]) != (1, 1)


def in_direct_form(node: Node, supports: Callable[[Node], bool]) -> Array | None:
    """The node's result, unless it has no direct form or the backend lacks that."""
    x, w, x_zero, w_zero = map(Array, node.inputs)
    weights, w_zeros, attributes = w.value.weight, known_numbers(w_zero), dict(node.attributes)
    if weights is None or w_zeros is None or weights.size == 0 or not supports(_stand_in(node)):
        return None
    shift = 128 if w.dtype == UINT8 else 0
    offsets = w_zeros.astype(INT32) - shift
    missing = 0 if _is_depthwise(node) else -weights.shape[-2] % 4
    if attributes["groups"] > 1 and not _is_depthwise(node) and (missing or offsets.any()):
        return None

    known, pads, rank = known_numbers(x_zero), attributes["pads"], x.ndim - 2
    # Stored padding can be any number, and lets the few channels of a line's taps be read in one go.
    stored = (known is None or missing > 0) and max(map(typical, pads)) <= _SHORT_PADDING
    if known is None and not stored:
        return None
    x, x_zero = recoded(x, UINT8), recoded(x_zero, UINT8)
    around = zip(pads[:rank], pads[rank:]) if stored else [(0, 0)] * rank
    x = ops.pad(x, [(0, 0), *around, (0, missing)], constant_values=x_zero)
    attributes["pads"] = (0,) * len(pads) if stored else pads
    zero = np.array(0 if known is None else int(known) - np.iinfo(known.dtype).min, UINT8)

    def convolved(weights: Weight, zeros: Data) -> Array:
        constants = ops.constant(weights), ops.constant(zero), ops.constant(zeros)
        y = ops.emit("convolve_bytes", x, *constants, **attributes)
        if known is not None:
            return y
        sums = column_sums(weights.array()) - zeros.astype(INT32) * np.int32(
            weights.size // weights.shape[-1]
        )
        return y - ops.astype(x_zero, INT32) * ops.constant(sums)

    if _is_depthwise(node):
        return convolved(weights, w_zeros)
    y = convolved(_signed(weights, missing), np.zeros(1, INT8))
    if not offsets.any():
        return y
    ones = _signed(Weight.of(np.ones((*weights.shape[:-1], 1), INT8)), missing)
    return y - convolved(ones, np.zeros(1, INT8)) * ops.constant(offsets)


def column_sums(weights: Data) -> Data:
    """For each output channel. They wrap, as the products do."""
    sums: Data = weights.sum(tuple(range(weights.ndim - 1)), INT32)
    return sums


def _stand_in(node: Node) -> Node:
    """A node in the direct form, to ask a backend about."""
    x, w = node.inputs[:2]
    groups = node.attributes["groups"]
    constants = (
        np.zeros((*(1 for _ in w.shape[:-2]), 4, groups), INT8),
        np.zeros((), UINT8),
        np.zeros(1, INT8),
    )
    inputs = (
        Value(UINT8, (*x.shape[:-1], 4 * groups)),
        *(Value(c.dtype, c.shape, Weight.of(c)) for c in constants),
    )
    return Node(node.op, inputs, node.outputs, node.attributes, node.origin)


def _signed(weights: Weight, missing: int) -> Weight:
    """As int8, with zeros for some more input channels."""
    if weights.dtype == INT8 and not missing:
        return weights
    codes = weights.array()
    codes = codes if codes.dtype == INT8 else (codes ^ np.uint8(128)).view(INT8)
    padded = np.pad(codes, [*[(0, 0)] * (codes.ndim - 2), (0, missing), (0, 0)])
    return Weight.of(padded, derived_key("signed fours", weights))
