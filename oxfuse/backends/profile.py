"""Where the time of one run went."""

import json
import os
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from oxfuse.graph.dims import Dim, Shape, show
from oxfuse.graph.model import Node, Origin
from oxfuse.graph.primitives import multiply_adds
from oxfuse.graph.sizes import Sizes


@dataclass(frozen=True)
class StepTime:
    """One step of one run."""

    name: str
    """Its primitives, and the shape that it computes."""
    nodes: tuple[str, ...]
    """The ONNX nodes or Python lines that it came from."""
    start: float
    seconds: float
    flops: int
    """Twice the multiply-adds of its products."""

    @property
    def gflops(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


class Profile(tuple[StepTime, ...]):
    """The steps of a run, in order. It prints as a table."""

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self)

    def __str__(self) -> str:
        total = self.seconds
        lines = [f"{'ms':>9} {'share':>6} {'GFLOP/s':>8}  step"]
        for step in self:
            rate = f"{step.gflops:.1f}" if step.flops else ""
            source = ", ".join(map(json.dumps, step.nodes[:2])) + (", ..." if len(step.nodes) > 2 else "")
            share = step.seconds / total if total else 0
            lines.append(f"{step.seconds * 1e3:9.3f} {share:6.1%} {rate:>8}  {step.name}  {source}")
        return "\n".join([*lines, f"{total * 1e3:9.3f} in all"])

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the file that Perfetto and chrome://tracing open."""
        events = [
            {
                "name": step.name,
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": (step.start - self[0].start) * 1e6,
                "dur": step.seconds * 1e6,
                "args": {"nodes": step.nodes, "GFLOP/s": step.gflops},
            }
            for step in self
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="ascii")


# While a run is profiled, the list to which each backend adds its steps.
profiled: ContextVar[list[StepTime] | None] = ContextVar("profiled", default=None)


class Label(NamedTuple):
    """What a profile says of a step."""

    primitives: str
    shape: Shape
    nodes: tuple[str, ...]
    multiply_adds: Dim

    @classmethod
    def of(cls, primitives: str, nodes: Sequence[Node], shape: Shape, origin: Origin) -> "Label":
        origins = [origin, *(node.origin for node in nodes)]
        names = tuple(dict.fromkeys(each.name for each in origins if each.name))
        return cls(primitives, shape, names, sum(map(multiply_adds, nodes)))


def timed(labels: Iterable[Label], clock: Sequence[float], sizes: Sizes) -> Iterable[StepTime]:
    """`clock` is `time.monotonic` before each step and after the last."""
    for label, start, end in zip(labels, clock, clock[1:]):
        name = f"{label.primitives} {show(sizes.shape(label.shape))}"
        yield StepTime(name, label.nodes, start, end - start, 2 * sizes[label.multiply_adds])
