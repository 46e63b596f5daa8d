"""What a kernel means, in NumPy. Many groups run in step, and a mask says which lanes are active.

A value is an array that broadcasts to (groups, lanes). In an inactive lane it holds anything.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from oxfuse.errors import DivergentLanes, InvalidAttribute, OxfuseError
from oxfuse.graph.dtypes import Data
from oxfuse.kernel.memory import GlobalMemory, LocalMemory, Threads, check_indices
from oxfuse.kernel.ssa import Instruction, Kernel, Storage, Variable
from oxfuse.kernel.text import Listing
from oxfuse.numerics.mode import ieee_mode
from oxfuse.numerics.tables import ALONG_AXES, ELEMENTWISE

# The lanes, or elements of local memory, that run in step. It bounds the interpreter's own memory.
_BATCH = 2**16


@ieee_mode()
def interpret(kernel: Kernel, arguments: Mapping[Variable, Data], groups: int, chosen: range) -> None:
    """Run the `chosen` groups of a grid. A buffer's argument has one axis, and a scalar's has none."""
    loaded, stored = kernel.operands_of("load"), kernel.operands_of("store")
    scalars = {x: data.reshape(1, 1) for x, data in arguments.items() if x.storage is Storage.SCALAR}
    buffers = {x: GlobalMemory(arguments[x], x in loaded, x in stored) for x in arguments if x not in scalars}
    step = max(_BATCH // max(kernel.lanes, sum(kernel.locals.values())), 1)
    for first in range(0, len(chosen), step):
        _Batch(kernel, scalars, buffers, groups, chosen[first : first + step]).run()


class _Batch:
    def __init__(
        self,
        kernel: Kernel,
        scalars: Mapping[Variable, Data],
        buffers: Mapping[Variable, GlobalMemory],
        groups: int,
        chosen: range,
    ) -> None:
        self._kernel, self._values = kernel, dict(scalars)
        local = {x: LocalMemory(length, x.dtype, chosen) for x, length in kernel.locals.items()}
        self._memory = {**buffers, **local}
        lane, group = np.arange(kernel.lanes, dtype=np.int64)[None], np.array(chosen, np.int64)[:, None]
        self._indices = {"lane": lane, "group": group, "groups": np.full((1, 1), groups, np.int64)}
        self._numbers = group * kernel.lanes + lane
        self._barriers = np.zeros_like(self._numbers)

    def run(self) -> None:
        self._run(self._kernel.body, np.ones(self._numbers.shape, bool))

    def _run(self, body: Sequence[Instruction], active: Data) -> None:
        for instruction in body:
            try:
                result = self._execute(instruction, active)
            except OxfuseError as error:
                if error.node is None:
                    error.node, error.operator = self._kernel.name, Listing(self._kernel).line(instruction)
                raise
            if result is not None and instruction.result is not None:
                self._values[instruction.result] = result

    def _execute(self, instruction: Instruction, active: Data) -> Data | None:
        op, attribute = instruction.op, instruction.attribute
        values = [self._values[x] for x in instruction.operands if x not in self._memory]
        if op in ELEMENTWISE:
            return ELEMENTWISE[op](*values) if attribute is None else ELEMENTWISE[op](*values, attribute)
        match op:
            case "constant":
                return np.array(attribute, ndmin=2)
            case "lane" | "group" | "groups":
                return self._indices[op]
            case "accumulator" | "get":
                return values[0]
            case "set":
                self._values[instruction.operands[0]] = np.where(active, values[1], values[0])
            case "load":
                return self._load(instruction.operands[0], active, *values)
            case "store":
                indices, stored = (self._spread(x)[active] for x in values)
                self._memory[instruction.operands[0]].store(indices, stored, self._threads(active))
            case "if":
                if (inside := active & values[0]).any():
                    self._run(instruction.body, inside)
            case "range":
                self._repeat(instruction, active, *values)
            case _:
                return self._together(op, attribute, active, *map(self._spread, values))
        return None

    def _spread(self, x: Data) -> Data:
        return x if x.shape == self._numbers.shape else np.broadcast_to(x, self._numbers.shape)

    def _threads(self, active: Data) -> Threads:
        return Threads(self._numbers[active], self._barriers[active], self._kernel.lanes)

    def _load(self, buffer: Variable, active: Data, index: Data, mask: Data | None = None) -> Data:
        active = active if mask is None else active & mask
        result = np.zeros(active.shape, buffer.dtype)
        result[active] = self._memory[buffer].load(self._spread(index)[active], self._threads(active))
        return result

    def _repeat(self, loop: Instruction, active: Data, index: Data, stop: Data, step: Data) -> None:
        assert loop.result is not None
        if (backwards := active & (step <= 0)).any():
            raise InvalidAttribute(f"a range's step must be positive, not {self._spread(step)[backwards][0]}")
        while (active := active & (index < stop)).any():
            self._values[loop.result] = index
            self._run(loop.body, active)
            index, before = index + step, index
            if (active & (index < before)).any():
                raise InvalidAttribute("a range's index overflows int64")

    def _together(self, op: str, primitive: str, active: Data, *values: Data) -> Data | None:
        """An instruction for which a group's lanes meet."""
        if (divided := active.any(1) & ~active.all(1)).any():
            i = divided.argmax()
            group, lanes = self._indices["group"][i, 0], self._kernel.lanes
            raise DivergentLanes(f"only {active[i].sum()} of the {lanes} lanes of group {group} get here")
        if op == "barrier":
            self._barriers += active
            return None
        if op == "shuffle":
            x, lane = values
            check_indices(lane[active], self._kernel.lanes, self._threads(active))
            return np.take_along_axis(x, np.where(active, lane, 0).astype(np.intp), 1)
        return ALONG_AXES[primitive](values[0], (1,) if op == "reduce" else 1)
