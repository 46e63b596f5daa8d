"""The primitives that find positions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oxfuse.graph.dtypes import OBJECT, Data

# Selecting before sorting pays only where it discards most of a line.
_SELECTED_SHARE = 16
# Boxes are compared this many at a time: enough to hide the cost of a call, and little is wasted at the end.
_BOXES_AT_ONCE = 128


def _as_integers(x: Data) -> Data:
    """Integers or booleans in the order of rule 9, which `~` reverses."""
    if x.dtype == OBJECT:
        return np.unique(x.ravel(), return_inverse=True)[1].reshape(x.shape)
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    largest = np.iinfo(bits.dtype).max
    sign = bits >> (8 * x.itemsize - 1)
    keys: Data = ((bits & largest) ^ sign) - sign
    keys[np.isnan(x)] = largest
    return keys


def _smallest(keys: Data, count: int) -> Data:
    bound = np.partition(keys, count - 1)[:, count - 1 : count]
    lines, places = np.divmod(np.flatnonzero(keys <= bound), keys.shape[1])
    ordered = places[np.lexsort((keys[lines, places], lines))]
    firsts = np.searchsorted(lines, np.arange(len(keys)))
    found: Data = ordered[firsts[:, None] + np.arange(count)]
    return found


def _argsort(keys: Data, *, count: int, descending: bool) -> Data:
    lines, size, width = keys.shape
    if keys.size == 0:
        return np.tile(np.arange(count, dtype=np.int64), (lines, 1))
    keys = ~_as_integers(keys) if descending else _as_integers(keys)
    if width == 1 and 0 < count * _SELECTED_SHARE <= size:
        return _smallest(keys[..., 0], count)
    order: Data = np.lexsort(np.moveaxis(keys, 2, 0)[::-1])
    return order[:, :count]


def _overlaps(rows: Data, columns: Data, allowed: Data) -> Data:
    """Whether each pair of boxes overlaps too much. Every step is one operation of rule 1, in float32."""
    a, b = rows.T[:, :, None], np.ascontiguousarray(columns.T)[:, None, :]
    height, width = (np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i]) for i in range(2))
    area_a, area_b = ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    shared = height * width
    found: Data = (height > 0) & (width > 0) & (shared / (area_a + area_b - shared) > allowed)
    return found


def _survivors(boxes: Data, allowed: Data, most: int) -> list[int]:
    """The boxes, taken in order, that overlap no earlier survivor."""
    kept: list[int] = []
    for start in range(0, len(boxes), _BOXES_AT_ONCE):
        if len(kept) >= most:
            break
        block = np.arange(start, min(start + _BOXES_AT_ONCE, len(boxes)))
        block = block[~_overlaps(boxes[block], boxes[kept], allowed).any(axis=1)]
        clashes = _overlaps(boxes[block], boxes[block], allowed)
        dropped = np.zeros(len(block), bool)
        for i, box in enumerate(block.tolist()):
            if not dropped[i]:
                kept.append(box)
                dropped |= clashes[i]
    return kept[:most]


def _suppress(
    boxes: Data, scores: Data, eligible: Data, overlap: Data, most: Data, *, symbols: tuple[str]
) -> Data:
    selected: list[tuple[int, int, int]] = []
    for image, kind in np.argwhere(eligible.any(axis=2)).tolist():
        found = np.flatnonzero(eligible[image, kind])
        order = found[np.argsort(~_as_integers(scores[image, kind, found]), kind="stable")]
        kept = order[_survivors(boxes[image, order], overlap, int(most))]
        selected += [(image, kind, box) for box in kept.tolist()]
    return np.array(selected, np.int64).reshape(-1, 3)


SEARCHES: dict[str, Callable[..., Any]] = {
    "argsort": _argsort,
    "searchsorted": lambda table, x, right: np.searchsorted(table, x, "right" if right else "left"),
    "nonzero": lambda mask, symbols: np.flatnonzero(mask),
    "suppress": _suppress,
}
