"""The discrete Fourier transform, as matrix products in float64.

A signal is `[..., length, 2]`, real part first, or `[..., length, 1]` if it is real. Users store
digests of the results, so neither the methods nor the choice among them may change.
"""

import math

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import ceil, equal, fma, minimum, sqrt, truncating_divide, where
from oxfuse.ops.float64.trigonometry import cos, sin
from oxfuse.ops.manipulation import pad, swapaxes
from oxfuse.ops.promotion import asarray, astype
from oxfuse.ops.recording import measure
from oxfuse.ops.shapes import concat, expand_dims, reshape, stack, take, window

# Up to here one product is faster than two small ones and the shuffling between them.
_MAX_DENSE_LENGTH = 512
# Factors further apart than this cost more than the three balanced transforms of a chirp.
_WIDEST_RATIO = 64


def unit_circle(steps: Array, period: Dim) -> tuple[Array, Array]:
    """The cosine and sine of `2π * steps / period`, for steps from 0 up. Quarter turns are exact."""
    quarters = truncating_divide(8 * steps + period, 2 * period)
    angle = astype(4 * steps - quarters * period, FLOAT64) / period * (math.pi / 2)
    cosine, sine = cos(angle, moderate=True), sin(angle, moderate=True)
    even, front = equal(quarters & 1, 0), equal(quarters & 2, 0)
    x, y = where(even, cosine, -sine), where(even, sine, cosine)
    return where(front, x, -x), where(front, y, -y)


def with_length(x: Array, length: Dim) -> Array:
    """A signal cut short, or followed by zeros."""
    kept = dims.minimum(x.shape[-2], length)
    return pad(window(x, -2, 0, kept), [(0, 0)] * (x.ndim - 2) + [(0, length - kept), (0, 0)])


def transform(x: Array, bins: Dim, inverse: bool = False) -> Array:
    """The first `bins` frequencies of a signal, in float64. The inverse divides by the length."""
    x, length, sign = astype(x, FLOAT64), x.shape[-2], 1 if inverse else -1
    short = dims.less(length, _MAX_DENSE_LENGTH + 1)
    low, high = (1, length) if short == 1 else _factors(length)
    balanced = (1 - short) * dims.less(high, _WIDEST_RATIO * low + 1)
    uneven = 1 - short - balanced
    # The length alone picks the method. If it is symbolic, all three run and two of them get no elements,
    # so that it has the bits of the same length known beforehand.
    parts = []
    if short != 0:
        parts.append(_dense(window(x, -2, 0, length * short), bins * short, sign))
    if balanced != 0:
        whole = _factored(window(x, -2, 0, low * high * balanced), low * balanced, high * balanced, sign)
        parts.append(window(whole, -2, 0, bins * balanced))
    if uneven != 0:
        parts.append(window(_chirped(window(x, -2, 0, length * uneven), sign), -2, 0, bins * uneven))
    spectrum = reshape(concat(parts, axis=-2) if parts[1:] else parts[0], (*x.shape[:-2], bins, 2))
    return spectrum / length if inverse else spectrum


def mirrored(half: Array, length: Dim) -> Array:
    """The whole spectrum of a real signal of this length, from its first half."""
    position = iota(length)
    whole = take(with_length(half, length // 2 + 1), minimum(position, length - position), axis=-2)
    conjugated = expand_dims(2 * position > length, 1) & equal(iota(whole.shape[-1]), 1)
    return where(conjugated, -whole, whole)


def _root_above(size: Dim) -> Dim:
    return measure(astype(ceil(sqrt(asarray(size, FLOAT64))), INT64))


def _factors(length: Dim) -> tuple[Dim, Dim]:
    """The two that are nearest to each other, smaller first."""
    if isinstance(length, int):
        low = max(low for low in range(1, math.isqrt(length) + 1) if length % low == 0)
        return low, length // low
    tried = iota(length + 1) + 1
    best = reductions.max(where(equal(length % tried, 0) & (tried * tried <= length), tried, 1))
    return measure(best), measure(length // best)


def _roots(steps: Array, period: Dim, sign: int) -> Array:
    """`exp(sign * 2πi * steps / period)`, from a table of one period."""
    cosine, sine = unit_circle(iota(period), period)
    return take(stack([cosine, sine * sign], axis=-1), steps % period, axis=0)


def _products(rows: Dim, columns: Dim) -> Array:
    return expand_dims(iota(rows), 1) * iota(columns)


def _times(x: Array, w: Array) -> Array:
    if x.shape[-1] == 1:
        return x * w
    return fma(window(x, -1, 0, 1), w, window(x, -1, 1, 1) * _turned(w))


def _turned(w: Array) -> Array:
    """`w * i`."""
    return stack([-w[..., 1], w[..., 0]], axis=-1)


def _dense(x: Array, bins: Dim, sign: int) -> Array:
    *batch, length, parts = x.shape
    roots = _roots(_products(length, bins), length, sign)
    table = roots if parts == 1 else stack([roots, _turned(roots)], axis=1)
    rows = reshape(x, (dims.product(batch), length * parts))
    return reshape(rows @ reshape(table, (length * parts, bins * 2)), (*batch, bins, 2))


def _factored(x: Array, first: Dim, second: Dim, sign: int) -> Array:
    """Cooley and Tukey's step, for a length of `first * second`."""
    *batch, length, parts = x.shape
    columns = _dense(swapaxes(reshape(x, (*batch, first, second, parts)), -2, -3), first, sign)
    twiddled = _times(columns, _roots(_products(second, first), length, sign))
    rows = _dense(swapaxes(twiddled, -2, -3), second, sign)
    return reshape(swapaxes(rows, -2, -3), (*batch, length, 2))


def _chirped(x: Array, sign: int) -> Array:
    """Bluestein's method: any length as a circular convolution, here of a square length."""
    length = x.shape[-2]
    side = _root_above(2 * length)
    square = side * side
    distance = minimum(iota(square), square - iota(square))
    chirp = _roots(iota(length) * iota(length), 2 * length, sign)
    response = _factored(_roots(distance * distance, 2 * length, -sign), side, side, -1) / square
    spectrum = _factored(with_length(_times(x, chirp), square), side, side, -1)
    return _times(window(_factored(_times(spectrum, response), side, side, 1), -2, 0, length), chirp)
