"""Other values for the parts of the feeds that must not matter: a row's neighbours, and padding.

They are as unlike the real ones as the model allows, since a repeated value changes no maximum or mean.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oxfuse.errors import OxfuseError
from oxfuse.evidence.comparison import same_bits
from oxfuse.evidence.inputs import draw
from oxfuse.graph.dtypes import BOOL, COMPLEX, FLOAT64, FLOATS, INEXACT, INT64, OBJECT, Data
from oxfuse.numerics._types import as_pairs, float_limits, from_pairs, integer_limits
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode

_STEPS = 2**16
_QUIETER_BY = 64


class Perturber:
    """`run` says whether the model takes some feeds. `tables` bounds the inputs that are indices."""

    def __init__(
        self,
        run: Callable[[Mapping[str, Any]], Mapping[str, Data]],
        feeds: Mapping[str, Any],
        tables: Mapping[str, int],
        mask: str,
        seed: int,
    ) -> None:
        self._run, self._tables, self._mask, self._seed = run, tables, mask, seed
        self._finite = _finite(run(feeds))

    def accepts(self, feeds: Mapping[str, Any]) -> bool:
        """Whether they run, and keep finite outputs so: a mask cannot hide the logarithm of a negative."""
        try:
            return _finite(self._run(feeds)) >= self._finite
        except OxfuseError:
            return False

    def perturb(
        self, feeds: dict[str, Any], regions: Mapping[str, Data], axes: Mapping[str, Sequence[int]]
    ) -> tuple[dict[str, Any], list[str]]:
        """The feeds with other values in those regions, and the inputs for which the model takes none."""
        choices = {}
        for name, region in regions.items():
            if region.any() and self._tables.get(name) != 1:
                array = feeds[name]
                filled = (np.where(region, x, array) for x in self._candidates(name, array, axes[name][0]))
                choices[name] = [x for x in filled if not same_bits(x, array)]
        boldest = feeds | {name: found[0] for name, found in choices.items() if found}
        if self.accepts(boldest):
            return boldest, [name for name, found in choices.items() if not found]
        self._run(feeds)  # It raises if the shapes are to blame.
        unchanged = []
        for name, found in choices.items():
            accepted = next((x for x in found if self.accepts(feeds | {name: x})), None)
            if accepted is None:
                unchanged.append(name)
            else:
                feeds = feeds | {name: accepted}
        return feeds, unchanged

    @ieee_mode()
    def quieter(self, feeds: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any] | None:
        """The feeds with the floats among those inputs scaled down, if there are any and the model takes it.

        Values that saturate a Clip or a Tanh have the same maximum, whatever lies beside them.
        """
        floats = [name for name in names if name != self._mask and feeds[name].dtype in FLOATS]
        scaled = {name: cast(feeds[name].astype(FLOAT64) / _QUIETER_BY, feeds[name].dtype) for name in floats}
        quiet = {**feeds, **scaled}
        return quiet if floats and self.accepts(quiet) else None

    @ieee_mode()
    def _candidates(self, name: str, array: Data, axis: int) -> list[Data]:
        """Arrays of the same type and shape, the most unlike first."""
        key = f"{self._seed} other {name}"
        if array.dtype == OBJECT:
            return [draw(key, array.shape, OBJECT), array + "s"]
        if name == self._mask:  # Shorter sequences.
            length = array.shape[-1]
            shorter = np.where(np.arange(length) < length // 2, array, np.zeros_like(array))
            return [shorter, cast(array == 0, array.dtype)]
        if array.dtype == BOOL:
            return [~array]
        if array.dtype in COMPLEX:
            return list(map(from_pairs, self._candidates(name, as_pairs(array), axis)))
        noise = draw(key, array.shape, INT64, _STEPS)
        if array.dtype in FLOATS:
            return [cast(x, array.dtype) for x in _floats(array, noise / _STEPS, axis)]
        return [cast(x, array.dtype) for x in _integers(array, noise, self._tables.get(name))]


def _finite(outputs: Mapping[str, Data]) -> set[str]:
    return {name for name, x in outputs.items() if x.dtype not in INEXACT or np.isfinite(x).all()}


def _floats(array: Data, uniform: Data, axis: int) -> Iterator[Data]:
    finite = array[np.isfinite(array)].astype(FLOAT64)
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    largest = float(float_limits(array.dtype).max)
    peak = min(max(-low, high) or 1.0, largest / 4)
    louder = peak * (2 + 2 * uniform)
    # The signs alternate along the axis, so that both the maximum and the minimum over it change.
    position = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - 1 - axis))
    yield louder * (-1) ** (position + (uniform.take([0], axis) < 0.5))
    yield louder
    yield low * uniform + high * (1 - uniform)
    yield peak * uniform


def _integers(array: Data, noise: Data, table: int | None) -> Iterator[Data]:
    limits, wide = integer_limits(array.dtype), array.astype(INT64)
    low, high, top = int(wide.min()), int(wide.max()), min(int(limits.max), 2**62)
    if table:
        yield noise % min(table, top + 1)
    elif 0 <= high < top:
        yield high + 1 + noise % min(3 * high + 3, top - high)
    yield low + noise % min(high - low + 1, _STEPS)
    if high < top:
        yield np.full_like(wide, high + 1)
    if low > 0 or limits.min < low < 0:
        yield np.full_like(wide, low - 1)
