"""Moves that treat each element alone."""

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32, INT8, INT64, NUMBERS, UINT8, WIDE_FLOATS
from oxfuse.numerics.functions import FUNCTIONS
from oxfuse.ops import nn
from oxfuse.ops.array import Array
from oxfuse.ops.integer_matmul import recoded
from oxfuse.ops.quantization import dequantize, encode
from oxfuse.testing import signatures
from oxfuse.testing.fuzz.moves.table import move
from oxfuse.testing.fuzz.sketch import ALL_DTYPES, Sketch


def combined(s: Sketch, x: Array) -> Array:
    function = s.choose((ops.add, ops.add, ops.subtract, ops.multiply, ops.truncating_divide, ops.maximum))
    return function(*s.shuffled([x, s.companion(x)]))


def activated(s: Sketch, x: Array) -> Array:
    of_floats = nn.relu, nn.gelu, nn.sigmoid, ops.tanh, nn.silu, nn.leaky_relu
    return s.choose(of_floats if x.dtype == FLOAT32 else (nn.relu,))(x)


@move(6)
def arithmetic(s: Sketch) -> Array:
    return combined(s, s.pick(dtypes=NUMBERS))


@move(8)
def elementwise(s: Sketch) -> Array:
    x = s.pick()
    call = s.choose(signatures.elementwise(x.dtype))
    operands = [*(s.companion(x, dtype) for dtype in call.operands[:-1]), x]
    return call(*(s.shuffled(operands) if len(set(call.operands)) == 1 else operands))


@move(6)
def function(s: Sketch) -> Array:
    x, name = s.pick(dtypes=[FLOAT32]), s.choose([*FUNCTIONS])
    if s.chance(0.7):
        x = abs(x) + 1 if name == "acosh" else abs(x) / (abs(x) + 1)  # Inside the function's domain.
    return ops.emit(name, x)


@move(1)
def power(s: Sketch) -> Array:
    x = s.pick(dtypes=[FLOAT32])
    return ops.pow(abs(x) if s.chance(0.7) else x, s.companion(x) if s.chance(0.5) else 2.2)


@move(1)
def activation(s: Sketch) -> Array:
    return activated(s, s.pick(dtypes=NUMBERS))


@move(2)
def select(s: Sketch) -> Array:
    x = s.pick()
    return ops.where(x < s.companion(x), *s.shuffled([x, s.companion(x)]))


@move(2)
def cast(s: Sketch) -> Array:
    return ops.astype(s.pick(), s.choose(ALL_DTYPES))


@move(1)
def quantize_and_dequantize(s: Sketch) -> Array:
    x, dtype = s.pick(dtypes=[FLOAT32]), s.choose((UINT8, INT8))
    scale, zero = s.leaf((), FLOAT32, constant=0.8), s.leaf((), dtype, constant=0.8)
    real = dequantize(encode(x / scale, zero, dtype), scale, zero)
    return real if s.chance(0.5) else encode(activated(s, real) * 9, zero, dtype)


@move(1)
def add_quantized(s: Sketch) -> Array:
    x = s.pick(dtypes=[UINT8, INT8])
    scales, zeros = ([s.leaf((), dtype, constant=0.9) for _ in range(3)] for dtype in (FLOAT32, x.dtype))
    left, right = map(dequantize, (x, s.leaf(x.shape, x.dtype, constant=0.1)), scales, zeros)
    codes = encode((left + right) / scales[2], zeros[2], x.dtype)
    return recoded(codes, UINT8) if s.chance(0.3) else codes


@move(1)
def through_complex_numbers(s: Sketch) -> Array:
    x = s.pick(dtypes=WIDE_FLOATS)
    z, w = ops.make_complex(x, s.companion(x)), ops.make_complex(*s.shuffled([x, s.companion(x)]))
    result = s.choose((ops.add, ops.multiply, ops.divide))(ops.flip(ops.flip(z)), w)
    return s.choose((ops.real, ops.imag))(result)


@move(1)
def bitcast(s: Sketch) -> Array:
    x = s.pick()
    return ops.emit("bitcast", x, dtype=s.choose([t for t in ALL_DTYPES if t.itemsize == x.dtype.itemsize]))


@move(1)
def positions(s: Sketch) -> Array:
    x = s.pick(rank=1, dtypes=NUMBERS)
    axis = s.axis(x)
    along = ops.expand_dims(ops.iota(x.shape[axis]), list(range(1, x.ndim - axis)))
    return x * ops.astype(ops.asarray(x.shape[axis], INT64) - along, x.dtype)
