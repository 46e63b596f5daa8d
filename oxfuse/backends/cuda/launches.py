"""Runs launches: one by one the first time, and from then on as a CUDA graph."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from oxfuse.backends.cuda import compiler
from oxfuse.backends.cuda.device import Device, call
from oxfuse.backends.cuda.source import Launch
from oxfuse.errors import BackendError
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.views import Buffer
from oxfuse.plan.parameters import Parameters

# How many kernels stay loaded beyond those that live models use.
_FUNCTION_CACHE_SIZE = 512
_SHARED_BYTES = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_MAX_BLOCKS = 2**31 - 1
# The first that has the instructions of `await_earlier_kernel`.
_OVERLAPPING_ARCH = 90
# A kernel this small starts while the one before it runs. A larger one would then be spread unevenly.
_MAX_EARLY_THREADS = 4096


class Function:
    """A kernel on a GPU."""

    def __init__(self, device: Device, text: str, shared_bytes: int) -> None:
        code = compiler.binary(text, device.properties.arch)
        with device:
            module = call(driver.cuModuleLoadData, code)
            device.own(self, driver.cuModuleUnload, module)
            self.handle = call(driver.cuModuleGetFunction, module, b"kernel")
            call(driver.cuFuncSetAttribute, self.handle, _SHARED_BYTES, shared_bytes)


_load = lru_cache(_FUNCTION_CACHE_SIZE)(Function)


def load(device: Device, launches: Sequence[Launch]) -> list[Function]:
    """The function of each launch. Those that are not in the cache are compiled side by side."""
    distinct = {launch.text: launch.shared_bytes for launch in launches}
    with ThreadPoolExecutor() as pool:
        each = pool.map if len(distinct) > 1 else map
        functions = dict(zip(distinct, each(partial(_load, device), distinct, distinct.values())))
    return [functions[launch.text] for launch in launches]


class Call(NamedTuple):
    """A launch at known sizes."""

    function: Function
    blocks: int
    threads: int
    shared_bytes: int
    words: range
    """Where its arguments lie in a table."""

    @classmethod
    def of(cls, launch: Launch, function: Function, words: range, sizes: Sizes) -> "Call":
        blocks = sizes[launch.blocks]
        if (count := max(blocks, sizes[launch.longest_count])) > _MAX_BLOCKS and blocks:
            raise BackendError(f"a step has {count:,} blocks or terms, and a GPU takes {_MAX_BLOCKS:,}")
        return cls(function, blocks, launch.threads, launch.shared_bytes, words)


class CudaGraph:
    """Some calls, `times` over with a table for each time. It is for one thread at a time."""

    def __init__(
        self, device: Device, calls: Sequence[Call], table: NDArray[np.int64], times: int = 1
    ) -> None:
        self._device, self._calls, self._table = device, [*calls] * times, np.tile(table, (times, 1))
        self._owners, starts, first = np.full(self._table.shape, -1), [], self._table.ctypes.data
        for i, (time, each) in enumerate(product(range(times), calls)):
            self._owners[time, each.words.start : each.words.stop] = i
            starts.append(first + 8 * (time * len(table) + each.words.start))
        # The driver takes a pointer to a list of pointers to parameters.
        self._parameters = np.array(starts, np.uint64)
        self._first_parameter = int(self._parameters.ctypes.data)
        self._addresses = b""
        self._has_run = False
        self._graph: Any = None
        self._nodes: list[Any] = []

    def point(self, words: NDArray[np.intp], addresses: NDArray[np.int64]) -> None:
        """Give the same words as before these values, of which there is a row for each time."""
        before, self._addresses = self._addresses, addresses.tobytes()
        if before == self._addresses:
            return
        changed = self._owners[:, words][self._table[:, words] != addresses]
        self._table[:, words] = addresses
        if self._graph is not None:
            for i in set(changed.tolist()) - {-1}:
                call(driver.cuGraphExecKernelNodeSetParams, self._graph, self._nodes[i], self._node(i))

    def start(self, stream: Any) -> None:
        if self._has_run and self._graph is None and len(self._calls) > 1:
            self._build()
        self._has_run = True
        if self._graph is not None:
            call(driver.cuGraphLaunch, self._graph, stream)
        else:
            for i in range(len(self._calls)):
                self.start_one(i, stream)

    def start_one(self, i: int, stream: Any) -> None:
        function, blocks, threads, shared_bytes, _ = self._calls[i]
        shape = blocks, 1, 1, threads, 1, 1
        call(driver.cuLaunchKernel, function.handle, *shape, shared_bytes, stream, self._parameters_of(i), 0)

    def _parameters_of(self, i: int) -> int:
        return self._first_parameter + 8 * i

    def _node(self, i: int) -> Any:
        node = driver.CUDA_KERNEL_NODE_PARAMS()
        function, node.gridDimX, node.blockDimX, node.sharedMemBytes, _ = self._calls[i]
        node.func, node.kernelParams = function.handle, self._parameters_of(i)
        node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        return node

    def _edge_to(self, later: Call) -> Any:
        edge, is_small = driver.CUgraphEdgeData(), later.blocks * later.threads <= _MAX_EARLY_THREADS
        if is_small and self._device.properties.arch >= _OVERLAPPING_ARCH:
            edge.type = driver.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.value
            edge.from_port = driver.CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
        return edge

    def _build(self) -> None:
        """Node by node, since capturing a stream would make some calls of other threads fail."""
        template = call(driver.cuGraphCreate, 0)
        self._device.own(self, driver.cuGraphDestroy, template)
        for i in range(len(self._calls)):
            self._nodes.append(call(driver.cuGraphAddKernelNode, template, [], 0, self._node(i)))
        edges = list(map(self._edge_to, self._calls[1:]))
        call(driver.cuGraphAddDependencies, template, self._nodes[:-1], self._nodes[1:], edges, len(edges))
        self._graph = call(driver.cuGraphInstantiate, template, 0)
        self._device.own(self, driver.cuGraphExecDestroy, self._graph)


def run_once(device: Device, launch: Launch, sizes: Sizes, addresses: Mapping[Buffer, int]) -> None:
    """On the default stream, to its end."""
    table = Parameters(addresses[x] if isinstance(x, Buffer) else x for x in launch.arguments).bind(sizes)
    only = Call.of(launch, load(device, [launch])[0], range(len(table)), sizes)
    if only.blocks:
        CudaGraph(device, [only], table).start(0)
        call(driver.cuStreamSynchronize, 0)
