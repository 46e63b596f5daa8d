"""Resize and Upsample, one axis at a time from the last."""

import operator as arithmetic
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, UINT8, DType
from oxfuse.onnx.operators.interpolation import Kernel, cubic, linear
from oxfuse.onnx.operators.operands import chosen, fixed_size, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes

_MAX_COLORS = 4
# Below this scale, linear interpolation reads so few elements that it pays to copy them out.
_SPARSE = 0.25


@dataclass(frozen=True)
class _AxisResize:
    """One axis goes from `old` elements to `new` ones. `start` and `end` bound the region of interest."""

    old: Dim
    new: Dim
    numerator: Array
    denominator: Array | float = 1.0
    start: Array | float = 0.0
    end: Array | float = 1.0

    @cached_property
    def scale(self) -> Array:
        return self.numerator / self.denominator

    def exact_sources(self, transformation: str) -> Array:
        """As `sources`, but halfway between two elements just where the true coordinate is.

        In float64 the products are exact, and one division never rounds onto or off a half.
        """
        x, old, new = (ops.astype(each, FLOAT64) for each in (ops.iota(self.new), self.old, self.new))

        def unscaled(at: Array) -> Array:
            return at * self.denominator / self.numerator

        formulas: dict[str, Callable[[], Array]] = {
            "half_pixel": lambda: unscaled(x + 0.5) - 0.5,
            "half_pixel_symmetric": lambda: unscaled(x + 0.5 - new / 2) + (old - 1) / 2,
            "pytorch_half_pixel": lambda: ops.where(new > 1, unscaled(x + 0.5) - 0.5, 0),
            "asymmetric": lambda: unscaled(x),
            "tf_half_pixel_for_nn": lambda: unscaled(x + 0.5),
        }
        return formulas.get(transformation, lambda: self.sources(transformation, FLOAT64))()

    def sources(self, transformation: str, dtype: DType) -> Array:
        """The coordinate in the input of each output."""
        x, old, new, scale, start, end = (
            ops.astype(each, dtype)
            for each in (ops.iota(self.new), self.old, self.new, self.scale, self.start, self.end)
        )
        centred, last = (x + 0.5) / scale - 0.5, old - 1
        formulas: dict[str, Callable[[], Array]] = {
            "half_pixel": lambda: centred,
            "half_pixel_symmetric": lambda: old / 2 * (1 - new / (scale * old)) + (x + 0.5) / scale - 0.5,
            "pytorch_half_pixel": lambda: ops.where(new > 1, centred, 0),
            "align_corners": lambda: ops.where(new > 1, x * last / (new - 1), 0),
            "asymmetric": lambda: x / scale,
            "tf_half_pixel_for_nn": lambda: (x + 0.5) / scale,
            "tf_crop_and_resize": lambda: ops.where(
                new > 1, start * last + x * (end - start) * last / (new - 1), (start + end) * 0.5 * last
            ),
        }
        return chosen(formulas, transformation, "coordinate_transformation_mode")()


def _known(x: Array) -> float | None:
    numbers = ops.known_numbers(x)
    return None if numbers is None else float(numbers.item())


def _scaled(size: Dim, scale: Array) -> Dim:
    if (known := _known(scale)) is not None:
        if not 0 < known < float("inf"):
            raise InvalidAttribute(f"a scale must be positive and finite, not {known}")
        numerator, denominator = known.as_integer_ratio()
        if denominator <= 64:
            return size * numerator // denominator
    # In float32, so that 0.7 of 10 is 7.
    return ops.measure(ops.astype(ops.floor(ops.astype(size, FLOAT32) * ops.astype(scale, FLOAT32)), INT64))


def _listed(x: Array, count: int, what: str) -> list[Array]:
    ops.require(x.size, "equals", count, lambda: f"{what} must have {count} elements, not {x.size}")
    return list(ops.reshape(x, count))


