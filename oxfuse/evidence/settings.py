"""One way to compile a model, and all the ways that this machine has."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from oxfuse.backends.cpu.cores import usable_cores
from oxfuse.backends.discovery import find_backend, installed_backends, why_unavailable
from oxfuse.backends.protocol import Backend
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph.model import Graph
from oxfuse.onnx.qdq import AS_WRITTEN
from oxfuse.passes.manager import pipeline, run_passes
from oxfuse.runtime.api import Source, compile_without, read
from oxfuse.runtime.model import Model

# Told what is about to start, how many steps are done, and how many there are.
Progress: TypeAlias = Callable[[str, int, int], None]

REFERENCE = "reference"


@dataclass(frozen=True)
class Settings:
    """A backend, the options of `oxfuse.compile`, the passes to skip, and how a model is read."""

    backend: Backend
    options: Mapping[str, Any] = field(default_factory=dict)
    skip: tuple[str, ...] = ()
    qdq: str = AS_WRITTEN
    """The only one that changes bits."""

    @classmethod
    def of(cls, skip: Iterable[str], options: Mapping[str, Any]) -> "Settings":
        rest = {name: value for name, value in options.items() if value is not None}
        skipped = (skip,) if isinstance(skip, str) else tuple(skip)
        backend, qdq = find_backend(rest.pop("backend", "cpu")), rest.pop("qdq", AS_WRITTEN)
        return cls(backend, rest, skipped, qdq)

    @property
    def isa(self) -> str | None:
        isas: Sequence[str] = getattr(self.backend, "isas", ())
        return self.options.get("isa") or (os.environ.get("OXFUSE_ISA") or isas[-1] if isas else None)

    @property
    def target(self) -> str:
        return f"{self.backend.name} {self.isa}" if self.isa else self.backend.name

    @property
    def threads(self) -> int | None:
        """None where the backend decides for itself."""
        return self.options.get("threads") or (usable_cores() if self.backend.name == "cpu" else None)

    @property
    def passes(self) -> list[str]:
        """Those that run."""
        return [
            name
            for name in pipeline(evaluate)
            if self.options.get("optimize", True) and name not in self.skip
        ]

    def load(self, source: Source) -> Graph:
        graph = read(source, self.options.get("limits"), fold_defaults=True, qdq=self.qdq)
        if not pipeline(evaluate).keys() >= set(self.skip):
            run_passes(graph, pipeline(evaluate), self.skip)  # It names the unknown pass.
        return graph

    def compile(self, graph: Graph) -> Model:
        return compile_without(self.skip, graph, self.backend, **self.options)


def chosen_backends(names: Iterable[str | Backend]) -> tuple[list[Backend], dict[str, str]]:
    """Those named, or else all that can run, and why each other cannot. cpu is first and reference last."""
    found = [find_backend(name) for name in ([names] if isinstance(names, str) else names)]
    reasons = {}
    if not found:
        installed = installed_backends()
        reasons = {name: reason for name, each in installed.items() if (reason := why_unavailable(each))}
        found = [each for name, each in installed.items() if name not in reasons]
    return sorted(found, key=lambda each: (each.name == REFERENCE, each.name != "cpu")), reasons


def every_way(backend: Backend) -> Iterator[Settings]:
    """Each instruction set, fastest first, with passes on and off and with one thread and several."""
    # Three threads cut few extents evenly.
    few = [(1, True), (1, False)] if backend.name == REFERENCE else [(1, True), (3, False)]
    many = [(n, True) for n in sorted({1, 2, 3, usable_cores()})] + [(1, False), (3, False)]
    isas = list(reversed(getattr(backend, "isas", ())))
    for isa in isas or [None]:
        for threads, passes in many if isa and isa == isas[0] else few:
            yield Settings(backend, {"threads": threads, "optimize": passes} | ({"isa": isa} if isa else {}))
