"""Which parameters an inference graph may hold as packed constants, and whether those are still current."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch
from numpy.lib.array_utils import byte_bounds

from oxfuse.frontend.snapshots import Snapshot
from oxfuse.frontend.write_watch import detach_from_files
from oxfuse.torch.tensors import shared

Made = TypeVar("Made")

_CACHE_SIZE = 64
# Packing costs about as much as some calls save. Weights that change sooner are fed from then on.
_MIN_CALLS = 16


class Packed:
    """Some weights as they were at one time, and what was compiled with them."""

    def __init__(self, weights: dict[int, torch.Tensor]) -> None:
        arrays = {i: shared(x) for i, x in weights.items()}
        # Checkpoints are often loaded by mapping their files.
        detach_from_files(map(byte_bounds, arrays.values()))
        snapshots = ((i, Snapshot(array)) for i, array in arrays.items())
        # Comparing a large weight with its copy at each call would cost more than packing it anew.
        self.positions = {i: (weights[i].data_ptr(), each) for i, each in snapshots if each.is_cheap}
        self.calls = 0
        self._compiled: dict[Hashable, Any] = {}

    def changed(self, args: Sequence[Any]) -> set[int]:
        """A write through `.data` or NumPy leaves a tensor's version as it was, so this asks its memory."""
        return {
            i
            for i, (address, snapshot) in self.positions.items()
            if args[i].data_ptr() != address or not snapshot.is_current()
        }

    def cached(self, key: Hashable, make: Callable[[], Made]) -> Made:
        made: Made = self._compiled.pop(key, None) or make()
        self._compiled[key] = made
        if len(self._compiled) > _CACHE_SIZE:
            self._compiled.pop(next(iter(self._compiled)), None)
        return made


class Weights:
    """Modules of one class share a graph. It may meet several sets of weights, each kept while it lives."""

    def __init__(self, positions: Sequence[int]) -> None:
        self._positions = list(positions)
        self._packed: dict[tuple[int, ...], tuple[Packed, list[Any]]] = {}

    def packed(self, args: Sequence[Any]) -> Packed:
        key = tuple([id(args[i]) for i in self._positions])
        if known := self._packed.get(key):
            packed = known[0]
            if not (changed := packed.changed(args)):
                packed.calls += 1
                return packed
            del self._packed[key]
            if packed.calls < _MIN_CALLS:
                self._positions = [i for i in self._positions if i not in changed]
            return self.packed(args)
        weights = {i: args[i] for i in self._positions if args[i].is_cpu and not args[i].is_conj()}
        table = self._packed
        lives = [weakref.ref(args[i], lambda _: table.pop(key, None)) for i in self._positions]
        table[key] = (packed := Packed(weights)), lives
        return packed
