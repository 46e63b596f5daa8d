"""`run`, `replay` and `bench`."""

from __future__ import annotations

import json
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from oxfuse.cli import options
from oxfuse.cli.console import require, say, say_json, say_table, say_tensors, tell, tensor_line
from oxfuse.cli.inspecting import tell_graphs
from oxfuse.errors import UnknownOutput

if TYPE_CHECKING:
    from oxfuse.evidence.timing import Timing
    from oxfuse.formats.tensors import Named

# A terminal gets a summary of outputs that have more values than this.
_SHOWN_VALUES = 256
_SUMMARY_VALUES = 4
_SLOWEST_STEPS = 10
_NAME_WIDTH = 60


@click.command()
@options.model
@options.inputs
@options.random
@options.dims
@options.seed
@click.option(
    "-o",
    "--output",
    "files",
    multiple=True,
    metavar="[NAME=]FILE",
    help="Write the outputs, or the one named, to .npz, .npy, .safetensors, .pb or .json. May be repeated.",
)
@click.option("--manifest", metavar="FILE", help="Record what produced the result, for `replay`.")
@options.qdq
@options.compiling
@options.dump_ir
@options.as_json
def run(
    model: str, files: Sequence[str], manifest: str | None, dump_ir: bool, as_json: bool, **given: Any
) -> None:
    """Run a model once.

    MODEL is an ONNX model or a JSON graph: a file, or hf://OWNER/REPO/FILE. The outputs are printed as
    one line of JSON. Those that go to a file, and large ones on a terminal, are summarised.
    """
    from oxfuse import evidence
    from oxfuse.evidence.records import described
    from oxfuse.formats.files import refuse_overwriting, write_whole
    from oxfuse.formats.json_tensors import outputs_line, plain_values
    from oxfuse.formats.sources import located, model_files
    from oxfuse.formats.tensors import check_suffix, flattened, named_file

    for file in files:
        check_suffix(file)
    source = located(model)
    if dump_ir:
        tell_graphs(source, given)
    result = evidence.run(source, manifest=manifest is not None, **given)
    tensors = flattened(zip(result.outputs.names, result.outputs))
    contents = [_output_file(file, tensors) for file in files]
    if manifest is not None:
        contents.append((manifest, f"{json.dumps(result.manifest, indent=2)}\n".encode()))
    if contents:
        read = [named_file(file, result.inputs)[1] for file in given["inputs"]]
        refuse_overwriting([path for path, _ in contents], [*model_files(source), *read])
        write_whole(*contents)

    large = sum(array.size for _, array in tensors) > _SHOWN_VALUES
    if files and as_json:
        say_json({"outputs": described(dict(tensors))})
    elif files or (large and sys.stdout.isatty() and not as_json):
        for entry, array in zip(described(dict(tensors)), dict(tensors).values()):
            first = [json.dumps(x) for x in plain_values(array.flat[:_SUMMARY_VALUES])]
            more = ", ..." if array.size > len(first) else ""
            say(tensor_line(entry), f"  [{', '.join(first)}{more}]")
        if not files:
            tell("--json prints every value, and --output FILE saves them")
    else:
        click.echo(outputs_line(tensors))


def _output_file(file: str, tensors: Named) -> tuple[str, bytes]:
    from oxfuse.formats.tensors import encoded, named_file

    by_name = dict(tensors)
    name, path = named_file(file, by_name)
    if name is not None and name not in by_name:
        raise UnknownOutput(f"there is no output `{name}`; the outputs are {list(by_name)}", name=name)
    return str(path), encoded(path, tensors if name is None else [(name, by_name[name])])


