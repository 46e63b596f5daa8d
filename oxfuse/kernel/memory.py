"""The interpreter's buffers, which refuse any access whose result could differ on a real device.

A thread is one lane of one group, numbered across the grid. Two accesses are ordered if one thread makes
both, or if two lanes of one group do with a barrier between them.
"""

from typing import NamedTuple

import numpy as np

from oxfuse.errors import DataRace, IndexOutOfRange, OxfuseError, UninitializedRead
from oxfuse.graph.dtypes import Data, DType

_NOBODY = -1


class Threads(NamedTuple):
    """Those that make an access: the number of each, and how many barriers its group has passed."""

    numbers: Data
    barriers: Data
    lanes: int

    def name(self, number: int) -> str:
        return f"lane {number % self.lanes} of group {number // self.lanes}"


def check_indices(indices: Data, size: int, threads: Threads) -> None:
    outside = (indices < 0) | (indices >= size)
    if outside.any():
        i = int(outside.argmax())
        problem = f"{threads.name(threads.numbers[i])} uses the index {indices[i]}, outside [0, {size})"
        raise IndexOutOfRange(problem, index=int(indices[i]), size=size)


class _Log:
    """For each element, the lowest and highest thread among the accesses that may still be unordered."""

    def __init__(self, size: int) -> None:
        self.lowest, self.highest, self._barriers = np.full((3, size), _NOBODY)

    def _settled(self, places: Data, threads: Threads) -> Data:
        """Whether every access so far lies behind a barrier of the thread's own group."""
        lowest, highest, group = self.lowest[places], self.highest[places], threads.numbers // threads.lanes
        own = (lowest // threads.lanes == group) & (highest // threads.lanes == group)
        return np.asarray((highest == _NOBODY) | (own & (self._barriers[places] < threads.barriers)))

    def add(self, places: Data, threads: Threads) -> None:
        settled = self._settled(places, threads)
        self.lowest[places[settled]] = self.highest[places[settled]] = threads.numbers[settled]
        np.minimum.at(self.lowest, places, threads.numbers)
        np.maximum.at(self.highest, places, threads.numbers)
        self._barriers[places] = threads.barriers

    def rivals(self, places: Data, threads: Threads) -> Data:
        """For each thread, another whose access is not ordered with its own, or nobody."""
        lowest = self.lowest[places]
        other = np.where(lowest == threads.numbers, self.highest[places], lowest)
        return np.where(self._settled(places, threads) | (other == threads.numbers), _NOBODY, other)


class GlobalMemory:
    def __init__(self, data: Data, loaded: bool, stored: bool) -> None:
        self._data, self._length = data, len(data)
        self._writes = _Log(len(data)) if stored else None
        self._reads = _Log(len(data)) if stored and loaded else None

    def load(self, indices: Data, threads: Threads) -> Data:
        places = self._places(indices, threads)
        if self._writes and self._reads:
            self._check_order(self._writes, places, threads, "reads", "writes")
            self._reads.add(places, threads)
        return self._data[places]

    def store(self, indices: Data, values: Data, threads: Threads) -> None:
        assert self._writes is not None
        places = self._places(indices, threads)
        if self._reads:
            self._check_order(self._reads, places, threads, "writes", "reads")
        # Adding first finds the lanes of this very store that collide.
        self._writes.add(places, threads)
        self._check_order(self._writes, places, threads, "writes", "writes too")
        self._data[places] = values

    def _places(self, indices: Data, threads: Threads) -> Data:
        check_indices(indices, self._length, threads)
        return indices.astype(np.intp, copy=False)

    def _check_order(self, log: _Log, places: Data, threads: Threads, mine: str, theirs: str) -> None:
        rivals = log.rivals(places, threads)
        if (racing := rivals != _NOBODY).any():
            rival = threads.name(rivals[racing][0])
            problem = f"{mine} element {{}}, which {rival} {theirs}, and no barrier orders them"
            raise self._fault(DataRace, problem, racing, places, threads)

    def _fault(
        self, kind: type[OxfuseError], problem: str, wrong: Data, places: Data, threads: Threads
    ) -> OxfuseError:
        index = int(places[wrong][0]) % self._length
        return kind(f"{threads.name(threads.numbers[wrong][0])} {problem.format(index)}", index=index)


class LocalMemory(GlobalMemory):
    """One buffer for each of some consecutive groups, end to end."""

    def __init__(self, length: int, dtype: DType, groups: range) -> None:
        super().__init__(np.zeros(length * len(groups), dtype), loaded=True, stored=True)
        self._length, self._first_group = length, groups.start

    def load(self, indices: Data, threads: Threads) -> Data:
        assert self._writes is not None
        places = self._places(indices, threads)
        if (unwritten := self._writes.highest[places] == _NOBODY).any():
            problem = "reads element {}, which nothing has written"
            raise self._fault(UninitializedRead, problem, unwritten, places, threads)
        return super().load(indices, threads)

    def _places(self, indices: Data, threads: Threads) -> Data:
        starts = (threads.numbers // threads.lanes - self._first_group) * self._length
        return np.asarray(super()._places(indices, threads) + starts)
