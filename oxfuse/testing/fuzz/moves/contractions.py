"""Moves that multiply matrices, convolve and pool, with what follows those in real models."""

import math
from collections.abc import Sequence

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    NUMBERS,
    UINT8,
    WIDE_FLOATS,
    DType,
    as_dtype,
)
from oxfuse.graph.primitives import with_size
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.attention import attend
from oxfuse.ops.integer_matmul import integer_matmul
from oxfuse.testing.fuzz.moves.elementwise import activated, combined
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import Sketch

# A backend may treat products differently whose rows are whole vectors.
_WHOLE_VECTORS = (8, 8, 16, 16, 24, 32, 40, 48, 64, 72)
_BOUNDS = (0.0, 0.0, -0.0, 6.0, -1.0, 0.5, math.inf, -math.inf, math.nan)


def _width(s: Sketch) -> int:
    return s.choose(_WHOLE_VECTORS) if s.chance(0.8) else s.size()


def with_epilogue(s: Sketch, y: Array) -> Array:
    """Biases, scales, residuals and clamps, in any order and now and then very many."""
    for _ in range(s.choose((0, 1, 1, 2, 2, 2, 3, 3, 4, 10))):
        if s.chance(0.3):
            bound = s.choose(_BOUNDS if y.dtype in WIDE_FLOATS else (0, 6))
            y = s.choose((ops.maximum, ops.minimum))(*s.shuffled([y, ops.asarray(bound, y.dtype)]))
        elif s.chance(0.15):
            y = s.choose((combined, activated))(s, y)
        else:
            shape = s.choose((y.shape[-1:], y.shape[-1:], y.shape, (), (*y.shape[:-1], 1)))
            y = s.choose((ops.add, ops.add, ops.multiply))(*s.shuffled([y, s.operand(shape, y.dtype)]))
    return y


def _dense(s: Sketch, x: Array, width: Dim) -> Array:
    return x @ s.leaf((x.shape[-1], width), x.dtype, constant=0.8)


@move(5)
def product(s: Sketch) -> Array:
    x = s.pick(rank=2, dtypes=NUMBERS)
    batch = s.broadcastable(x.shape[:-2]) if s.chance(0.4) else ()
    if s.chance(0.1):
        y = x @ x.mT
    elif s.chance(0.25):
        y = s.operand((*batch, s.dim(), x.shape[-2]), x.dtype) @ x
    else:
        y = x @ s.operand((*batch, x.shape[-1], s.dim()), x.dtype)
    for _ in range(s.choose((0, 0, 1, 2, 3))):  # An epilogue.
        y = s.choose((combined, combined, activated))(s, y)
    return y


@move(4)
def dense_layer(s: Sketch) -> Array:
    return with_epilogue(s, _dense(s, s.pick(rank=2, dtypes=WIDE_FLOATS), _width(s)))


@move(2)
def residual_block(s: Sketch) -> Array:
    """The sum is the last use of the residual, and so may take its place."""
    x = _dense(s, s.pick(rank=2, dtypes=WIDE_FLOATS), _width(s))
    inner = x if s.chance(0.2) else nn.relu(_dense(s, x, s.size()))
    y = with_epilogue(s, ops.add(*s.shuffled([_dense(s, inner, x.shape[-1]), x])))
    return s.choose((y, ops.cumulative_sum(y, axis=0)))


@move(2)
def quantized_layer(s: Sketch) -> Array:
    unsigned, signed = as_dtype("uint8"), as_dtype("int8")
    x = ops.astype(s.pick(rank=2, dtypes=NUMBERS), s.choose((unsigned, unsigned, signed)))
    weights = s.leaf((x.shape[-1], _width(s)), s.choose((signed, signed, unsigned)), constant=0.8)
    if s.chance(0.5):
        weights = weights * 11  # Beyond seven bits.
    zeros = [s.leaf((), each.dtype) if s.chance(0.4) else None for each in (x, weights)]
    y = integer_matmul(x, weights, *zeros)
    return with_epilogue(s, ops.astype(y, FLOAT32) if s.chance(0.8) else y)


@move(1)
def projections(s: Sketch) -> list[Array]:
    """Several weights on one operand, which a backend may merge into one product."""
    x = s.pick(rank=2, dtypes=[FLOAT32])
    widths = [s.size()] * 3 if s.chance(0.5) else [s.size(), s.size()]
    return [x @ s.leaf((x.shape[-1], n), FLOAT32, 1) + s.leaf((n,), FLOAT32, 1) for n in widths]


