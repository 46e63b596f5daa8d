"""`check`, `inspect` and `backends`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from oxfuse.cli import options
from oxfuse.cli.console import lines_of, say, say_json, say_table, tell

if TYPE_CHECKING:
    from oxfuse.evidence.inspection import Inspection
    from oxfuse.graph.spec import Spec
    from oxfuse.runtime.api import Source


@click.command()
@options.model
@options.dims
@options.qdq
@options.compiling
@options.dump_ir
@options.as_json
def check(model: str, dump_ir: bool, as_json: bool, **given: Any) -> None:
    """Compile a model, and list its inputs and outputs."""
    from oxfuse import evidence
    from oxfuse.evidence.inspection import advice
    from oxfuse.formats.sources import located

    source = located(model)
    if dump_ir:
        tell_graphs(source, given)
    compiled = evidence.check(source, **given)
    inputs, outputs = _interface(compiled.inputs), _interface(compiled.outputs)
    notes = advice(source, given["qdq"])
    if as_json:
        say_json({"inputs": inputs, "outputs": outputs} | ({"notes": notes} if notes else {}))
    else:
        lines = [f"input {_line(each)}" for each in inputs] + [f"output {_line(each)}" for each in outputs]
        say(*lines, *(f"note: {note}" for note in notes), "ok")


def _line(entry: Mapping[str, Any]) -> str:
    tensor = f"{entry['dtype']}[{', '.join(map(str, entry['shape']))}]"
    default = ", with a default" if entry["default"] else ""
    return f"{entry['name']}: {' of '.join([*entry['containers'], tensor])}{default}"


def _interface(specs: Sequence[Spec]) -> list[dict[str, Any]]:
    from oxfuse.evidence.sizing import containers_of
    from oxfuse.formats.json_tensors import dtype_name

    return [
        {
            "name": spec.name,
            "dtype": dtype_name(spec.dtype),
            "shape": [size if isinstance(size, int) else str(size) for size in spec.shape],
            "containers": containers_of(spec),
            "default": not spec.required and not containers_of(spec),
        }
        for spec in specs
    ]


@click.command()
@options.model
@options.dims
@click.option("--picture", metavar="FILE", help="Draw the graph: .dot, or with Graphviz .svg, .png or .pdf.")
@options.qdq
@options.compiling
@options.dump_ir
@options.as_json
def inspect(model: str, picture: str | None, dump_ir: bool, as_json: bool, **given: Any) -> None:
    """Show what the compiler makes of a model.

    That is the graph, what each pass did, the fused plan, and the work and memory of a run.
    """
    from oxfuse import evidence
    from oxfuse.formats.files import refuse_overwriting
    from oxfuse.formats.sources import located, model_files

    source = located(model)
    found = evidence.inspect(source, **given)
    if picture is not None:
        refuse_overwriting([picture], model_files(source))
        found.draw(picture)
    if as_json:
        say_json(found, graphs={name: str(graph) for name, graph in found.graphs.items()})
        return
    say(*(_stages(found) if dump_ir else ["== graph", *lines_of(found.graph)]))
    say("== passes", *found.passes, f"== plan on {found.target}", *lines_of(found.plan))
    sizes = ", ".join(f"{name} = {size}" for name, size in found.sizes.items())
    say(f"== one run, where {sizes}" if sizes else "== one run")
    for label, count in ("multiply-adds", found.multiply_adds), ("arena bytes", found.arena_bytes):
        say(f"{label}: not known" if count is None else f"{label}: {count:,}")


def _stages(found: Inspection) -> Iterator[str]:
    for name, graph in found.graphs.items():
        yield "== graph as read" if name == "read" else f"== graph after {name}"
        yield from lines_of(graph)


def tell_graphs(source: Source, given: Mapping[str, Any]) -> None:
    """`--dump-ir` of a command whose result is something else."""
    from oxfuse import evidence

    chosen = {key: value for key, value in given.items() if key not in ("inputs", "random", "seed")}
    tell(*_stages(evidence.inspect(source, **chosen)))


@click.command()
@options.as_json
def backends(as_json: bool) -> None:
    """List the installed backends, and say why any cannot run here."""
    from oxfuse import evidence

    found = evidence.backends()
    if as_json:
        say_json({"backends": found})
        return
    rows = [
        [each.name, "no", each.unavailable] if each.unavailable else [each.name, "yes", " ".join(each.isas)]
        for each in found
    ]
    say_table(["backend", "available", "instruction sets, or the reason"], rows)
