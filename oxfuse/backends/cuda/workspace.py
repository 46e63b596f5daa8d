"""What one run at a time has to itself on the GPU: a stream, memory, and the graphs that point into it."""

import time
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from cuda.bindings import driver

from oxfuse.backends.cuda.device import Block, Device, call
from oxfuse.backends.cuda.launches import CudaGraph


class Workspace:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._blocks: dict[int, Block] = {}
        self.graphs: WeakKeyDictionary[Any, CudaGraph] = WeakKeyDictionary()
        self.stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        device.own(self, driver.cuStreamDestroy, self.stream)
        self._mark = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        device.own(self, driver.cuEventDestroy, self._mark)

    def memory(self, place: int, size: int) -> int:
        """The address of a place's block. It grows by a quarter at least, since a decoder's cache creeps."""
        block = self._blocks.get(place)
        if block is None or block.size < size:
            size = max(size, block.size * 5 // 4 if block else 0)
            block = self._blocks[place] = Block(self._device, 0)  # The old one goes first.
            block = self._blocks[place] = self._device.allocate(size)
        return block.address

    def follow_default_stream(self) -> None:
        call(driver.cuEventRecord, self._mark, 0)
        call(driver.cuStreamWaitEvent, self.stream, self._mark, 0)

    def clock(self, cuda_graph: CudaGraph, calls: int) -> Sequence[float]:
        """Run the calls one by one. Gives the time before each, and after the last."""
        events = [call(driver.cuEventCreate, 0) for _ in range(calls + 1)]
        try:
            start = time.monotonic()
            for i, event in enumerate(events):
                call(driver.cuEventRecord, event, self.stream)
                if i < calls:
                    cuda_graph.start_one(i, self.stream)
            call(driver.cuStreamSynchronize, self.stream)
            return [start + call(driver.cuEventElapsedTime, events[0], event) / 1e3 for event in events]
        finally:
            for event in events:
                driver.cuEventDestroy(event)

    def clear(self) -> None:
        """Give up the memory, once nothing runs in it."""
        driver.cuStreamSynchronize(self.stream)
        self._blocks.clear()
        self.graphs.clear()
