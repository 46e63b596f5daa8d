"""Weights that are kept narrow or quantized give the bits of their expanded copies (rule 13)."""

from collections.abc import Iterator
from functools import partial

import ml_dtypes
import numpy as np

from oxfuse import ops
from oxfuse.numerics.reductions import CHUNK
from oxfuse.ops.array import Array
from oxfuse.testing.case import Case, case, each_case
from oxfuse.testing.data import Sampler
from oxfuse.weights.affine import of_codes
from oxfuse.weights.encoded import narrowed, widened
from oxfuse.weights.ggml import BLOCKS, ggml_weight
from oxfuse.weights.store import Weight


def _uses(weight: Weight, x: Array, indices: Array) -> list[Array]:
    w = ops.constant(weight)
    return [ops.maximum(x @ w.mT + 1, 0), ops.take(w, indices, axis=0)]


def _case(weight: Weight, rows: tuple[int, ...] = (1, 3, 7, 11, 40)) -> Case:
    columns, depth = weight.shape
    runs = [[Sampler()(count, depth), np.array([columns - 1, 0, -5])] for count in rows]
    return case(partial(_uses, weight), *runs, shapes=[["rows", depth], [3]])


@each_case
def check_the_block_formats_of_gguf() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for name, (elements, size) in BLOCKS.items():
        blocks = random.integers(0, 256, (72, max(288 // elements, 2), size), np.uint8)
        blocks[..., 1::2] &= 0xBF  # Wherever a float16 lies, it is finite.
        yield _case(ggml_weight(name, blocks.reshape(len(blocks), -1)))


@each_case
def check_narrow_weights() -> Iterator[Case]:
    sample = Sampler()
    for dtype, shape in (np.float16, (130, 96)), (ml_dtypes.bfloat16, (64, 64)), (np.float16, (33, 45)):
        elements = sample(*shape)
        elements[:4] *= np.float32(1e-6)
        elements[5, 7] = np.inf
        yield _case(widened(Weight.of(elements.astype(dtype))))
    yield _case(widened(Weight.of(sample(70, 40).astype(ml_dtypes.bfloat16))).transposed())
    yield _case(widened(Weight.of(sample(32, CHUNK + 64).astype(np.float16))), rows=(1, 2))


@each_case
def check_weights_with_scales_and_zero_points() -> Iterator[Case]:
    sample, random = Sampler(), np.random.default_rng(0)
    for name, lowest, highest, depth, block in [
        ("uint8", 0, 255, 96, (1, 16)),
        ("int8", -128, 127, 50, (1, 50)),
        ("int4", -8, 7, 200, (1, 48)),
        ("uint2", 0, 3, 128, (1, 64)),
        ("int2", -2, 1, 64, (70, 64)),
    ]:
        dtype = np.dtype(getattr(ml_dtypes, name, name))
        shape = -(-70 // block[0]), -(-depth // block[1])
        codes, zeros = (
            Weight.of(random.integers(lowest, highest + 1, s).astype(dtype)) for s in ((70, depth), shape)
        )
        yield _case(of_codes(codes, Weight.of(sample(*shape)), 0 if name == "int2" else zeros, block))


@each_case
def check_quantized_weights_that_are_rounded_to_float16() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for bits in 2, 4, 8:
        dtype = np.dtype(getattr(ml_dtypes, f"uint{bits}", np.uint8))
        codes, zeros = (Weight.of(random.integers(0, 1 << bits, (70, n)).astype(dtype)) for n in (96, 3))
        # Scales of 12 bits make ties. The first rows are subnormal in float16, and the next overflow it.
        scales = (random.integers(-4096, 4096, (70, 3)) / 4096).astype(np.float32)
        scales[:4] *= np.float32(2**-20)
        scales[4:6, 0] = 65519, 65520
        for zero in zeros, 1 << bits - 1:
            weight = of_codes(codes, Weight.of(scales), zero, (1, 32))
            yield _case(widened(narrowed(weight)), rows=(1, 3, 7, 40))


@each_case
def check_float16_scales_at_the_ends_of_their_range() -> Iterator[Case]:
    random = np.random.default_rng(0)
    for name in "Q4_0", "Q5_0", "Q8_0":
        for last in 1, np.inf, -np.inf:
            blocks = random.integers(0, 256, (66, 2, BLOCKS[name][1]), np.uint8)
            scales = np.resize(np.array([65504, -65504, 2**-24, -(2**-24), 0, -0.0, 2047], np.float16), 66)
            scales[-1] = last
            blocks[..., :2] = scales.view(np.uint8).reshape(66, 1, 2)
            blocks[-1, :, 2:] = 0xFF  # With weights of one sign, an infinite scale gives no NaN.
            weight = ggml_weight(name, blocks.reshape(66, -1))
            runs = [[np.abs(Sampler()(rows, 64))] for rows in (1, 3, 8)]
            yield case(partial(_product, weight), *runs, shapes=[["rows", 64]])


def _product(weight: Weight, x: Array) -> Array:
    return x @ ops.constant(weight).mT
