"""Any graph on any backend: segments in order, and the arrays that pass between them."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from oxfuse._kernels.handover import handed_over
from oxfuse.backends.accelerator import Accelerator, DeviceExecutable
from oxfuse.backends.cancellation import check_cancelled
from oxfuse.backends.discovery import find_backend
from oxfuse.backends.executable import BINDING_CACHE_SIZE, Donated, Executable, Seed
from oxfuse.backends.host.actions import action_for
from oxfuse.backends.planning import PlanningBackend
from oxfuse.backends.profile import Label, profiled, timed
from oxfuse.backends.protocol import Backend
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.backends.routines import Action, Call, Linked, Measure, Routine, Work, carriers
from oxfuse.errors import BackendError, OutOfMemory, OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.boxes import Items
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph, Node, Origin
from oxfuse.graph.primitives import stays_on_host
from oxfuse.graph.sizes import Sizes
from oxfuse.graph.text import node_summary
from oxfuse.graph.verify import verify
from oxfuse.numerics.mode import ieee_mode
from oxfuse.passes.complex import without_complex
from oxfuse.passes.expansions import expand_primitives
from oxfuse.passes.iterations import as_iteration
from oxfuse.passes.loops import tidy_loops
from oxfuse.passes.manager import everywhere, pipeline, run_passes
from oxfuse.passes.tuning import tuned
from oxfuse.runtime.control import ACTIONS, work_of
from oxfuse.runtime.folding import passes_with_kernels
from oxfuse.runtime.parts import CORE, Part, Plan
from oxfuse.runtime.plugins import PluginAdapter, blaming
from oxfuse.runtime.segments import Runner, Segment, partition
from oxfuse.runtime.transfers import delivered, on_host, repeated, with_captures_placed


@dataclass(frozen=True)
class Compiler:
    """How a graph is compiled, and so is every graph inside it."""

    backend: Backend
    options: Mapping[str, Any]
    strict: bool = False
    optimize: bool = True
    skip: tuple[str, ...] = ()
    """The passes to leave out, where the others run."""

    def compile(self, graph: Graph) -> Driver:
        with ieee_mode():
            return Driver(self.prepared(graph), self)

    def prepared(self, graph: Graph) -> Graph:
        graph = self._after_passes(without_complex(graph))
        expand = partial(expand_primitives, evaluate=evaluate, supports=self._supports, fast=self.optimize)
        graph, changes = everywhere(expand, graph)
        graph = self._after_passes(graph) if changes else graph
        return tidy_loops(graph) if self.optimize else graph

    def _after_passes(self, graph: Graph) -> Graph:
        if self.optimize:
            passes = pipeline(evaluate)
            if isinstance(self.backend, PlanningBackend):
                passes = passes_with_kernels(self.options.get("threads"))
            return run_passes(graph, passes, self.skip).graph
        verify(graph)
        return graph

    def _supports(self, node: Node) -> bool:
        with blaming(self.backend.name, "failed to compile"):
            return self.backend.supports(node)

    def partition(self, graph: Graph) -> list[Segment]:
        with blaming(self.backend.name, "failed to compile"):
            segments = partition(graph, self.backend)
        if self.strict:
            self._refuse_fallback(segments)
        return segments

    def tuned(self, graph: Graph) -> Graph:
        """A segment of the backend's, as it is handed over."""
        backend = self.backend
        return (
            tuned(graph, backend.tuning) if self.optimize and isinstance(backend, PlanningBackend) else graph
        )

    def segment(self, segment: Segment) -> tuple[Executable, list[Part]]:
        native = segment.runner is Runner.BACKEND
        backend, options = (self.backend, self.options) if native else (find_backend("reference"), {})
        with blaming(backend.name, "failed to compile"):
            made = backend.compile(self.tuned(segment.graph) if native else segment.graph, **options)
        executable = (
            made if isinstance(made, Executable) else PluginAdapter(segment.graph, backend.name, made)
        )
        return executable, [
            Part(backend.name, tuple(node.op for node in segment.graph.nodes), executable.steps)
        ]

    def core(self, node: Node) -> tuple[Action, Work, list[Part]]:
        part = Part(CORE, (node.op,), (node_summary(node),))
        if node.op not in ACTIONS:
            return action_for(node), Label.of(node.op, [node], node.outputs[0].shape, node.origin), [part]
        bodies = [Driver(body, self) for body in node.bodies]
        inner = [replace(each, depth=each.depth + 1) for body in bodies for each in body.plan]
        return (
            ACTIONS[node.op](node, bodies, self.compile),
            work_of(node, bodies, self.optimize),
            [part, *inner],
        )

    def placed(self, segment: Segment, action: Action, work: Work) -> Callable[..., list[Data]]:
        """A segment's action. On an accelerator, it takes its operands wherever they lie."""
        backend, node = self.backend, segment.graph.nodes[0]
        if not isinstance(backend, Accelerator) or node.op == "branch":
            return action
        if isinstance(work, DeviceExecutable):
            return work.execute_resident
        if node.op != "loop":
            return on_host(action)
        action = with_captures_placed(action, node, backend, self.options.get("device"))
        (body,) = node.bodies
        on_device = all(each.runner is Runner.BACKEND for each in self.partition(body))
        numeric = not any(x.dtype.hasobject for x in (*body.arguments, *body.results))
        if self.optimize and on_device and numeric and (iteration := as_iteration(node)):
            return repeated(
                backend.compile(self.tuned(iteration.graph), **self.options), iteration, node, action
            )
        return action

    def _refuse_fallback(self, segments: Sequence[Segment]) -> None:
        left = [node for each in segments if each.runner is Runner.REFERENCE for node in each.graph.nodes]
        if nodes := [node for node in left if not stays_on_host(node)]:
            missing = ", ".join(sorted({f"{node.op} ({node.outputs[0].dtype})" for node in nodes}))
            problem = f"the backend `{self.backend.name}` lacks {missing}"
            raise nodes[0].origin.blame(
                BackendError(f"{problem}, and strict=True forbids the reference backend")
            )


