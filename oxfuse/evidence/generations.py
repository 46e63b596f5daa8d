"""The manifest of a language model's generations, and its replay."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from oxfuse.errors import OxfuseError
from oxfuse.evidence.manifests import (
    DESCRIPTIVE,
    VERSION,
    Finding,
    Manifest,
    Replay,
    environment,
    file_digest,
    read_environment,
    tensor_findings,
)
from oxfuse.evidence.records import changed_digest, described, read_described, read_digest
from oxfuse.evidence.settings import Settings
from oxfuse.formats.documents import Part
from oxfuse.graph.dtypes import Data
from oxfuse.runtime.api import make_compiler

if TYPE_CHECKING:
    from oxfuse.llm import Generation, LanguageModel

SAMPLING_OPTIONS = ("max_tokens", "temperature", "top_k", "top_p", "stop", "ignore_eos")


def load_language_model(source: Any, settings: Settings) -> LanguageModel:
    from oxfuse.llm.model import load_with  # It needs an extra.

    options = dict(settings.options)
    limits = options.pop("limits", None)
    return load_with(source, make_compiler(settings.backend, settings.skip, **options), limits)


def generation_manifest(
    lm: LanguageModel,
    settings: Settings,
    prompts: Sequence[Any],
    seeds: Sequence[int],
    sampling: Mapping[str, Any],
    results: Sequence[Generation],
) -> Manifest:
    """It holds the prompts themselves, so that a replay needs only the model."""
    return {
        "format_version": VERSION,
        **environment(settings),
        "model": {"files": _file_digests(lm)},
        "generation": {"prompts": list(prompts), "seeds": list(seeds), **sampling},
        "inputs": described(_inputs(lm, prompts)),
        "outputs": described(dict(_outputs(results))),
    }


def replay_generation(root: Part, model: Any, settings: Settings) -> Replay:
    fields = root.fields("format_version", "model", "generation", "inputs", "outputs", *DESCRIPTIVE)
    files = {name: read_digest(x) for name, x in fields["model"].fields("files")["files"].members().items()}
    generation = fields["generation"].fields("prompts", "seeds", *SAMPLING_OPTIONS)
    prompts, seeds = generation["prompts"].of(list), generation["seeds"].of(list)
    generation["ignore_eos"].of(bool)
    sampling = {name: generation[name].value for name in SAMPLING_OPTIONS}
    then_inputs, then_outputs = read_described(fields["inputs"]), read_described(fields["outputs"])
    recorded = read_environment(fields)

    lm = load_language_model(model, settings)
    findings = [Finding("model", _changed_file(_file_digests(lm), files))]
    try:
        with fields["generation"].blamed():
            findings += tensor_findings("input", then_inputs, _inputs(lm, prompts))
            results = lm.generate_many(prompts, seeds, **sampling)
        findings += tensor_findings("output", then_outputs, dict(_outputs(results)))
    except OxfuseError as error:
        if not any(each.problem for each in findings):
            raise
        findings.append(Finding("outputs", f"not checked: {error}"))
    return Replay(recorded, environment(settings), tuple(findings))


def _file_digests(lm: LanguageModel) -> dict[str, str]:
    return {file.name: file_digest(file) for file in lm.files}


def _changed_file(now: Mapping[str, str], then: Mapping[str, str]) -> str | None:
    """A file may have been renamed."""
    if sorted(now.values()) == sorted(then.values()):
        return None
    for name in sorted(now.keys() & then.keys()):
        if problem := changed_digest([now[name]], [then[name]]):
            return f"`{name}` has {problem}"
    return changed_digest(sorted(now.values()), sorted(then.values()))


def _inputs(lm: LanguageModel, prompts: Sequence[Any]) -> dict[str, Data]:
    return {f"prompt[{i}]": np.array(lm.tokenize(prompt), np.int64) for i, prompt in enumerate(prompts)}


def _outputs(results: Sequence[Generation]) -> Iterator[tuple[str, Data]]:
    for i, result in enumerate(results):
        yield f"tokens[{i}]", np.array(result.tokens, np.int64)
        yield f"logprobs[{i}]", result.logprobs
        yield f"text[{i}]", np.frombuffer(result.text.encode(), np.uint8)
