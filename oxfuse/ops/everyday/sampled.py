"""Functions that are given by samples or by a polynomial's coefficients."""

from typing import Any

from oxfuse import ops
from oxfuse.errors import InvalidAttribute
from oxfuse.graph import dims
from oxfuse.graph.dtypes import BOOL, COMPLEX, FLOAT64, INT64
from oxfuse.ops import Array, Operand, convolution
from oxfuse.ops.axes import Axes, normal_axes, normal_axis
from oxfuse.ops.everyday.matrices import vander, vector
from oxfuse.ops.promotion import in_floats


def interp(
    x: Operand, xp: Operand, fp: Operand, /, left: Operand | None = None, right: Operand | None = None
) -> Array:
    """The broken line through the points `xp`, which ascend, and `fp`. In float64, rounded once."""
    dtype = ops.result_type(x, xp, fp, 0.0)
    wide = ops.result_type(dtype, FLOAT64)
    x, xp, fp = ops.asarray(x, FLOAT64), vector(ops.asarray(xp, FLOAT64), "xp"), ops.asarray(fp, wide)
    ops.require_shape(fp.shape, xp.shape, "the shape of fp")
    ops.require(1, "is at most", xp.size, lambda: "there are no points to interpolate between")
    after = ops.searchsorted(xp, x, side="right")
    ends = [ops.clip(place, 0, xp.size - 1) for place in (after - 1, after)]
    (x0, x1), (y0, y1) = ([ops.take(points, end) for end in ends] for points in (xp, fp))
    flat = ops.equal(y0, y1) | ops.equal(x, x0)
    slope = (y1 - y0) / ops.where(flat, 1, x1 - x0)
    # A line is followed from its finite end, so that infinities do not cancel.
    from_right = ops.isinf(x0) | ops.isinf(y0)
    line = slope * (x - ops.where(from_right, x1, x0)) + ops.where(from_right, y1, y0)
    line = ops.where(flat, y0, line)
    for outside, value in ((x < xp[0], left), (x > xp[-1], right), (ops.isnan(x), x)):
        line = line if value is None else ops.where(outside, ops.asarray(value, wide), line)
    return ops.astype(line, dtype)


def polyval(p: Operand, x: Operand, /) -> Array:
    """Horner's rule, `y * x + coefficient`, from the highest power down."""
    p, x = ops.promote(p, x)
    y = ops.zeros_like(x)
    for coefficient in p:
        y = y * x + coefficient
    return y


def polyfit(x: Operand, y: Operand, /, deg: int, *, w: Operand | None = None) -> Array:
    """The coefficients, from the highest power down, that minimize `norm(w * (polyval(p, x) - y))`."""
    from oxfuse.ops import matrices  # It is slow to import.

    if (deg := int(ops.to_dim(deg))) < 0:
        raise InvalidAttribute(f"a polynomial's degree cannot be {deg}")
    dtype = ops.result_type(x, y, 0.0)
    x, y = (ops.asarray(each, ops.result_type(dtype, FLOAT64)) for each in (x, y))
    design = vander(x, deg + 1)
    if w is not None:
        w = vector(ops.asarray(w, FLOAT64), "w")
        design, y = design * w[:, None], y * _along(w, 0, y.ndim)
    # Columns of one length keep the powers of a large x from hiding the others.
    norms = matrices.vector_norm(design, axis=0)
    norms = ops.where(norms == 0, 1, norms)
    return ops.astype(matrices.lstsq(design / norms, y)[0] / _along(norms, 0, y.ndim), dtype)


def _along(x: Array, axis: int, rank: int) -> Array:
    """A vector, ready to broadcast along an axis."""
    return ops.reshape(x, (x.size, *[1] * (rank - axis - 1))) if x.ndim == 1 else x


