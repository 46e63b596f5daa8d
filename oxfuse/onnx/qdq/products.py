"""The arithmetic of a product of codes. It is that of the QLinear operators, wherever they have any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, DType
from oxfuse.onnx.operators import find_operator
from oxfuse.onnx.operators.quantization import along
from oxfuse.onnx.operators.quantized_matmul import as_matrices
from oxfuse.ops.array import Array
from oxfuse.ops.integer_matmul import centred, integer_matmul
from oxfuse.ops.quantization import dequantize, encode
from oxfuse.ops.recording import known_numbers, require_shape

# A bias counts in the product's unit if its scale is this close, so that a quantizer may round otherwise.
_TOLERANCE = 1 / 2**20


class Coded(NamedTuple):
    """The operands of a DequantizeLinear."""

    codes: Array
    scale: Array
    zero: Array | None
    axis: int | None
    """The one along which the scale or the zero point varies."""

    def spread(self, setting: Array) -> Array:
        return along(setting, self.codes, self.axis or 0)

    @property
    def scales(self) -> Array:
        return self.spread(self.scale)

    @property
    def zeros(self) -> Array | None:
        return None if self.zero is None else self.spread(self.zero)

    def transposed(self) -> "Coded":
        return self._replace(codes=self.codes.mT, axis=None if self.axis is None else 1 - self.axis)


@dataclass(frozen=True)
class Total:
    """It stands for `sums * unit + bias`."""

    sums: Array
    unit: Array
    bias: Array | None = None
    counted: Array | None = None
    """Where the bias is in the sums already. Without it, that is nowhere."""
    gained: Sequence[int] = ()
    """The axes that made matrices of vectors."""

    def real(self) -> Array:
        return self._scaled(self.unit, self.bias)

    def quantized(self, scale: Array, zero: Array | None, dtype: DType) -> Array:
        steps = self._scaled(self.unit / scale, None if self.bias is None else self.bias / scale)
        return encode(steps, zero, dtype)

    def _scaled(self, unit: Array, bias: Array | None) -> Array:
        y = ops.astype(self.sums, FLOAT32) * unit
        if bias is not None:
            y = y + bias if self.counted is None else ops.where(self.counted, y, y + bias)
        return ops.squeeze(y, self.gained) if self.gained else y


def matmul(a: Coded, b: Coded, alpha: float = 1.0) -> Total | None:
    """None if a scale or zero point varies along the terms of a sum."""
    if a.axis == a.codes.ndim - 1 or b.axis == max(b.codes.ndim - 2, 0) or 0 in (a.codes.ndim, b.codes.ndim):
        return None
    left, right, gained = as_matrices(a.codes, b.codes)
    scale = a.scales if alpha == 1 else alpha * a.scales
    return Total(integer_matmul(left, right, a.zeros, b.zeros), scale * b.scales, gained=gained)


def gemm(
    a: Coded, b: Coded, c: Coded | Array | None, *, alpha: float, beta: float, transA: int, transB: int
) -> Total | None:
    if (a.codes.ndim, b.codes.ndim) != (2, 2):
        return None
    a, b = a.transposed() if transA else a, b.transposed() if transB else b
    total = matmul(a, b, alpha)
    if total is None or c is None:
        return total
    ops.broadcast_to(c.codes if isinstance(c, Coded) else c, total.sums.shape)  # Refuses a larger C.
    return _with_bias(total, a, b, c, alpha, beta) if beta else total


def conv(x: Coded, w: Coded, bias: Coded | Array | None, attributes: Mapping[str, Any]) -> Total | None:
    """None unless the image has one scale, and the weights one at most for each output channel."""
    if x.axis is not None or w.axis not in (None, 0):
        return None
    (sums,) = find_operator("ConvInteger", 10).apply([x.codes, w.codes, x.zeros, w.zero], attributes, 1)
    total = Total(sums, x.scales * along(w.scale, sums, 1))
    if bias is None:
        return total
    numbers = bias.codes if isinstance(bias, Coded) else bias
    require_shape(numbers.shape, sums.shape[1:2], "the bias")
    numbers = ops.reshape(numbers, (sums.shape[1], *[1] * (sums.ndim - 2)))
    return _with_bias(total, x, w, bias._replace(codes=numbers) if isinstance(bias, Coded) else numbers)


def _with_bias(
    total: Total, a: Coded, b: Coded, bias: Coded | Array, alpha: float = 1.0, beta: float = 1.0
) -> Total:
    if not isinstance(bias, Coded):
        return replace(total, bias=bias if beta == 1 else beta * bias)
    codes = centred(bias.codes, bias.zeros)
    # The usual case needs no choice at run time.
    known = [scale.reshape(-1) for x in (a, b, bias) if (scale := known_numbers(x.scale)) is not None]
    by_channel = a.axis is None and bias.axis in (None, bias.codes.ndim - total.sums.ndim + 1)
    if by_channel and len(known) == 3:
        unit = np.float32(alpha) * known[0] * known[1]
        if _agree(np.float32(beta) * known[2], unit).all():
            return replace(total, sums=total.sums + codes)
    counted = _agree(beta * bias.scales, total.unit)
    real = beta * dequantize(codes, bias.scales)
    return replace(total, sums=total.sums + ops.where(counted, codes, 0), bias=real, counted=counted)


def _agree(scale: Any, unit: Any) -> Any:
    """Of float32 arrays, NumPy's or ours."""
    return abs(scale - unit) <= abs(unit) * _TOLERANCE