def _axis_resizes(
    olds: Sequence[Dim], scales: Array | None, sizes: Array | None, policy: str
) -> list[_AxisResize]:
    if scales is not None and sizes is None:
        factors = _listed(ops.astype(scales, FLOAT64), len(olds), "scales")
        return [_AxisResize(old, _scaled(old, scale), scale) for old, scale in zip(olds, factors)]
    if sizes is None or scales is not None:
        raise InvalidAttribute("needs either scales or sizes")
    news = [ops.measure(size) for size in _listed(ops.astype(sizes, INT64), len(olds), "sizes")]
    found = [
        _AxisResize(old, new, *(ops.asarray(1 if new == old else size, FLOAT64) for size in (new, old)))
        for old, new in zip(olds, news)
    ]
    policies = {"stretch": None, "not_larger": ops.less, "not_smaller": ops.greater}
    if not (beats := chosen(policies, policy, "keep_aspect_ratio_policy")):
        return found

    def better(a: _AxisResize, b: _AxisResize) -> _AxisResize:
        pick = partial(ops.where, beats(b.scale, a.scale))
        return replace(
            a, numerator=pick(b.numerator, a.numerator), denominator=pick(b.denominator, a.denominator)
        )

    best = reduce(better, found)
    return [
        replace(best, old=old, new=ops.measure(ops.astype(best.scale * old + 0.5, INT64))) for old in olds
    ]


def _along(values: Array, x: Array, axis: int) -> Array:
    """Values whose axes start at this axis of `x`."""
    return ops.reshape(values, (*values.shape, *[1] * (x.ndim - axis - 1)))


def _clipped(places: Array, size: Dim) -> Array:
    return ops.clip(ops.astype(places, INT64), 0, size - 1)


def _pick(x: Array, indices: dict[int, Array], shrinks: bool) -> Array:
    """Take along several axes. Where they shrink, one gather spares copying rows of which little is kept."""
    first, *others = axes = sorted(indices)
    if shrinks and axes[-1] - first == len(others):
        flat = reduce(
            lambda flat, axis: flat[..., None] * x.shape[axis] + indices[axis], others, indices[first]
        )
        return ops.take(ops.merge_axes(x, first, len(axes)), flat, axis=first)
    return reduce(lambda x, axis: ops.take(x, indices[axis], axis=axis), reversed(axes), x)


def _nearest(at: Array, scale: Array, mode: str | None) -> Array:
    """Without a mode, as before opset 11."""
    if mode is None:
        return ops.where(scale < 1, ops.ceil(at), ops.floor(at))
    below = ops.floor(at)
    rest = at - below
    ups = {
        "round_prefer_floor": rest > 0.5,
        "round_prefer_ceil": rest >= 0.5,
        "floor": rest > 1,
        "ceil": rest > 0,
    }
    return ops.where(chosen(ups, mode, "nearest_mode"), below + 1, below)


class _Taps(NamedTuple):
    """As `weighted_take` reads them."""

    indices: Array
    weights: Array


def _taps(size: Dim, at: Array, kernel: Kernel, squeeze: Array | None, exclude: bool, dtype: DType) -> _Taps:
    """The elements around each coordinate. `squeeze` widens the kernel against aliasing."""
    reach: Dim = kernel.radius
    if squeeze is not None:
        reach = ops.measure(ops.astype(ops.where(squeeze > 0, ops.ceil(kernel.radius / squeeze), 1), INT64))
    places = ops.floor(at)[:, None] + ops.astype(ops.iota(2 * reach) + (1 - reach), FLOAT64)
    distances = abs(places - at[:, None])
    weights = kernel.weight(distances if squeeze is None else distances * squeeze)
    if exclude:
        weights = ops.where((places >= 0) & (places < size), weights, 0)
    if exclude or squeeze is not None:
        weights = weights / ops.sum(weights, -1, keepdims=True)
    factors = ops.astype(weights.T, dtype)
    # A weight of zero leaves its element out, so that an axis with a scale of 1 never mixes its rows.
    return _Taps(ops.where(factors == 0, -1, _clipped(places.T, size)), factors)


def _thinned(size: Dim, taps: _Taps) -> tuple[Array, _Taps]:
    """The elements that the taps read, or all if that is no more, and the taps among those."""
    indices, weights = taps
    kept, few = dims.minimum(indices.size, size), ops.asarray(indices.size) < size
    read = ops.maximum(ops.window(ops.reshape(indices, indices.size), 0, 0, kept), 0)
    in_turn = ops.where(few & (indices >= 0), ops.reshape(ops.iota(indices.size), indices.shape), indices)
    return ops.where(few, read, ops.iota(kept)), _Taps(in_turn, weights)


