"""Pairs of feeds that must give the same bits.

They are a row alone and in a batch, a sequence bare and padded, and a step of decoding and a prefill.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from oxfuse.errors import OxfuseError
from oxfuse.evidence.comparison import same_bits
from oxfuse.evidence.decoders import Decoder
from oxfuse.evidence.perturbation import Perturber
from oxfuse.graph.dtypes import OBJECT, Data
from oxfuse.graph.spec import Spec

Feeds: TypeAlias = Mapping[str, Any]
Axes: TypeAlias = dict[str, list[int]]
Results = TypeVar("Results")

ROWS, PADDING, DECODING, CACHED = KINDS = "rows", "padding", "decoding", "cached"
# An odd number, which leaves every kernel another remainder.
PADDED_BY = 7
# Padding seldom changes a maximum over many real positions, so a sequence is also tried cut to a few.
_SHORT_LENGTHS = (2, 4, 8)
# A prompt's last tokens are decoded one by one, and those before them are prefilled.
_DECODED = 4


class NotApplicable(Exception):
    """Says why the model has nothing of one kind to check."""


@dataclass(frozen=True)
class Pair:
    """Of a dimension of this `extent` in `large`, `small` has only the positions `kept`."""

    kind: str
    large: Feeds
    small: Feeds
    extent: int
    kept: range

    def agrees(self, large: Data, small: Data) -> bool | None:
        """Whether a value of the small run has its bits from the large one. None if shapes cannot tell."""
        if large.ndim != small.ndim:
            return None
        if self.kind == DECODING and large.shape == small.shape and self.kept.stop < self.extent:
            return True  # A recurrent state, or the last logits alone. Only the last step has the prefill's.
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
        elif large * len(self.kept) == small * self.extent and large % self.extent == 0:
            others = large // self.extent
            for inner in (n for n in range(others, 0, -1) if others % n == 0):
                yield np.arange(large).reshape(-1, self.extent, inner)[:, self.kept].ravel()
        elif self.kind == PADDING and large > small:
            yield np.arange(large - small, large) if self.kept.start else np.arange(small)
        elif self.kind == DECODING and (large, small) == (self.extent, self.kept.stop):
            yield np.arange(small)  # The cache so far.


@dataclass(frozen=True)
class Check:
    pairs: Sequence[Pair] = ()
    doubt: str | None = None
    """Why it would show nothing if the pairs agreed."""


def paired(run: Callable[[Feeds], Results], pairs: Sequence[Pair]) -> Iterator[tuple[Pair, Results, Results]]:
    """Each pair with its large and its small results. Neighbours that share large feeds run them once."""
    for _, group in itertools.groupby(pairs, lambda pair: id(pair.large)):
        sharing = list(group)
        large = run(sharing[0].large)
        yield from ((pair, large, run(pair.small)) for pair in sharing)


def all_agree(verdicts: Sequence[bool | None]) -> bool | None:
    """Of several answers of `Pair.agrees`."""
    return False if False in verdicts else True if verdicts and all(verdicts) else None


def _axes(specs: Sequence[Spec], feeds: Feeds, symbols: Sequence[object]) -> Axes:
    """For each fed tensor that has any, the axes that the symbols size."""
    found = {spec.name: [axis for axis, dim in enumerate(spec.shape) if dim in symbols] for spec in specs}
    found = {name: axes for name, axes in found.items() if axes and name in feeds}
    for name in found:
        if not isinstance(feeds[name], np.ndarray):
            raise NotApplicable(f"the input `{name}` is not one tensor")
    return found


def _taken(feeds: Feeds, axes: Axes, positions: Sequence[int] | Data) -> dict[str, Any]:
    taken = dict(feeds)
    for name, found in axes.items():
        for axis in found:
            taken[name] = taken[name].take(positions, axis)
    return taken


def _outside(feeds: Feeds, axes: Axes, kept: range) -> dict[str, Data]:
    """For each input, which of its elements lie outside the positions `kept`."""
    regions = {name: np.ones(feeds[name].shape, bool) for name in axes}
    for name, region in regions.items():
        inside = slice(kept.start, kept.stop)
        region[tuple(inside if axis in axes[name] else slice(None) for axis in range(region.ndim))] = False
    return regions


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def batch_check(specs: Sequence[Spec], feeds: Feeds, symbols: Sequence[str], perturber: Perturber) -> Check:
    """Each row alone against the batch, and the same for the first row beside others that are unlike it."""
    axes = _axes(specs, feeds, symbols)
    counts = {feeds[name].shape[axis] for name, found in axes.items() for axis in found}
    if not counts:
        raise NotApplicable("the inputs share no symbolic leading dimension; name one with --batch-dim")
    if len(counts) > 1:
        raise NotApplicable(f"the inputs have different numbers of rows: {sorted(counts)}")
    (count,) = counts
    if count < 2:
        raise NotApplicable("the batch has fewer than two rows")

    def alone(batch: Feeds, row: int) -> Pair:
        return Pair(ROWS, batch, _taken(batch, axes, [row]), count, range(row, row + 1))

    pairs = [alone(feeds, row) for row in range(count)]
    repeated, neighbours = _taken(feeds, axes, [0] * count), _outside(feeds, axes, range(1))
    if quiet := perturber.quieter(repeated, axes):
        pairs.append(alone(perturber.perturb(quiet, neighbours, axes)[0], 0))
    try:
        other, unchanged = perturber.perturb(repeated, neighbours, axes)
    except OxfuseError:
        unchanged = list(axes)
    else:
        pairs += [replace(pairs[0], large=other), alone(other, 1)]
    alike = [name for name in unchanged if same_bits(feeds[name], repeated[name])]
    problem = f"the rows of {_listed(alike)} are all alike, and the model refuses others; give --inputs"
    return Check(pairs, problem if alike else None)


def padding_check(
    specs: Sequence[Spec],
    feeds: Feeds,
    mask: str,
    perturber: Perturber,
    per_token: Mapping[str, int],
    in_front: bool = False,
) -> Check:
    """The mask gets zeros along its last axis, and the other inputs get values unlike their real ones.

    `per_token` has the axes that are as long as the mask under another symbol, as in a decoder's prefill.
    """
    axes = _sequence_axes(specs, feeds, mask, per_token)

    def padded(bare: Feeds) -> Check:
        length, before = bare[mask].shape[-1], PADDED_BY * in_front
        extent, kept = length + PADDED_BY, range(before, before + length)
        longer = _taken(bare, axes, (np.arange(extent) - before).clip(0, length - 1))
        regions = _outside(longer, axes, kept)
        longer[mask][regions.pop(mask)] = 0
        longer, unchanged = perturber.perturb(longer, regions, axes)
        problem = f"the model refuses padding of {_listed(unchanged)} that is unlike its real positions"
        return Check([Pair(PADDING, longer, bare, extent, kept)], problem if unchanged else None)

    shorter = (_taken(feeds, axes, range(n)) for n in _SHORT_LENGTHS if n < feeds[mask].shape[-1])
    short = next((each for each in shorter if each[mask].any(-1).all() and perturber.accepts(each)), None)
    checks, refusals = [], []
    for bare in filter(None, [feeds, short, perturber.quieter(short or feeds, axes)]):
        try:
            checks.append(padded(bare))
        except OxfuseError as error:  # Such as a sequence that is as long as the model allows.
            refusals.append(str(error))
    if not checks:
        return Check(doubt=refusals[0])
    doubts = [check.doubt for check in checks]
    return Check([pair for check in checks for pair in check.pairs], doubts[0] if all(doubts) else None)


def _sequence_axes(specs: Sequence[Spec], feeds: Feeds, mask: str, per_token: Mapping[str, int]) -> Axes:
    spec = next((spec for spec in specs if spec.name == mask and spec.name in feeds), None)
    if spec is None:
        raise NotApplicable(f"there is no input `{mask}`; name a mask with --mask")
    if not spec.shape or not isinstance(spec.shape[-1], str):
        raise NotApplicable(f"the length of `{mask}` is fixed")
    values = np.asarray(feeds[mask])
    if values.dtype == OBJECT or not values.any() or not ((values == 0) | (values == 1)).all():
        raise NotApplicable(f"`{mask}` must be 1 at real positions and 0 at padding")
    symbols, last = [spec.shape[-1]], len(spec.shape) - 1
    if symbols == [f"{mask}[{last}]"]:  # The model names no sizes, so equal ones are taken to be one.
        alike = [s for s in specs if np.shape(feeds.get(s.name, ()))[: last + 1] == values.shape]
        symbols = [f"{each.name}[{last}]" for each in alike]
    axes = _axes(specs, feeds, symbols) | {name: [axis] for name, axis in per_token.items()}
    if len(axes) == 1 and len(feeds) > 1:
        raise NotApplicable(f"no other input has the dimension `{symbols[0]}` of `{mask}`")
    return axes


def decoding_check(decoder: Decoder, prefill: Feeds | None, run: Callable[[Feeds], Feeds]) -> Check:
    """The prompt's start and then each further token, on the cache that `run` left, against all at once."""
    if decoder.unknown:
        raise NotApplicable(f"it is not known what a step gives to {_listed(decoder.unknown)}")
    if prefill is None:
        raise NotApplicable("the model takes no prompt of several tokens on an empty cache")
    extent = prefill[decoder.tokens].shape[1]
    pairs, outputs = [], None
    for start, stop in itertools.pairwise([0, *range(max(extent - _DECODED, 1), extent + 1)]):
        step = decoder.step(prefill, range(start, stop), outputs)
        try:
            outputs = run(step)
        except OxfuseError as error:
            return Check(doubt=str(error))
        pairs.append(Pair(DECODING, prefill, step, extent, range(start, stop)))
    return Check(pairs)
