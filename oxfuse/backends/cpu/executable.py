"""A graph compiled for the cpu backend: planned once, bound for each set of sizes, run in one call."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce

import numpy as np

from oxfuse._kernels.executor import Binding, Executor, IndexFault, Repetition
from oxfuse.backends.cancellation import Cancelled, current_cancellation
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.backends.cpu.lowering import lower
from oxfuse.backends.executable import BINDING_CACHE_SIZE, Donated, Seed, Wiring
from oxfuse.backends.planning import PlannedExecutable
from oxfuse.backends.profile import profiled, timed
from oxfuse.errors import OutOfMemory, OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import Data
from oxfuse.graph.limits import ADDRESSABLE, check_tensor
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.views import Buffer
from oxfuse.plan.parameters import Parameters
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.slots import assign_slots


class CpuExecutable(PlannedExecutable):
    def __init__(self, graph: Graph, plan: Schedule, isa: str, threads: int) -> None:
        super().__init__(graph, plan)
        arrays, slots = [*plan.inputs, *plan.outputs], assign_slots(plan, overwrite=True)
        places = [[buffer] for buffer in arrays] + slots
        addressing = Addressing(places)
        self._executor = Executor(
            [lower(step, addressing, isa) for step in plan.steps],
            dtypes=[buffer.dtype for buffer in arrays],
            slots=len(slots),
            constants=addressing.constants,
            threads=threads,
        )
        place_bytes = tuple(reduce(dims.maximum, {buffer.bytes for buffer in shared}) for shared in places)
        bind = partial(_bind, self._executor, Parameters(addressing.sizes), place_bytes, plan.outputs)
        self._binding = lru_cache(BINDING_CACHE_SIZE)(bind)
        self._forms, self._limits = addressing.forms, graph.limits

    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        try:
            if donated:
                taken, skipped = self._takeovers(tuple([i for i in donated if arrays[i].flags.carray]))
                binding = self._binding(sizes.key, skipped)
                outputs = [
                    arrays[taken[k]] if k in taken else np.empty(*t) for k, t in enumerate(binding.outputs)
                ]
            else:
                binding = self._binding(sizes.key)
                outputs = binding.new_outputs()
            if (steps := profiled.get()) is None:
                self._run(binding, [*arrays, *outputs])
            else:
                clock = np.empty(len(self._labels) + 1)
                self._run(binding, [*arrays, *outputs], clock)
                steps += timed(self._labels, clock.tolist(), sizes)
        except (IndexFault, MemoryError) as error:
            raise self._explained(error) from None
        return outputs

    def repeat(self, arrays: Sequence[Data], sizes: Sizes, count: int, wiring: Wiring) -> list[Data] | None:
        if profiled.get() is not None:
            return None
        try:
            binding = self._binding(sizes.key)
            outputs = binding.new_outputs()
            inputs = [np.array(x, order="C") if i in wiring.following else x for i, x in enumerate(arrays)]
            go_on = np.array(True) if wiring.go_on is None else outputs[wiring.go_on]
            carried = [(inputs[i], outputs[k]) for i, k in wiring.following.items()]
            rows = [outputs[k] for k in wiring.stacked]
            for row in rows:
                check_tensor(self._limits, (count, *row.shape), row.itemsize)
            stacks = [np.empty((count, *row.shape), row.dtype) for row in rows]
            loop = Repetition(count, inputs[0], go_on, carried, list(zip(stacks, rows)))
            self._run(binding, [*inputs, *outputs], None, loop)
        except (IndexFault, MemoryError) as error:
            raise self._explained(error) from None
        return [*inputs[1 : 1 + wiring.carried], *stacks]

    def _run(
        self, binding: Binding, buffers: list[Data], clock: Data | None = None, loop: Repetition | None = None
    ) -> None:
        cancellation = current_cancellation.get()
        if not self._executor.run(binding, buffers, clock, loop, cancellation.flag if cancellation else None):
            raise Cancelled

    def _explained(self, error: Exception) -> OxfuseError:
        return OutOfMemory(str(error)) if isinstance(error, MemoryError) else self._bad_index(*error.args)


def _bind(
    executor: Executor,
    parameters: Parameters,
    place_bytes: Shape,
    outputs: Sequence[Buffer],
    key: tuple[tuple[str, int], ...],
    skipped: frozenset[int] = frozenset(),
) -> Binding:
    sizes = Sizes(dict(key))
    buffer_bytes = sizes.shape(place_bytes)
    if sum(buffer_bytes) >= ADDRESSABLE:  # The executor's own sum would wrap.
        raise OutOfMemory(f"the run needs {sum(buffer_bytes)} bytes")
    types = [(sizes.shape(buffer.shape), buffer.dtype) for buffer in outputs]
    return executor.bind(parameters.bind(sizes), buffer_bytes=buffer_bytes, outputs=types, skipped=skipped)
