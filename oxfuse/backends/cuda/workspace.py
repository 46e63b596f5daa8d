"""What one run at a time has to itself on the GPU: a stream, memory, and the graphs that point into it."""

import ctypes
import time
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from oxfuse.backends.cuda.binding import Binding
from oxfuse.backends.cuda.device import Block, Device, call, download
from oxfuse.backends.cuda.launches import CudaGraph
from oxfuse.backends.cuda.source import FAULT


class Workspace:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._blocks: dict[int, Block] = {}
        self._graphs: WeakKeyDictionary[Binding, dict[tuple[int, int], CudaGraph]] = WeakKeyDictionary()
        self.stream = call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        device.own(self, driver.cuStreamDestroy, self.stream)
        self._mark = call(driver.cuEventCreate, driver.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        device.own(self, driver.cuEventDestroy, self._mark)
        # A kernel that finds a fault raises a flag on the host, so a run without one moves nothing.
        flag = int(call(driver.cuMemHostAlloc, 1, driver.CU_MEMHOSTALLOC_DEVICEMAP))
        device.own(self, driver.cuMemFreeHost, flag)
        self.has_fault = ctypes.c_bool.from_address(flag)
        self.has_fault.value = False
        self._fault = device.upload(np.array([0, 0, 0, int(call(driver.cuMemHostGetDevicePointer, flag, 0))]))

    def fault(self) -> list[int]:
        """The step, counted from 1, its index and the size. The workspace is of no use afterwards."""
        fault = np.zeros(3, FAULT.dtype)
        download(self._fault.address, fault, self.stream)
        call(driver.cuStreamSynchronize, self.stream)
        return list(fault.tolist())

    def graph(self, binding: Binding, addresses: NDArray[np.int64], phase: int = 0) -> CudaGraph:
        """The binding's calls, once for each row of the places' addresses. Each `phase` has its own."""
        graphs, key = self._graphs.setdefault(binding, {}), (phase, len(addresses))
        if key not in graphs:
            table = binding.table.copy()
            table[binding.fault_words] = self._fault.address
            graphs[key] = CudaGraph(self.device, binding.calls, table, len(addresses))
        graphs[key].point(binding.pointer_words, addresses[:, binding.pointer_places])
        return graphs[key]

    def memory(self, place: int, size: int) -> int:
        """The address of a place's block. It grows by a quarter at least, since a decoder's cache creeps."""
        block = self._blocks.get(place)
        if block is None or block.size < size:
            size = max(size, block.size * 5 // 4 if block else 0)
            block = self._blocks[place] = Block(self.device, 0)  # The old one goes first.
            block = self._blocks[place] = self.device.allocate(size)
        return block.address

    def follow_default_stream(self) -> None:
        call(driver.cuEventRecord, self._mark, 0)
        call(driver.cuStreamWaitEvent, self.stream, self._mark, 0)

    def keep_pace(self) -> None:
        """Wait for the work that was queued before the last call. What came since keeps the GPU busy."""
        call(driver.cuEventSynchronize, self._mark)
        call(driver.cuEventRecord, self._mark, self.stream)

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
        self._graphs.clear()
