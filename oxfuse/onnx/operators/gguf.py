"""DequantizePacked: the block formats of GGUF files, except those that need a large codebook.

A decoder takes the blocks as rows of bytes, and returns a row of float32 for each.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, UnsupportedOperator
from oxfuse.graph import dims
from oxfuse.graph.dtypes import FLOAT16, FLOAT32, UINT8, DType
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.packing import regroup

_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113], FLOAT32)
# Twice the values of a float4, whose negative zero is read as positive.
_DOUBLED_FLOAT4 = np.array([sign * x for sign in (1, -1) for x in (0, 1, 2, 3, 4, 6, 8, 12)], FLOAT32)


class _Format(NamedTuple):
    elements: int
    bytes: int
    decode: Callable[[Array], Array]


def _float(blocks: Array, at: int, dtype: DType = FLOAT16) -> Array:
    bits = regroup(ops.window(blocks, 1, at, dtype.itemsize), 8, 8 * dtype.itemsize, 1)
    return ops.astype(ops.bitcast(bits, dtype), FLOAT32)


def _planes(field: Array, bits: int, run: int) -> Array:
    """Each `run` bytes give the codes in their lowest bits, then those in the next bits, and so on."""
    count, size = field.shape
    shifts = np.arange(0, 8, bits, dtype=UINT8)[:, None]
    codes = (ops.reshape(field, (count, size // run, 1, run)) >> shifts) & ((1 << bits) - 1)
    return ops.reshape(codes, (count, size * 8 // bits))


def _signed(field: Array) -> Array:
    return ops.astype(field, "int8")


def _scaled(codes: Array, scales: Array, zero: int = 0, offsets: Array | None = None) -> Array:
    """`(codes - zero) * scale + offset`, with each scale and offset serving an equal part of a block."""
    parts = ops.reshape(ops.astype(codes, FLOAT32), (*scales.shape, codes.shape[1] // scales.shape[1]))
    product = (parts - zero) * ops.expand_dims(scales, 2)
    return ops.reshape(product if offsets is None else product + ops.expand_dims(offsets, 2), codes.shape)


def _five_bits(field: Array) -> Array:
    return _planes(field[:, 4:], 4, 16) | (_planes(field[:, :4], 1, 1) << 4)


def _q2_k(b: Array) -> Array:
    scales, offsets = _float(b, 80) * (b[:, :16] & 15), -_float(b, 82) * (b[:, :16] >> 4)
    return _scaled(_planes(b[:, 16:80], 2, 32), scales, 0, offsets)


def _q3_k(b: Array) -> Array:
    steps = _planes(b[:, 96:104], 4, 8) | (_planes(b[:, 104:108], 2, 4) << 4)
    codes = _planes(b[:, 32:96], 2, 32) | (_planes(b[:, :32], 1, 32) << 2)
    return _scaled(codes, _scaled(steps, _float(b, 108), 32), 4)


def _with_six_bit_scales(b: Array, codes: Array) -> Array:
    """Four of the eight scales, and of the offsets, are whole. The others' high bits lie above those."""
    scales, offsets = (
        ops.concat([whole & 63, low | (whole >> 6 << 4)], axis=1)
        for whole, low in ((b[:, 4:8], b[:, 12:16] & 15), (b[:, 8:12], b[:, 12:16] >> 4))
    )
    return _scaled(codes, _float(b, 0) * scales, 0, -_float(b, 2) * offsets)


def _q5_k(b: Array) -> Array:
    return _with_six_bit_scales(b, _planes(b[:, 48:], 4, 32) | (_planes(b[:, 16:48], 1, 32) << 4))


def _q6_k(b: Array) -> Array:
    codes = _planes(b[:, :128], 4, 64) | (_planes(b[:, 128:192], 2, 32) << 4)
    return _scaled(codes, _float(b, 208) * _signed(b[:, 192:208]), 32)


def _iq4_xs(b: Array) -> Array:
    steps = _planes(b[:, 4:8], 4, 1) | (_planes(b[:, 2:4], 2, 1) << 4)
    return _scaled(ops.take(_NONLINEAR, _planes(b[:, 8:], 4, 16)), _scaled(steps, _float(b, 0), 32))


