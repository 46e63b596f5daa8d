"""Random numbers and dropout, on rule 12's generator. Each operator draws one key from PyTorch's."""

import math
from collections.abc import Callable
from typing import Any

import torch

from oxfuse import ops
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import BOOL, COMPLEX, FLOAT32, FLOAT64, FLOATS, DType, real_dtype
from oxfuse.ops import distributions
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import checked, require
from oxfuse.torch.aten.sorting import bisected
from oxfuse.torch.aten.table import Result, Varying, as_number, computing_type, converted, rule
from oxfuse.torch.overrides import override


def _drawn(draw: Callable[[Shape, DType], Array], result: Result) -> Array:
    """A complex number takes two draws in a row."""
    if result.dtype not in COMPLEX:
        return draw(result.shape, result.dtype)
    parts = draw((*result.shape, 2), real_dtype(result.dtype))
    return ops.make_complex(parts[..., 0], parts[..., 1])


@rule("rand", "rand_like")
def rand(like: Any, key: Array, result: Result) -> Array:
    return uniform(like, 0.0, 1.0, key, result)


@rule("uniform")
def uniform(x: Array, low: float, high: float, key: Array, result: Result) -> Array:
    require(low <= high, f"uniform_ needs from <= to, not {low} and {high}")
    return _drawn(lambda shape, dtype: distributions.uniform(key, shape, dtype, low, high), result)


@rule("randn", "randn_like")
def randn(like: Any, key: Array, result: Result) -> Array:
    drawn = _drawn(lambda shape, dtype: distributions.normal(key, shape, computing_type(dtype)), result)
    return drawn * math.sqrt(0.5) if result.dtype in COMPLEX else drawn


@rule("normal")
def normal(mean: Any, std: Any, shape: Any = None, *, key: Array, result: Result) -> Array:
    drawn, problem = randn(None, key, result), "normal expects std >= 0"
    if isinstance(std, Array):
        std = converted(checked(std, std >= 0, problem), real_dtype(drawn.dtype))
    else:
        require(std >= 0, f"{problem}, not {std}")
    return ops.multiply(drawn, std) + converted(mean, drawn.dtype)


@rule("normal_functional")
def normal_like(x: Array, mean: float, std: float, key: Array, result: Result) -> Array:
    return normal(mean, std, key=key, result=result)


@rule("log_normal")
def log_normal(x: Array, mean: float, std: float, key: Array, result: Result) -> Array:
    require(std > 0, f"log_normal_ expects std > 0, not {std}")
    return ops.exp(normal(mean, std, key=key, result=result))


def _exponentials(key: Array, shape: Shape) -> Array:
    return -ops.log1p(-distributions.uniform(key, shape, FLOAT64))


@rule("exponential")
def exponential(x: Array, rate: float, key: Array) -> Array:
    require(rate > 0, f"exponential_ expects lambda > 0, not {rate}")
    return _exponentials(key, x.shape) / rate


@rule("geometric")
def geometric(x: Array, p: float, key: Array) -> Array:
    require(0 < p < 1, f"geometric_ expects p in (0, 1), not {p}")
    return ops.floor(_exponentials(key, x.shape) / -ops.log1p(converted(-p, FLOAT64))) + 1


@rule("cauchy")
def cauchy(x: Array, median: float, scale: float, key: Array) -> Array:
    require(scale > 0, f"cauchy_ expects sigma > 0, not {scale}")
    return ops.tan((distributions.uniform(key, x.shape, FLOAT64) - 0.5) * math.pi) * scale + median


