"""A graph compiled for the cpu backend: planned once, bound for each set of sizes, run in one call."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np

from oxfuse._kernels.executor import Binding, Executor, IndexFault
from oxfuse._kernels.repetition import Repetition
from oxfuse.backends.afterwards import afterwards
from oxfuse.backends.cancellation import Cancelled, current_cancellation
from oxfuse.backends.cpu.addresses import Addresses
from oxfuse.backends.cpu.constants import contiguous
from oxfuse.backends.cpu.lowering import lower
from oxfuse.backends.executable import BINDINGS_KEPT, Executable, Seed, Wiring
from oxfuse.backends.profile import Label, profiled, timed
from oxfuse.errors import OutOfMemory, OxfuseError, index_out_of_range
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import Data, DType
from oxfuse.graph.limits import ADDRESSABLE, check_tensor
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.sizes import Sizes
from oxfuse.plan.schedule import schedule
from oxfuse.plan.slots import assign_slots
from oxfuse.plan.views import Buffer
from oxfuse.plan.words import Words


class _Bound(NamedTuple):
    binding: Binding
    outputs: list[tuple[tuple[int, ...], DType]]


class CpuExecutable(Executable):
    def __init__(self, graph: Graph, isa: str, threads: int) -> None:
        super().__init__(graph)
        plan = schedule(graph)
        arrays = [*plan.inputs, *plan.outputs]
        slots = assign_slots(plan, overwrite=True)
        places = [[buffer] for buffer in arrays] + slots
        addresses = Addresses(places)

        words = [reduce(dims.maximum, {buffer.bytes for buffer in shared}) for shared in places]
        arena = dims.total(words[len(arrays) :])
        kernels, first_words = [], []
        for step in plan.steps:
            kernel, own = lower(step, addresses, isa)
            kernels.append(kernel)
            first_words.append(len(words))
            words += own
        self._executor = Executor(
            kernels, np.array(first_words, np.int64), len(arrays), len(slots), addresses.constants, threads
        )
        bind = partial(_bind, self._executor, Words(words), arena, plan.outputs)
        self._bound = lru_cache(BINDINGS_KEPT)(bind)
        self._origins = [step.group.all_nodes()[0].origin for step in plan.steps]
        self._labels = [Label.of(step.group.all_nodes()) for step in plan.steps]
        self._steps = [str(step) for step in plan.steps]
        self._limits = graph.limits
        self._packer = addresses.packer
        afterwards(self._packer.fill)

    def _execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        try:
            binding, outputs = self._prepare(sizes)
            buffers = [*map(contiguous, arrays), *outputs]
            if (steps := profiled.get()) is None:
                self._run(binding, buffers)
            else:
                clock = np.empty(len(self._labels) + 1)
                self._run(binding, buffers, clock)
                steps += timed(self._labels, clock.tolist(), sizes)
        except (IndexFault, MemoryError) as error:
            raise self._explained(error) from None
        return outputs

    def _repeat(self, arrays: Sequence[Data], sizes: Sizes, count: int, wiring: Wiring) -> list[Data] | None:
        if profiled.get() is not None:
            return None
        try:
            binding, outputs = self._prepare(sizes)
            inputs = [np.array(x, order="C") if i in wiring.following else x for i, x in enumerate(arrays)]
            go_on = np.array(True) if wiring.go_on is None else outputs[wiring.go_on]
            carried = [(inputs[i], outputs[k]) for i, k in wiring.following.items()]
            rows = [outputs[k] for k in wiring.stacked]
            for row in rows:
                check_tensor(self._limits, (count, *row.shape), row.itemsize)
            stacks = [np.empty((count, *row.shape), row.dtype) for row in rows]
            loop = Repetition(count, inputs[0], go_on, carried, list(zip(stacks, rows)))
            self._run(binding, [*map(contiguous, inputs), *outputs], None, loop)
        except (IndexFault, MemoryError) as error:
            raise self._explained(error) from None
        return [*inputs[1 : 1 + wiring.carried], *stacks]

    def _run(
        self, binding: Binding, buffers: list[Data], clock: Data | None = None, loop: Repetition | None = None
    ) -> None:
        cancellation = current_cancellation.get()
        if not self._executor.run(binding, buffers, clock, loop, cancellation.flag if cancellation else None):
            raise Cancelled

    def _prepare(self, sizes: Sizes) -> tuple[Binding, list[Data]]:
        if self._packer.waiting:  # A plugin is running this while it compiles.
            self._packer.fill()
        binding, types = self._bound(sizes.key)
        return binding, [np.empty(shape, dtype) for shape, dtype in types]

    def _explained(self, error: Exception) -> OxfuseError:
        if isinstance(error, MemoryError):
            return OutOfMemory(str(error))
        step, index, size = error.args
        origin: Origin = self._origins[step]
        return origin.blame(index_out_of_range(index, size))

    def _describe(self) -> list[str]:
        return self._steps


def _bind(
    executor: Executor, words: Words, arena: Dim, outputs: Sequence[Buffer], key: tuple[tuple[str, int], ...]
) -> _Bound:
    sizes = Sizes(dict(key))
    if sizes[arena] >= ADDRESSABLE:  # The executor's own sum would wrap.
        raise OutOfMemory(f"the run needs {sizes[arena]} bytes")
    types = [(sizes.shape(buffer.shape), buffer.dtype) for buffer in outputs]
    return _Bound(executor.bind(words.bind(sizes)), types)
