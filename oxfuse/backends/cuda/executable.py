"""A graph compiled for a GPU: planned once, bound for each set of sizes, and replayed."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import zip_longest
from threading import Lock
from typing import Any

import numpy as np
from cuda.bindings import driver

from oxfuse.backends.accelerator import LARGE_TRANSFER, DeviceExecutable
from oxfuse.backends.cuda.arrays import DeviceArray, adopt, check_placed
from oxfuse.backends.cuda.binding import Binder, Binding
from oxfuse.backends.cuda.device import Device, call, download, upload
from oxfuse.backends.cuda.loops import DeviceLoop
from oxfuse.backends.cuda.workspace import Workspace
from oxfuse.backends.executable import BINDING_CACHE_SIZE, Donated, Seed
from oxfuse.backends.profile import profiled, timed
from oxfuse.errors import OutOfMemory
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.passes.iterations import Iteration
from oxfuse.plan.schedule import Schedule


class CudaExecutable(DeviceExecutable):
    def __init__(self, graph: Graph, plan: Schedule, device: Device) -> None:
        super().__init__(graph, plan, adopt)
        self._device = device
        self._bound = lru_cache(BINDING_CACHE_SIZE)(Binder(plan, device).bind)
        self._idle: deque[Workspace] = deque()
        self._turn = Lock()
        device.workspace_owners.add(self)
        device.most_results = max(device.most_results, len(plan.outputs))

    def release(self) -> None:
        self._idle.clear()

    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        return self._in_workspace(self._run, arrays, sizes, donated, DeviceArray in map(type, arrays))

    def execute_resident(
        self, arrays: Sequence[Any], sizes: Sizes, seed: Seed, donated: Donated = ()
    ) -> list[Any]:
        return self._in_workspace(self._run, arrays, sizes, donated, True)

    def repeat(self, iteration: Iteration, count: int, arrays: Sequence[Any]) -> list[Any]:
        return self._in_workspace(self._repeat, arrays, iteration, count)

    def _in_workspace(self, queue: Callable[..., list[Any]], arrays: Sequence[Any], *rest: Any) -> list[Any]:
        """Calls `queue(workspace, arrays, *rest)`, and waits for the work that it has queued."""
        on_device = [x for x in arrays if type(x) is DeviceArray]
        for x in on_device:
            check_placed(x, self._device)
        with self._device:
            try:
                workspace = self._idle.pop()
            except IndexError:
                workspace = Workspace(self._device)
            try:
                if any(x.is_foreign for x in on_device):
                    workspace.follow_default_stream()
                outputs = queue(workspace, arrays, *rest)
                call(driver.cuStreamSynchronize, workspace.stream)
                if workspace.has_fault:
                    step, index, size = workspace.fault()
                    raise self._bad_index(step - 1, index, size)
            except BaseException as error:
                workspace.clear()
                if type(error) is not OutOfMemory and isinstance(error, MemoryError):
                    raise OutOfMemory(str(error)) from None
                raise
        self._idle.append(workspace)
        return outputs

    def _run(
        self, workspace: Workspace, arrays: Sequence[Any], sizes: Sizes, donated: Donated, resident: bool
    ) -> list[Any]:
        taken, skipped = self._takeovers(tuple([i for i in donated if type(arrays[i]) is DeviceArray]))
        binding, stream = self._bound(sizes.key, skipped), workspace.stream
        empty: Any = partial(DeviceArray.empty, self._device) if resident else np.empty
        outputs = [arrays[taken[k]] if k in taken else empty(*t) for k, t in enumerate(binding.outputs)]
        given = [*arrays, *outputs]
        on_host = [place for place, x in enumerate(given) if type(x) is not DeviceArray]
        addresses = [
            x.address if type(x) is DeviceArray else workspace.memory(place, size)
            for place, (x, size) in enumerate(zip_longest(given, binding.place_bytes))
        ]

        for place in on_host:
            if place < len(arrays):
                upload(addresses[place], given[place], stream)
        if sum([binding.place_bytes[place] for place in on_host]) < LARGE_TRANSFER:
            self._start(workspace, binding, addresses, sizes)
        else:
            # Runs that shared the GPU would end together, and leave it idle during their transfers.
            call(driver.cuStreamSynchronize, stream)
            with self._turn:
                self._start(workspace, binding, addresses, sizes)
                call(driver.cuStreamSynchronize, stream)
        for place in on_host:
            if place >= len(arrays):
                download(addresses[place], given[place], stream)
        return outputs

    def _start(self, workspace: Workspace, binding: Binding, addresses: Sequence[int], sizes: Sizes) -> None:
        cuda_graph = workspace.graph(binding, np.array([addresses], np.int64))
        if (steps := profiled.get()) is None:
            cuda_graph.start(workspace.stream)
        else:
            clock = workspace.clock(cuda_graph, len(binding.calls))
            starts = [clock[bisect_left(binding.steps, step)] for step in range(len(self._labels) + 1)]
            steps += timed(self._labels, starts, sizes)

    def _repeat(
        self, workspace: Workspace, arrays: Sequence[Any], iteration: Iteration, count: int
    ) -> list[Any]:
        shapes = ((), *(x.shape for x in arrays))
        sizes = self._bind((*shapes, *(shapes[table][1:] for table in iteration.tables)))
        # A carry that is stacked needs a slot for each iteration.
        own = [(i, each.output) for i, each in self.takeovers.items() if each.output not in iteration.stacked]
        taken, skipped = self._takeovers(tuple(i for i, k in own if i - 1 == k < iteration.carries))
        binding = self._bound(sizes.key, skipped)
        return DeviceLoop(iteration, binding, workspace, arrays, taken).run(count)
