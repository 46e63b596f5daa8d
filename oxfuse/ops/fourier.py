"""The discrete Fourier transform, as matrix products in float64.

A signal is `[..., length, 2]`, real part first, or `[..., length, 1]` if it is real. Users store
digests of the results, so neither the methods nor the choice among them may change. The terms of each
product go over the signal's elements and, inside each, over its parts.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT64, INT64
from oxfuse.ops import reductions
from oxfuse.ops.array import Array
from oxfuse.ops.creation import iota
from oxfuse.ops.elementwise import ceil, equal, fma, fmod, minimum, sqrt, truncating_divide, where
from oxfuse.ops.float64.trigonometry import cos, sin
from oxfuse.ops.manipulation import pad, unstack
from oxfuse.ops.promotion import asarray, astype
from oxfuse.ops.recording import measure, with_custom_vjp
from oxfuse.ops.shapes import concat, expand_dims, permute_dims, reshape, stack, take, window
from oxfuse.ops.tables import table

# A real part, and perhaps an imaginary one, as arrays of their own. Vector loops run along those.
Parts: TypeAlias = Sequence[Array]

# Up to here one product is faster than two small ones and the shuffling between them.
_MAX_DENSE_LENGTH = 512
# Factors further apart than this cost more than the three balanced transforms of a chirp.
_WIDEST_RATIO = 64
# A product with so few columns is faster transposed, which changes no bit.
_MAX_NARROW_COLUMNS = 15


def unit_circle(steps: Array, period: Dim) -> tuple[Array, Array]:
    """The cosine and sine of `2π * steps / period`, for steps from 0 up. Quarter turns are exact."""
    quarters = truncating_divide(8 * steps + period, 2 * period)
    rest = 4 * steps - quarters * period
    # The angles within an eighth of a turn repeat, and each is computed once.
    spacing = math.gcd(period, 4) if isinstance(period, int) else 1
    angles = astype(iota(period // (2 * spacing) + 1) * spacing, FLOAT64) / period * (math.pi / 2)
    place = abs(rest) if spacing == 1 else truncating_divide(abs(rest), spacing)
    cosine, sine = (
        take(with_custom_vjp(function.__name__, function(angles, moderate=True), angles), place)
        for function in (cos, sin)
    )
    sine = where(rest < 0, -sine, sine)
    even, front = equal(quarters & 1, 0), equal(quarters & 2, 0)
    x, y = where(even, cosine, -sine), where(even, sine, cosine)
    return where(front, x, -x), where(front, y, -y)


def with_length(x: Array, length: Dim) -> Array:
    """A signal cut short, or followed by zeros."""
    kept = dims.minimum(x.shape[-2], length)
    return pad(window(x, -2, 0, kept), [(0, 0)] * (x.ndim - 2) + [(0, length - kept), (0, 0)])


def mirrored(half: Array, length: Dim) -> Array:
    """The whole spectrum of a real signal of this length, from its first half."""
    position = iota(length)
    whole = take(with_length(half, length // 2 + 1), minimum(position, length - position), axis=-2)
    conjugated = expand_dims(2 * position > length, 1) & equal(iota(whole.shape[-1]), 1)
    return where(conjugated, -whole, whole)


def transform(x: Array, bins: Dim, sign: int = -1, parts: int = 2) -> Array:
    """The sums of `x[j] * exp(sign * 2πi * j * k / length)` for each `k` below `bins`, in float64.

    With `parts=1`, only their real parts.
    """
    *batch, length, given = x.shape
    rows = astype(reshape(x, (dims.product(batch), length, given)), FLOAT64)
    short = dims.less(length, _MAX_DENSE_LENGTH + 1)
    low, high = (1, length) if short == 1 else _factors(length)
    balanced = (1 - short) * dims.less(high, _WIDEST_RATIO * low + 1)
    uneven = 1 - short - balanced
    # The length alone picks the method. If it is symbolic, all three run and two of them get no elements,
    # so that it has the bits of the same length known beforehand.
    pieces = []
    if short != 0:
        pieces.append(_dense(window(rows, 1, 0, length * short), bins * short, sign, parts))
    if balanced != 0:
        signal = window(rows, 1, 0, low * high * balanced)
        pieces.append(
            stack(_factored(signal, low * balanced, high * balanced, bins * balanced, sign)[:parts], 2)
        )
    if uneven != 0:
        signal = window(rows, 1, 0, length * uneven)
        pieces.append(stack(_chirped(signal, bins * uneven, sign)[:parts], 2))
    spectrum = reshape(concat(pieces, axis=1) if pieces[1:] else pieces[0], (*batch, bins, parts))
    return with_custom_vjp("fourier", spectrum, x, sign=sign)


def _root_above(size: Dim) -> Dim:
    return measure(astype(ceil(sqrt(asarray(size, FLOAT64))), INT64))


def _factors(length: Dim) -> tuple[Dim, Dim]:
    """The two that are nearest to each other, smaller first."""
    if isinstance(length, int):
        low = max(low for low in range(1, math.isqrt(length) + 1) if length % low == 0)
        return low, length // low
    tried = iota(length // 64 + 17) + 1  # That many reach the square root.
    best = reductions.max(where(equal(fmod(length, tried), 0) & (tried * tried <= length), tried, 1))
    return measure(best), measure(length // best)


@table
def _circle(period: Dim) -> Array:
    return stack(unit_circle(iota(period), period))


def _roots(steps: Array, period: Dim, sign: int) -> Array:
    """`exp(sign * 2πi * steps / period)` for steps from 0 up, with the parts along a new first axis."""
    (cosine, sine), places = unstack(_circle(period)), fmod(steps, period)
    return stack([take(cosine, places), take(sine * sign, places)])


@table
def _powers(rows: Dim, columns: Dim, period: Dim, sign: int) -> Array:
    """`[2, rows, columns]`: the root of unity to the power `row * column`."""
    return _roots(expand_dims(iota(rows), 1) * iota(columns), period, sign)


@table
def _matrix(length: Dim, bins: Dim, sign: int, given: int, parts: int, *order: int) -> Array:
    """The transform as a real matrix. `order` permutes its axes, `[given, parts, length, bins]`."""
    cosine, sine = unstack(_powers(length, bins, length, sign))
    rows = [stack(row[:parts]) for row in ((cosine, sine), (-sine, cosine))[:given]]
    return permute_dims(stack(rows), order)


@table
def _chirp(count: Dim, length: Dim, sign: int) -> Array:
    return _roots(iota(count) * iota(count), 2 * length, sign)


def _times(x: Parts, w: Parts) -> Parts:
    if len(x) == 1:
        return [x[0] * part for part in w]
    return fma(x[0], w[0], -(x[1] * w[1])), fma(x[0], w[1], x[1] * w[0])


def _dense(x: Array, bins: Dim, sign: int, parts: int) -> Array:
    count, length, given = x.shape
    matrix = reshape(_matrix(length, bins, sign, given, parts, 2, 0, 3, 1), (length * given, bins * parts))
    return reshape(reshape(x, (count, length * given)) @ matrix, (count, bins, parts))


def _factored(x: Array, first: Dim, second: Dim, bins: Dim, sign: int) -> Parts:
    """Cooley and Tukey's step, for signals of `first * second` elements.

    The first product has its matrix on the right and the second on the left, so nothing moves between them.
    """
    count, _, given = x.shape
    columns = permute_dims(reshape(x, (count, first, second, given)), (0, 2, 1, 3))
    matrix = reshape(_matrix(first, first, sign, given, 2, 2, 0, 1, 3), (first * given, 2 * first))
    inner = reshape(reshape(columns, (count, second, first * given)) @ matrix, (count, second, 2, first))
    twiddled = _times(unstack(inner, axis=2), unstack(_powers(second, first, first * second, sign)))
    operand = reshape(stack(twiddled, 2), (count, second * 2, first))
    needed = -(-bins // first) if isinstance(bins, int) and isinstance(first, int) else second
    matrices = reshape(_matrix(second, needed, sign, 2, 2, 1, 3, 2, 0), (2, needed, second * 2))
    narrow = dims.at_most(first, _MAX_NARROW_COLUMNS)
    products = [(operand.mT @ each.mT).mT if narrow else each @ operand for each in matrices]
    return [window(reshape(product, (count, needed * first)), 1, 0, bins) for product in products]


def _chirped(x: Array, bins: Dim, sign: int) -> Parts:
    """Bluestein's method: any length as a circular convolution, here of a square length."""
    length = x.shape[1]
    side = _root_above(2 * length)
    square = side * side
    chirp = _chirp(dims.minimum(square // 2 + 1, square), length, sign)
    distance = expand_dims(minimum(iota(square), square - iota(square)), 0)
    spread = stack([take(chirp[0], distance), -take(chirp[1], distance)], 2)
    response = [part / square for part in _factored(spread, side, side, square, -1)]
    signal = with_length(stack(_times(unstack(x, axis=2), unstack(window(chirp, 1, 0, length))), 2), square)
    product = _times(_factored(signal, side, side, square, -1), response)
    return _times(_factored(stack(product, 2), side, side, bins, 1), unstack(window(chirp, 1, 0, bins)))
