"""`verify`, `compare` and `selftest`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from oxfuse.cli import options
from oxfuse.cli.console import progress_bar, require, say, say_json, say_table, say_tensors, tensor_line
from oxfuse.errors import NotChecked

if TYPE_CHECKING:
    from oxfuse.evidence.grid import Row

_DIGITS = 12
_CHECKS = ("rows", "padding", "decoding", "cached")


@click.command()
@options.model
@options.inputs
@options.dims
@options.seed
@click.option(
    "--batch-dim", metavar="NAME", help="The dimension of rows. The default leads every input's shape."
)
@click.option("--mask", metavar="NAME", help="The input that marks padding. The default is attention_mask.")
@click.option(
    "--without",
    type=click.Choice(_CHECKS),
    multiple=True,
    help="Leave out this check. May be repeated.",
)
@options.backends
@click.option("--against", type=click.Choice(["onnxruntime"]), help="Examine this runtime too.")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=1e-4,
    metavar="X",
    help="How far its results may be from ours, relative to a tensor's largest value. The default is 1e-4.",
)
@click.option(
    "--time-limit",
    type=click.FloatRange(0),
    default=60.0,
    metavar="S",
    help="The seconds after which a backend or instruction set starts no run. The default is 60.",
)
@options.qdq
@options.limits
@options.as_json
def verify(as_json: bool, **given: Any) -> None:
    """Check that a model's bits depend only on its inputs.

    It runs on every backend and instruction set, with several thread counts, with passes on and off,
    each row alone and in a batch, and padded where there is a mask. A decoder also runs token by token,
    against one prefill. Inputs that are not given are random.

    A language model, which is a GGUF file or a Hugging Face folder, must give the same tokens and
    log-probabilities alone or in a batch, decoded or prefilled, and cached or not.
    """
    with progress_bar() as progress:
        from oxfuse import evidence

        result = evidence.verify(progress=progress, **given)
    if as_json:
        say_json(result)
    else:
        say_tensors("input", result.inputs)
        say_tensors("output", result.outputs, tensor_line)
        _say_grid(result.table, result.notes)
        if result.front_padding:
            say(result.front_padding)
        if peer := result.against:
            if result.notes:
                say("")
            say(f"against {peer.name}:")
            _say_grid(peer.table, peer.notes)
            say(*(each.summary for each in peer.distances), peer.conclusion, "")
        say(f"verdict: {result.verdict}")
    require(result.reproducible is not False, "not every way of running the model gave the same bits")
    require(result.invariant is not False, "a row's bits depend on the batch, the padding or the cache")
    if not result.passed:
        raise NotChecked("; ".join(result.unshown))


def _say_grid(table: Sequence[Row], notes: Sequence[str]) -> None:
    def cells(row: Row) -> list[object]:
        passes = row.threads and ("on" if row.passes else "off")
        time = None if row.run_seconds is None else f"{row.run_seconds * 1e3:.1f}"
        digest = row.digest and row.digest[:_DIGITS]
        return [row.target, row.threads, passes, time, digest, *(getattr(row, name) for name in checks)]

    checks = [name for name in ("bits", *_CHECKS) if any(getattr(row, name) for row in table)]
    header = ["backend", "threads", "passes", "ms", "digest", *checks]
    say("")
    say_table(header, map(cells, table), numbers=["threads", "ms"])
    say("", *(f"note: {note}" for note in notes))


@click.command()
@click.argument("a")
@click.argument("b")
@options.as_json
def compare(a: str, b: str, as_json: bool) -> None:
    """Compare the bits in two files of tensors.

    For each tensor it gives how many values differ, the largest distance in ulp, and the first index in
    row-major order. The files may have different formats.
    """
    from oxfuse import evidence

    result = evidence.compare(a, b)
    if as_json:
        say_json(result, verdict=result.verdict)
    else:
        say(*result.outputs, f"verdict: {result.verdict}")
    require(result.identical, "the outputs differ")


@click.command()
@options.backends
@options.as_json
def selftest(backends: Sequence[str], as_json: bool) -> None:
    """Check this machine against the digests that ship with oxfuse."""
    with progress_bar() as progress:
        from oxfuse import evidence

        result = evidence.selftest(backends, progress=progress)
    if as_json:
        say_json(result, passed=result.passed)
    else:
        rows = [
            (row.target, row.outcome, row.unavailable or f"{row.matched} of {result.probes} digests match")
            for row in result.table
        ]
        say_table(["backend", "result", ""], rows)
        say(*(f"{row.target}: {name}: {why}" for row in result.table for name, why in row.problems.items()))
        say(f"verdict: {'pass' if result.passed else 'fail'}")
    require(result.passed, "this machine does not give the recorded bits")
