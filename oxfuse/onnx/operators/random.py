"""Random operators. They compute in float64 for a float64 result, and otherwise in float32."""

from collections.abc import Sequence

from oxfuse import ops
from oxfuse.errors import ShapeRule, TypeRule
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOAT64, FLOATS, DType
from oxfuse.graph.spec import as_shape
from oxfuse.onnx.element_types import element_type
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.random import normal, random_key, uniform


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
    logits = ops.expand_dims(ops.astype(input, _computing_type(input.dtype)), 1)
    weights = ops.exp(logits - ops.max(logits, -1, keepdims=True))
    ends = ops.cumulative_sum(ops.astype(weights, FLOAT64), axis=-1)
    drawn = uniform(random_key(seed), as_shape([input.shape[0], sample_size, 1]), FLOAT64)
    return ops.astype(ops.count_nonzero(ends <= drawn * ends[..., -1:], axis=-1), element_type(dtype))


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