@move(2)
def attention(s: Sketch) -> Array:
    x = s.pick(rank=2, dtypes=[FLOAT32])
    heads = s.choose([count for count in (1, 2, 3, 4) if x.shape[-1] % count == 0])
    memory = x if s.chance(0.5) else s.operand(with_size(x.shape, x.ndim - 2, s.dim()), FLOAT32)
    q, k, v = (
        ops.moveaxis(ops.reshape(y, (*y.shape[:-1], heads, y.shape[-1] // heads)), -2, -3)
        for y in (x, memory, s.operand(memory.shape, FLOAT32))
    )
    scores = (*q.shape[:-1], k.shape[-2])
    mask = s.operand(s.broadcastable(scores), s.choose((BOOL, FLOAT32))) if s.chance(0.6) else None
    attended = nn.attention(q, k, v, mask, causal=s.chance(0.3))
    return ops.reshape(ops.moveaxis(attended, -3, -2), x.shape) if s.chance(0.7) else attended


@move(1)
def attention_over_ranges(s: Sketch) -> Array:
    q = s.pick(rank=2, dtypes=[FLOAT32])
    k = s.operand(with_size(q.shape, q.ndim - 2, s.dim()), FLOAT32)
    ends = ops.iota(q.shape[-2]) + s.choose((-1, 1, 5))
    return with_epilogue(
        s, attend(q, k, _dense(s, k, s.size()), ends - s.choose((2, 99)), ends, 0.5, s.chance(0.5))
    )


def _image(s: Sketch, dtypes: Sequence[DType]) -> Array:
    """[batch, *pixels, channels]."""
    if s.chance(0.6):
        return s.pick(rank=3, dtypes=dtypes)
    pixels = [s.dim() for _ in range(s.choose((1, 2, 2)))]
    shape = (s.choose((1, 1, 2)), *pixels, s.choose((1, 3, 4, 8, 16, 24)))
    return s.leaf(shape, s.choose(dtypes), constant=0)


def _geometry(s: Sketch, x: Array) -> tuple[Shape, dict[str, Shape]]:
    """A window, and the attributes that move it over an image."""
    axes = []
    for size in x.shape[1:-1]:
        taps, stride, dilation = s.choose((1, 2, 3, 3, 5)), s.choose((1, 1, 2, 3)), s.choose((1, 1, 1, 2))
        reach = (taps - 1) * dilation
        before, after = (s.choose((0, reach // 2, reach // 2, reach + 1)) for _ in range(2))
        outputs = (before + size + after - reach - 1) // stride + 1
        axes.append((taps, dims.maximum(outputs, 0), -before, stride, dilation))
    window, *settings = zip(*axes)
    return window, dict(zip(("sizes", "starts", "strides", "dilations"), settings))


@move(5)
def convolution(s: Sketch) -> Array:
    x = _image(s, (FLOAT32, FLOAT32, FLOAT32, FLOAT64, INT32))
    channels, groups, width = x.shape[-1], 1, _width(s)
    if isinstance(channels, int) and channels and s.chance(0.5):
        groups = s.choose([n for n in (2, 3, 4, channels, channels) if channels % n == 0])
        width = s.choose((1, 1, 1, 2)) if groups == channels else s.choose((1, 3, 8, 16))
    window, settings = _geometry(s, x)
    weights = s.leaf((*window, channels // groups, width * groups), x.dtype, constant=0.8)
    y = ops.emit("convolve", x, weights, groups=groups, **settings)
    return with_epilogue(s, y)


@move(2)
def residual_convolution(s: Sketch) -> Array:
    x = _dense(s, _image(s, (FLOAT32, FLOAT32, FLOAT64)), s.choose((8, 16, 24)))
    _, *pixels, channels = x.shape
    ones, groups = (1,) * len(pixels), s.choose((1, 1, 2, int(channels)))
    weights = s.leaf((*[3] * len(pixels), channels // groups, channels), x.dtype, constant=0.8)
    geometry = {"sizes": tuple(pixels), "starts": (-1,) * len(pixels), "strides": ones, "dilations": ones}
    y = ops.emit(
        "convolve", x if s.chance(0.2) else _dense(s, x, channels), weights, groups=groups, **geometry
    )
    return _dense(s, with_epilogue(s, y + x), s.size())


@move(1)
def transposed_convolution(s: Sketch) -> Array:
    x = _image(s, (FLOAT32, FLOAT32, FLOAT64))
    channels = x.shape[-1]
    groups = s.choose((1, 2)) if isinstance(channels, int) and channels % 2 == 0 else 1
    window, settings = _geometry(s, x)
    sizes = tuple(size * stride for size, stride in zip(x.shape[1:-1], settings["strides"]))
    settings |= {"sizes": sizes, "starts": tuple(-start for start in settings["starts"])}
    weights = s.leaf((*window, channels // groups, groups * s.choose((1, 3, 8))), x.dtype, constant=0.8)
    return with_epilogue(s, ops.emit("convolve_transposed", x, weights, groups=groups, **settings))


@move(1)
def convolution_of_bytes(s: Sketch) -> Array:
    x, dtype = _image(s, (UINT8, INT8)), s.choose((UINT8, INT8))
    window, settings = _geometry(s, x)
    strides, dilations, width = settings["strides"], settings["dilations"], s.choose((1, 3, 16))
    reaches = [(taps - 1) * dilation for taps, dilation in zip(window, dilations)]
    pads = (*(reach // 2 for reach in reaches), *(reach + 1 for reach in reaches))
    weights = s.leaf((*window, x.shape[-1], width), dtype, constant=0.8)
    zeros = s.leaf((), x.dtype, constant=0.5), s.leaf((s.choose((1, width)),), dtype, constant=0.8)
    return ops.emit(
        "convolve_bytes", x, weights, *zeros, groups=1, pads=pads, strides=strides, dilations=dilations
    )


@move(2)
def pool(s: Sketch) -> Array:
    x = _image(s, (FLOAT32, FLOAT32, FLOAT64))
    window, settings = _geometry(s, x)
    return with_epilogue(s, ops.emit(s.choose(("window_sum", "window_max")), x, window=window, **settings))
