"""Finds the copies that a plan can do without, so that reading or updating a slice costs only that slice."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oxfuse.graph.dtypes import INT64
from oxfuse.graph.model import Value
from oxfuse.graph.primitives import with_size
from oxfuse.graph.views import Buffer, View, dense_strides
from oxfuse.plan.schedule import Schedule
from oxfuse.plan.slots import replaceable
from oxfuse.plan.steps import Fused, FusedProgram, Gather, Numbers, Scatter, Step
from oxfuse.weights.store import Weight


class Takeover(NamedTuple):
    """An output that can be an input's own memory, if the caller gives that up. One step is then skipped."""

    output: int
    step: int
    resizes: bool
    """Whether the output has another shape. The input is then its first part, as when it is appended to."""


@dataclass(frozen=True)
class Pick(Gather):
    """Takes one row, and moves nothing: its result's buffer starts at that row. Rows are `inner` apart."""


@dataclass(frozen=True)
class PickedCopy(Fused):
    """Copies the strided slice at which a Pick has just pointed, so it too needs the table."""

    table: View

    def operands(self) -> list[View]:
        return [self.table]


@dataclass(frozen=True)
class Positions(Gather):
    """Takes from 0, 1, 2 and so on, which no step writes. So it checks indices, and counts from the front."""

    def operands(self) -> list[View]:
        return [self.indices, self.result]


@dataclass(frozen=True)
class Counting(Fused):
    """Makes the 0, 1, 2 and so on of one load as it goes. That view starts at a constant, and is not read."""

    numbers: Value


class InPlace(NamedTuple):
    plan: Schedule
    homes: dict[Buffer, Buffer]
    """The buffers that lie in an output's memory, and that output."""
    picked: list[Buffer]
    """Those that need no memory."""
    takeovers: dict[int, Takeover]


def in_place(plan: Schedule) -> InPlace:
    """For a backend that has Pick, Positions and Counting."""
    plan = _without_dense_tables(_without_stored_counts(_without_tables_of_positions(plan)))
    # In a chain of scatters that ends in an output, each works on what the one before it left.
    homes: dict[Buffer, Buffer] = {}
    inputs, outputs, needless = set(plan.inputs), set(plan.outputs), set()
    for number, source, target in reversed(list(_last_copies(plan))):
        home, is_own = homes.get(target.buffer, target.buffer), source not in inputs and source not in outputs
        if is_own and source.weight is None and home in outputs and target.is_whole:
            homes[source] = home
            needless.add(number)
    plan = replace(plan, steps=tuple(step for i, step in enumerate(plan.steps) if i not in needless))

    taken = takeovers(plan, homes)
    unchanging = inputs.difference(plan.inputs[i] for i in taken)
    written = {*outputs, *homes, *(step.result.buffer for step in plan.steps if isinstance(step, Scatter))}

    def picks(step: Gather) -> bool:
        stays = step.table.buffer in unchanging or step.table.buffer.weight is not None
        alone = step.result.is_whole and step.result.buffer not in written
        return step.count == step.outer == 1 and stays and alone and not step.encoded_table

    steps = tuple(Pick(**vars(step)) if type(step) is Gather and picks(step) else step for step in plan.steps)
    picked = [step.result.buffer for step in steps if isinstance(step, Pick)]
    return InPlace(replace(plan, steps=steps), homes, picked, taken)


def takeovers(plan: Schedule, homes: Mapping[Buffer, Buffer]) -> dict[int, Takeover]:
    """By the number of an input whose last use is to be copied to the start of an output."""
    inputs, outputs = ({buffer: i for i, buffer in enumerate(each)} for each in (plan.inputs, plan.outputs))
    found = {}
    for number, source, target in _last_copies(plan):
        home = homes.get(target.buffer, target.buffer)
        if source in inputs and home in outputs:
            resizes = source.shape != home.shape or not target.is_whole
            found[inputs[source]] = Takeover(outputs[home], number, resizes)
    return found


def overwrites(placed: InPlace) -> dict[int, int]:
    """By the number of an input, an output that its last reader can store over it, element for element."""
    plan = placed.plan
    busy = {*placed.homes.values(), *(plan.outputs[each.output] for each in placed.takeovers.values())}
    types = {(x.dtype, x.shape) for x in plan.inputs}
    outputs = {y: k for k, y in enumerate(plan.outputs) if (y.dtype, y.shape) in types and y not in busy}
    if not outputs:
        return {}
    uses = [(view.buffer, i) for i, step in enumerate(plan.steps) for view in step.views()]
    first_use, last_use = dict(reversed(uses)), dict(uses)
    # What a Pick points at is read later.
    tables = {step.table.buffer for step in plan.steps if isinstance(step, Pick)}
    inputs = {x: i for i, x in enumerate(plan.inputs) if x not in tables and i not in placed.takeovers}
    found = {}
    for y in outputs.keys() & first_use.keys():
        step = plan.steps[first_use[y]]
        read = (view.buffer for view in step.views() if view.is_whole and view.buffer in inputs)
        spent = {x for x in read if last_use[x] == first_use[y] and (x.dtype, x.shape) == (y.dtype, y.shape)}
        # Of several, the first is the one that a caller updates.
        if x := next((x for x in sorted(spent, key=inputs.__getitem__) if replaceable(step, y, {x})), None):
            found[inputs[x]] = outputs[y]
    return found


