"""Random operators. They compute in float64 for a float64 result, and otherwise in float32."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import ShapeRule, TypeRule
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, DType
from oxfuse.graph.spec import as_shape
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.random import normal, random_key, uniform

# Up to here, comparing each sample with every class takes fewer steps than a search, and little more time.
_FEW_SAMPLES = 8
# No memory holds a longer row.
_MAX_CLASSES = 2**40 - 1


def _computing_type(dtype: DType) -> DType:
    if dtype not in FLOATS:
        raise TypeRule(f"expected a float type, not {dtype}")
    return FLOAT64 if dtype == FLOAT64 else FLOAT32


@operator("RandomUniform")
def random_uniform(
    *,
    shape: Sequence[Dim],
    dtype: int | DType = 1,
    low: float = 0,
    high: float = 1,
    seed: float | None = None,
) -> Array:
    result = element_type(dtype)
    drawn = uniform(random_key(seed), as_shape(shape), _computing_type(result))
    return ops.astype(drawn * (high - low) + low, result)


@operator("RandomNormal")
def random_normal(
    *,
    shape: Sequence[Dim],
    dtype: int | DType = 1,
    mean: float = 0,
    scale: float = 1,
    seed: float | None = None,
) -> Array:
    result = element_type(dtype)
    drawn = normal(random_key(seed), as_shape(shape), _computing_type(result))
    return ops.astype(drawn * scale + mean, result)


@operator("RandomUniformLike")
def random_uniform_like(
    input: Array, *, dtype: int | None = None, low: float = 0, high: float = 1, seed: float | None = None
) -> Array:
    result = input.dtype if dtype is None else dtype
    return random_uniform(shape=input.shape, dtype=result, low=low, high=high, seed=seed)


@operator("RandomNormalLike")
def random_normal_like(
    input: Array, *, dtype: int | None = None, mean: float = 0, scale: float = 1, seed: float | None = None
) -> Array:
    result = input.dtype if dtype is None else dtype
    return random_normal(shape=input.shape, dtype=result, mean=mean, scale=scale, seed=seed)


@operator("Bernoulli", since=15)
def bernoulli(input: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    wide = _computing_type(input.dtype)
    hits = uniform(random_key(seed), input.shape, wide) < ops.astype(input, wide)
    return ops.astype(hits, input.dtype if dtype is None else element_type(dtype))


@operator("Multinomial", since=7)
def multinomial(input: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Array:
    if input.ndim != 2:
        raise ShapeRule(f"expected a row of log-probabilities for each batch entry, not {input.ndim} axes")
    logits = ops.astype(input, _computing_type(input.dtype))
    weights = ops.exp(logits - ops.max(logits, -1, keepdims=True))
    ends = ops.cumulative_sum(ops.astype(weights, FLOAT64), axis=-1)
    drawn = uniform(random_key(seed), as_shape([input.shape[0], sample_size]), FLOAT64)
    if sample_size <= _FEW_SAMPLES:
        chosen = ops.count_nonzero(ends[:, None] <= drawn[..., None] * ends[:, None, -1:], axis=-1)
    else:
        chosen = _bisect(ends, drawn)
    return ops.astype(chosen, element_type(dtype))


def _bisect(ends: Array, drawn: Array) -> Array:
    """How many of a row's ascending `ends` are at most each fraction of its last."""
    rows, classes = ends.shape
    table = ops.pad(ends, [(0, 0), (1, 0)])
    targets, first = drawn * table[:, -1:], ops.iota(rows)[:, None] * (classes + 1)
    found, last = first, first + classes
    for bit in reversed(range(int(min(max(dims.bounds(classes)[1], 1), _MAX_CLASSES)).bit_length())):
        tried = ops.minimum(found + (1 << bit), last)
        found = ops.where(ops.take(table, tried) <= targets, tried, found)
    return found - first


@operator("Dropout", since=7)
def dropout(
    data: Array,
    ratio: Array | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
    opset: int,
) -> list[Array]:
    if training_mode is None or ops.known_dims(training_mode) == [0]:
        return [data, ops.ones(data.shape, BOOL if opset >= 10 else data.dtype)]
    wide = _computing_type(data.dtype)
    rate = ops.reshape(ops.asarray(0.5 if ratio is None else ratio, wide), ())
    rate = ops.where(ops.reshape(training_mode, ()), rate, 0)
    mask = uniform(random_key(seed), data.shape, wide) >= rate
    return [ops.astype(ops.astype(data, wide) * ops.astype(mask, wide) * (1 / (1 - rate)), data.dtype), mask]
