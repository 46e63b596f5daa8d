"""The primitives that find positions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oxfuse.graph.dtypes import OBJECT, Data

# With this many groups for each key that is wanted, few candidates are sorted in vain.
_GROUPS_FOR_EACH = 4
# NumPy reduces short rows slowly.
_MIN_GROUPS = 256
# Boxes are compared this many at a time: enough to hide the cost of a call, and little is wasted at the end.
_BOXES_AT_ONCE = 128


def _as_integers(x: Data) -> Data:
    """Integers or booleans in the order of rule 9, which `~` reverses."""
    if x.dtype == OBJECT:
        texts = x.ravel().tolist()
        ranks = {text: rank for rank, text in enumerate(sorted(set(texts)))}
        return np.fromiter(map(ranks.__getitem__, texts), np.int64, x.size).reshape(x.shape)
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    largest = np.iinfo(bits.dtype).max
    sign = bits >> (8 * x.itemsize - 1)
    keys: Data = ((bits & largest) ^ sign) - sign
    keys[np.isnan(x)] = largest
    return keys


def _ascending(x: Data, descending: bool) -> Data:
    return ~_as_integers(x) if descending else _as_integers(x)


def _select(keys: Data, count: int, descending: bool) -> Data:
    """Sorts only the candidates. Where `count` groups each reach a bound, no key that falls short wins."""
    keys = _as_integers(keys) if keys.dtype == OBJECT else keys
    height, size = keys.shape
    groups = max(_GROUPS_FOR_EACH * count, min(size, _MIN_GROUPS))
    grouped = keys[:, : size - size % groups].reshape(height, -1, groups)
    # NaN is the largest, so it wins a maximum and loses a minimum.
    if descending:
        beaten = keys < np.sort(np.maximum.reduce(grouped, 1))[:, -count, None]
    else:
        beaten = keys > np.sort(np.fmin.reduce(grouped, 1))[:, count - 1, None]
    lines, places = np.divmod(np.flatnonzero(~beaten), size)
    ordered = places[np.lexsort((_ascending(keys[lines, places], descending), lines))]
    found: Data = ordered[np.searchsorted(lines, np.arange(height))[:, None] + np.arange(count)]
    return found


def _argsort(keys: Data, *, count: int, descending: bool) -> Data:
    lines, size, width = keys.shape
    if keys.size == 0 or count == 0:
        return np.tile(np.arange(count, dtype=np.int64), (lines, 1))
    if width == 1 and count * _GROUPS_FOR_EACH < size:
        return _select(keys[..., 0], count, descending)
    order: Data = np.lexsort(np.moveaxis(_ascending(keys, descending), 2, 0)[::-1])
    return order[:, :count]


def _clashes(a: Data, b: Data, allowed: Data) -> tuple[Data, Data]:
    """The pairs of boxes, given as columns, that overlap too much. Each step is one of rule 1, in float32."""
    meet = (a[0, :, None] < b[2]) & (a[2, :, None] > b[0]) & (a[1, :, None] < b[3]) & (a[3, :, None] > b[1])
    rows, columns = np.divmod(np.flatnonzero(meet), b.shape[1])
    a, b = a.take(rows, 1), b.take(columns, 1)
    height, width = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    too_much = (height > 0) & (width > 0) & (shared / (area_a + area_b - shared) > allowed)
    return rows[too_much], columns[too_much]


def _survivors(boxes: Data, allowed: Data, most: int) -> Data:
    """The boxes, taken in order, that clash with no earlier survivor."""
    kept = np.empty(0, np.int64)
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        if len(kept) >= most:
            break
        block = np.arange(start, min(start + _BOXES_AT_ONCE, len(boxes)))
        if start:
            block = np.delete(block, _clashes(boxes[block].T, boxes[kept].T.copy(), allowed)[0])
        columns, alive = boxes[block].T.copy(), [True] * len(block)
        first, second = _clashes(columns, columns, allowed)
        for earlier, later in zip(first.tolist(), second.tolist()):
            if earlier < later and alive[earlier]:
                alive[later] = False
        kept = np.concatenate([kept, block[alive]])
    return kept[:most]


def _suppress(
    boxes: Data, scores: Data, eligible: Data, overlap: Data, most: Data, *, symbols: tuple[str]
) -> Data:
    selected: list[tuple[int, int, int]] = []
    for image, kind in np.argwhere(eligible.any(axis=2)).tolist():
        found = np.flatnonzero(eligible[image, kind])
        order = found[np.argsort(_ascending(scores[image, kind, found], True), kind="stable")]
        kept = order[_survivors(boxes[image, order], overlap, int(most))]
        selected += [(image, kind, box) for box in kept.tolist()]
    return np.array(selected, np.int64).reshape(-1, 3)


def _lookup(x: Data, keys: Data) -> Data:
    elements, listed = (each if each.dtype == OBJECT else _as_integers(each) for each in (x.ravel(), keys))
    if not len(listed):
        return np.full(x.shape, -1, np.int64)
    order = np.argsort(listed, kind="stable")
    # Before the first key this is the last, which is not equal either.
    nearest = order[np.searchsorted(listed[order], elements, "right") - 1]
    return np.where(listed[nearest] == elements, nearest, -1).reshape(x.shape)


SEARCHES: dict[str, Callable[..., Any]] = {
    "argsort": _argsort,
    "searchsorted": lambda table, x, right: np.searchsorted(table, x, "right" if right else "left"),
    "lookup": _lookup,
    "nonzero": lambda mask, symbols: np.flatnonzero(mask),
    "suppress": _suppress,
}
