"""Shares the arena among buffers whose lives do not overlap."""

from collections import defaultdict

from oxfuse.plan.schedule import Schedule
from oxfuse.plan.views import Buffer, typical

# Only the slots freed last are considered: they are the ones in cache, and planning stays linear.
_CANDIDATES = 16


def assign_slots(schedule: Schedule) -> list[list[Buffer]]:
    """The buffers of each slot. Inputs, outputs and constants have none."""
    outside = {*schedule.inputs, *schedule.outputs}
    last_use = {view.buffer: i for i, step in enumerate(schedule.steps) for view in step.views.values()}
    ending = defaultdict(list)
    slots: list[list[Buffer]] = []
    capacity: list[int] = []
    free: list[int] = []
    for i, step in enumerate(schedule.steps):
        for buffer in (view.buffer for view in step.views.values()):
            if buffer in outside or buffer.data is not None:
                continue
            outside.add(buffer)
            size = typical(buffer.bytes)
            # A small buffer in a large slot would make the next large one open another.
            fitting = [slot for slot in reversed(free[-_CANDIDATES:]) if capacity[slot] <= 8 * size]
            if fitting:
                slot = min(fitting, key=lambda slot: (max(size - capacity[slot], 0), capacity[slot]))
                del free[free.index(slot, max(len(free) - _CANDIDATES, 0))]
            else:
                slot = len(slots)
                slots.append([])
                capacity.append(0)
            slots[slot].append(buffer)
            capacity[slot] = max(capacity[slot], size)
            ending[last_use[buffer]].append(slot)
        free += ending.pop(i, [])
    return slots
