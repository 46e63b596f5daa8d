"""Numbers the memory of a plan's launches, and chooses among them once the sizes are known."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oxfuse.backends.cuda.device import Device
from oxfuse.backends.cuda.launches import Call, Function, load
from oxfuse.backends.cuda.lowering import Task, lower
from oxfuse.backends.cuda.source import FAULT, Launch
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import DType
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.views import Buffer
from oxfuse.kernel.steps import Scratch
from oxfuse.plan.parameters import Parameters
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.slots import assign_slots
from oxfuse.weights.packed import packed


@dataclass(frozen=True, eq=False)
class Binding:
    """A plan at one set of sizes."""

    calls: Sequence[Call]
    steps: Sequence[int]
    """The step that each call belongs to."""
    table: NDArray[np.int64]
    """The calls' arguments, without the addresses of places and of the fault."""
    pointer_words: NDArray[np.intp]
    pointer_places: NDArray[np.intp]
    """The place at which each of those words points."""
    fault_words: Sequence[int]
    place_bytes: Sequence[int]
    outputs: Sequence[tuple[tuple[int, ...], DType]]


class _Loaded(NamedTuple):
    launch: Launch
    function: Function
    words: range


class Binder:
    """A place is memory that a run supplies: the inputs, the outputs, the slots and scratch.

    Constants stay on the GPU, where plans share them.
    """

    def __init__(self, plan: Schedule, device: Device) -> None:
        tasks = lower(plan, device.properties)
        launches = [launch for task in tasks for launch in task.launches]
        functions = iter(load(device, launches))
        used = dict.fromkeys(x for launch in launches for x in launch.arguments if isinstance(x, Buffer))
        with device:
            constants = {
                x: packed(x.weight, device, lambda w: device.upload(w.array())) for x in used if x.weight
            }
        self._constants = list(constants.values())
        places = [[x] for x in (*plan.inputs, *plan.outputs)] + assign_slots(plan) + _scratch_places(tasks)
        numbers = {buffer: i for i, shared in enumerate(places) for buffer in shared}

        words: list[Dim] = []
        pointers: dict[int, int] = {}
        self._fault_words: list[int] = []
        self._tasks: list[tuple[int, list[_Loaded]]] = []
        for task in tasks:
            self._tasks.append((task.step, []))
            for launch in task.launches:
                first = len(words)
                for x in launch.arguments:
                    if not isinstance(x, Buffer):
                        words.append(x)
                    elif x in constants:
                        words.append(constants[x].address)
                    elif x is FAULT:
                        self._fault_words.append(len(words))
                        words.append(0)
                    else:
                        pointers[len(words)] = numbers[x]
                        words.append(0)
                bare = launch._replace(text="", arguments=())
                self._tasks[-1][1].append(_Loaded(bare, next(functions), range(first, len(words))))
        self._words = Parameters(words)
        self._pointer_words = np.array(list(pointers), np.intp)
        self._pointer_places = np.array(list(pointers.values()), np.intp)
        self._place_bytes = [{buffer.bytes for buffer in shared} for shared in places]
        self._outputs = [(buffer.shape, buffer.dtype) for buffer in plan.outputs]

    def bind(self, key: tuple[tuple[str, int], ...], skipped: frozenset[int]) -> Binding:
        sizes = Sizes(dict(key))
        calls, steps = [], []
        for step, choices in self._tasks:
            chosen = Call.of(*min(choices, key=lambda choice: sizes[choice.launch.cost]), sizes)
            if chosen.blocks and step not in skipped:
                calls.append(chosen)
                steps.append(step)
        return Binding(
            calls,
            steps,
            self._words.bind(sizes),
            self._pointer_words,
            self._pointer_places,
            self._fault_words,
            [max(sizes.shape(needs)) for needs in self._place_bytes],
            [(sizes.shape(shape), dtype) for shape, dtype in self._outputs],
        )


def _scratch_places(tasks: Sequence[Task]) -> list[list[Buffer]]:
    """Steps share them, and so do launches of which only one runs."""
    by_step: dict[tuple[int, int], dict[Buffer, None]] = defaultdict(dict)
    for task in tasks:
        for choice, launch in enumerate(task.launches):
            by_step[task.step, choice].update({x: None for x in launch.arguments if isinstance(x, Scratch)})
    return [list(filter(None, shared)) for shared in zip_longest(*by_step.values())]
