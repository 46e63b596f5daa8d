"""Running sums, products and extremes."""

from collections.abc import Callable, Sequence
from typing import Any

from oxfuse import ops
from oxfuse.graph.dtypes import FLOAT64
from oxfuse.ops.array import Array
from oxfuse.torch.aten.arithmetic import logaddexp
from oxfuse.torch.aten.reductions import accumulated
from oxfuse.torch.aten.table import Result, rule
from oxfuse.torch.aten.views import with_an_axis


@rule("cumsum")
def cumsum(x: Array, axis: int, result: Result) -> Array:
    return ops.cumulative_sum(with_an_axis(accumulated(x, result)), axis)


@rule("cumprod")
def cumprod(x: Array, axis: int, result: Result) -> Array:
    return ops.cumulative_prod(with_an_axis(accumulated(x, result)), axis)


def _doubling(
    combine: Callable[[Any, Any], Sequence[Array]], parts: Sequence[Array], axis: int
) -> list[Array]:
    """Hillis and Steele's scan. What is combined at a position does not depend on what follows it."""
    size = int(parts[0].shape[axis])
    for gap in (1 << bit for bit in range(max(size - 1, 0).bit_length())):
        earlier, later = ([ops.window(x, axis, start, size - gap) for x in parts] for start in (0, gap))
        parts = [
            ops.concat([ops.window(x, axis, 0, gap), y], axis) for x, y in zip(parts, combine(earlier, later))
        ]
    return list(parts)


def running_extreme(x: Array, axis: int, largest: bool) -> list[Array]:
    """With its index. As in PyTorch, the last of equal elements wins."""

    def combine(earlier: Sequence[Array], later: Sequence[Array]) -> list[Array]:
        wins = (later[0] >= earlier[0] if largest else later[0] <= earlier[0]) | ops.isnan(later[0])
        return [ops.where(wins, new, old) for old, new in zip(earlier, later)]

    x = with_an_axis(x)
    return _doubling(
        combine, [x, ops.broadcast_to(ops.positions_along(x.shape, axis % x.ndim), x.shape)], axis
    )


@rule("cummax")
def cummax(x: Array, axis: int) -> list[Array]:
    return running_extreme(x, axis, True)


@rule("cummin")
def cummin(x: Array, axis: int) -> list[Array]:
    return running_extreme(x, axis, False)


@rule("logcumsumexp", "_logcumsumexp")
def logcumsumexp(x: Array, axis: int) -> Array:
    wide = with_an_axis(ops.astype(x, ops.result_type(x, FLOAT64)))
    return _doubling(lambda earlier, later: [logaddexp(earlier[0], later[0])], [wide], axis)[0]
