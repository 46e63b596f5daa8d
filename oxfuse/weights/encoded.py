"""Float32 matrices that are kept narrow or block-quantized (rule 13), in the layout that kernels decode.

A matrix is [columns, depth]: each of its rows is one column of a GEMM's right operand. Every part is
[panels, lines, 64], with neighbouring columns side by side, so that each lane of a vector follows one chain.
A line of codes is one narrow float, or a 32-bit word of the column's codes, end to end from the lowest bit.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.decoding import GROUP_SIZE, PANEL_WIDTH, SUPERBLOCK_SIZE, Form, pack_codes
from oxfuse.numerics._types import Array
from oxfuse.numerics.mode import ieee_mode
from oxfuse.weights.packed import packed, streamed_bytes
from oxfuse.weights.store import Storage, Weight, derived_key

_NARROW_FORMS = {"float16": Form.FLOAT16, "bfloat16": Form.BFLOAT16}
# So many panels are converted at a time, so that what passes through is small and stays in cache.
_PANELS_AT_ONCE = 8


class Factors(NamedTuple):
    """A number for each block: float16, float32, or an int8 multiple of its superblock's float16."""

    values: Array
    supers: Array | None = None


class Quantized(NamedTuple):
    """Some rows of a matrix, before they are encoded. Codes are unsigned."""

    codes: Array
    """A byte each, or else end to end in 32-bit words."""
    scales: Factors
    offsets: Factors | None = None


