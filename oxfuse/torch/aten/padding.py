"""Padding, with its gradients. A negative width cuts."""

from collections.abc import Iterator
from functools import partial

from oxfuse import ops
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.ops.array import Array
from oxfuse.torch.aten.images import pulled_back
from oxfuse.torch.aten.table import converted, rule


def _widths(x: Array, padding: Shape) -> Iterator[tuple[int, Dim, Dim]]:
    """PyTorch lists the last axis first."""
    return zip(reversed(range(x.ndim)), padding[::2], padding[1::2])


@rule("constant_pad_nd", native=True)
def constant_pad(x: Array, padding: Shape, value: Array) -> Array:
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.ndim
    for axis, before, after in _widths(x, padding):
        first, last = dims.maximum(-before, 0), dims.maximum(-after, 0)
        x = ops.window(x, axis, first, x.shape[axis] - first - last)
        widths[axis] = before + first, after + last
    return ops.pad(x, widths, constant_values=converted(value, x.dtype)) if widths else x


def _padded(reflects: bool, x: Array, padding: Shape) -> Array:
    for axis, before, after in _widths(x, padding):
        last = x.shape[axis] - 1
        at = ops.iota(before + last + 1 + after) - before
        x = ops.take(x, last - abs(last - abs(at)) if reflects else ops.clip(at, 0, last), axis=axis)
    return x


def _padded_backward(reflects: bool, g: Array, x: Array, padding: Shape) -> Array:
    return pulled_back(g, lambda x: _padded(reflects, x, padding), x)


for _kind in ("reflection", "replication"):
    _names = [f"{_kind}_pad{rank}d" for rank in (1, 2, 3)]
    rule(*_names, native=True)(partial(_padded, _kind == "reflection"))
    rule(*[f"{name}_backward" for name in _names])(partial(_padded_backward, _kind == "reflection"))
