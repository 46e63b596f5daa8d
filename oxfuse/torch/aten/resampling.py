"""Resizing, and reading images at the points of a grid. Coordinates are computed as PyTorch computes them."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from oxfuse import ops
from oxfuse.frontend.gradients.transforms import vjp
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, UINT8, DType
from oxfuse.onnx.operators.interpolation import Kernel, Tap, cubic, interpolate, linear, pixels
from oxfuse.ops.array import Array
from oxfuse.torch.aten.checks import require
from oxfuse.torch.aten.images import pulled_back, ranked
from oxfuse.torch.aten.table import rule
from oxfuse.torch.overrides import UNDECOMPOSED, describe_result, override

aten = torch.ops.aten

Factor: TypeAlias = float | None
Resize: TypeAlias = Callable[[Array, int, Dim, bool, Factor], Array]
"""Gives one axis a new size, given whether corners are aligned and the caller's factor."""

_CUBIC = Kernel(2, cubic)


def _step(size: Dim, count: Dim, aligned: bool, factor: Factor, dtype: DType) -> Array:
    """The distance in the input between two outputs."""
    if aligned:
        return ops.asarray((size - 1) * dims.less(1, count), dtype) / ops.asarray(
            dims.maximum(count - 1, 1), dtype
        )
    if factor is not None and factor > 0:
        return ops.astype(1 / ops.asarray(factor, FLOAT64), dtype)
    return ops.asarray(size, dtype) / ops.asarray(count, dtype)


