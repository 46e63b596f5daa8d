"""Affine forms (Stolfi and de Figueiredo), which remember that two errors are the same one.

Each element is `centre + sum(coefficients * noise) + e`, where each noise symbol has one value from -1 to 1
throughout the graph, and `abs(e) <= rest`. NaN marks an element of which the form says nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from oxfuse.evidence.bounds import intervals
from oxfuse.evidence.bounds.intervals import UNIT, Interval, padded, point
from oxfuse.graph.dtypes import INT64, Data

_NO_SYMBOLS = np.zeros(0, INT64)


def _norm(coefficients: Data) -> Data:
    """At least the sum of their magnitudes along the last axis."""
    sizes, count = np.abs(coefficients), coefficients.shape[-1]
    if not count:
        return np.zeros(sizes.shape[:-1])
    while half := count // 2:  # In halves, since the order of NumPy's own sums may vary.
        sizes[..., :half] += sizes[..., count - half : count]
        count -= half
    return np.where(sizes[..., 0] == 0, 0, padded(sizes[..., 0], coefficients.shape[-1].bit_length()))


@dataclass(frozen=True)
class Form:
    centre: Data
    rest: Data
    coefficients: Data
    """With a last axis for the symbols."""
    symbols: Data
    """Their numbers, ascending."""

    @classmethod
    def of(cls, x: Interval) -> "Form":
        centre, radius = x.centred()
        return cls(centre, radius, np.zeros((*centre.shape, 0)), _NO_SYMBOLS)

    @cached_property
    def radius(self) -> Data:
        return padded(_norm(self.coefficients) + self.rest)

    @property
    def magnitude(self) -> Data:
        return padded(np.abs(self.centre) + self.radius)

    @property
    def ends(self) -> Interval:
        return intervals.widened(point(self.centre), self.radius)

    def on(self, symbols: Data) -> Data:
        """The coefficients of these symbols, among which are its own."""
        if len(symbols) == len(self.symbols):
            return self.coefficients
        spread = np.zeros((*self.centre.shape, len(symbols)))
        spread[..., np.searchsorted(symbols, self.symbols)] = self.coefficients
        return spread

    def condensed(self, most: int) -> "Form":
        """With only the symbols that matter most. The others join the rest."""
        if len(self.symbols) <= most:
            return self
        weights = _norm(np.nan_to_num(self.coefficients).reshape(-1, len(self.symbols)).T)
        order = np.argsort(-weights, kind="stable")
        kept, rest = np.sort(order[:most]), padded(self.rest + _norm(self.coefficients[..., order[most:]]))
        return Form(self.centre, rest, self.coefficients[..., kept], self.symbols[kept])

    def named(self, first: int, most: int) -> "Form":
        """With a new symbol, numbered from `first`, for each of the largest rests."""
        rest = self.rest.flatten()
        places = np.flatnonzero(rest > 0)
        places = np.sort(places[np.argsort(-rest[places], kind="stable")[:most]])
        new = np.zeros((rest.size, len(places)))
        new[places, np.arange(len(places))], rest[places] = rest[places], 0
        coefficients = np.concatenate([self.coefficients, new.reshape(*self.rest.shape, len(places))], -1)
        symbols = np.concatenate([self.symbols, first + np.arange(len(places))])
        return Form(self.centre, rest.reshape(self.rest.shape), coefficients, symbols)

    def widened(self, error: Data) -> "Form":
        return Form(self.centre, padded(self.rest + error), self.coefficients, self.symbols)

    def or_else(self, x: Interval) -> "Form":
        """Each element that the interval describes as well becomes that interval."""
        plain, useful = Form.of(x), np.isfinite(self.magnitude)
        useful &= self.rest < plain.rest
        if useful.all():
            return self
        centre, rest = np.where(useful, self.centre, plain.centre), np.where(useful, self.rest, plain.rest)
        return Form(centre, rest, np.where(useful[..., None], self.coefficients, 0), self.symbols)


def symbols_of(forms: Sequence[Form]) -> Data:
    return reduce(np.union1d, (form.symbols for form in forms))


def combined(slopes: Sequence[Data | float], forms: Sequence[Form], offset: Interval) -> Form:
    """`sum(slope * form)`, plus any number in `offset`. They all broadcast."""
    symbols, (centre, rest) = symbols_of(forms), offset.centred()
    shape = np.broadcast_shapes(centre.shape, *map(np.shape, slopes), *(form.centre.shape for form in forms))
    coefficients, size = np.zeros((*shape, len(symbols))), np.abs(centre)
    for slope, form in zip(map(np.asarray, slopes), forms):
        centre, rest = centre + slope * form.centre, rest + np.abs(slope) * form.rest
        size = size + np.abs(slope) * form.magnitude
        if len(form.symbols):
            coefficients += slope[..., None] * form.on(symbols)
    # Each of the numbers above has been rounded twice for each form.
    rest = padded(rest + size * (4 * len(forms) * UNIT), 2 * len(forms) * (len(symbols) + 4))
    return Form(np.broadcast_to(centre, shape), np.broadcast_to(rest, shape), coefficients, symbols)
