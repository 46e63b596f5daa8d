"""What the rules for images share. An image is [batch, channels, *spatial], and may lack the batch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oxfuse import ops
from oxfuse.frontend.gradients.transforms import vjp
from oxfuse.ops.array import Array
from oxfuse.torch.aten.table import Function, rule

Ints = Sequence[int]


def for_each_axis(setting: Ints, count: int) -> list[int]:
    """ATen lets one number stand for all spatial axes."""
    return [*setting] * count if len(setting) == 1 else [*setting]


def ranked(name: str, ranks: Ints = (2, 3), **settings: Any) -> Callable[[Function], Function]:
    """A rule for each number of spatial axes, which fills the `{}` in the name and is its first argument."""

    def register(function: Function) -> Function:
        for rank in ranks:
            rule(name.format(rank), **settings)(partial(function, rank))
        return function

    return register


def batched(x: Array, rank: int) -> Array:
    return x if x.ndim == rank + 2 else x[None]


def pulled_back(g: Array, function: Callable[[Array], Array], x: Array) -> Array:
    """The gradient for `x`, given that for the function's result."""
    y, pullback = vjp(function, x)
    found: Array = pullback(ops.reshape(g, y.shape))[0]
    return found