def _tq1_0(b: Array) -> Array:
    """A byte is a fraction of 256, whose first ternary digits are the codes."""
    fields = ((b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4))
    shifted = ops.concat([field * 3**digit for field, digits in fields for digit in range(digits)], axis=1)
    return _scaled((ops.astype(shifted, "uint16") * 3) >> 8, _float(b, 52), 1)


def _mxfp4(b: Array) -> Array:
    halves = np.ldexp(1.0, np.arange(256) - 128).astype(FLOAT32)
    return ops.take(halves, b[:, :1]) * ops.take(_DOUBLED_FLOAT4, _planes(b[:, 1:], 4, 16))


def _nvfp4(b: Array) -> Array:
    """Scales are float8 without a sign. The code of NaN is 0, but only while the sign bit is clear."""
    exponent, fraction = np.arange(256) >> 3 & 15, np.arange(256) & 7
    halves = np.ldexp(fraction + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11).astype(FLOAT32)
    halves[127] = 0
    return _scaled(ops.take(_DOUBLED_FLOAT4, _planes(b[:, 4:], 4, 8)), ops.take(halves, b[:, :4]))


_FORMATS = {
    "q1_0": _Format(128, 18, lambda b: _scaled(_planes(b[:, 2:], 1, 1) * 2, _float(b, 0), 1)),
    "q2_0": _Format(64, 18, lambda b: _scaled(_planes(b[:, 2:], 2, 1), _float(b, 0), 1)),
    "q4_0": _Format(32, 18, lambda b: _scaled(_planes(b[:, 2:], 4, 16), _float(b, 0), 8)),
    "q4_1": _Format(32, 20, lambda b: _planes(b[:, 4:], 4, 16) * _float(b, 0) + _float(b, 2)),
    "q5_0": _Format(32, 22, lambda b: _scaled(_five_bits(b[:, 2:]), _float(b, 0), 16)),
    "q5_1": _Format(32, 24, lambda b: _five_bits(b[:, 4:]) * _float(b, 0) + _float(b, 2)),
    "q8_0": _Format(32, 34, lambda b: _signed(b[:, 2:]) * _float(b, 0)),
    "q8_1": _Format(32, 36, lambda b: _signed(b[:, 4:]) * _float(b, 0)),
    "q2_k": _Format(256, 84, _q2_k),
    "q3_k": _Format(256, 110, _q3_k),
    "q4_k": _Format(256, 144, lambda b: _with_six_bit_scales(b, _planes(b[:, 16:], 4, 32))),
    "q5_k": _Format(256, 176, _q5_k),
    "q6_k": _Format(256, 210, _q6_k),
    "q8_k": _Format(256, 292, lambda b: _signed(b[:, 4:260]) * _float(b, 0, FLOAT32)),
    "iq4_nl": _Format(32, 18, lambda b: ops.take(_NONLINEAR, _planes(b[:, 2:], 4, 16)) * _float(b, 0)),
    "iq4_xs": _Format(256, 136, _iq4_xs),
    "tq1_0": _Format(256, 54, _tq1_0),
    "tq2_0": _Format(256, 66, lambda b: _scaled(_planes(b[:, :64], 2, 32), _float(b, 64), 1)),
    "mxfp4": _Format(32, 17, _mxfp4),
    "nvfp4": _Format(64, 36, _nvfp4),
}
FORMATS = {f"gguf:{name}": layout for name, layout in _FORMATS.items()}


@operator("DequantizePacked", since=29)
def dequantize_packed(
    x: Array, *, format: str, shape: Sequence[int], output_dtype: int | DTypeLike = 1
) -> Array:
    shared_dtype([x.value], {UINT8})
    if format not in FORMATS:
        problem = f"the format {format!r} is not supported; these are: {', '.join(FORMATS)}"
        raise UnsupportedOperator(problem, operators=("DequantizePacked",))
    elements, size, decode = FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise InvalidAttribute(f"the shape {dims.show(shape)} has no rows of whole blocks of {elements}")
    count = dims.product(shape) // elements
    ops.require(x.size, "equals", count * size, lambda: f"{count} blocks take {count * size} bytes")
    return ops.astype(ops.reshape(decode(ops.reshape(x, (count, size))), shape), element_type(output_dtype))
