"""Small codes in and out of words."""

import numpy as np
from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import InvalidAttribute, TypeRule
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import UINT8, DType
from oxfuse.graph.primitives import shared_dtype
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.operands import sizes
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.packing import in_groups, regroup, unsigned_type


class _Layout:
    """Codes are digits in some radix. A group of them is one number, and words hold the numbers' bits."""

    def __init__(self, word: DType, bits: int | None, radix: int | None, group_size: int | None) -> None:
        if word.name not in ("uint8", "uint32"):
            raise TypeRule(f"words are uint8 or uint32, not {word}")
        if bits is not None and radix is None and group_size is None and 1 <= bits <= 8:
            radix, group_size = 1 << bits, 1
        elif bits is not None or radix is None or group_size is None:
            raise InvalidAttribute("needs either bits from 1 to 8, or both radix and group_size")
        if not (2 <= radix <= 256 and 0 < group_size < 63 and radix**group_size < 2**63):
            raise InvalidAttribute(f"cannot make groups of {group_size} digits in radix {radix}")
        self.radix = radix
        self.group_size = group_size
        self.width: int = (radix**group_size - 1).bit_length()
        self.word_width = 8 * word.itemsize
        self.places = np.array([radix**place for place in range(group_size)], unsigned_type(self.width))

    def groups(self, codes: Dim) -> Dim:
        return (codes + self.group_size - 1) // self.group_size

    def words(self, codes: Dim) -> Dim:
        return (self.groups(codes) * self.width + self.word_width - 1) // self.word_width


@operator("Pack", since=29)
def pack(
    x: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
    output_type: int | DTypeLike = 2,
) -> Array:
    shared_dtype([x.value], {UINT8})
    layout, x = _Layout(element_type(output_type), bits, radix, group_size), ops.moveaxis(x, axis, -1)
    digits = in_groups(x, layout.groups(x.shape[-1]), layout.group_size)
    numbers = ops.sum(digits * layout.places, -1, dtype=layout.places.dtype)
    return ops.moveaxis(
        regroup(numbers, layout.width, layout.word_width, layout.words(x.shape[-1])), -1, axis
    )


@operator("Unpack", since=29)
def unpack(
    x: Array,
    count: Array,
    *,
    axis: int = -1,
    bits: int | None = None,
    radix: int | None = None,
    group_size: int | None = None,
) -> Array:
    layout, x = _Layout(x.dtype, bits, radix, group_size), ops.moveaxis(x, axis, -1)
    (codes,) = sizes(count, "count")
    words, groups = layout.words(codes), layout.groups(codes)
    ops.require(x.shape[-1], "equals", words, lambda: f"{codes} codes take {words} words, not {x.shape[-1]}")
    numbers = regroup(x, layout.word_width, layout.width, groups)
    if layout.group_size > 1:
        digits = ops.fmod(ops.truncating_divide(ops.expand_dims(numbers, -1), layout.places), layout.radix)
        numbers = ops.reshape(ops.astype(digits, UINT8), (*x.shape[:-1], groups * layout.group_size))
    return ops.moveaxis(ops.window(numbers, -1, 0, codes), -1, axis)
