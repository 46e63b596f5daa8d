"""`analyze` and `conform`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import click

from oxfuse.cli import options
from oxfuse.cli.console import say, say_json
from oxfuse.errors import NotConforming

if TYPE_CHECKING:
    from oxfuse.evidence.analysis import Bound, Range
    from oxfuse.graph.dtypes import Data


@click.command()
@options.model
@options.inputs
@options.random
@options.dims
@options.seed
@options.qdq
@options.limits
def analyze(**given: Any) -> None:
    """Bound the distance of a model's results from those in real numbers.

    It prints one line of JSON: the values of `run`, and a certified bound for each. In a JSON file, an
    input may have "lo" and "hi" in place of "values". Then each output has those too, and they hold its
    real and its rounded result for every input in that box. null is unbounded.
    """
    from oxfuse import evidence

    say_json({"outputs": [_entry(output) for output in evidence.analyze(**given)]})


def _entry(output: Bound | Range) -> dict[str, Any]:
    from oxfuse.evidence.analysis import Bound
    from oxfuse.formats.json_tensors import output_entry

    def ends(array: Data) -> list[float | None]:
        return [x if math.isfinite(x) else None for x in array.ravel().tolist()]

    if isinstance(output, Bound):
        return output_entry(output.name, output.values) | {"bounds": ends(output.bounds)}
    return {"name": output.name, "shape": output.lo.shape, "lo": ends(output.lo), "hi": ends(output.hi)}


@click.command()
@click.argument("outputs")
@click.option("--graph", required=True, metavar="MODEL", help="The ONNX model or JSON graph.")
@options.inputs
@options.random
@options.dims
@options.seed
@options.qdq
@options.limits
def conform(**given: Any) -> None:
    """Say whether rounding explains another runtime's results.

    OUTPUTS is a file of tensors, such as the line that `run` prints. Each element is held, with no
    tolerance, to the interval that `analyze` gives for a box.
    """
    from oxfuse import evidence

    result = evidence.conform(**given)
    say(*result.outputs, f"verdict: {result.verdict}")
    if result.verdict == "outside":
        raise NotConforming("a result lies outside its certified bounds")
    if result.verdict == "unresolved":
        raise NotConforming("a result has no finite bounds, so it could not be checked")
