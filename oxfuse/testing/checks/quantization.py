"""Arithmetic that makes byte codes or reads them, which a backend may do in one loop or by a table."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import INT8, UINT8, DType
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.integer_matmul import integer_conv, recoded
from oxfuse.ops.quantization import dequantize, encode
from oxfuse.testing.case import Case, case, each_case
from oxfuse.testing.data import Sampler, float32


@each_case
def check_codes_round_and_saturate() -> Iterator[Case]:
    def function(dtype: DType, x: Array, scale: Array, zero: Array) -> list[Array]:
        codes = encode(x / scale, zero, dtype)
        shifted = recoded(encode(x[:, 1:], zero, dtype), UINT8)
        return [codes, encode(x * 2, None, dtype), shifted, dequantize(codes, scale, zero)]

    sample = Sampler()
    settings = [(0.25, 3), (-0.013, -128), (0, 0.5), (1e-30, np.nan)]
    for dtype in UINT8, INT8:
        runs = [[sample(3, 133, edges=0.3), *map(float32, pair)] for pair in settings]
        runs.append([np.arange(-399, 399, dtype=np.float32).reshape(6, 133) / 2, float32(1), float32(1)])
        yield case(partial(function, dtype), *runs, shapes=[["rows", 133], [], []])


@each_case
def check_sums_of_codes() -> Iterator[Case]:
    def function(a: Array, b: Array) -> list[Array]:
        def total(scale: float) -> Array:
            terms = (
                dequantize(a, ops.asarray(0.03), ops.asarray(100, a.dtype)),
                dequantize(b, ops.asarray(-0.02)),
            )
            return encode((terms[0] + terms[1]) / scale, ops.asarray(7.0), a.dtype)

        return [total(0.04), recoded(total(0.01), UINT8), total(0)]

    sample = Sampler()
    for dtype in UINT8, INT8:
        runs = [[sample.bits(2 * n, dtype).reshape(2, n) for _ in "ab"] for n in (1, 24, 333)]
        yield case(function, *runs, shapes=[[2, "count"]] * 2)


@each_case
def check_functions_of_one_byte() -> Iterator[Case]:
    def function(codes: Array) -> list[Array]:
        x = dequantize(codes, ops.asarray(0.03), ops.asarray(100, codes.dtype))
        gated = encode(x * nn.sigmoid(x) / 0.02, ops.asarray(-9.0), INT8)
        return [gated, encode(x / 0.03, ops.asarray(100.0), codes.dtype), ops.log(x), recoded(gated, UINT8)]

    for dtype in UINT8, INT8:
        runs = [[np.arange(count).astype(dtype)] for count in (1, 300)]
        yield case(function, *runs, shapes=[["count"]])


@each_case
def check_quantized_layers_of_constant_weights() -> Iterator[Case]:
    sample = Sampler()

    def codes(dtype: DType, *shape: int) -> Array:
        return ops.asarray(sample.bits(int(np.prod(shape)), dtype).reshape(shape))

    def function(x: Array) -> list[Array]:
        layers = []
        for width, groups, dtype in (40, 1, INT8), (40, 40, UINT8), (16, 2, INT8), (7, 1, UINT8):
            w, x_zero = codes(dtype, width, int(x.shape[1]) // groups, 3, 2), codes(x.dtype)
            w_zero = codes(dtype, width) if dtype == UINT8 else None
            sums = integer_conv(
                x, w, x_zero, w_zero, strides=None, pads=(1, 0, 1, 1), dilations=None, groups=groups
            )
            layers.append(x := encode(ops.astype(sums + 77, "float32") * 1e-3, ops.asarray(5.0), dtype))
        return layers

    yield case(function, [sample.bits(3 * 5 * 4, UINT8).reshape(1, 3, 5, 4)])
