"""Any graph on any backend: segments in order, and the arrays that pass between them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from oxfuse.backends.accelerator import Accelerator
from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.discovery import find_backend
from oxfuse.backends.driver.control import STEPS, Step, carriers, carries_of
from oxfuse.backends.driver.foreign import Foreign, blaming
from oxfuse.backends.driver.plans import CORE, Part, Plan
from oxfuse.backends.driver.segments import Runner, Segment, partition
from oxfuse.backends.driver.wiring import wire
from oxfuse.backends.executable import BINDINGS_KEPT, Executable, Seed, Wiring
from oxfuse.backends.protocol import Backend
from oxfuse.errors import BackendError, OutOfMemory, OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.boxes import unbox
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import HOST, OBJECT, Data
from oxfuse.graph.model import Graph, Node, Origin
from oxfuse.graph.primitives import stays_on_host
from oxfuse.graph.residents import Resident
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.text import node_summary
from oxfuse.numerics.mode import ieee_mode


@dataclass(frozen=True)
class Compiler:
    """How a graph is compiled, and so is every graph inside it."""

    backend: Backend
    options: Mapping[str, Any]
    strict: bool = False
    prepare: Callable[[Graph], Graph] = lambda graph: graph
    """Runs the passes on a graph that is built later."""

    def late(self, graph: Graph) -> Program:
        with ieee_mode():
            return Program(self.prepare(graph), self)

    def segment(self, segment: Segment) -> tuple[Executable, list[Part]]:
        nodes = segment.graph.nodes
        native = segment.runner is Runner.BACKEND
        backend, options = (self.backend, self.options) if native else (find_backend("reference"), {})
        with blaming(backend.name, "failed to compile"):
            made = backend.compile(segment.graph, **options)
        executable = made if isinstance(made, Executable) else Foreign(segment.graph, backend.name, made)
        part = Part(backend.name, tuple(node.op for node in nodes), tuple(executable._describe()))
        return executable, [part]

    def core(self, node: Node) -> tuple[Step, list[Part]]:
        carried = carries_of(node) if node.op == "loop" else None
        bodies = [Program(body, self, carried) for body in node.bodies]
        part = Part(CORE, (node.op,), (node_summary(node),))
        inner = [replace(each, depth=each.depth + 1) for body in bodies for each in body.plan]
        return STEPS[node.op](node, bodies, self.late), [part, *inner]

    def refuse_fallback(self, segments: Sequence[Segment]) -> None:
        left = [node for each in segments if each.runner is Runner.REFERENCE for node in each.graph.nodes]
        if nodes := [node for node in left if not stays_on_host(node)]:
            missing = ", ".join(sorted({f"{node.op} ({node.outputs[0].dtype})" for node in nodes}))
            problem = f"the backend `{self.backend.name}` lacks {missing}"
            raise nodes[0].origin.blame(
                BackendError(f"{problem}, and strict=True forbids the reference backend")
            )


@dataclass(frozen=True, slots=True)
class _Call:
    """Values are numbered, since a Value would keep its weights alive."""

    step: Step
    origin: Origin
    reads: tuple[int, ...]
    carried: Shape
    writes: tuple[int, ...]
    frees: tuple[int, ...]
    extend: Callable[[Sizes, tuple[tuple[int, ...], ...]], Sizes] | None
    """From the shapes of the results, if they bring new symbols."""


class Program(Executable):
    def __init__(self, graph: Graph, compiler: Compiler, carried: int | None = None) -> None:
        """`carried` counts the carries, if the graph is the body of a loop."""
        backend = compiler.backend
        super().__init__(graph, backend._adopt if isinstance(backend, Accelerator) else None)
        with blaming(backend.name, "failed to compile"):
            segments = partition(graph, backend.supports)
        if compiler.strict:
            compiler.refuse_fallback(segments)

        numbers = {value: number for number, value in enumerate(graph.arguments)}
        last_reader = {value: segment for segment in segments for value in segment.reads}
        returned = set(graph.results)
        self._calls, parts = [], []
        self._in_one_call: tuple[Executable, Wiring] | None = None
        for segment in segments:
            if segment.runner is Runner.CORE:
                step, own_parts = compiler.core(segment.graph.nodes[0])
            else:
                executable, own_parts = compiler.segment(segment)
                step = executable._execute
                if carried is not None and len(segments) == 1 and (wiring := wire(graph, segment, carried)):
                    self._in_one_call = executable, wiring
            parts += own_parts
            part, reads = segment.graph, segment.reads
            extend = partial(self._signature.extend, [value.shape for value in part.results])
            call = _Call(
                step,
                origin=part.nodes[0].origin if segment.runner is Runner.CORE else Origin(),
                reads=tuple(numbers.setdefault(value, len(numbers)) for value in reads),
                carried=tuple(map(dims.symbol, segment.carried)),
                writes=tuple(numbers.setdefault(value, len(numbers)) for value in part.results),
                frees=tuple({numbers[v] for v in reads if last_reader[v] is segment and v not in returned}),
                extend=lru_cache(BINDINGS_KEPT)(extend) if any(n.new_symbols for n in part.nodes) else None,
            )
            self._calls.append(call)
        self.plan = Plan(parts)
        self._results = [numbers.setdefault(value, len(numbers)) for value in graph.results]
        self._constants = {number: value.data for value, number in numbers.items() if value.data is not None}

        # Where one segment is the whole graph, nothing stands between the caller and the backend.
        self._whole: Step | None = None
        if len(segments) == 1 and segments[0].runner is not Runner.CORE:
            only = segments[0].graph
            if (only.arguments, only.results) == (graph.arguments, graph.results):
                self._whole = self._calls[0].step

    def __call__(self, arrays: Sequence[Data], seed: Seed, /) -> list[Data]:
        """Run as a body: boxes stay closed, and the results may share memory."""
        sizes = self._bind(tuple([array.shape for array in arrays]))
        return (self._whole or self._drive)(arrays, sizes, seed)

    def repeat(self, arrays: Sequence[Data], count: int, /) -> list[Data] | None:
        if self._in_one_call is None:
            return None
        executable, wiring = self._in_one_call
        return executable._repeat(arrays, self._bind(tuple([x.shape for x in arrays])), count, wiring)

    def _execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        if self._whole:
            return self._whole(arrays, sizes, seed)
        given: Sequence[object] = arrays
        if residents := [x for x in given if isinstance(x, Resident)]:
            # Arrays pass between segments on the host.
            results = self._execute([np.asarray(x) for x in arrays], sizes, seed)
            return [_moved(result, residents[0]) for result in results]
        try:
            results = self._drive(arrays, sizes, seed)
            seen = {id(array) for array in arrays}
            return [_handed_over(result, seen) for result in results]
        except MemoryError as error:
            raise error if isinstance(error, OxfuseError) else OutOfMemory(str(error)) from None

    def _drive(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed) -> list[Data]:
        live = dict(enumerate(arrays))
        live.update(self._constants)
        for call in self._calls:
            check_cancelled()
            operands = [live[number] for number in call.reads]
            if call.carried:
                operands += carriers(call.carried, sizes)
            try:
                results = call.step(operands, sizes, seed)
            except OxfuseError as error:
                call.origin.blame(error)
                raise
            if call.extend:
                sizes = call.extend(sizes, tuple([result.shape for result in results]))
            live.update(zip(call.writes, results))
            for number in call.frees:
                del live[number]
        return [live[number] for number in self._results]


def _moved(result: Any, neighbour: Resident) -> Any:
    """Strings and containers stay on the host."""
    return neighbour.beside(result) if isinstance(result, np.ndarray) and result.dtype != OBJECT else result


def _handed_over(result: Any, seen: set[int]) -> Any:
    """A result out of its box, sharing memory with no input, constant or earlier result."""
    if isinstance(result, list):
        return [_handed_over(item, seen) for item in result]
    if not isinstance(result, np.ndarray):
        return dict(result) if isinstance(result, dict) else result
    if result.dtype == HOST:
        return _handed_over(unbox(result), seen)
    if id(result) in seen or not (result.flags.owndata and result.flags.carray):
        return result.copy()
    seen.add(id(result))
    return result
