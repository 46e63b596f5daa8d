"""Repeats a loop's body on the GPU: a window of iterations is one CUDA graph, which is replayed.

A graph's pointers are fixed. So whatever differs between iterations lies in a ring of slots, and the rows of
tables and stacks are copied to and from those a window at a time.
"""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver

from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.cuda.arrays import ALIGNMENT, DeviceArray
from oxfuse.backends.cuda.binding import Binding
from oxfuse.backends.cuda.device import call, copy_rows, download, upload
from oxfuse.backends.cuda.launches import CudaGraph
from oxfuse.backends.cuda.workspace import Workspace
from oxfuse.graph.dtypes import BOOL, INT64
from oxfuse.graph.limits import check_tensor
from oxfuse.passes.iterations import Iteration

# The host starts so many iterations in less time than the shortest of them take.
_MAX_WINDOW = 32
# Rows so large that fewer fill this hide the host's time by themselves.
_STAGING_BYTES = 16 << 20
# So do this many kernels. A larger graph would only be slow to build, and to cancel.
_MAX_CALLS = 512
_NUMBER = 0


class _Ring(NamedTuple):
    """Iteration `i` has the slot `i - lag`, counted round."""

    start: int
    pitch: int = 0
    slots: int = 1
    lag: int = 0

    def at(self, i: Any) -> Any:
        return self.start + (i - self.lag) % self.slots * self.pitch


class DeviceLoop:
    """One run of a loop. The carries in `taken` are updated where they lie."""

    def __init__(
        self,
        iteration: Iteration,
        binding: Binding,
        workspace: Workspace,
        arrays: Sequence[Any],
        taken: Collection[int],
    ) -> None:
        self._iteration, self._binding, self._workspace = iteration, binding, workspace
        self._rows = range(1 + len(arrays), len(iteration.graph.arguments))
        self._outputs = range(self._rows.stop, self._rows.stop + len(binding.outputs))
        staged = {_NUMBER, *self._rows, *(self._outputs[k] for k in iteration.stacked)}
        pitches = [size + -size % ALIGNMENT for size in binding.place_bytes]
        staged_bytes, calls = sum(pitches[place] for place in staged), max(len(binding.calls), 1)
        most = min(_STAGING_BYTES // staged_bytes, _MAX_CALLS // calls, _MAX_WINDOW)
        # An even number of slots lets the other carries go back and forth between two.
        self._slots = 2 * max(most // 2, 1) if iteration.condition is None else 2

        rings = {}
        for place in range(1 + iteration.carries, len(pitches)):
            given = arrays[place - 1] if place <= len(arrays) else None
            if isinstance(given, DeviceArray):
                rings[place] = _Ring(given.address)
                continue
            alternates = place in self._outputs and self._outputs.index(place) not in taken
            rings[place] = self._ring(
                place, pitches[place], self._slots if place in staged else 1 + alternates
            )
            if given is not None:
                upload(rings[place].start, given, workspace.stream)
        rings[_NUMBER] = self._ring(_NUMBER, pitches[_NUMBER], self._slots)
        for k, first in enumerate(arrays[: iteration.carries]):
            rings[1 + k] = rings[self._outputs[k]]._replace(lag=1)
            if isinstance(first, DeviceArray):
                self._copy(rings[1 + k].at(0), first.address, 1 + k)
            else:
                upload(rings[1 + k].at(0), first, workspace.stream)
        self._rings = [rings[place] for place in range(len(pitches))]

    def _ring(self, place: int, pitch: int, slots: int) -> _Ring:
        return _Ring(self._workspace.memory(place, slots * pitch), pitch, slots)

    def run(self, count: int) -> list[DeviceArray]:
        iteration, rings, stream = self._iteration, self._rings, self._workspace.stream
        window = self._slots if iteration.condition is None else 1
        stacks = self._stacks(count if iteration.condition is None else 1)
        is_numbered, cuda_graph = _NUMBER in self._binding.pointer_places, cache(self._graph)
        done = 0
        while done < count:
            check_cancelled()
            length = min(window, count - done)
            if is_numbered:
                numbers = np.arange(done, done + length, dtype=INT64).repeat(ALIGNMENT // INT64.itemsize)
                upload(rings[_NUMBER].at(done), numbers, stream)
            for place, table in zip(self._rows, iteration.tables):
                self._move_rows(place, rings[table].start, done, length, outward=False)
            cuda_graph(done % self._slots, length).start(stream)
            if stacks and stacks[0].shape[0] == done:
                stacks = self._grown(stacks, min(2 * done, count))
            for k, stack in zip(iteration.stacked, stacks):
                self._move_rows(self._outputs[k], stack.address, done, length, outward=True)
            done += length
            if not self._goes_on(done - 1):
                break

        carries = [self._empty(k) for k in range(iteration.carries)]
        for place, carry in zip(self._outputs, carries):
            self._copy(carry.address, rings[place].at(done - 1), place)
        for stack in stacks:
            check_tensor(iteration.graph.limits, (done, *stack.shape[1:]), stack.dtype.itemsize)
        return [*carries, *(stack.rows(0, done) for stack in stacks)]

    def _graph(self, first: int, length: int) -> CudaGraph:
        addresses = _Ring(*np.array(self._rings, np.int64).T).at(np.arange(first, first + length)[:, None])
        return self._workspace.graph(self._binding, addresses, first)

    def _goes_on(self, last: int) -> bool:
        """The host stays a window ahead and no more, so that a fault or a cancellation soon ends the loop."""
        workspace, go_on = self._workspace, np.ones((), BOOL)
        if (condition := self._iteration.condition) is not None:
            download(self._rings[self._outputs[condition]].at(last), go_on, workspace.stream)
            call(driver.cuStreamSynchronize, workspace.stream)
        else:
            workspace.keep_pace()
        return bool(go_on) and not workspace.has_fault

    def _empty(self, output: int, *leading: int) -> DeviceArray:
        shape, dtype = self._binding.outputs[output]
        return DeviceArray.empty(self._workspace.device, (*leading, *shape), dtype)

    def _stacks(self, capacity: int, needed: int | None = None) -> list[DeviceArray]:
        for shape, dtype in (self._binding.outputs[k] for k in self._iteration.stacked):
            check_tensor(self._iteration.graph.limits, (needed or capacity, *shape), dtype.itemsize)
        return [self._empty(k, capacity) for k in self._iteration.stacked]

    def _grown(self, full: Sequence[DeviceArray], capacity: int) -> list[DeviceArray]:
        length = full[0].shape[0]
        stacks = self._stacks(capacity, length + 1)
        for k, old, new in zip(self._iteration.stacked, full, stacks):
            self._copy(new.address, old.address, self._outputs[k], length)
        # Another run may take the old memory as soon as it is dropped.
        call(driver.cuStreamSynchronize, self._workspace.stream)
        return stacks

    def _copy(self, target: int, source: int, place: int, rows: int = 1) -> None:
        size = self._binding.place_bytes[place]
        copy_rows((target, size), (source, size), size, rows, self._workspace.stream)

    def _move_rows(self, place: int, array: int, first: int, count: int, outward: bool) -> None:
        ring, size = self._rings[place], self._binding.place_bytes[place]
        ends = (ring.at(first), ring.pitch), (array + first * size, size)
        copy_rows(ends[outward], ends[not outward], size, count, self._workspace.stream)