class Driver(Executable):
    def __init__(self, graph: Graph, compiler: Compiler) -> None:
        backend = compiler.backend
        super().__init__(graph, adopt=backend._adopter() if isinstance(backend, Accelerator) else None)
        segments = compiler.partition(graph)

        values = dict.fromkeys(
            [*graph.arguments, *(x for each in segments for x in each.values), *graph.results]
        )
        numbers = {value: number for number, value in enumerate(values)}
        last_use = {x: segment for segment in segments for x in segment.values if x.weight is None}
        for value in graph.results:
            last_use.pop(value, None)
        calls, parts = [], []
        for segment in segments:
            part, first = segment.graph, segment.graph.nodes[0]
            action: Callable[..., list[Data]]
            work: Work
            if segment.runner is Runner.CORE:
                action, work, own_parts = compiler.core(first)
            else:
                executable, own_parts = compiler.segment(segment)
                action, work = executable.execute, Measure() if segment.only_measures else executable
            parts += own_parts
            call = Call(
                compiler.placed(segment, action, work),
                work,
                origin=first.origin if segment.runner is Runner.CORE else Origin(),
                reads=tuple(numbers[value] for value in segment.reads),
                carried=tuple(map(dims.symbol, segment.carried)),
                needs=segment.needs,
                writes=tuple(numbers[value] for value in part.results),
                new_symbols=tuple(name for node in part.nodes for name in node.new_symbols),
                frees=tuple({numbers[x] for x in segment.values if last_use.get(x) is segment}),
            )
            calls.append(call)
        self.plan = Plan(parts)
        self.routine = Routine(
            self.signature,
            types=[(value.dtype, value.shape) for value in values],
            arguments=len(graph.arguments),
            constants={number: value.weight.array() for value, number in numbers.items() if value.weight},
            calls=calls,
            results=[numbers[value] for value in graph.results],
            settled=max(
                (i + 1 for i, x in enumerate(segments) if _may_start_over(x.graph, graph)), default=0
            ),
        )
        self._options = compiler.options
        self._backend, self._has_device = backend, isinstance(backend, Accelerator)

        # Where one segment is the whole graph, nothing stands between the caller and the backend.
        self._whole: Callable[..., list[Data]] | None = None
        if len(segments) == 1 and segments[0].runner is Runner.BACKEND:
            only = segments[0].graph
            if (only.arguments, only.results) == (graph.arguments, graph.results):
                self._whole = action

    def __call__(self, arrays: Sequence[Data], seed: Seed, /) -> list[Data]:
        """Run as a body: boxes stay closed, and the results may share memory or lie on a device."""
        sizes = self._bind(tuple([array.shape for array in arrays]))
        return (self.routine.calls[0].action if self._whole else self._run_routine)(arrays, sizes, seed)

    def execute(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()) -> list[Data]:
        if self._whole:
            return self._whole(arrays, sizes, seed, donated)
        try:
            results = self._run_routine(arrays, sizes, seed, donated)
            if self._has_device:
                return delivered(results, arrays, donated)
            return handed_over(results, arrays, donated, (list, Items))
        except MemoryError as error:
            raise error if isinstance(error, OxfuseError) else OutOfMemory(str(error)) from None

    def _run_routine(
        self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated = ()
    ) -> list[Data]:
        # A profile has each step of each iteration.
        run = self._linked if profiled.get() is None else None
        return (run or self._walk)(arrays, sizes, seed, donated)

    @cached_property
    def _linked(self) -> Linked | None:
        """Made at the first run, since a body is usually linked with the routine around it."""
        backend = self._backend
        return backend.link(self.routine, **self._options) if isinstance(backend, PlanningBackend) else None

    @cached_property
    def _walk(self) -> Linked:
        return _Walker(self.routine)