def _nearest(offset: float, x: Array, axis: int, count: Dim, aligned: bool, factor: Factor) -> Array:
    size, outputs = x.shape[axis], ops.iota(count)
    step = _step(size, count, False, factor, FLOAT32)
    at = ops.astype((ops.astype(outputs, FLOAT32) + offset) * step, INT64)
    # PyTorch's older mode ignores the factor where the size stays or doubles.
    if not (offset and factor):
        at = ops.where(
            ops.equal(size, count), outputs, ops.where(ops.equal(2 * size, count), outputs // 2, at)
        )
    return ops.take(x, ops.minimum(at, size - 1), axis=axis)


def _sources(x: Array, axis: int, count: Dim, aligned: bool, factor: Factor) -> Array:
    step, outputs = (
        _step(x.shape[axis], count, aligned, factor, x.dtype),
        ops.astype(ops.iota(count), x.dtype),
    )
    return step * outputs if aligned else step * (outputs + 0.5) - 0.5


def _linear_taps(at: Array) -> list[Tap]:
    """Unlike a function of distance, these have a slope at whole coordinates."""
    below = ops.floor(at)
    return [(below, 1 - (at - below)), (below + 1, at - below)]


def _weighted(x: Array, axis: int, taps: Sequence[Tap]) -> Array:
    """From the left, with the edges repeated. A tap of no weight is left out."""
    places, weights = (ops.stack(each) for each in zip(*taps))
    places = ops.where(weights == 0, -1, ops.clip(ops.astype(places, INT64), 0, x.shape[axis] - 1))
    return ops.weighted_take(x, places, weights, axis=axis, from_left=True)


def _linear(x: Array, axis: int, count: Dim, aligned: bool, factor: Factor) -> Array:
    at = ops.maximum(_sources(x, axis, count, aligned, factor), 0)
    at = ops.where(ops.equal(x.shape[axis], count), ops.astype(ops.iota(count), x.dtype), at)
    return _weighted(x, axis, _linear_taps(at))


def _cubic(x: Array, axis: int, count: Dim, aligned: bool, factor: Factor) -> Array:
    return _weighted(x, axis, _CUBIC.taps(_sources(x, axis, count, aligned, factor)))


def _lanczos(distance: Array) -> Array:
    angle = distance * math.pi
    weight = ops.sin(angle) / angle * (ops.sin(angle / 3) / (angle / 3))
    return ops.where(distance == 0, 1, ops.where(distance < 3, weight, 0))


def _antialiased(kernel: Kernel, x: Array, axis: int, count: Dim, aligned: bool, factor: Factor) -> Array:
    """The kernel is stretched over the inputs of each output, cut at the edges, and divided by its sum."""
    size, count = int(x.shape[axis]), int(count)
    if size == count:
        return x
    step = _step(size, count, aligned, factor, x.dtype)
    stretch, middles = ops.maximum(step, 1), step * (ops.astype(ops.iota(count), x.dtype) + 0.5)
    first = ops.maximum(ops.astype(middles - stretch * kernel.radius + 0.5, INT64), 0)
    reach = ops.known_numbers(stretch * kernel.radius)
    assert reach is not None
    places = first + ops.iota(min(2 * math.ceil(reach) + 1, size))[:, None]
    weights = ops.where(
        places < size, kernel.weight(abs(ops.astype(places, x.dtype) - middles + 0.5) / stretch), 0
    )
    places = ops.where(weights == 0, -1, places)
    return ops.weighted_take(x, places, weights / ops.sum(weights, 0), axis=axis, from_left=True)


def _resized(resize: Resize, x: Array, sizes: Shape, aligned: bool, factors: Sequence[Factor]) -> Array:
    """One axis at a time, from the last. Bytes are rounded after each, as PyTorch rounds them."""
    for axis in reversed(range(2, x.ndim)):
        settings = axis, sizes[axis - 2], aligned, factors[axis - 2]
        if x.dtype in FLOATS or resize in _NEAREST:
            x = resize(x, *settings)
        else:
            require(x.dtype == UINT8, f"only floats and uint8 can be interpolated, not {x.dtype}")
            x = ops.astype(ops.floor(resize(ops.astype(x, FLOAT32), *settings) + 0.5), x.dtype)
    return x


def _like_the_input(g: torch.Tensor, sizes: Any, shape: Any, *_: Any) -> torch.Tensor:
    return g.new_empty(shape).to(memory_format=torch._prims_common.suggest_memory_format(g))


def _register(name: str, resize: Resize) -> None:
    def settings(given: Sequence[Any]) -> tuple[bool, Sequence[Factor]]:
        """The nearest modes take no `align_corners`."""
        return (False, given) if resize in _NEAREST else (given[0], given[1:])

    @rule(f"{name}.default")
    def forward(x: Array, sizes: Shape, a: Any, b: Any = None, c: Any = None, d: Any = None) -> Array:
        return _resized(resize, x, sizes, *settings([a, b, c, d]))

    @rule(f"{name}_backward")
    def backward(
        g: Array, sizes: Shape, shape: Shape, a: Any, b: Any = None, c: Any = None, d: Any = None
    ) -> Array:
        return pulled_back(g, lambda x: forward(x, sizes, a, b, c, d), ops.zeros(shape, g.dtype))

    operator = getattr(aten, name)
    UNDECOMPOSED.append(operator.default)
    describe_result(getattr(aten, f"{name}_backward").default, _like_the_input)

    @override(operator.vec)
    def by_size_or_factor(x: torch.Tensor, sizes: Sequence[int] | None, *rest: Any) -> Any:
        *aligned, factors = rest
        sizes = torch._decomp.decompositions.upsample_compute_output_size(x.shape, sizes, factors)
        return operator.default(x, sizes, *aligned, *(factors or ()))


_NEAREST = partial(_nearest, 0.0), partial(_nearest, 0.5)
for _rank, _prefix in enumerate(("", "bi", "tri"), 1):
    _register(f"upsample_nearest{_rank}d", _NEAREST[0])
    _register(f"_upsample_nearest_exact{_rank}d", _NEAREST[1])
    _register(f"upsample_{_prefix}linear{_rank}d", _linear)
_register("upsample_bicubic2d", _cubic)
_register("_upsample_bilinear2d_aa", partial(_antialiased, Kernel(1, linear)))
_register("_upsample_bicubic2d_aa", partial(_antialiased, Kernel(2, partial(cubic, a=-0.5))))
if hasattr(aten, "_upsample_lanczos2d_aa"):  # PyTorch 2.11 lacks it.
    _register("_upsample_lanczos2d_aa", partial(_antialiased, Kernel(3, _lanczos)))

_BILINEAR, _CLOSEST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _padded(at: Array, size: Dim, padding: int, aligned: bool) -> Array:
    if padding == _ZEROS:
        return at
    if padding == _REFLECTION:
        low, span = (0.0, dims.maximum(size - 1, 1)) if aligned else (-0.5, size)
        at = abs(at - low)
        rest = at - ops.floor(at / (2 * span)) * (2 * span)
        at = ops.where(rest < span, rest, 2 * span - rest) + low
    # Unlike `clip`, this has no slope at either end.
    return ops.where(at <= 0, 0, ops.where(at >= size - 1, ops.asarray(size - 1, at.dtype), at))


@ranked("grid_sampler_{}d")
def grid_sample(rank: int, x: Array, grid: Array, mode: int, padding: int, aligned: bool) -> Array:
    require(x.dtype == grid.dtype, f"the grid must have the input's type {x.dtype}, not {grid.dtype}")
    images = ops.reshape(ops.iota(x.shape[0]), (x.shape[0], *[1] * rank))
    # A grid lists the last axis first.
    shifted = [(grid[..., rank - 1 - i] + 1, size) for i, size in enumerate(x.shape[2:])]
    axes = [(u / 2 * (size - 1) if aligned else (u * size - 1) / 2, size) for u, size in shifted]
    pad = partial(_padded, padding=padding, aligned=aligned)
    if mode == _CLOSEST:
        values, inside = pixels(x, images, [ops.round(pad(*axis)) for axis in axes])
        return ops.moveaxis(ops.where(inside, values, 0), -1, 1)
    if mode == _BICUBIC:
        taps = [[(pad(place, size), weight) for place, weight in _CUBIC.taps(at)] for at, size in axes]
    else:
        taps = [_linear_taps(pad(*axis)) for axis in axes]
    return ops.moveaxis(interpolate(x, images, taps), -1, 1)


@ranked("grid_sampler_{}d_backward")
def grid_sample_backward(
    rank: int, g: Array, x: Array, grid: Array, mode: int, padding: int, aligned: bool, mask: Sequence[bool]
) -> list[Array | None]:
    for_x, for_grid = vjp(lambda x, grid: grid_sample(rank, x, grid, mode, padding, aligned), x, grid)[1](g)
    return [for_x if mask[0] else None, for_grid]


@rule("affine_grid_generator")
def affine_grid(theta: Array, shape: Shape, aligned: bool) -> Array:
    """The product of each point and theta's transpose. A point lists the last axis first, and ends in 1."""
    lines = [
        ops.astype(2 * ops.iota(n) + (1 - n), FLOAT64) / (dims.maximum(n - 1, 1) if aligned else n)
        for n in shape[2:]
    ]
    coordinates = ops.meshgrid(*lines, indexing="ij")
    points = ops.astype(ops.stack([*coordinates[::-1], ops.ones_like(coordinates[0])], -1), theta.dtype)
    return ops.merge_axes(points, 0, len(lines)) @ theta.mT
