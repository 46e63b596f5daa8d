"""A graph compiled for a GPU: planned once, bound for each set of sizes, and replayed."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from functools import lru_cache, partial
from threading import Lock
from typing import Any

import numpy as np
from cuda.bindings import driver

from oxfuse.backends.accelerator import LARGE_TRANSFER
from oxfuse.backends.cuda.arrays import DeviceArray, adopt, check_placed
from oxfuse.backends.cuda.binding import Binder, Binding
from oxfuse.backends.cuda.device import Device, call, download, upload
from oxfuse.backends.cuda.launches import CudaGraph
from oxfuse.backends.cuda.source import FAULT
from oxfuse.backends.cuda.workspace import Workspace
from oxfuse.backends.executable import BINDING_CACHE_SIZE, Donated, Seed
from oxfuse.backends.planning import PlannedExecutable
from oxfuse.backends.profile import profiled, timed
from oxfuse.errors import OutOfMemory
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.plan.schedule import Schedule


class CudaExecutable(PlannedExecutable):
    def __init__(self, graph: Graph, plan: Schedule, device: Device) -> None:
        super().__init__(graph, plan, adopt)
        self._device = device
        self._binder = Binder(plan, device)
        self._bound = lru_cache(BINDING_CACHE_SIZE)(self._binder.bind)
        self._idle: deque[Workspace] = deque()
        self._turn = Lock()
        device.workspace_owners.add(self)

    def release(self) -> None:
        self._idle.clear()

    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        with self._device:
            try:
                workspace = self._idle.pop()
            except IndexError:
                workspace = Workspace(self._device)
            try:
                outputs, (step, index, size) = self._run(workspace, arrays, sizes, donated)
            except BaseException as error:
                workspace.clear()
                if type(error) is not OutOfMemory and isinstance(error, MemoryError):
                    raise OutOfMemory(str(error)) from None
                raise
        self._idle.append(workspace)
        if step:
            raise self._bad_index(step - 1, index, size)
        return outputs

    def _run(
        self, workspace: Workspace, arrays: Sequence[Any], sizes: Sizes, donated: Donated
    ) -> tuple[list[Any], list[int]]:
        """The outputs, which are on the GPU if any input is, and the fault."""
        taken, skipped = self._takeovers(tuple([i for i in donated if isinstance(arrays[i], DeviceArray)]))
        binding, stream = self._bound(sizes.key, skipped), workspace.stream
        if on_device := [x for x in arrays if isinstance(x, DeviceArray)]:
            for x in on_device:
                check_placed(x, self._device)
            workspace.follow_default_stream()
        empty: Any = partial(DeviceArray.empty, self._device) if on_device else np.empty
        outputs = [arrays[taken[k]] if k in taken else empty(*t) for k, t in enumerate(binding.outputs)]
        given = {i: x.address for i, x in enumerate((*arrays, *outputs)) if isinstance(x, DeviceArray)}
        addresses = [
            given[place] if place in given else workspace.memory(place, size)
            for place, size in enumerate(binding.place_bytes)
        ]

        for place, x in enumerate(arrays):
            if place not in given:
                upload(addresses[place], x, stream)
        fault = np.zeros(FAULT.shape, FAULT.dtype)
        if self._binder.can_fault:
            call(driver.cuMemsetD8Async, addresses[-1], 0, fault.nbytes, stream)
        moved = sum(x.nbytes for x in (*arrays, *outputs) if isinstance(x, np.ndarray))
        if moved < LARGE_TRANSFER:
            self._start(workspace, binding, addresses, sizes)
        else:
            # Runs that shared the GPU would end together, and leave it idle during their transfers.
            call(driver.cuStreamSynchronize, stream)
            with self._turn:
                self._start(workspace, binding, addresses, sizes)
                call(driver.cuStreamSynchronize, stream)
        for place, y in enumerate(outputs, len(arrays)):
            if isinstance(y, np.ndarray):
                download(addresses[place], y, stream)
        if self._binder.can_fault:
            download(addresses[-1], fault, stream)
        call(driver.cuStreamSynchronize, stream)
        return outputs, fault.tolist()

    def _start(self, workspace: Workspace, binding: Binding, addresses: Sequence[int], sizes: Sizes) -> None:
        if (cuda_graph := workspace.graphs.get(binding)) is None:
            cuda_graph = workspace.graphs[binding] = CudaGraph(self._device, binding.calls, binding.table)
        cuda_graph.point(
            self._binder.pointer_words, np.array(addresses, np.int64)[self._binder.pointer_places]
        )
        if (steps := profiled.get()) is None:
            cuda_graph.start(workspace.stream)
        else:
            clock = workspace.clock(cuda_graph, len(binding.calls))
            starts = [clock[bisect_left(binding.steps, step)] for step in range(len(self._labels) + 1)]
            steps += timed(self._labels, starts, sizes)
