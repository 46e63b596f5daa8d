"""The block formats of GGUF files, as encoded weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.decoding import Form, order_nibbles
from oxfuse.numerics._types import Array
from oxfuse.weights.encoded import Factors, Quantized, encode, row_batches
from oxfuse.weights.store import Weight

# Each function below takes blocks as bytes, [rows, blocks, bytes], and gives arrays of [rows, numbers].


def _flat(x: Array) -> Array:
    return x.reshape(len(x), -1)


def _half(blocks: Array, at: int) -> Array:
    return _flat(blocks[..., at : at + 2].view("<f2"))


def _fields(data: Array, bits: int, run: int) -> Array:
    """Each `run` bytes hold several runs of numbers: the first in their lowest bits, and so on upwards."""
    # NumPy is slow along short axes, so a run moves as one element, and is shifted as whole words.
    words, mask = np.ascontiguousarray(data.view(f"V{run}")).view(np.uint32), 0x01010101 * ((1 << bits) - 1)
    runs = [(words >> shift & mask).view(f"V{run}") for shift in range(0, 8, bits)]
    return _flat(np.stack(runs, -1).view(np.uint8))


def _nibble_words(data: Array, run: int) -> Array:
    """What `_fields` gives for 4 bits, but end to end in 32-bit words."""
    runs = np.ascontiguousarray(data.view(f"V{run}")).view(np.uint64).reshape(-1, run // 8)
    order_nibbles(runs, words := np.empty((len(runs), run // 4), np.uint32))
    return words.reshape(len(data), -1)


def _five_bits(data: Array) -> Array:
    return np.asarray(
        _fields(data[..., 4:], 4, 16) | _flat(np.unpackbits(data[..., :4], -1, bitorder="little")) << 4
    )


def _q4_0(b: Array) -> Quantized:
    return Quantized(_nibble_words(b[..., 2:], 16), Factors(_half(b, 0)))


def _q4_1(b: Array) -> Quantized:
    return Quantized(_nibble_words(b[..., 4:], 16), Factors(_half(b, 0)), Factors(_half(b, 2)))


def _q5_0(b: Array) -> Quantized:
    return Quantized(_five_bits(b[..., 2:]), Factors(_half(b, 0)))


def _q5_1(b: Array) -> Quantized:
    return Quantized(_five_bits(b[..., 4:]), Factors(_half(b, 0)), Factors(_half(b, 2)))


def _q8_0(b: Array) -> Quantized:
    words = np.ascontiguousarray(b[..., 2:].view("V32")).view(np.uint32)
    return Quantized(_flat(words ^ 0x80808080), Factors(_half(b, 0)))


def _multiples(values: Array, supers: Array) -> Factors:
    return Factors(_flat(values).view(np.int8), supers)


def _q2_k(b: Array) -> Quantized:
    scales, minima = _multiples(b[..., :16] & 15, _half(b, 80)), _multiples(b[..., :16] >> 4, -_half(b, 82))
    return Quantized(_fields(b[..., 16:80], 2, 32), scales, minima)


def _q3_k(b: Array) -> Quantized:
    scales = _fields(b[..., 96:104], 4, 8) | _fields(b[..., 104:108], 2, 4) << 4
    codes = _fields(b[..., 32:96], 2, 32) | _fields(b[..., :32], 1, 32) << 2
    return Quantized(codes, _multiples(scales - 32, _half(b, 108)))


def _six_bit_factors(b: Array) -> tuple[Factors, Factors]:
    """Four scales and four minima have a byte each. The other eight share four bytes, and the top bits."""
    scales, minima, rest = b[..., 4:8], b[..., 8:12], b[..., 12:16]
    scales = np.concatenate([scales & 63, rest & 15 | scales >> 6 << 4], -1)
    minima = np.concatenate([minima & 63, rest >> 4 | minima >> 6 << 4], -1)
    return _multiples(scales, _half(b, 0)), _multiples(minima, -_half(b, 2))


def _q4_k(b: Array) -> Quantized:
    return Quantized(_nibble_words(b[..., 16:], 32), *_six_bit_factors(b))


def _q5_k(b: Array) -> Quantized:
    return Quantized(_fields(b[..., 48:], 4, 32) | _fields(b[..., 16:48], 1, 32) << 4, *_six_bit_factors(b))


def _q6_k(b: Array) -> Quantized:
    codes = _fields(b[..., :128], 4, 64) | _fields(b[..., 128:192], 2, 32) << 4
    return Quantized(codes, _multiples(np.ascontiguousarray(b[..., 192:208]), _half(b, 208)))


class _Format(NamedTuple):
    elements: int
    bytes: int
    form: Form
    bits: int
    block: int
    read: Callable[[Array], Quantized]


_FORMATS = {
    "Q4_0": _Format(32, 18, Form.SYMMETRIC, 4, 32, _q4_0),
    "Q4_1": _Format(32, 20, Form.MINIMUM, 4, 32, _q4_1),
    "Q5_0": _Format(32, 22, Form.SYMMETRIC, 5, 32, _q5_0),
    "Q5_1": _Format(32, 24, Form.MINIMUM, 5, 32, _q5_1),
    "Q8_0": _Format(32, 34, Form.SYMMETRIC, 8, 32, _q8_0),
    "Q2_K": _Format(256, 84, Form.MINIMUM, 2, 16, _q2_k),
    "Q3_K": _Format(256, 110, Form.SYMMETRIC, 3, 16, _q3_k),
    "Q4_K": _Format(256, 144, Form.MINIMUM, 4, 32, _q4_k),
    "Q5_K": _Format(256, 176, Form.MINIMUM, 5, 32, _q5_k),
    "Q6_K": _Format(256, 210, Form.SYMMETRIC, 6, 16, _q6_k),
}
BLOCKS = {name: (each.elements, each.bytes) for name, each in _FORMATS.items()}
"""The elements and the bytes of a block, by the name of its type."""


def ggml_weight(name: str, rows: Array) -> Weight:
    """The float32 matrix whose rows are these bytes. It keeps no reference to them."""
    layout = _FORMATS[name]
    blocks = rows.reshape(len(rows), -1, layout.bytes)
    shape = len(rows), blocks.shape[1] * layout.elements
    batches = (layout.read(blocks[some]) for some in row_batches(len(rows)))
    return encode(layout.form, layout.bits, shape, layout.block, batches).weight()
