"""Keys and distributions on rule 12's generator. docs/random.md fixes their bits."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from numpy.typing import DTypeLike

from oxfuse import ops
from oxfuse.errors import ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, UINT64, DType, as_dtype
from oxfuse.ops import Operand, random
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axis

Sizes: TypeAlias = Dim | Iterable[Dim]

# These change the key, so that a new key is unrelated to the numbers that the old one draws.
_SPLIT, _FOLD = 0x243F6A8885A308D3, 0x13198A2E03707344
_LOW = 0xFFFFFFFF


def key(seed: Operand) -> Array:
    return ops.astype(_integer(seed, "a seed"), UINT64)


def split(key: Operand, shape: Shape) -> Array:
    return _bits(_key(key) ^ _SPLIT, _counters(shape))


def fold_in(key: Operand, data: Operand) -> Array:
    return _bits(_key(key) ^ _FOLD, ops.astype(_integer(data, "what is folded in"), INT64))


def uniform(
    key: Operand,
    shape: Sizes = (),
    dtype: DTypeLike | None = None,
    minval: Operand = 0.0,
    maxval: Operand = 1.0,
) -> Array:
    """Floats from `minval` up to, but never at, `maxval`. Those two broadcast to the shape."""
    shape, dtype = ops.to_shape(shape), _float_type(dtype)
    low, high = (ops.asarray(x, dtype) for x in (minval, maxval))
    _check_fit(shape, low.shape, high.shape)
    u = random.uniform(_key(key), shape, _wide(dtype))
    if dtype != u.dtype:
        steps = 2 / float(ops.finfo(dtype).eps)
        u = ops.floor(u * steps) / steps
    if type(minval) is type(maxval) is float and (minval, maxval) == (0, 1):
        return ops.astype(u, dtype)
    start, stop = (ops.astype(x, u.dtype) for x in (low, high))
    scale = ops.astype(ops.isinf(stop - start), u.dtype) + 1  # Half of the widest range is finite.
    start, stop = start / scale, stop / scale
    drawn = ops.astype((u * (stop - start) + start) * scale, dtype)
    return ops.where(drawn >= high, low, drawn)


def normal(key: Operand, shape: Sizes = (), dtype: DTypeLike | None = None) -> Array:
    """Floats with mean 0 and variance 1."""
    dtype = _float_type(dtype)
    return ops.astype(random.normal(_key(key), ops.to_shape(shape), _wide(dtype)), dtype)


def randint(
    key: Operand, shape: Sizes, minval: Operand, maxval: Operand, dtype: DTypeLike | None = None
) -> Array:
    """Integers from `minval` up to `maxval`, or `minval` where there are none. By default int64."""
    shape, dtype = ops.to_shape(shape), INT64 if dtype is None else as_dtype(dtype)
    if dtype not in INTEGERS:
        raise TypeRule(f"randint draws integers, not {dtype}")
    first = _within(minval, 0, dtype)
    last = ops.maximum(_within(maxval, 1, dtype), first)
    _check_fit(shape, first.shape, last.shape)
    start = ops.astype(first, UINT64)
    count = ops.astype(last, UINT64) - start + 1
    # A fraction of 128 bits times the count, so that no value is likelier by more than one part in 2**64.
    key, even = _key(key), _counters(shape) * 2
    high, low = _bits(key, even), _bits(key, even + 1)
    rest = high * count
    offset = _high_product(high, count) + ops.astype(rest + _high_product(low, count) < rest, UINT64)
    return ops.astype(start + ops.where(count == 0, high, offset), dtype)  # A count of 2**64 has wrapped.


def bernoulli(key: Operand, p: Operand = 0.5, shape: Sizes | None = None) -> Array:
    """True with the probability `p`, whose shape is the default."""
    p = ops.astype(p, FLOAT64)
    shape = p.shape if shape is None else ops.to_shape(shape)
    _check_fit(shape, p.shape)
    return random.uniform(_key(key), shape, FLOAT64) < p


def categorical(key: Operand, logits: Operand, axis: int = -1, shape: Sizes | None = None) -> Array:
    """Indices along the axis, with the probabilities `softmax(logits)`. Other axes broadcast to `shape`."""
    (logits,) = ops.promote_to_float(logits)
    logits = ops.astype(ops.moveaxis(logits, axis, -1), _wide(_float_type(logits.dtype)))
    shape, classes = logits.shape[:-1] if shape is None else ops.to_shape(shape), logits.shape[-1]
    _check_fit(shape, logits.shape[:-1])
    ops.require(1, "is at most", classes, lambda: "there is no category to draw")
    top = logits.max(-1, keepdims=True)
    weights = ops.where(logits < top, ops.exp(logits - top), ops.astype(logits == top, logits.dtype))
    sums = ops.cumulative_sum(ops.astype(weights, FLOAT64), -1)
    mark = random.uniform(_key(key), shape, FLOAT64) * sums[..., -1]
    if sums.ndim == 1 and shape:
        return ops.searchsorted(sums[:-1], mark, "right")
    return ops.sum(sums[..., :-1] <= mark[..., None], -1)


def permutation(key: Operand, x: Any, axis: int = 0, independent: bool = False) -> Array:
    """`x` shuffled along an axis, or `arange(x)` for a size. If `independent`, each line alone."""
    if isinstance(x, dims.Expr) or not getattr(x, "shape", isinstance(x, list | tuple)):
        x = ops.iota(ops.to_dim(x))
    x = ops.asarray(x)
    axis = normal_axis(axis, x.ndim)
    ranks = _bits(_key(key), _counters(x.shape if independent else x.shape[axis : axis + 1]))
    if independent:
        return ops.take_along_axis(x, ops.argsort(ranks, axis), axis)
    return ops.take(x, ops.argsort(ranks), axis)


def _counters(shape: Shape) -> Array:
    return ops.reshape(ops.iota(dims.product(shape)), shape)


def _bits(key: Array, counter: Array) -> Array:
    """The two words of each counter as one uint64, with the first on top."""
    a, b = random.threefry(key, counter)
    return (ops.astype(a, UINT64) << 32) | ops.astype(b, UINT64)


def _key(given: Any) -> Array:
    found = ops.asarray(given)
    if found.dtype != UINT64:
        raise TypeRule(f"a key is a uint64 from `ox.random.key(seed)`, not {found.dtype}")
    if found.shape:
        raise ShapeRule(f"expected one key, not {dims.show(found.shape)}; index them, or use `ox.vmap`")
    return found


def _integer(x: Any, what: str) -> Array:
    found = ops.asarray(x % 2**64, UINT64) if type(x) is int else ops.asarray(x)
    if found.dtype not in INTEGERS or found.shape:
        raise TypeRule(f"{what} is one integer, not {found.value}")
    return found


def _float_type(dtype: DTypeLike | None) -> DType:
    found = ops.result_type(0.0) if dtype is None else as_dtype(dtype)
    if found not in FLOATS:
        raise TypeRule(f"this distribution has real floats, not {found}")
    return found


def _wide(dtype: DType) -> DType:
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


def _check_fit(shape: Shape, *parameters: Shape) -> None:
    for given in parameters:

        def problem(given: Shape = given) -> str:
            return f"a parameter of the shape {dims.show(given)} does not broadcast to {dims.show(shape)}"

        ops.require(len(given), "is at most", len(shape), problem)
        for have, want in zip(given[::-1], shape[::-1]):
            ops.require(have, "stretches to", want, problem)


def _within(end: Any, less: int, dtype: DType) -> Array:
    """`end - less`, or the nearest value of the type."""
    limits = ops.iinfo(dtype)
    if type(end) is int:
        return ops.asarray(min(max(end - less, limits.min), limits.max), dtype)
    if (x := ops.asarray(end)).dtype not in INTEGERS:
        raise TypeRule(f"the ends of randint are integers, not {x.dtype}")
    own = ops.iinfo(x.dtype)
    lowered = ops.maximum(x, own.min + less) - less
    return ops.astype(ops.clip(lowered, max(limits.min, own.min), min(limits.max, own.max)), dtype)


def _high_product(a: Array, b: Array) -> Array:
    """The upper 64 bits of a product of two uint64s."""
    (a0, a1), (b0, b1) = ((x & _LOW, x >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    return a1 * b1 + (middle >> 32) + ((a0 * b1 + (middle & _LOW)) >> 32)
