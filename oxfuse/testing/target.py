"""A backend under test, and the count of what it ran itself."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from oxfuse.backends.discovery import find_backend, installed_backends, why_unavailable
from oxfuse.backends.protocol import Backend
from oxfuse.runtime.api import Source, compile
from oxfuse.runtime.model import Model
from oxfuse.runtime.parts import CORE


@dataclass
class Work:
    """How many nodes of each primitive a backend ran itself, and how many it left to `reference`."""

    own: Counter[str] = field(default_factory=Counter)
    left: Counter[str] = field(default_factory=Counter)

    @property
    def share(self) -> float:
        """The fraction of all nodes that the backend ran itself."""
        return self.own.total() / (self.own.total() + self.left.total() or 1)

    def __str__(self) -> str:
        total = self.own.total() + self.left.total()
        summary = f"ran {self.own.total():,} of {total:,} nodes itself ({self.share:.1%})"
        if not self.own or not self.left:
            return summary
        # The shorter list says more.
        label, counts = ("; it left", self.left) if len(self.left) < len(self.own) else (", namely", self.own)
        listed = (f"{op} {n} of {self.own[op] + self.left[op]}" for op, n in sorted(counts.items()))
        return f"{summary}{label} {', '.join(listed)}"


class Target:
    """A backend, by name or as an instance, with options for `oxfuse.compile`.

    `work` counts the nodes of every model that it compiles.
    """

    def __init__(self, backend: str | Backend, **options: Any) -> None:
        self.backend = backend
        self.options = options
        self.work = Work()

    @property
    def name(self) -> str:
        """The backend's name and the instruction set, if one was chosen: `cpu-avx2`."""
        name = self.backend if isinstance(self.backend, str) else self.backend.name
        return f"{name}-{self.options['isa']}" if "isa" in self.options else name

    def unavailable_reason(self) -> str | None:
        """Why this machine cannot run the target, or None if it can."""
        backend = installed_backends().get(self.backend) if isinstance(self.backend, str) else self.backend
        return "it is not installed" if backend is None else why_unavailable(backend)

    def compile(self, source: Source, **options: Any) -> Model:
        """`oxfuse.compile` on this target. `options` go before the target's own."""
        model = compile(source, self.backend, **(self.options | options))
        for part in model.plan:
            if part.backend != CORE:
                (self.work.own if part.backend == model.backend else self.work.left).update(part.primitives)
        return model

    def __repr__(self) -> str:
        return f"<Target {self.name}>"


def targets(backend: str | Backend | None = None, **options: Any) -> list[Target]:
    """A target for each instruction set (`isas`) of a backend, or of every installed backend.

    A backend that is unavailable has one target, which gives the reason.
    """
    if backend is None:
        return [target for name in installed_backends() for target in targets(name, **options)]
    default = Target(backend, **options)
    if "isa" in options or default.unavailable_reason():
        return [default]
    isas = getattr(find_backend(backend), "isas", ())
    return [Target(backend, isa=isa, **options) for isa in isas] or [default]
