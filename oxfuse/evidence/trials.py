"""Other feeds that must give the same bits: each row alone, and every row padded."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.evidence.comparison import same_bits
from oxfuse.graph.dtypes import OBJECT, Data
from oxfuse.graph.spec import Spec

ROWS, PADDING = "rows", "padding"
# An odd number, which leaves every kernel another remainder.
PADDED_BY = 7


class NotChecked(Exception):
    """Says why a kind of trial cannot be made."""


@dataclass(frozen=True)
class Trial:
    """Of a dimension `whole` long on one side, the other side has only the positions `kept`."""

    kind: str
    feeds: Mapping[str, Any]
    whole: int
    kept: range

    def agrees(self, original: Data, own: Data) -> bool | None:
        """Whether a value of this trial has its bits from the original run. None if shapes cannot tell."""
        large, small = (original, own) if self.kind == ROWS else (own, original)
        if large.ndim != small.ndim:
            return None
        choices = [list(self._positions(*sizes)) for sizes in zip(large.shape, small.shape)]
        if not all(choices):
            return None
        if self.kind == ROWS and sum(a != b for a, b in zip(large.shape, small.shape)) > 1:
            return False  # It pairs each row with each other.
        for choice in itertools.product(*choices):
            part = large
            for axis, positions in enumerate(choice):
                part = part if positions is None else part.take(positions, axis)
            if same_bits(part, small):
                return True
        return False

    def _positions(self, large: int, small: int) -> Iterator[Data | None]:
        """The ways in which the short axis may lie in the long one: a reshape can merge it with others."""
        if large == small:
            yield None
        elif large * len(self.kept) == small * self.whole and large % self.whole == 0:
            others = large // self.whole
            for inner in (n for n in range(others, 0, -1) if others % n == 0):
                yield np.arange(large).reshape(-1, self.whole, inner)[:, self.kept].ravel()
        elif self.kind == PADDING and large > small:
            yield np.arange(small)


def all_agree(verdicts: Sequence[bool | None]) -> bool | None:
    """Of several answers of `Trial.agrees`."""
    return False if False in verdicts else True if verdicts and all(verdicts) else None


def _axes(specs: Sequence[Spec], feeds: Mapping[str, Any], symbols: Sequence[object]) -> dict[str, list[int]]:
    """For each fed tensor that has any, the axes that the symbols size."""
    found = {spec.name: [axis for axis, dim in enumerate(spec.shape) if dim in symbols] for spec in specs}
    found = {name: axes for name, axes in found.items() if axes and name in feeds}
    for name in found:
        if not isinstance(feeds[name], np.ndarray):
            raise NotChecked(f"the input `{name}` is not one tensor")
    return found


def rows_alone(specs: Sequence[Spec], feeds: Mapping[str, Any], symbols: Sequence[str]) -> list[Trial]:
    axes = _axes(specs, feeds, symbols)
    counts = {feeds[name].shape[axis] for name, found in axes.items() for axis in found}
    if not counts:
        raise NotChecked("the inputs share no symbolic leading dimension; name one with --batch-dim")
    if len(counts) > 1:
        raise NotChecked(f"the inputs have different numbers of rows: {sorted(counts)}")
    (count,) = counts
    if count < 2:
        raise NotChecked("the batch has fewer than two rows")
    trials = []
    for row in range(count):
        alone = dict(feeds)
        for name, found in axes.items():
            for axis in found:
                alone[name] = alone[name].take([row], axis)
        trials.append(Trial(ROWS, alone, count, range(row, row + 1)))
    return trials


def padded(specs: Sequence[Spec], feeds: Mapping[str, Any], mask: str) -> list[Trial]:
    """The mask gets zeros behind its last axis. Other inputs repeat their last position, which is valid."""
    spec = next((spec for spec in specs if spec.name == mask and spec.name in feeds), None)
    if spec is None:
        raise NotChecked(f"there is no input `{mask}`; name a mask with --mask")
    if not spec.shape or not isinstance(spec.shape[-1], str):
        raise NotChecked(f"the length of `{mask}` is fixed")
    values = feeds[mask]
    if values.dtype == OBJECT or not values.any() or not ((values == 0) | (values == 1)).all():
        raise NotChecked(f"`{mask}` must be 1 at real positions and 0 at padding")
    symbols, last = [spec.shape[-1]], len(spec.shape) - 1
    if symbols == [f"{mask}[{last}]"]:  # The model names no sizes, so equal ones are taken to be one.
        alike = [s for s in specs if np.shape(feeds.get(s.name, ()))[: last + 1] == values.shape]
        symbols = [f"{each.name}[{last}]" for each in alike]
    axes = _axes(specs, feeds, symbols)
    if len(axes) == 1 and len(feeds) > 1:
        raise NotChecked(f"no other input has the dimension `{symbols[0]}` of `{mask}`")
    longer = dict(feeds)
    for name, found in axes.items():
        widths = [(0, PADDED_BY * (axis in found)) for axis in range(feeds[name].ndim)]
        longer[name] = np.pad(feeds[name], widths) if name == mask else np.pad(feeds[name], widths, "edge")
    return [Trial(PADDING, longer, values.shape[-1] + PADDED_BY, range(values.shape[-1]))]
