"""A graph compiled for the cpu backend: planned once, bound for each set of sizes, run in one call."""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce

import numpy as np

from oxfuse._kernels.executor import Binding, Executor, IndexFault
from oxfuse.backends.cancellation import Cancelled, current_cancellation
from oxfuse.backends.cpu.addressing import Addressing
from oxfuse.backends.cpu.lowering import lower
from oxfuse.backends.cpu.panels import with_panels
from oxfuse.backends.executable import BINDING_CACHE_SIZE, Donated, Seed
from oxfuse.backends.planning import PlannedExecutable
from oxfuse.backends.profile import profiled, timed
from oxfuse.errors import OutOfMemory, OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import Data
from oxfuse.graph.limits import ADDRESSABLE
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.plan.in_place import in_place, overwrites
from oxfuse.plan.parameters import Parameters
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.slots import assign_slots


class CpuExecutable(PlannedExecutable):
    def __init__(self, graph: Graph, plan: Schedule, isa: str, threads: int) -> None:
        plan, homes, picked, takeovers = placed = in_place(with_panels(plan))
        super().__init__(graph, plan, possible=takeovers, overwrites=overwrites(placed))
        arrays = {buffer: [buffer] for buffer in (*plan.inputs, *plan.outputs)}
        for buffer, output in homes.items():
            arrays[output].append(buffer)
        slots = assign_slots(plan, overwrite=True, elsewhere=[*homes, *picked])
        places = [*arrays.values(), *slots, *([buffer] for buffer in picked)]
        addressing = Addressing(places)
        kernels = [lower(step, addressing, isa) for step in plan.steps]
        needs = (reduce(dims.maximum, {buffer.bytes for buffer in shared}) for shared in slots)
        place_bytes = (*(buffer.bytes for buffer in arrays), *needs, *[0] * len(picked))
        buffer_bytes = [addressing.size(size) for size in place_bytes]
        shapes = [[addressing.size(size) for size in buffer.shape] for buffer in plan.outputs]
        formulas = Parameters(addressing.sizes, partial(_check_bytes, place_bytes)).formulas
        self.executor = Executor(
            kernels,
            formulas,
            dtypes=[buffer.dtype for buffer in arrays],
            buffer_bytes=buffer_bytes,
            shapes=shapes,
            constants=addressing.constants,
            threads=threads,
        )
        self.symbols = formulas.symbols
        self._binding = lru_cache(BINDING_CACHE_SIZE)(partial(_bind, self.executor))
        self._forms = addressing.forms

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
            raise self.explained(error) from None
        return outputs

    def _run(self, binding: Binding, buffers: list[Data], clock: Data | None = None) -> None:
        cancellation = current_cancellation.get()
        if not self.executor.run(binding, buffers, clock, cancellation.flag if cancellation else None):
            raise Cancelled

    def explained(self, error: Exception) -> OxfuseError:
        """For an error of the executor's."""
        return OutOfMemory(str(error)) if isinstance(error, MemoryError) else self._bad_index(*error.args)


def _bind(
    executor: Executor, key: tuple[tuple[str, int], ...], skipped: frozenset[int] = frozenset()
) -> Binding:
    return executor.bind(dict(key), skipped)


def _check_bytes(place_bytes: Shape, sizes: Sizes) -> None:
    """The executor would see them wrapped."""
    if (total := sum(sizes.shape(place_bytes))) >= ADDRESSABLE:
        raise OutOfMemory(f"the run needs {total} bytes")
