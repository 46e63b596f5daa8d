"""Shares the arena among buffers whose lives do not overlap."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import replace

from oxfuse.graph.views import Buffer, typical
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.steps import Step

# Only the slots freed last are considered: they are the ones in cache, and planning stays linear.
_CANDIDATES = 16


def assign_slots(
    schedule: Schedule, overwrite: bool = False, elsewhere: Iterable[Buffer] = ()
) -> list[list[Buffer]]:
    """The buffers of each slot. Inputs, outputs, constants and those that lie `elsewhere` have none.

    With `overwrite`, a result may take the place of an operand, element for element, to save traffic.
    """
    outside = {*schedule.inputs, *schedule.outputs, *elsewhere}
    last_use = {view.buffer: i for i, step in enumerate(schedule.steps) for view in step.views()}
    ending: dict[int, dict[Buffer, int]] = defaultdict(dict)
    slots: list[list[Buffer]] = []
    capacity: list[int] = []
    free: list[int] = []
    for i, step in enumerate(schedule.steps):
        for buffer in (view.buffer for view in step.views()):
            if buffer in outside or buffer.weight is not None:
                continue
            outside.add(buffer)
            size = typical(buffer.bytes)
            # A small buffer in a large slot would make the next large one open another.
            fitting = [slot for slot in reversed(free[-_CANDIDATES:]) if capacity[slot] <= 8 * size]
            if overwrite and (spent := replaceable(step, buffer, ending[i])):
                slot = ending[i].pop(spent)
            elif fitting:
                slot = min(fitting, key=lambda slot: (max(size - capacity[slot], 0), capacity[slot]))
                del free[free.index(slot, max(len(free) - _CANDIDATES, 0))]
            else:
                slot = len(slots)
                slots.append([])
                capacity.append(0)
            slots[slot].append(buffer)
            capacity[slot] = max(capacity[slot], size)
            ending[last_use[buffer]][buffer] = slot
        free += ending.pop(i, {}).values()
    return slots


def replaceable(step: Step, result: Buffer, spent: Container[Buffer]) -> Buffer | None:
    """A spent buffer of which the step reads each element only to compute the one in its place."""
    program = step.program
    if not spent or program is None or len(program.stores) != 1:
        return None
    ((value, target),) = program.stores.items()
    if value.shape != program.domain:
        return None
    shown = Counter(view.buffer for view in step.views())
    for view in program.loads.values():
        alike = view.dtype.itemsize == result.dtype.itemsize and replace(view, buffer=result) == target
        if alike and view.buffer in spent and shown[view.buffer] == 1:
            return view.buffer
    return None
