"""Between real numbers and the codes that stand for them: `real = (code - zero) * scale`."""

from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, NARROW_FLOATS, UINT8, DType
from oxfuse.numerics._types import float_limits
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.elementwise import clip, equal, maximum, minimum, round, where
from oxfuse.ops.promotion import astype


def saturating_cast(x: Array, dtype: DType) -> Array:
    """`x` as a narrow float, whose largest value stands for everything beyond it."""
    largest = float(float_limits(dtype).max)
    wide = astype(x, FLOAT32 if x.dtype in NARROW_FLOATS | {FLOAT32} else FLOAT64)
    return astype(clip(wide, -largest, largest), dtype)


def encode(steps: Array, zero: Array | None, dtype: DType, saturate: bool = True) -> Array:
    """The code nearest to `zero + steps`. For integers a tie goes to the even number of steps."""
    steps = astype(steps, FLOAT32) if steps.dtype in NARROW_FLOATS else steps
    steps = steps if dtype in FLOATS else round(steps)
    code = steps if zero is None else steps + astype(zero, steps.dtype)
    return saturating_cast(code, dtype) if saturate and dtype in FLOATS else astype(code, dtype)


def dequantize(codes: Array, scale: Array, zero: Array | None = None) -> Array:
    """In float32, where the difference of two codes of up to 16 bits is exact."""
    if zero is not None and codes.dtype == INT32:
        codes, zero = codes - zero, None
    steps = astype(codes, FLOAT32)
    return (steps if zero is None else steps - astype(zero, FLOAT32)) * astype(scale, FLOAT32)


def quantize_to_fit(x: Array) -> tuple[Array, Array, Array]:
    """The uint8 codes, the scale and the zero point that span `x` and 0."""
    low, high = minimum(reductions.min(x), 0), maximum(reductions.max(x), 0)
    scale = where(equal(low, high), 1, (high - low) / 255)
    zero = encode(-low / scale, None, UINT8)
    return encode(x / scale, zero, UINT8), scale, zero
