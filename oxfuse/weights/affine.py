"""Matrices of ONNX's quantized kind, `(code - zero) * scale`, as float32 weights that stay quantized."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from oxfuse._kernels.decoding import GROUP_SIZE, Form
from oxfuse.numerics._types import Array, bit_width
from oxfuse.numerics.mode import ieee_mode
from oxfuse.weights.encoded import Encoded, Factors, Quantized, encode, pack_bits, row_batches, unpack_bits
from oxfuse.weights.packed import packed
from oxfuse.weights.store import Storage, Weight, derived_key


@dataclass(frozen=True)
class Affine:
    codes: Weight
    """A matrix of integers of at most 8 bits."""
    bits: int
    scales: Weight
    """Floats of at most 32 bits, a row or column for each block."""
    zeros: Weight | int
    """Shaped like the scales, or one for all."""
    block: tuple[int, int]
    release_codes: Callable[[Callable[[], Array]], None]
    """Is given another way to get the codes, once they have been encoded."""
    stream: Weight | None = None
    """The bytes that hold the codes end to end, if each row is a whole number of 32-bit words."""

    def weight(self, again: Callable[[], Weight]) -> Weight:
        zeros = [self.zeros] if isinstance(self.zeros, Weight) else []
        recipe = f"affine {self.bits} {self.block} {None if zeros else self.zeros}"
        shape = self.codes.shape
        storage = Storage(
            np.dtype(np.float32), shape, self._decode, derived_key(recipe, self.codes, self.scales, *zeros)
        )
        storage.encoder, storage.recipe = self._encoded, again
        return Weight(storage, shape)

    def _zeros(self) -> Array:
        zeros = self.zeros.array() if isinstance(self.zeros, Weight) else np.array(self.zeros)
        return np.broadcast_to(zeros.astype(np.float32), self.scales.shape)

    @ieee_mode()
    def _decode(self) -> Array:
        blocks = np.ix_(*(np.arange(size) // block for size, block in zip(self.codes.shape, self.block)))
        steps = self.codes.array().astype(np.float32) - self._zeros()[blocks]
        return np.asarray(steps * self.scales.array().astype(np.float32)[blocks])

    def _encoded(self, view: Weight) -> Encoded | None:
        turned = view.transposed().is_whole
        block, depth = self.block[0 if turned else 1], view.shape[1]
        if not (turned or view.is_whole) or (block < depth and block % (GROUP_SIZE // 2)):
            return None
        matrix = packed(view.within(view.storage), "encoded", lambda view: self._encode(view.shape, turned))
        dtype, lowest = self.codes.dtype, self._lowest

        def codes() -> Array:
            signed = (matrix.codes().astype(np.int16) + lowest).astype(dtype)
            return signed.T if turned else signed

        self.release_codes(codes)
        return matrix

    @property
    def _lowest(self) -> int:
        return 0 if self.codes.dtype.name.startswith("u") else -(1 << self.bits - 1)

    @ieee_mode()
    def _encode(self, shape: tuple[int, ...], turned: bool) -> Encoded:
        columns, depth = shape
        if self.stream is not None and not turned:
            codes = np.ascontiguousarray(self.stream.array()).reshape(columns, -1).view("<u4")
        else:
            codes = self.codes.array().T if turned else self.codes.array()
        scales, zeros = (x.T if turned else x for x in (self.scales.array(), self._zeros()))
        across, block = self.block[::-1] if turned else self.block
        block = block if block < depth else depth + -depth % GROUP_SIZE
        # Signed codes have whole zero points, so moving both up changes no difference.
        symmetric = bool((zeros == (1 << self.bits - 1) + self._lowest).all())
        zeros = _narrowest((zeros[:1] if symmetric else zeros) - np.float32(self._lowest))
        scales = scales if scales.dtype == np.float16 else _narrowest(scales.astype(np.float32, copy=False))

        def batch(rows: slice) -> Quantized:
            blocks = np.arange(columns)[rows] // across
            unsigned = codes[rows]
            if self._lowest:  # Flipping the sign bit adds half the range.
                unsigned = (unsigned.view(np.uint8) ^ -self._lowest) & (1 << self.bits) - 1
            elif unsigned.dtype != np.uint32:
                unsigned = unsigned.astype(np.uint8, copy=False)
            return Quantized(unsigned, Factors(scales[blocks]), None if symmetric else Factors(zeros[blocks]))

        form = Form.SYMMETRIC if symmetric else Form.ZERO_POINT
        return encode(form, self.bits, (columns, depth), block, map(batch, row_batches(columns)))


def _narrowest(numbers: Array) -> Array:
    for some in numbers[:1], numbers:  # NumPy converts slowly, and the first row usually decides.
        if ((halves := some.astype(np.float16)) != some).any():
            return numbers
    return halves


def of_codes(codes: Weight, scales: Weight, zeros: Weight | int, block: tuple[int, int]) -> Weight:
    again = partial(of_codes, codes, scales, zeros, block)
    return Affine(codes, bit_width(codes.dtype), scales, zeros, block, codes.rely_on).weight(again)


def of_stream(
    stream: Weight, bits: int, depth: int, scales: Weight, zeros: Weight | int, block: int
) -> Weight:
    """Each row of `stream` holds its codes end to end, lowest bits first, and may end in padding."""
    rows = scales.shape[0]
    is_unpadded = stream.size * 8 == rows * depth * bits

    def release(codes: Callable[[], Array]) -> None:
        shape = stream.shape
        if is_unpadded:
            stream.rely_on(lambda: pack_bits(codes(), bits).reshape(shape))

    again = partial(of_stream, stream, bits, depth, scales, zeros, block)
    codes = unpacked(stream, bits, (rows, depth))
    in_words = stream if is_unpadded and depth * bits % 32 == 0 else None
    return Affine(codes, bits, scales, zeros, (1, block), release, in_words).weight(again)


def unpacked(stream: Weight, bits: int, shape: tuple[int, int]) -> Weight:
    def read() -> Array:
        return unpack_bits(stream.array().reshape(shape[0], -1), bits)[:, : shape[1]]

    return Weight.on_demand(np.dtype(np.uint8), shape, read, derived_key(f"unpacked {bits} {shape}", stream))