def trapezoid(y: Operand, /, x: Operand | None = None, dx: Operand = 1.0, axis: int = -1) -> Array:
    """`sum(step * (y[1:] + y[:-1]) / 2)`, where a step is `dx` or a difference of `x`."""
    (y, steps), dtype = in_floats(y, dx if x is None else x)
    axis = normal_axis(axis, y.ndim)
    if x is not None:
        steps = ops.diff(_along(steps, axis, y.ndim), axis=axis - y.ndim)
    sums = ops.slice_axis(y, axis, 1, None) + ops.slice_axis(y, axis, None, -1)
    return ops.astype(ops.sum(steps * sums / 2, axis), dtype)


def gradient(f: Operand, /, *spacings: Operand, axis: Axes = None) -> Any:
    """Central differences, and one-sided ones at the ends: one array, or a tuple for several axes.

    A spacing is a step or the coordinates. There is one for each axis, one for all, or none for steps of 1.
    """
    (f, *steps), dtype = in_floats(f, *(spacings or [1]))
    axes = normal_axes(axis, f.ndim)
    if len(steps) not in (1, len(axes)):
        raise InvalidAttribute(f"{len(steps)} spacings do not match {len(axes)} axes")
    found = tuple(ops.astype(_slopes(f, *each), dtype) for each in zip(axes, steps * len(axes)))
    return found[0] if len(found) == 1 else found


def _slopes(f: Array, axis: int, spacing: Array) -> Array:
    ops.require(2, "is at most", f.shape[axis], lambda: "a slope needs two points")
    f = ops.moveaxis(f, axis, -1)
    if spacing.ndim:
        ops.require_shape(spacing.shape, f.shape[-1:], "the shape of the coordinates")
        steps = ops.diff(spacing)
        sides = ops.diff(f) / steps
        inner = (steps[1:] * sides[..., :-1] + steps[:-1] * sides[..., 1:]) / (steps[:-1] + steps[1:])
    else:
        sides, inner = ops.diff(f) / spacing, (f[..., 2:] - f[..., :-2]) / (2 * spacing)
    return ops.moveaxis(ops.concat([sides[..., :1], inner, sides[..., -1:]], -1), -1, axis)


def _slide(signal: Array, window: Array, pads: list[dims.Dim]) -> Array:
    if signal.dtype == BOOL:
        return ops.astype(_slide(ops.astype(signal, INT64), ops.astype(window, INT64), pads), BOOL)
    if signal.dtype in COMPLEX:
        (a, b), (c, d) = ((ops.real(x), ops.imag(x)) for x in (signal, window))
        return ops.make_complex(
            _slide(a, c, pads) - _slide(b, d, pads), _slide(a, d, pads) + _slide(b, c, pads)
        )
    return convolution.conv(signal[None, None], window[None, None], pads=pads)[0, 0]


def _convolve(a: Array, v: Array, mode: str, correlates: bool) -> Array:
    a, v = (vector(x if x.ndim else x[None], "each operand") for x in (a, v))
    v = ops.conj(v[::-1]) if correlates else v
    swapped = dims.at_most(a.size + 1, v.size)
    a, v = (v, a) if swapped else (a, v)
    ops.require(1, "is at most", v.size, lambda: "an operand is empty")
    ops.require(v.size, "is at most", a.size, lambda: "with symbolic sizes the longer operand comes first")
    reach = v.size - 1
    before = reach // 2 if swapped and correlates else v.size // 2
    pads: dict[str, list[dims.Dim]] = {
        "full": [reach, reach],
        "same": [before, reach - before],
        "valid": [0, 0],
    }
    if mode not in pads:
        raise InvalidAttribute(f"mode is one of {list(pads)}, not {mode!r}")
    return _slide(a, v[::-1], pads[mode])


def convolve(a: Operand, v: Operand, /, mode: str = "full") -> Array:
    """As `numpy.convolve`. The shorter vector, reversed, is the window of a convolution by rule 3."""
    first, second = ops.promote(a, v)
    return _convolve(first, second, mode, False)


def correlate(a: Operand, v: Operand, /, mode: str = "valid") -> Array:
    """As `numpy.correlate`: `convolve` with the conjugate of `v`, reversed."""
    first, second = ops.promote(a, v)
    return _convolve(first, second, mode, True)
