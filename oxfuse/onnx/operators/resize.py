"""Resize and Upsample, one axis at a time from the last."""

import operator as arithmetic
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, DType
from oxfuse.onnx.operators.interpolation import Kernel, cubic, linear
from oxfuse.onnx.operators.operands import chosen, fixed_size, wide
from oxfuse.onnx.operators.registry import operator
from oxfuse.ops.array import Array
from oxfuse.ops.axes import normal_axes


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


def _pick(x: Array, axis: int, places: Array) -> Array:
    return ops.take(x, ops.clip(ops.astype(places, INT64), 0, x.shape[axis] - 1), axis=axis)


def _nearest(x: Array, axis: int, at: Array, scale: Array, mode: str | None) -> Array:
    """Without a mode, as before opset 11."""
    if mode is None:
        return _pick(x, axis, ops.where(scale < 1, ops.ceil(at), ops.floor(at)))
    below = ops.floor(at)
    rest = at - below
    ups = {
        "round_prefer_floor": rest > 0.5,
        "round_prefer_ceil": rest >= 0.5,
        "floor": rest > 1,
        "ceil": rest > 0,
    }
    return _pick(x, axis, ops.where(chosen(ups, mode, "nearest_mode"), below + 1, below))


def _blend(x: Array, axis: int, at: Array, kernel: Kernel, squeeze: Array | None, exclude: bool) -> Array:
    """A weighted sum of the elements around each coordinate. `squeeze` widens the kernel against aliasing."""
    reach: Dim = kernel.radius
    if squeeze is not None:
        reach = ops.measure(ops.astype(ops.where(squeeze > 0, ops.ceil(kernel.radius / squeeze), 1), INT64))
    places = ops.floor(at)[:, None] + ops.astype(ops.iota(2 * reach) + (1 - reach), FLOAT64)
    distances = abs(places - at[:, None])
    weights = kernel.weight(distances if squeeze is None else distances * squeeze)
    if exclude:
        weights = ops.where((places >= 0) & (places < x.shape[axis]), weights, 0)
    if exclude or squeeze is not None:
        weights = weights / ops.sum(weights, -1, keepdims=True)

    def terms(places: Array, weights: Array) -> Array:
        # A weight of zero leaves its element out, so that an axis with a scale of 1 never mixes its rows.
        factor = _along(ops.astype(weights, x.dtype), x, axis)
        return ops.where(factor == 0, -0.0, _pick(x, axis, places) * factor)

    if squeeze is not None:
        return ops.sum(terms(places, weights), axis + 1)
    return reduce(arithmetic.add, map(terms, places.T, weights.T))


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

    # Convolutions around an image want its channels last.
    order = [0, *range(2, x.ndim), 1] if min(changed) > 1 else list(range(x.ndim))
    y = ops.permute_dims(x, order)
    y = wide(y) if kernel else y
    masks = []
    for source in sorted(changed, reverse=True):
        axis, change = order.index(source), changed[source]
        # With `floor` and `ceil`, float32 decides which element it is, as it does in PyTorch.
        at = change.sources(coordinate_transformation_mode, FLOAT64 if kernel else FLOAT32)
        if kernel:
            squeeze = ops.minimum(change.scale, 1) if antialias else None
            y = _blend(y, axis, at, kernel, squeeze, bool(exclude_outside))
        elif nearest_mode in ("round_prefer_floor", "round_prefer_ceil"):
            exact = change.exact_sources(coordinate_transformation_mode)
            if scales is not None:
                # A scale such as 2.3 is rounded already. Float32 finds the ties that it was meant to have.
                exact = ops.where(exact - ops.floor(exact) == 0.5, exact, ops.astype(at, FLOAT64))
            y = _nearest(y, axis, exact, change.scale, nearest_mode)
        else:
            y = _nearest(y, axis, at, change.scale, nearest_mode)
        if crops:
            masks.append(_along((at < 0) | (at > change.old - 1), y, axis))
    if masks:
        y = ops.where(reduce(arithmetic.or_, masks), ops.astype(extrapolation_value, y.dtype), y)
    y = ops.round(y) if kernel and x.dtype not in FLOATS else y
    return ops.moveaxis(ops.astype(y, x.dtype), range(x.ndim), order)


@operator("Upsample", since=7)
@operator("Resize", since=10)
def upsample(x: Array, scales: Array, *, mode: str = "nearest") -> Array:
    return resize(x, None, scales, coordinate_transformation_mode="asymmetric", mode=mode, nearest_mode=None)