def _blend(x: Array, taps: dict[int, _Taps], sparse: Sequence[int], from_left: bool) -> Array:
    """From the last axis, once the `sparse` ones have lost what they would never read."""
    if set(sparse) - {max(taps)}:
        read = {}
        for axis in sparse:
            read[axis], taps[axis] = _thinned(x.shape[axis], taps[axis])
        x = _pick(x, read, shrinks=True)
    for axis in sorted(taps, reverse=True):
        x = ops.weighted_take(x, *taps[axis], axis=axis, from_left=from_left)
    return x


def _given(x: Array | None, rival: Array | None = None) -> Array | None:
    """An empty operand is left out. Beside a `rival`, one of symbolic length may turn out to be."""
    if x is None:
        return None
    size = (
        x.size if rival is None or rival.size == 0 else fixed_size(x.size, "the length of scales and sizes")
    )
    return None if size == 0 else x


@operator("Resize", since=11)
def resize(
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str | None = "round_prefer_floor",
) -> Array:
    kernels = {
        "nearest": None,
        "linear": Kernel(1, linear),
        "cubic": Kernel(2, partial(cubic, a=cubic_coeff_a)),
    }
    kernel, along = chosen(kernels, mode, "mode"), normal_axes(axes or None, x.ndim)
    scales = _given(scales, sizes)
    sizes = _given(sizes, scales)
    found = _axis_resizes([x.shape[axis] for axis in along], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    if crops and (roi := _given(roi)) is not None:
        ends = _listed(roi, 2 * len(along), "roi")
        found = [replace(each, start=a, end=b) for each, a, b in zip(found, ends, ends[len(along) :])]
    changed = {
        axis: each
        for axis, each in zip(along, found)
        if [_known(ops.asarray(number)) for number in (each.scale, each.start, each.end)] != [1, 0, 1]
    }
    if not changed:
        return x

    # Convolutions around an image want its channels last, but a photograph or a feed is best left as it is.
    is_fed = ops.recorder().builder.producers.get(x.value) is None
    is_deep = min(changed) > 1 and not (is_fed or dims.at_most(x.shape[1], _MAX_COLORS))
    order = [0, *range(2, x.ndim), 1] if is_deep else list(range(x.ndim))
    y = ops.permute_dims(x, order)
    # A scale that is not known is taken to shrink a photograph, and to enlarge a map of features.
    guesses = {source: _known(each.scale) or (2 if is_deep else 0) for source, each in changed.items()}
    masks, taps, nearest = [], {}, {}
    for source in changed:
        axis, change = order.index(source), changed[source]
        # With `floor` and `ceil`, float32 decides which element it is, as it does in PyTorch.
        at = change.sources(coordinate_transformation_mode, FLOAT64 if kernel else FLOAT32)
        if kernel:
            squeeze = ops.minimum(change.scale, 1) if antialias else None
            dtype = ops.result_type(x, FLOAT32)
            taps[axis] = _taps(change.old, at, kernel, squeeze, bool(exclude_outside), dtype)
        elif nearest_mode in ("round_prefer_floor", "round_prefer_ceil"):
            exact = change.exact_sources(coordinate_transformation_mode)
            if scales is not None:
                # A scale such as 2.3 is rounded already. Float32 finds the ties that it was meant to have.
                exact = ops.where(exact - ops.floor(exact) == 0.5, exact, ops.astype(at, FLOAT64))
            nearest[axis] = _clipped(_nearest(exact, change.scale, nearest_mode), change.old)
        else:
            nearest[axis] = _clipped(_nearest(at, change.scale, nearest_mode), change.old)
        if crops:
            masks.append(_along((at < 0) | (at > change.old - 1), y, axis))
    if kernel:
        sparse = [order.index(source) for source, guess in guesses.items() if guess * kernel.radius < _SPARSE]
        y = _blend(y if y.dtype == UINT8 else wide(y), taps, [] if antialias else sparse, not antialias)
    else:
        y = _pick(y, nearest, shrinks=max(guesses.values()) < 1)
    if masks:
        y = ops.where(reduce(arithmetic.or_, masks), ops.astype(extrapolation_value, y.dtype), y)
    y = ops.round(y) if kernel and x.dtype not in FLOATS else y
    return ops.moveaxis(ops.astype(y, x.dtype), range(x.ndim), order)


@operator("Upsample", since=7)
@operator("Resize", since=10)
def upsample(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    return resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=None)