def _last_copies(plan: Schedule) -> Iterator[tuple[int, Buffer, View]]:
    """The steps that copy a whole buffer, which nothing uses afterwards, to the start of another."""
    copies = []
    for i, step in enumerate(plan.steps):
        if _is_copy(step):
            source, target = step.views()
            if source.is_whole and target.is_dense and target.offset == 0:
                copies.append((i, source, target))
    if copies:
        first = copies[0][0]
        last_use = {x.buffer: i for i, step in enumerate(plan.steps[first:], first) for x in step.views()}
        yield from ((i, x.buffer, to) for i, x, to in copies if last_use[x.buffer] == i)


def _is_copy(step: Step) -> bool:
    return type(step) is Fused and not step.nodes


def _without_dense_tables(plan: Schedule) -> Schedule:
    """A view that is copied only for one slice to be taken from it has just that slice copied."""
    takes = {x.table: x for x in plan.steps if type(x) is Gather and x.count == 1 and x.table.is_whole}
    copies = {x.views()[1]: x for x in plan.steps if takes and _is_copy(x) and x.views()[1] in takes}
    if not copies:
        return plan
    uses = Counter([*plan.outputs, *(view.buffer for step in plan.steps for view in step.views())])
    replacements: dict[int, tuple[Step, ...]] = {}
    for dense, copy in copies.items():
        if uses[dense.buffer] == 2:
            replacements |= {id(copy): (), id(takes[dense]): _strided_take(takes[dense], copy.views()[0])}
    return _replaced(plan, replacements)


def _replaced(plan: Schedule, replacements: Mapping[int, tuple[Step, ...]]) -> Schedule:
    """By the identity of a step."""
    return replace(plan, steps=tuple(x for step in plan.steps for x in replacements.get(id(step), (step,))))


def _strided_take(take: Gather, table: View) -> tuple[Pick, PickedCopy]:
    axis, start = take.nodes[0].attributes["axis"], Buffer(table.dtype, ())
    pick = Pick(
        take.nodes, take.origin, take.indices, start.whole(), take.size, table.strides[axis], table, 1
    )
    shape, strides = (with_size(each, axis) for each in (table.shape, table.strides))
    x, result = Value(table.dtype, shape), replace(take.result, shape=shape, strides=dense_strides(shape))
    program = FusedProgram(shape, {x: View(start, shape, strides)}, (), {x: result})
    return pick, PickedCopy((), take.origin, program, table)


def _counts(table: View) -> bool:
    """Whether it is 0, 1, 2 and so on, folded into a constant."""
    if not (table.is_fixed and table.dtype == INT64 and len(table.shape) == 1):
        return False
    numbers = table.as_weight().array()
    return np.array_equal(numbers, np.arange(len(numbers)))


def _iotas(plan: Schedule) -> dict[View, Step]:
    return {
        step.result: step
        for step in plan.steps
        if isinstance(step, Numbers) and step.nodes[0].op == "iota" and step.result.is_whole
    }


def _without_stored_counts(plan: Schedule) -> Schedule:
    """An iota is not stored for one elementwise step that reads each number once."""
    iotas = {view.buffer: step for view, step in _iotas(plan).items()}
    if not iotas:
        return plan
    uses = Counter([*plan.outputs, *(view.buffer for step in plan.steps for view in step.views())])
    replacements: dict[int, tuple[Step, ...]] = {}
    for step in plan.steps:
        if type(step) is not Fused or not step.nodes or (body := step.body).whole_rows:
            continue
        for x, view in body.loads.items():
            is_stretched = view.shape != body.domain or 0 in view.strides
            if view.buffer in iotas and uses[view.buffer] == 2 and not is_stretched:
                iota, start = iotas[view.buffer], Buffer(INT64, (), Weight.of(np.zeros((), INT64)))
                body = replace(body, loads={**body.loads, x: replace(view, buffer=start)})
                counting = Counting((*iota.nodes, *step.nodes), step.origin, body, x)
                replacements |= {id(iota): (), id(step): (counting,)}
                break
    return _replaced(plan, replacements)


def _without_tables_of_positions(plan: Schedule) -> Schedule:
    counting = _iotas(plan)
    found = {id(x) for x in plan.steps if type(x) is Gather and (x.table in counting or _counts(x.table))}
    if not found:
        return plan
    steps = [Positions(**vars(x)) if id(x) in found else x for x in plan.steps]
    uses = Counter([*plan.outputs, *(view.buffer for step in steps for view in step.views())])
    unread = {id(step) for view, step in counting.items() if uses[view.buffer] == 1}
    return replace(plan, steps=tuple(step for step in steps if id(step) not in unread))
