"""`generate`."""

from __future__ import annotations

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oxfuse.cli import options
from oxfuse.cli.console import say_json, tell
from oxfuse.errors import FileError, InvalidPrompt
from oxfuse.formats.text import printable

if TYPE_CHECKING:
    from oxfuse.llm import Generation, LanguageModel, Token
    from oxfuse.llm.prompt_files import PromptLine

_PROGRESS_SECONDS = 1.0


@click.command()
@options.model
@click.argument("prompt", required=False)
@click.option("--prompts", "file", metavar="FILE", help="Run a JSON Lines file of prompts as a batch.")
@click.option("--system", metavar="TEXT", help="A system message to put before each text prompt.")
@click.option("--raw", is_flag=True, help="Continue the text as it is, without the chat template.")
@click.option(
    "-n",
    "--max-tokens",
    type=click.IntRange(1),
    default=512,
    metavar="N",
    help="The most tokens for each prompt. The default is 512.",
)
@click.option(
    "--temperature",
    type=click.FloatRange(0),
    default=0.0,
    metavar="T",
    help="Sample at this temperature. The default, 0, takes the likeliest token.",
)
@click.option("--top-k", type=click.IntRange(0), default=0, metavar="K", help="Sample among the K likeliest.")
@click.option(
    "--top-p",
    type=click.FloatRange(0, 1),
    default=1.0,
    metavar="P",
    help="Sample among the fewest tokens that have this probability together.",
)
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="The default is 0.")
@click.option("--stop", multiple=True, metavar="TEXT", help="End before this text. May be repeated.")
@click.option("--ignore-eos", is_flag=True, help="Go on after the model's end token.")
@click.option(
    "--batch-size",
    type=click.IntRange(1),
    default=8,
    metavar="N",
    help="How many prompts run together. The default is 8.",
)
@click.option("--manifest", metavar="FILE", help="Record what produced the result, for `replay`.")
@options.compiling
@options.as_json
def generate(
    model: str,
    prompt: str | None,
    file: str | None,
    system: str | None,
    raw: bool,
    seed: int,
    batch_size: int,
    manifest: str | None,
    as_json: bool,
    skip: Sequence[str],
    **given: Any,
) -> None:
    """Answer a prompt with a language model: the same text on every machine, and in any batch.

    MODEL is a GGUF file, a Hugging Face folder, hf://OWNER/REPO or hf://OWNER/REPO/FILE.gguf. PROMPT is
    a user's message if the model has a chat template, and otherwise a text to continue. A PROMPT or FILE
    of - is read from stdin. The speed and the result's digest go to stderr.
    """
    if (prompt is None) == (file is None):
        raise click.UsageError("give either PROMPT or --prompts FILE")
    if raw and system is not None:
        raise click.UsageError("--system needs the chat template, which --raw leaves out")
    from oxfuse.evidence.generations import SAMPLING_OPTIONS, generation_manifest, load_language_model
    from oxfuse.evidence.settings import Settings
    from oxfuse.formats.files import write_whole
    from oxfuse.llm.generation import batch_digest

    lines = _lines(prompt, file)
    sampling = {name: given.pop(name) for name in SAMPLING_OPTIONS}
    settings = Settings.of(skip, given)
    lm = load_language_model(model, settings)
    if manifest is not None:
        _check_manifest(manifest, lm.files, file)
    as_chat = not raw and (lm.chat_template is not None or system is not None)
    prompts = [_chat(line.prompt, system) if as_chat else line.prompt for line in lines]
    tokens = [_tokenized(lm, each, line) for each, line in zip(prompts, lines)]
    seeds = [seed if line.seed is None else line.seed for line in lines]

    stream = lm.stream_many(tokens, seeds, batch_size=batch_size, **sampling)
    if file is None:
        results, speed = _answer((token for _, token in stream), len(tokens[0]), as_json)
    else:
        results, speed = _answer_batch(stream, lines)
    tell(speed, f"digest: {batch_digest(results)}")
    if manifest is not None:
        record = generation_manifest(lm, settings, prompts, seeds, sampling, results)
        write_whole((manifest, f"{json.dumps(record, indent=2)}\n".encode()))