@click.command()
@click.argument("manifest")
@options.model
@options.inputs
@options.qdq
@options.compiling
@options.as_json
def replay(as_json: bool, **given: Any) -> None:
    """Confirm a recorded run on this machine, or name what differs.

    MANIFEST comes from `run --manifest` or `generate --manifest`. Random inputs are drawn again, and
    prompts are in the manifest. Other inputs need --inputs.
    """
    from oxfuse import evidence

    result = evidence.replay(**given)
    if as_json:
        say_json(result, confirmed=result.confirmed, verdict=result.verdict)
    else:
        say(f"recorded: {_environment(result.recorded)}", f"here:     {_environment(result.here)}")
        say(*result.findings, f"verdict: {result.verdict}")
    require(result.confirmed, "the replay differs from the manifest")


def _environment(record: Mapping[str, Any]) -> str:
    target = " ".join(filter(None, [record["backend"], record["isa"]]))
    threads, passes = record["options"]["threads"], record["options"]["passes"]
    parts = [f"oxfuse {record['versions'].get('oxfuse')}", record["machine"], target]
    if threads:
        parts.append(f"threads {threads}")
    return ", ".join([*parts, f"passes {' '.join(passes) or 'off'}"])


@click.command()
@options.model
@options.inputs
@options.dims
@options.seed
@click.option(
    "--seconds", type=click.FloatRange(0), default=2.0, metavar="S", help="How long to run. The default is 2."
)
@options.qdq
@options.compiling
@options.as_json
def bench(model: str, as_json: bool, **given: Any) -> None:
    """Time a model, each kind of its steps, and the slowest of them.

    Inputs that are not given are random. An ONNX decoder gets one token after 128. A language model, which is
    a GGUF file or a Hugging Face folder, is timed on prefill and decoding, and has the dimensions batch,
    prompt and generated. --json has every step.
    """
    from oxfuse import evidence
    from oxfuse.evidence.inspection import advice
    from oxfuse.evidence.prompts import is_language_model
    from oxfuse.formats.sources import located

    is_graph = not is_language_model(model)
    source = located(model) if is_graph else model  # A pipe can be read only once.
    timing = evidence.bench(source, **given)
    notes = advice(source, given["qdq"]) if is_graph else []
    if as_json:
        say_json(timing, **({"notes": notes} if notes else {}))
        return
    if timing.profile:
        _say_steps(timing)
    say_tensors("input", timing.inputs)
    say(
        f"backend: {timing.target}" + (f", threads {timing.threads}" if timing.threads else ""),
        f"load and compile: {timing.compiling * 1e3:.1f} ms",
        f"run: median {timing.median * 1e3:.3f} ms, fastest {timing.fastest * 1e3:.3f} ms, of {timing.runs}",
    )
    if timing.prefill_tokens_per_second is not None:
        prefill, decoding = timing.prefill_tokens_per_second, timing.tokens_per_second
        say(f"tokens a second: prefill {prefill:.1f}, decoding {decoding:.1f}")
    elif timing.tokens_per_second is not None:
        say(f"tokens a second: {timing.tokens_per_second:.1f}")
    for note in notes:
        say(f"note: {note}")


def _say_steps(timing: Timing) -> None:
    total, numbers = timing.profile.seconds, ["ms", "share", "GFLOP/s"]

    def cells(seconds: float, flops: int) -> list[str]:
        rate = f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""
        return [f"{seconds * 1e3:.3f}", f"{seconds / total if total else 0:.1%}", rate]

    def short(name: str) -> str:
        primitives, bracket, shape = name.partition(" [")
        return textwrap.shorten(primitives, _NAME_WIDTH, placeholder=" ...") + bracket + shape

    kinds = [[*cells(each.seconds, each.flops), each.steps, each.kind] for each in timing.kinds]
    kinds.append([*cells(total, 0), len(timing.profile), "in all"])
    say_table([*numbers, "steps", "kind"], kinds, [*numbers, "steps"])
    say("")
    slowest = sorted(timing.profile, key=lambda step: -step.seconds)[:_SLOWEST_STEPS]
    steps = [[*cells(step.seconds, step.flops), short(step.name), *step.nodes[:1]] for step in slowest]
    source = "from" if any(step.nodes for step in slowest) else ""
    say_table([*numbers, "slowest steps", source], steps, numbers)
    say("")
