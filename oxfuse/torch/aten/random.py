"""Random numbers and dropout, on rule 12's generator. Each operator draws one key from PyTorch's."""

from typing import Any

import torch

from oxfuse import ops
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import BOOL, FLOAT32, FLOATS
from oxfuse.ops import distributions
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Result, computing_type, converted, rule
from oxfuse.torch.overrides import override


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise RuntimeError(problem)


@rule("rand", "rand_like")
def rand(like: Any, key: Array, result: Result) -> Array:
    return distributions.uniform(key, result.shape, result.dtype)


@rule("uniform")
def uniform(x: Array, low: float, high: float, key: Array, result: Result) -> Array:
    _require(low <= high, f"uniform_ needs from <= to, not {low} and {high}")
    return distributions.uniform(key, result.shape, result.dtype, low, high)


@rule("randn", "randn_like")
def randn(like: Any, key: Array, result: Result) -> Array:
    return distributions.normal(key, result.shape, computing_type(result.dtype))


@rule("normal_functional")
def normal_like(x: Array, mean: float, std: float, key: Array, result: Result) -> Array:
    _require(std >= 0, f"normal expects std >= 0, not {std}")
    return randn(x, key, result) * std + mean


@rule("randperm")
def randperm(count: Dim, key: Array) -> Array:
    return distributions.permutation(key, count)


@rule("randint.low", "randint.low_generator")
def randint(low: Dim, high: Dim, shape: Any, key: Array, result: Result) -> Array:
    ops.require(low + 1, "is at most", high, lambda: f"there is no integer from {low} up to {high}")
    return distributions.randint(key, result.shape, low, high)


@rule("randint.default", "randint.generator")
def randint_below(high: Dim, shape: Any, key: Array, result: Result) -> Array:
    return randint(0, high, shape, key, result)


@rule("random.from", "random.default")
def random_from(x: Array, low: int = 0, high: int | None = None, *, key: Array, result: Result) -> Array:
    """By default, up to the largest of the consecutive integers that the type holds."""
    if high is None:
        dtype = result.dtype
        high = 1 + (
            1 if dtype == BOOL else int(2 / ops.finfo(dtype).eps) if dtype in FLOATS else ops.iinfo(dtype).max
        )
    return randint(low, high, None, key, result)


@rule("random.to")
def random_to(x: Array, high: int, key: Array, result: Result) -> Array:
    return randint(0, high, None, key, result)


@rule("bernoulli.p", "bernoulli.Tensor")
def bernoulli(x: Array, p: Any, key: Array, result: Result) -> Array:
    _require(isinstance(p, Array) or 0 <= p <= 1, f"a probability lies in [0, 1], unlike {p}")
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
    _require(0 <= p <= 1, f"a dropout probability lies in [0, 1], unlike {p}")
    return torch.native_dropout(x, p, True)[0] if training and p else x