def _check_manifest(manifest: str, model_files: Sequence[Path], file: str | None) -> None:
    """Before a run that may take hours: the manifest has a place, and replaces nothing of this command's."""
    from oxfuse.formats.files import accessing, refuse_overwriting

    refuse_overwriting([manifest], [*model_files, *filter(None, [file])])
    path = Path(manifest)
    with accessing(manifest, "write"):
        if path.is_dir() or not path.parent.is_dir():
            problem = "it is a folder" if path.is_dir() else f"there is no folder `{path.parent}`"
            raise FileError(f"cannot write `{manifest}`: {problem}", path=manifest)
        # A terminal or a pipe may be shared, since nothing in it is replaced.
        for descriptor, name in enumerate(("stdin", "stdout", "stderr") if path.is_file() else ()):
            with suppress(OSError):  # It is closed.
                if os.path.samestat(os.fstat(descriptor), path.stat()):
                    raise FileError(f"cannot write `{manifest}`: it is this command's {name}", path=manifest)


def _lines(prompt: str | None, file: str | None) -> list[PromptLine]:
    from oxfuse.formats.files import read_bytes
    from oxfuse.llm.prompt_files import PromptLine, read_prompts

    if file is not None:
        return read_prompts(sys.stdin.buffer.read() if file == "-" else read_bytes(file))
    # Bytes that are not UTF-8 are refused with the prompt, as they are in an argument.
    return [
        PromptLine(
            sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape") if prompt == "-" else prompt
        )
    ]


def _chat(prompt: Any, system: str | None) -> Any:
    if not isinstance(prompt, str):
        return prompt
    opening = [] if system is None else [{"role": "system", "content": system}]
    return [*opening, {"role": "user", "content": prompt}]


def _tokenized(lm: LanguageModel, prompt: Any, line: PromptLine) -> list[int]:
    try:
        return lm._prompt_tokens(prompt)
    except InvalidPrompt as error:
        error.location = line.location
        raise


def _answer(stream: Iterable[Token], prompt_length: int, as_json: bool) -> tuple[list[Generation], str]:
    from oxfuse.llm import Generation

    tokens, times = [], [time.perf_counter()]
    on_terminal = sys.stdout.isatty()
    for token in stream:
        times.append(time.perf_counter())
        tokens.append(token)
        if not as_json:
            # A file gets the text as it is, and a terminal no control character but a line end or a tab.
            shown = (c if c in "\n\t" or not on_terminal else printable(c) for c in token.text)
            print(*shown, sep="", end="", flush=True)
    result = Generation.of(tokens)
    if as_json:
        say_json(_fields(result))
    else:
        print(flush=True)
    speed = f"prompt: {_rate(prompt_length, prompt_length, times[1] - times[0])}; "
    # The first token comes with the prompt.
    speed += f"generated: {_rate(len(tokens), len(tokens) - 1, times[-1] - times[1])}"
    return [result], f"{speed}; finish: {result.finish_reason}"


def _answer_batch(
    stream: Iterable[tuple[int, Token]], lines: Sequence[PromptLine]
) -> tuple[list[Generation], str]:
    """Prints each result as soon as all before it are there."""
    from oxfuse.llm import Generation

    results: list[Generation] = []
    unfinished: dict[int, list[Token]] = defaultdict(list)
    early: dict[int, Generation] = {}
    start = told = time.perf_counter()
    for count, (index, token) in enumerate(stream, 1):
        unfinished[index].append(token)
        if token.finish_reason:
            early[index] = Generation.of(unfinished.pop(index))
        while len(results) in early:
            label = lines[len(results)].id
            results.append(early.pop(len(results)))
            say_json(({} if label is None else {"id": label}) | _fields(results[-1]))
        if (now := time.perf_counter()) > told + _PROGRESS_SECONDS and len(results) < len(lines):
            told = now
            tell(f"{len(results) + len(early)} of {len(lines)} prompts: {_rate(count, count, now - start)}")
    return results, f"{len(lines)} of {len(lines)} prompts: {_rate(count, count, now - start)}"


def _rate(count: int, timed: int, seconds: float) -> str:
    tokens = "1 token" if count == 1 else f"{count} tokens"
    return f"{tokens}, {timed / seconds:.1f} tokens/s" if timed else tokens


def _fields(result: Generation) -> dict[str, Any]:
    return {
        "text": result.text,
        "tokens": result.tokens,
        "logprobs": result.logprobs.tolist(),
        "finish_reason": result.finish_reason,
        "digest": result.digest,
    }
