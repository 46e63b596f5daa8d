"""Rotary position embeddings.

An angle's rounding error grows with the position, so each step is the float32 one that transformers takes.
"""

import math

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT32
from oxfuse.llm.config import Llama3Scaling, Rotary
from oxfuse.ops import Array


def frequencies(rotary: Rotary, head_dim: int) -> Array:
    """The angle, for each pair of features, between one position and the next."""
    exponents = ops.asarray(list(range(0, head_dim, 2)), FLOAT32) / head_dim
    plain = 1 / ops.asarray(rotary.base, FLOAT32) ** exponents
    if isinstance(rotary.scaling, Llama3Scaling):
        plain = plain / _llama3_divisors(plain, rotary.scaling)
    elif rotary.scaling:
        plain = plain / ops.asarray(rotary.scaling, FLOAT32)
    return plain / rotary.linear_factor


def _llama3_divisors(frequencies: Array, scaling: Llama3Scaling) -> Array:
    """Rounded as by llama.cpp's converter, so that a folder and its GGUF file give the same bits."""
    low, high, context = scaling.low_freq_factor, scaling.high_freq_factor, scaling.original_context
    wavelengths = 1 / frequencies * math.tau
    smooth = (1 / wavelengths * context - low) / (high - low)
    between = 1 / ((1 - smooth) / scaling.factor + smooth)
    slowed = ops.where(wavelengths > context / low, scaling.factor, between)
    return ops.where(wavelengths < context / high, 1, slowed)


class Rotation:
    """Turns the heads of tokens at some positions. Feature `i` of each half of a head makes a pair."""

    def __init__(self, rotary: Rotary, head_dim: int, positions: Array) -> None:
        angles = ops.astype(positions, FLOAT32)[..., None, None, None] * frequencies(rotary, head_dim)
        self._cos = ops.cos(angles)
        self._sin = ops.sin(angles) * ops.asarray([[-1], [1]], FLOAT32)

    def __call__(self, x: Array) -> Array:
        """`x` is [*positions, heads, head_dim], and the result [*positions, heads, 2, head_dim / 2]."""
        halves = ops.reshape(x, (*x.shape[:-1], 2, x.shape[-1] // 2))
        return halves * self._cos + ops.flip(halves, -2) * self._sin
