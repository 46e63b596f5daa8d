"""The account of which backend runs what."""

from collections.abc import Iterator
from dataclasses import dataclass

CORE = "core"


@dataclass(frozen=True)
class Part:
    """A stretch of the model that one backend runs in one call, or a node that the core runs."""

    backend: str
    primitives: tuple[str, ...]
    """The `op` of each of its nodes."""
    steps: tuple[str, ...]
    """What the backend made of them, a line for each step."""
    depth: int = 0
    """How many branches and loops lie around it."""


class Plan(tuple[Part, ...]):
    """The parts of a model, in the order they run. Those of a body follow the node that holds it."""

    def __str__(self) -> str:
        return "\n".join("    " * part.depth + line for part in self for line in _lines(part))


def _lines(part: Part) -> Iterator[str]:
    yield f"{part.backend}: {len(part.primitives)} nodes"
    yield from (f"  {step}" for step in part.steps)
