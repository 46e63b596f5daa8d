"""Rule 12: Threefry-2x32 with 20 rounds (Salmon and others, 2011), counted by element."""

import math

from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import FLOAT64, INT64, DType
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import sqrt
from oxfuse.ops.float64 import trigonometry
from oxfuse.ops.functions import cos, log
from oxfuse.ops.promotion import astype
from oxfuse.ops.recording import emit, recorder
from oxfuse.ops.shapes import reshape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def random_key(seed: float | None) -> Array:
    """The int64 key of the operator in hand, from its own seed or else its position and the run's seed."""
    return emit("random_key", position=recorder().position, seed=None if seed is None else float(seed))


def _words(x: Array) -> tuple[Array, Array]:
    return astype(x, "uint32"), astype(x >> 32, "uint32")


def threefry(key: Array, counter: Array) -> tuple[Array, Array]:
    """Two uint32 words for each int64 counter. Of a key or a counter, the low word comes first."""
    (k0, k1), (a, b) = _words(key), _words(counter)
    keys = k0, k1, k0 ^ k1 ^ _KEY_PARITY
    a, b = a + k0, b + k1
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = ((b << bits) | (b >> (32 - bits))) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b


def _fraction(key: Array, counter: Array, dtype: DType) -> Array:
    a, b = threefry(key, counter)
    if dtype == FLOAT64:
        return astype((astype(a, INT64) << 21) | astype(b >> 11, INT64), dtype) * 2.0**-53
    return astype(a >> 8, dtype) * 2.0**-24


def uniform(key: Array, shape: Shape, dtype: DType) -> Array:
    """Float32 or float64 in [0, 1): the leading 24 or 53 bits of each element's words."""
    return reshape(_fraction(key, iota(dims.product(shape)), dtype), shape)


def normal(key: Array, shape: Shape, dtype: DType) -> Array:
    """Box and Muller's transform, in which element `i` takes the uniform numbers `2i` and `2i + 1`."""
    even = iota(dims.product(shape)) * 2
    radius = sqrt(log(1 - _fraction(key, even, dtype)) * -2)
    angle = _fraction(key, even + 1, dtype) * math.tau
    cosine = trigonometry.cos(angle, moderate=True) if dtype == FLOAT64 else cos(angle)
    return reshape(radius * cosine, shape)
