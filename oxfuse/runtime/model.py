"""The compiled model: segments in order, and the arrays that pass between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.backends.executable import Executable
from oxfuse.backends.protocol import Backend
from oxfuse.backends.reference import ReferenceBackend
from oxfuse.errors import BackendError
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.primitives import stays_on_host
from oxfuse.graph.sizes import Sizes
from oxfuse.runtime.foreign import Foreign, blaming
from oxfuse.runtime.segments import Segment, partition


@dataclass(frozen=True)
class Part:
    """A stretch of the model that one backend runs in one call."""

    backend: str
    primitives: tuple[str, ...]
    """The `op` of each of its nodes."""
    steps: tuple[str, ...]
    """What the backend made of them, a line for each step."""


class Plan(tuple[Part, ...]):
    """The parts of a model, in the order they run."""

    def __str__(self) -> str:
        return "\n".join(
            line
            for part in self
            for line in (
                f"{part.backend}: {len(part.primitives)} nodes",
                *(f"  {step}" for step in part.steps),
            )
        )


@dataclass(frozen=True)
class _Call:
    """Values are numbered, since a Value would keep its weights alive."""

    executable: Executable
    reads: tuple[int, ...]
    carried: tuple[str, ...]
    writes: tuple[int, ...]
    frees: tuple[int, ...]
    sized_shapes: tuple[Shape, ...]
    """The shapes of the results, if they bring new symbols."""


class Model(Executable):
    """What `oxfuse.compile` returns.

    `inputs` and `outputs` are Specs, `backend` is the name of the backend that was asked for,
    and `plan` shows which backend runs what.
    """

    def __init__(self, graph: Graph, backend: Backend, strict: bool, options: Mapping[str, Any]) -> None:
        super().__init__(graph)
        self.backend = backend.name
        with blaming(backend.name, "failed to compile"):
            segments = partition(graph, backend.supports)
        if strict:
            _refuse_fallback(segments, backend)

        numbers = {value: number for number, value in enumerate(graph.arguments)}
        last_reader = {value: segment for segment in segments for value in segment.graph.arguments}
        returned = set(graph.results)
        self._calls = []
        parts = []
        for segment in segments:
            part = segment.graph
            chosen, given = (backend, options) if segment.native else (ReferenceBackend(), {})
            executable = _compile(chosen, part, given)
            reads = part.arguments[: len(part.arguments) - len(segment.carried)]
            sized = any(node.new_symbols for node in part.nodes)
            self._calls.append(
                _Call(
                    executable,
                    reads=tuple(numbers[value] for value in reads),
                    carried=segment.carried,
                    writes=tuple(numbers.setdefault(value, len(numbers)) for value in part.results),
                    frees=tuple(numbers[v] for v in reads if last_reader[v] is segment and v not in returned),
                    sized_shapes=tuple(value.shape for value in part.results) if sized else (),
                )
            )
            parts.append(
                Part(chosen.name, tuple(node.op for node in part.nodes), tuple(executable._describe()))
            )
        self.plan = Plan(parts)

        # A result is copied unless a segment made it and no earlier output has taken it.
        fresh: set[Value] = set(numbers) - set(graph.arguments)
        self._constants = {
            numbers.setdefault(value, len(numbers)): value.data
            for value in returned
            if value.data is not None
        }
        self._results = []
        for value in graph.results:
            self._results.append((numbers[value], value not in fresh))
            fresh.discard(value)

    def _execute(self, arrays: Sequence[Data], sizes: Sizes, seed: int) -> list[Data]:
        live = dict(enumerate(arrays))
        live.update(self._constants)
        for call in self._calls:
            operands = [live[number] for number in call.reads]
            for symbol in call.carried:
                operands.append(np.empty((sizes.symbols[symbol], 0), bool))
            results = call.executable._execute(operands, sizes, seed)
            if call.sized_shapes:
                sizes = self._signature.extend(sizes, call.sized_shapes, results)
            live.update(zip(call.writes, results))
            for number in call.frees:
                del live[number]
        return [live[number].copy() if shared else live[number] for number, shared in self._results]

    def __repr__(self) -> str:
        return f"<Model on {self.backend}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"


def _compile(backend: Backend, graph: Graph, options: Mapping[str, Any]) -> Executable:
    with blaming(backend.name, "failed to compile"):
        compiled = backend.compile(graph, **options)
    return compiled if isinstance(compiled, Executable) else Foreign(graph, backend.name, compiled)


def _refuse_fallback(segments: Sequence[Segment], backend: Backend) -> None:
    nodes = [node for segment in segments if not segment.native for node in segment.graph.nodes]
    if nodes := [node for node in nodes if not stays_on_host(node)]:
        missing = ", ".join(sorted({f"{node.op} ({node.outputs[0].dtype})" for node in nodes}))
        problem = (
            f"the backend `{backend.name}` lacks {missing}, and strict=True forbids the reference backend"
        )
        raise nodes[0].origin.blame(BackendError(problem))
