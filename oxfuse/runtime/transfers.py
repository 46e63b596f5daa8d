"""On an accelerator, values stay on the device between segments. They move only for work on the host."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oxfuse._kernels.handover import handed_over
from oxfuse.backends.accelerator import Accelerator, DeviceExecutable
from oxfuse.backends.executable import Donated, Seed
from oxfuse.backends.profile import profiled
from oxfuse.backends.routines import Action, carriers
from oxfuse.graph.bodies import carry_count
from oxfuse.graph.boxes import Items
from oxfuse.graph.device_buffers import DeviceBuffer, to_host
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph, Node, Value
from oxfuse.graph.sizes import Sizes
from oxfuse.passes.iterations import Iteration


def on_host(action: Callable[..., list[Data]]) -> Callable[..., list[Data]]:
    return lambda operands, *rest: action(list(map(to_host, operands)), *rest)


def with_captures_placed(action: Action, loop: Node, backend: Accelerator, device: int | None) -> Action:
    """Moves each value that a loop captures to where its body reads it, once and not in every iteration."""
    (body,), first = loop.bodies, 2 + carry_count(loop)
    readers = _readers(body, backend)[first - 1 :]

    def placed(x: Any, on_device: set[bool]) -> Any:
        if on_device == {True} and isinstance(x, np.ndarray) and not x.dtype.hasobject:
            return backend._upload(x, device)
        return to_host(x) if on_device == {False} else x

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        return action([*operands[:first], *map(placed, operands[first:], readers)], sizes, seed)

    return run


def _readers(graph: Graph, backend: Accelerator) -> list[set[bool]]:
    """For each argument, whether each of its readers is on the device. Those in inner bodies count too."""
    found: dict[Value, set[bool]] = defaultdict(set)
    for node in graph.nodes:
        # The host reads a branch's condition, and a loop's count and condition.
        own = {"branch": 1, "loop": 2}.get(node.op, len(node.inputs))
        for x in node.inputs[:own]:
            found[x].add(not node.bodies and backend.supports(node))
        for body in node.bodies:
            for x, inner in zip(node.inputs[own:], _readers(body, backend)[own - 1 :]):
                found[x] |= inner
    return [found[x] for x in graph.arguments]


def repeated(executable: DeviceExecutable, iteration: Iteration, loop: Node, stepwise: Action) -> Action:
    """Runs a loop on the device. One that is empty, profiled or longer than a table goes `stepwise`."""
    needed = loop.attributes["sizes"]

    def run(operands: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        count, go_on = int(to_host(operands[0])), to_host(operands[1])
        fits = all(count <= operands[1 + table].shape[0] for table in iteration.tables)
        if count > 0 and go_on and fits and profiled.get() is None:
            return executable.repeat(iteration, count, [*operands[2:], *carriers(needed, sizes)])
        return stepwise(operands, sizes, seed)

    return run


def delivered(results: Sequence[Any], feeds: Sequence[Any], donated: Donated) -> list[Any]:
    """The caller's own arrays, on the device if any feed is. Strings and containers stay on the host."""
    neighbour = next((x for x in feeds if isinstance(x, DeviceBuffer)), None)
    seen, own = {id(x) for i, x in enumerate(feeds) if i not in donated}, []
    for y in results:
        own.append(to_host(y) if neighbour is None or id(y) in seen else y)
        seen.add(id(y))
    return [
        neighbour.beside(y) if neighbour and isinstance(y, np.ndarray) and not y.dtype.hasobject else y
        for y in handed_over(own, feeds, donated, (list, Items))
    ]
