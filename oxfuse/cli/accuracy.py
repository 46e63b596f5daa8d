"""`analyze` and `conform`."""

from __future__ import annotations

import math
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oxfuse.cli import options
from oxfuse.cli.console import progress_bar, say, say_json, say_table
from oxfuse.errors import NotConforming

if TYPE_CHECKING:
    from oxfuse.evidence.analysis import Bound, Range
    from oxfuse.evidence.conformance import Conformance
    from oxfuse.evidence.measurement import Measurement
    from oxfuse.evidence.node_conformance import NodeConformance
    from oxfuse.graph.dtypes import Data


@click.command()
@options.model
@click.option(
    "--measure", is_flag=True, help="Measure the error against a run in float64, in place of a bound."
)
@options.inputs
@options.random
@options.dims
@options.seed
@options.qdq
@options.limits
@options.as_json
def analyze(measure: bool, as_json: bool, **given: Any) -> None:
    """Bound the distance of a model's results from those in real numbers.

    It prints one line of JSON: the values of `run`, and a certified bound for each. In a JSON file, an
    input may have "lo" and "hi" in place of "values". Then each output has those too, and they hold its
    real and its rounded result for every input in that box. null is unbounded.

    A bound is of no use after a few layers. For a deep model, --measure reports each output's error at
    these inputs, and the nodes that add most to it.
    """
    from oxfuse import evidence

    if measure:
        with progress_bar() as progress:
            result = evidence.measure(progress=progress, **given)
        if as_json:
            say_json(asdict(result, dict_factory=_with_nulls))
        else:
            _say_measurement(result)
    else:
        with progress_bar() as progress:
            outputs = evidence.analyze(progress=progress, **given)
        say_json({"outputs": list(map(_entry, outputs))})


def _with_nulls(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no infinity."""
    return {name: None if x in (math.inf, -math.inf) else x for name, x in fields}


def _say_measurement(result: Measurement) -> None:
    figures = ["adds", "error before", "error after"]
    for output in result.outputs:
        error = output.error
        say(f"{output.name}: relative error {error.relative:.2e}, largest difference {error.largest:.2e}")
        rows = [
            [each.node.node, each.node.operator, *(f"{x:.2e}" for x in (each.added, each.before, each.after))]
            for each in output.contributors
        ]
        if rows:
            say_table(["node", "operator", *figures], rows, numbers=figures)
        say("")
    if missed := result.not_widened:
        say(f"note: nodes that round in both runs, whose error is missed: {len(missed)}, first {missed[0]}")
    say("This is a measurement against float64 at these inputs, not a bound.")


def _entry(output: Bound | Range) -> dict[str, Any]:
    from oxfuse.evidence.analysis import Bound
    from oxfuse.formats.json_tensors import output_entry

    def ends(array: Data) -> list[float | None]:
        return [x if math.isfinite(x) else None for x in array.ravel().tolist()]

    if isinstance(output, Bound):
        return output_entry(output.name, output.values) | {"bounds": ends(output.bounds)}
    return {"name": output.name, "shape": output.lo.shape, "lo": ends(output.lo), "hi": ends(output.hi)}


@click.command()
@click.argument("outputs", required=False)
@click.option("--graph", required=True, metavar="MODEL", help="The ONNX model or JSON graph.")
@click.option(
    "--against",
    metavar="onnxruntime|FILE",
    help="In place of OUTPUTS, check each node of ONNX Runtime, or of a file of named intermediate tensors.",
)
@options.inputs
@options.random
@options.dims
@options.seed
@options.qdq
@options.limits
@options.as_json
def conform(outputs: str | None, against: str | None, qdq: str | None, as_json: bool, **given: Any) -> None:
    """Say whether rounding explains another runtime's results.

    OUTPUTS is a file of tensors, such as the line that `run` prints. Each element is held, with no
    tolerance, to the interval that `analyze` gives for a box.

    A deep model needs --against, which checks each node on the runtime's own inputs to it. It names the
    first node outside its bound, and the first comparison or arg-max that rounding decides differently.
    """
    if outputs is not None and against is not None:
        raise click.UsageError("give OUTPUTS or --against, not both")
    if against is not None and qdq == "integer":
        raise click.UsageError("--against checks the nodes as they are written, so it takes no --qdq integer")
    if against and against != "onnxruntime" and not (Path(against).suffix or Path(against).exists()):
        raise click.UsageError(f"--against takes onnxruntime or a file of tensors, not {against!r}")
    from oxfuse import evidence

    result: Conformance | NodeConformance
    with progress_bar() as progress:
        if against is not None:
            result = evidence.conform_nodes(against=against, progress=progress, **given)
        elif outputs is not None:
            result = evidence.conform(outputs, qdq=qdq, progress=progress, **given)
        else:
            raise click.UsageError("give OUTPUTS, or --against onnxruntime or a file of intermediate tensors")
    if as_json:
        say_json(asdict(result, dict_factory=_with_nulls), verdict=result.verdict)
    else:
        say(*result.lines())
    if result.verdict == "outside":
        raise NotConforming("a result lies outside its certified bounds")
    if result.verdict == "unresolved":
        raise NotConforming("a result has no useful bounds, so it could not be checked")
