"""What a model is, and what the compiler makes of it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import FileError, LimitExceeded, OxfuseError
from oxfuse.evidence.settings import Settings
from oxfuse.evidence.sizing import bound, complete_sizes, known_sizes, symbols_of
from oxfuse.evidence.workload import total_multiply_adds
from oxfuse.formats.files import AnyPath, write_whole
from oxfuse.formats.sources import json_text
from oxfuse.formats.text import printable
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.onnx.storage import read_bytes, read_file
from oxfuse.passes.manager import PassReport, pipeline
from oxfuse.plan.schedule import schedule
from oxfuse.plan.slots import assign_slots
from oxfuse.runtime.api import Source, make_compiler, optimize
from oxfuse.runtime.model import Model
from oxfuse.runtime.parts import Plan
from oxfuse.runtime.segments import Runner

_SOURCE_SUFFIXES = ("dot", "gv")
_DRAWN_SUFFIXES = ("svg", "png", "pdf")


def check(
    model: Source, *, dims: Mapping[str, int] | None = None, skip: Iterable[str] = (), **options: Any
) -> Model:
    """Raise what is wrong with a model, without running it. Given `dims`, check its guards and limits too."""
    settings = Settings.of(skip, options)
    graph = settings.load(model)
    if dims or not symbols_of(graph.inputs):
        complete_sizes(graph, known_sizes(graph, dims or {}, {}))
    return settings.compile(graph)


def advice(source: AnyPath | bytes, qdq: str | None) -> list[str]:
    """What a user may not know about a located model, which has been read without an error."""
    if qdq is not None or json_text(source) is not None:
        return []
    from oxfuse.onnx.qdq.patterns import has_patterns  # It imports the operators.

    model, _ = (
        read_bytes(source) if isinstance(source, bytes) else read_file(Path(source), with_weights=False)
    )
    note = "its quantized products run in float32, as written; --qdq integer is faster, and has its own bits"
    return [note] if has_patterns(model) else []


@dataclass(frozen=True)
class Inspection:
    graphs: dict[str, Graph]
    """The graph as it was "read", and then after each pass that ran."""
    passes: tuple[PassReport, ...]
    target: str
    plan: Plan
    sizes: dict[str, int]
    """Those for which the next two hold. Each is None where it depends on more than these."""
    multiply_adds: int | None
    arena_bytes: int | None
    """The cpu backend's memory for the values between steps. Its kernels' scratch space comes on top."""

    @property
    def graph(self) -> Graph:
        """The last one, which the backend is given."""
        return list(self.graphs.values())[-1]

    def draw(self, path: AnyPath) -> None:
        """Write the last graph as Graphviz source (.dot), or through Graphviz as .svg, .png or .pdf."""
        write_whole((path, _picture(self.graph, path)))


def inspect(
    model: Source, *, dims: Mapping[str, int] | None = None, skip: Iterable[str] = (), **options: Any
) -> Inspection:
    """Compile a model one pass at a time. Symbols that `dims` leaves out get the sizes of random inputs."""
    settings = Settings.of(skip, options)
    graph = settings.load(model)
    known = known_sizes(graph, dims or {}, {})
    try:
        sizes = complete_sizes(graph, known)
    except OxfuseError as error:
        if dims or isinstance(error, LimitExceeded):
            raise
        sizes = {}

    graphs, reports, names = {"read": graph}, [], list(pipeline(evaluate))
    for index, name in enumerate(names):
        result = optimize(graph, [other for other in names if other != name or name not in settings.passes])
        graph = result.graph
        reports.append(result.report[index])
        if name in settings.passes:
            graphs[name] = graph
    plan = settings.compile(graph).plan

    work, arena = total_multiply_adds(graph, sizes), None
    with suppress(KeyError):  # A size that depends on data.
        arena = _arena_bytes(graph, settings, bound(graph, sizes)) if settings.backend.name == "cpu" else None
    return Inspection(graphs, tuple(reports), settings.target, plan, sizes, work, arena)


def _arena_bytes(graph: Graph, settings: Settings, sizes: Sizes) -> int:
    compiler = make_compiler(settings.backend, settings.skip, optimize=bool(settings.passes))
    own = [
        each.graph for each in compiler.partition(compiler.prepared(graph)) if each.runner is Runner.BACKEND
    ]
    slots = [slot for segment in own for slot in assign_slots(schedule(compiler.tuned(segment)))]
    return sum(max(sizes[buffer.bytes] for buffer in slot) for slot in slots)


def _picture(graph: Graph, path: AnyPath) -> bytes:
    import graphviz

    def refuse(why: object) -> FileError:
        return FileError(f"cannot write `{path}`: {why}", path=str(path))

    def label(*lines: object) -> Any:
        # Graphviz reads backslashes, entities and angle brackets in a label, and a name must stay text.
        escaped = (graphviz.escape(printable(str(line)).replace("&", "&amp;")) for line in lines if line)
        return graphviz.nohtml("\\n".join(escaped))

    picture = graphviz.Digraph(node_attr={"shape": "box", "fontname": "sans-serif"})
    makers = {value: f"input{i}" for i, value in enumerate(graph.arguments)}
    for spec, value in zip(graph.inputs, graph.arguments):
        picture.node(makers[value], label(spec.name, value), shape="ellipse")
    for i, node in enumerate(graph.nodes):
        constants = [f"constant {value}" for value in node.inputs if value.weight is not None]
        picture.node(
            f"node{i}", label(node.op, node.origin.name, *constants, *(f"→ {x}" for x in node.outputs))
        )
        picture.edges((makers[value], f"node{i}") for value in node.inputs if value in makers)
        makers.update(dict.fromkeys(node.outputs, f"node{i}"))
    for i, (spec, value) in enumerate(zip(graph.outputs, graph.results)):
        picture.node(f"output{i}", label(spec.name, value), shape="ellipse", style="bold")
        picture.edges([(makers[value], f"output{i}")] if value in makers else [])

    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix in _SOURCE_SUFFIXES:
        return str(picture.source).encode()
    if suffix not in _DRAWN_SUFFIXES:
        raise refuse(f"a picture ends in .{', .'.join(_SOURCE_SUFFIXES + _DRAWN_SUFFIXES)}")
    try:
        return bytes(picture.pipe(suffix, quiet=True))
    except graphviz.ExecutableNotFound:
        raise refuse("Graphviz's `dot` is not installed; a .dot file needs none") from None
    except graphviz.CalledProcessError as error:
        raise refuse(error) from None