@rule("multinomial")
def multinomial(weights: Array, count: Dim, replacement: bool, key: Array) -> Array:
    require(weights.dtype in FLOATS, f"multinomial takes floats, not {weights.dtype}")
    ops.require(1, "is at most", count, lambda: "multinomial draws at least one sample")
    ops.require(1, "is at most", weights.shape[-1], lambda: "there is no category to draw")
    weights = converted(weights, FLOAT64)
    sums = ops.cumulative_sum(weights, -1)
    total = sums[..., -1:]
    valid = (ops.min(weights, -1, keepdims=True) >= 0) & (total > 0) & (total < math.inf)
    problem = "probabilities must be finite and not negative, and their sum must be positive"
    if not replacement and int(count) > 1:
        # Each category waits for an exponential time, and the earliest are drawn.
        ops.require(count, "is at most", weights.shape[-1], lambda: "there are too few categories to draw")
        return ops.first_in_order(
            _exponentials(key, weights.shape) / abs(checked(weights, valid, problem)), count, -1, False
        )
    marks = distributions.uniform(key, (*weights.shape[:-1], count), FLOAT64) * checked(total, valid, problem)
    return ops.sum(sums[..., :-1] <= marks, -1) if count == 1 else bisected(sums[..., :-1], marks, True)


@rule("randperm")
def randperm(count: Dim, key: Array) -> Array:
    return distributions.permutation(key, count)


@rule("randint.low", "randint.low_generator")
def randint(low: Varying, high: Varying, shape: Any, key: Array, result: Result) -> Array:
    low, high = Array(low.value), Array(high.value)
    low = checked(low, low < high, "a range of random integers needs from < to")
    if result.dtype not in FLOATS:
        first = ops.iinfo(result.dtype).min if result.dtype != BOOL else 0
        fits = (low >= first) & (high - 1 <= _largest_integer(result.dtype))
        low = checked(low, fits, f"a range of random integers is out of bounds for {result.dtype}")
    return distributions.randint(key, result.shape, low, high)


def _largest_integer(dtype: DType) -> int:
    """Of the consecutive ones that the type holds."""
    return 1 if dtype == BOOL else int(2 / ops.finfo(dtype).eps) if dtype in FLOATS else ops.iinfo(dtype).max


@rule("randint.default", "randint.generator")
def randint_below(high: Varying, shape: Any, key: Array, result: Result) -> Array:
    return randint(as_number(0), high, shape, key, result)


@rule("random.from", "random.default", "randint_like.low_dtype", "randint_like.low_generator_dtype")
def random_from(x: Array, low: Dim = 0, high: Dim | None = None, *, key: Array, result: Result) -> Array:
    high = min(_largest_integer(result.dtype) + 1, 2**63) if high is None else high
    return randint(as_number(low), as_number(high), None, key, result)


@rule("random.to", "randint_like.default", "randint_like.generator")
def random_to(x: Array, high: Dim, key: Array, result: Result) -> Array:
    return random_from(x, 0, high, key=key, result=result)


@rule("bernoulli.p", "bernoulli.Tensor")
def bernoulli(x: Array, p: Any, key: Array, result: Result) -> Array:
    if isinstance(p, Array):
        p = checked(p, (p >= 0) & (p <= 1), "a probability lies in [0, 1]")
    else:
        require(0 <= p <= 1, f"a probability lies in [0, 1], unlike {p}")
    return distributions.bernoulli(key, p, result.shape)


@rule("bernoulli.default")
def bernoulli_of(p: Array, key: Array, result: Result) -> Array:
    return bernoulli(p, p, key, result)


@rule("native_dropout")
def native_dropout(x: Array, p: float, training: bool | None, key: Array) -> list[Array]:
    if training is False:
        return [x, ops.ones(x.shape, BOOL)]
    kept = distributions.uniform(key, x.shape, FLOAT32) >= converted(p, FLOAT32)
    return [dropout_backward(x, kept, 0.0 if p == 1 else 1 / (1 - p)), kept]


@rule("native_dropout_backward")
def dropout_backward(g: Array, kept: Array, scale: float) -> Array:
    return g * (converted(kept, g.dtype) * scale)


@override(torch.ops.aten.dropout.default)
def dropout(x: torch.Tensor, p: float, training: bool) -> torch.Tensor:
    require(0 <= p <= 1, f"a dropout probability lies in [0, 1], unlike {p}")
    return torch.native_dropout(x, p, True)[0] if training and p else x
