"""What the complex functions share: their parts in float64, and scaling out of overflow's way."""

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64, DType, real_dtype
from oxfuse.ops.array import Array

Parts: TypeAlias = tuple[Array, Array]
# A function of one complex number, from its parts to those of its result.
OfParts: TypeAlias = Callable[[Array, Array], Parts]


def parts(z: Array) -> Parts:
    return ops.real(z), ops.imag(z)


def wide_parts(z: Array) -> Parts:
    x, y = parts(z)
    return ops.astype(x, FLOAT64), ops.astype(y, FLOAT64)


def rounded(result: Parts, dtype: DType) -> Array:
    return ops.make_complex(*(ops.astype(part, real_dtype(dtype)) for part in result))


def root_of_scale(x: Array, y: Array) -> Array:
    """A power of two. Times its square, the larger part has a square that is far from float64's limits."""
    large = ops.maximum(abs(x), abs(y))
    return ops.where(large > 2.0**400, 2.0**-300, ops.where(large < 2.0**-400, 2.0**300, np.float64(1)))


def elementary(
    name: str, of_parts: OfParts, split: Callable[[Array], Parts] = wide_parts
) -> Callable[..., Array]:
    """The function of a complex array. It has the derivative of the real function of that name."""

    def function(x: ops.Operand) -> Array:
        z = ops.asarray(x)
        return ops.with_custom_vjp(name, rounded(of_parts(*split(z)), z.dtype), z)

    return function


def turned(of_parts: OfParts) -> OfParts:
    """`-i * f(i * z)`, which leads from a hyperbolic function to its circular one."""

    @functools.wraps(of_parts)
    def function(x: Array, y: Array) -> Parts:
        real, imag = of_parts(-y, x)
        return imag, -real

    return function