@dataclass(frozen=True, eq=False)
class Encoded:
    form: Form
    bits: int
    shape: tuple[int, int]
    block: int
    """How many codes of a column share a scale: a multiple of 16."""
    parts: tuple[Array | None, ...]
    """The codes, the scales and their supers, and the offsets and theirs."""
    key: object = field(default_factory=object)

    @cached_property
    def has_finite_float16_scales(self) -> bool:
        scales = self.parts[1]
        if scales is None or scales.dtype != np.float16:
            return False
        # By their bits, since NumPy's float16 is slow: the largest positive one, and the largest negative.
        return bool(scales.view(np.int16).max() < 0x7C00 and scales.view(np.uint16).max() < 0xFC00)

    def rows_of(self, number: int) -> Array:
        """One of the parts, with a row for each column."""
        part = self.parts[number]
        assert part is not None
        return part.swapaxes(1, 2).reshape(-1, part.shape[1])[: self.shape[0]]

    def codes(self) -> Array:
        """As they were given: unsigned bytes, or the bits of narrow floats."""
        rows, depth = np.ascontiguousarray(self.rows_of(0)), self.shape[1]
        if self.form in _NARROW_FORMS.values():
            return rows[:, :depth]
        return unpack_bits(rows.view(np.uint8), self.bits)[:, :depth]

    @ieee_mode()
    def decode(self) -> Array:
        if self.form == Form.FLOAT16:
            return self.codes().view(np.float16).astype(np.float32)
        if self.form == Form.BFLOAT16:
            return (self.codes().astype(np.uint32) << 16).view(np.float32)
        steps, scales = self.codes().astype(np.float32), self._factors(1)
        if self.form == Form.MINIMUM:
            return np.asarray(steps * scales + self._factors(3))
        steps -= (1 << self.bits - 1) if self.parts[3] is None else self._factors(3)
        steps *= scales
        rounds = self.form not in (Form.SYMMETRIC, Form.ZERO_POINT)
        return steps.astype(np.float16).astype(np.float32) if rounds else steps

    def _factors(self, number: int) -> Array:
        places = np.arange(self.shape[1])
        factors: Array = self.rows_of(number).astype(np.float32)[:, places // self.block]
        if self.parts[number + 1] is not None:
            factors *= self.rows_of(number + 1)[:, places // SUPERBLOCK_SIZE]
        return factors

    def weight(self) -> Weight:
        storage = Storage(np.dtype(np.float32), self.shape, self.decode)
        storage.encoder = partial(_if_whole, self)
        return Weight(storage, self.shape)


def _if_whole(matrix: Encoded, view: Weight) -> Encoded | None:
    return matrix if view.is_whole else None


def encoded(matrix: Weight) -> Encoded | None:
    """The form in which kernels read a float32 matrix [columns, depth], unless they need its elements."""
    encoder = matrix.storage.encoder if matrix.dtype == np.float32 else None
    # In a narrower or shallower matrix, most of a panel would be padding.
    return encoder(matrix) if encoder and len(matrix.shape) == 2 and min(matrix.shape) >= GROUP_SIZE else None


def unpack_bits(stream: Array, bits: int) -> Array:
    """Numbers of up to 8 bits from bytes along the last axis, lowest bits first."""
    if 8 % bits == 0:
        # Each byte widens to a word, with one of its numbers in each of the word's bytes.
        words = stream.astype(f"<u{8 // bits}", order="C")
        for step in range(1, 8 // bits):
            words |= stream.astype(words.dtype) >> step * bits << step * 8
        words &= int.from_bytes(bytes([(1 << bits) - 1]) * words.itemsize)
        return words.view(np.uint8)
    digits = np.unpackbits(stream, -1, bitorder="little").reshape(*stream.shape[:-1], -1, bits)
    return np.packbits(digits, -1, bitorder="little")[..., 0]


def pack_bits(numbers: Array, bits: int) -> Array:
    """The bytes that `unpack_bits` reads, for 2, 4 or 8 bits."""
    fields = numbers.reshape(*numbers.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(np.bitwise_or.reduce(fields, -1))


def row_batches(count: int) -> list[slice]:
    """The rows that `encode` takes at a time."""
    size = _PANELS_AT_ONCE * PANEL_WIDTH
    return [slice(start, start + size) for start in range(0, count, size)]


def encode(
    form: Form, bits: int, shape: tuple[int, int], block: int, batches: Iterable[Quantized]
) -> Encoded:
    """From the rows of each of `row_batches`."""
    depth = _padded(shape[1], GROUP_SIZE)
    blocks, supers = -(-depth // block), -(-depth // SUPERBLOCK_SIZE)
    words = _panels(shape[0], depth * bits // 32, np.dtype(np.uint32))
    factors: list[Array | None] = [None] * 4
    for rows, (codes, scales, offsets) in zip(row_batches(shape[0]), batches, strict=True):
        if codes.dtype == np.uint8 and codes.strides[0] == 1 and 32 % bits == shape[1] * bits % 32 == 0:
            codes = _words_across(codes.T, bits).T
        if codes.dtype == np.uint32:
            _lay_down(codes, words[rows.start // PANEL_WIDTH :])
        else:
            fours = np.pad(codes, [(0, 0), (0, -shape[1] % 4)]) if shape[1] % 4 else codes
            pack_codes(np.ascontiguousarray(fours).view(np.uint32), bits, words[rows.start // PANEL_WIDTH :])
        for i, given in enumerate([*scales, *(offsets or ())]):
            if given is not None:
                part = factors[i]
                factors[i] = part = (
                    _panels(shape[0], supers if i % 2 else blocks, given.dtype) if part is None else part
                )
                _lay_down(given, part[rows.start // PANEL_WIDTH :])
    return Encoded(form, bits, shape, block, (words, *factors))


def _words_across(lines: Array, bits: int) -> Array:
    """The words of codes that lie a line of columns at a time, as in a panel. No byte is transposed."""
    count = 32 // bits
    words = lines[::count].astype(np.uint32)
    for place in range(1, count):
        words |= np.left_shift(lines[place::count], place * bits, dtype=np.uint32)
    return words


def _padded(count: int, size: int) -> int:
    return count + -count % size


def _panels(columns: int, lines: int, dtype: np.dtype[np.generic]) -> Array:
    panels = _padded(columns, PANEL_WIDTH) // PANEL_WIDTH
    memory = streamed_bytes(panels * lines * PANEL_WIDTH * dtype.itemsize)
    return memory.view(dtype).reshape(panels, lines, PANEL_WIDTH)


def _lay_down(rows: Array, panels: Array) -> None:
    whole, rest = divmod(len(rows), PANEL_WIDTH)
    lines = rows.shape[1]
    panels[:whole, :lines] = rows[: len(rows) - rest].reshape(whole, PANEL_WIDTH, lines).swapaxes(1, 2)
    if rest:
        panels[whole, :lines, :rest] = rows[-rest:].T


def cast_on_demand(weight: Weight, dtype: np.dtype[np.generic]) -> Weight | None:
    """The weight in another type, where that cast lets it stay narrow or quantized."""
    if weight.size != Weight(weight.storage, weight.storage.shape).size:
        return None
    if weight.dtype.name in _NARROW_FORMS and dtype == np.float32:
        return widened(weight)
    if weight.dtype == np.float32 and weight.storage.encoder and dtype == np.float16:
        return narrowed(weight)
    return None


def narrowed(weight: Weight) -> Weight:
    """A quantized float32 weight as a float16 one, which is still quantized once it is `widened` again."""
    wide = Weight(weight.storage, weight.storage.shape)
    read = ieee_mode()(lambda: wide.array().astype(np.float16))
    storage = Storage(np.dtype(np.float16), wide.shape, read, derived_key("narrowed", wide))
    storage.encoder, storage.recipe = partial(_encode_rounded, wide.storage), partial(narrowed, wide)
    return Weight(storage, weight.shape, weight.strides, weight.offset)


def _encode_rounded(storage: Storage, view: Weight) -> Encoded | None:
    matrix = encoded(view.within(storage))
    if matrix is None or matrix.form not in (Form.SYMMETRIC, Form.ZERO_POINT) or matrix.bits not in (2, 4, 8):
        return None
    form = Form.SYMMETRIC_TO_FLOAT16 if matrix.form == Form.SYMMETRIC else Form.ZERO_POINT_TO_FLOAT16
    return packed(view, "rounded", lambda _: replace(matrix, form=form))


def widened(weight: Weight) -> Weight:
    """A float16 or bfloat16 weight as a float32 one that takes no memory of its own."""
    narrow = Weight(weight.storage, weight.storage.shape)
    key = derived_key("widened", narrow)
    storage = Storage(np.dtype(np.float32), narrow.shape, lambda: narrow.array().astype(np.float32), key)
    storage.encoder, storage.recipe = partial(_encode_narrow, narrow.storage), partial(widened, narrow)
    return Weight(storage, weight.shape, weight.strides, weight.offset)


def _encode_narrow(storage: Storage, view: Weight) -> Encoded:
    narrow = view.within(storage)
    if storage.encoder and (quantized := storage.encoder(narrow)):
        return quantized

    def pack(narrow: Weight) -> Encoded:
        columns, depth = narrow.shape
        halves = _panels(columns, _padded(depth, GROUP_SIZE), np.dtype(np.uint16))
        _lay_down(narrow.array().view(np.uint16), halves)
        return Encoded(
            _NARROW_FORMS[narrow.dtype.name], 16, (columns, depth), GROUP_SIZE, (halves, *[None] * 4)
        )

    matrix, dtype = packed(narrow, "encoded", pack), narrow.dtype
    narrow.rely_on(lambda: matrix.codes().view(dtype))
    return matrix