class _Walker:
    """Runs a routine from Python, a call at a time."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._uses = Counter([*routine.results, *(number for call in routine.calls for number in call.reads)])
        self._extend = {
            position: lru_cache(BINDING_CACHE_SIZE)(
                partial(routine.signature.extend, [routine.types[number][1] for number in call.writes])
            )
            for position, call in enumerate(routine.calls)
            if call.new_symbols
        }

    def __call__(self, arrays: Sequence[Data], sizes: Sizes, seed: Seed, donated: Donated) -> list[Data]:
        live = dict(enumerate(arrays))
        live.update(self._routine.constants)
        for position, call in enumerate(self._routine.calls):
            check_cancelled()
            start, operands = time.monotonic(), [live[number] for number in call.reads]
            if call.carried:
                operands += carriers(call.carried, sizes)
            try:
                if donated and isinstance(call.work, Executable) and position >= self._routine.settled:
                    passed_on = [k for k, x in enumerate(call.reads) if x in donated and self._uses[x] == 1]
                    results = call.action(operands, sizes, seed, tuple(passed_on))
                else:
                    results = call.action(operands, sizes, seed)
            except OxfuseError as error:
                call.origin.blame(error)
                raise
            if call.new_symbols:
                sizes = self._extend[position](sizes, tuple([result.shape for result in results]))
            if isinstance(call.work, Label) and (steps := profiled.get()) is not None:
                steps += timed([call.work], [start, time.monotonic()], sizes)
            live.update(zip(call.writes, results))
            for number in call.frees:
                del live[number]
        return [live[number] for number in self._routine.results]


def _may_start_over(part: Graph, whole: Graph) -> bool:
    """Whether running `part` may find sizes that need another variant, which reads every feed again."""
    watched = dims.symbols(dim for guard, why in whole.guards.items() if why.specialized for dim in guard)
    return any(
        node.op == "deferred"
        or not watched.isdisjoint(node.new_symbols)
        or any(map(_specializes, node.bodies))
        for node in part.nodes
    )


def _specializes(body: Graph) -> bool:
    return any(why.specialized for why in body.guards.values()) or _may_start_over(body, body)
