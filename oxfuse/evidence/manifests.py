"""The record of what produced a result, and its replay on another machine."""

import hashlib
import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from oxfuse import __version__
from oxfuse.backends.executable import Outputs
from oxfuse.errors import InputsNeeded, InvalidAttribute, InvalidManifest, OxfuseError
from oxfuse.evidence.comparison import tensors_of
from oxfuse.evidence.inputs import Fed, Inputs, gather
from oxfuse.evidence.prompts import refuse_graph_options
from oxfuse.evidence.records import Record, changed_digest, described, mismatch, read_described, read_digest
from oxfuse.evidence.settings import Settings
from oxfuse.formats.documents import Part, parse
from oxfuse.formats.files import AnyPath, accessing, read_bytes
from oxfuse.formats.sources import external_files, json_text, located
from oxfuse.graph.dtypes import Data
from oxfuse.graph.model import Graph
from oxfuse.onnx.qdq import AS_WRITTEN, READINGS
from oxfuse.runtime.api import Source

Manifest: TypeAlias = dict[str, Any]

VERSION = 1
DESCRIPTIVE = ("versions", "machine", "backend", "isa", "options")


def model_digests(source: Source) -> dict[str, Any]:
    """The SHA-256 of the model's file, and of each file of external data in the order of their names."""
    if isinstance(source, Graph):
        raise InvalidAttribute("a manifest needs the model's file or bytes, not a Graph")
    external = []
    if (text := json_text(source)) is not None:
        # How the text was saved must not matter: a checkout may change its line ends.
        canonical = json.dumps(json.loads(text, parse_int=float), sort_keys=True, separators=(",", ":"))
        sha256 = hashlib.sha256(canonical.encode()).hexdigest()
    elif isinstance(source, str | os.PathLike):
        sha256 = file_digest(Path(source))
        external = [file_digest(file) for file in external_files(Path(source))]
    else:
        data = source if isinstance(source, bytes | bytearray | memoryview) else source.SerializeToString()
        sha256 = hashlib.sha256(data).hexdigest()
    return {"sha256": sha256, "external_data": external}


def file_digest(path: Path) -> str:
    with accessing(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def environment(settings: Settings) -> Manifest:
    from importlib import metadata  # Slow to import, and most runs write no manifest.

    # The metadata of an editable install lags behind its checkout.
    versions = {"oxfuse": __version__} | {name: metadata.version(name) for name in ("numpy", "onnx")}
    return {
        "versions": versions | {"python": platform.python_version()},
        "machine": f"{platform.system()} {platform.machine()}",
        "backend": settings.backend.name,
        "isa": settings.isa,
        "options": {"threads": settings.threads, "passes": settings.passes},
    }


def read_environment(fields: Mapping[str, Part]) -> Manifest:
    options = fields["options"].fields("threads", "passes")
    versions, passes = fields["versions"].members().values(), options["passes"].items()
    for part in *versions, fields["machine"], fields["backend"], *passes:
        part.of(str)
    for part, kind in (fields["isa"], str), (options["threads"], int):
        if part.value is not None:
            part.of(kind)
    return {key: fields[key].value for key in DESCRIPTIVE}


def manifest_of(model: Manifest, settings: Settings, seed: int, fed: Fed, outputs: Outputs) -> Manifest:
    return {
        "format_version": VERSION,
        **environment(settings),
        "seed": seed,
        "model": model,
        # Absent by default, so that an older release refuses only the manifests that it cannot follow.
        **({} if settings.qdq == AS_WRITTEN else {"qdq": settings.qdq}),
        "random": {"inputs": list(fed.made_up), "dims": fed.sizes},
        "inputs": described(tensors_of(fed.feeds)),
        "outputs": described(tensors_of(outputs)),
    }


@dataclass(frozen=True)
class Finding:
    """`problem` is None where this machine has what the manifest records."""

    subject: str
    problem: str | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem or 'identical'}"


@dataclass(frozen=True)
class Replay:
    recorded: Manifest
    """The versions, machine, backend, instruction set and options then. None of them may change a bit."""
    here: Manifest
    findings: tuple[Finding, ...]

    @property
    def confirmed(self) -> bool:
        return not any(each.problem for each in self.findings)

    @property
    def verdict(self) -> str:
        causes = [f.subject for f in self.findings if f.problem and not f.subject.startswith("output")]
        if causes:
            return f"different: this is not the recorded run, because of the {', the '.join(causes)}"
        return "confirmed" if self.confirmed else "different: the same model and inputs gave other bits"


def replay(
    manifest: AnyPath | Manifest,
    model: Source,
    inputs: Inputs = (),
    *,
    skip: Iterable[str] = (),
    **options: Any,
) -> Replay:
    """Run the model as the manifest records, but with these `options`, and compare every digest.

    Random inputs are made again. A manifest holds only the digests of any others, so give those.
    A manifest from `oxfuse generate` holds its prompts. `qdq` is the recorded one, unless it is given.
    """
    root = parse(
        json.dumps(manifest).encode() if isinstance(manifest, dict) else read_bytes(manifest), InvalidManifest
    )
    root.require_version(VERSION)
    if "generation" in root.value:
        from oxfuse.evidence.generations import replay_generation  # It is written with this module.

        if inputs:
            raise InvalidAttribute("the manifest of a generation holds its prompts, and takes no inputs")
        refuse_graph_options(qdq=options.get("qdq") not in (None, AS_WRITTEN))
        return replay_generation(root, model, Settings.of(skip, options))
    fields = root.fields(
        "format_version", "seed", "model", "random", "inputs", "outputs", *DESCRIPTIVE, optional=["qdq"]
    )
    qdq = fields["qdq"].of(str) if "qdq" in fields else AS_WRITTEN
    if qdq not in READINGS:
        raise fields["qdq"].refuse(f"expected {' or '.join(READINGS)}, found {fields['qdq']}")
    files = fields["model"].fields("sha256", "external_data")
    sha256, external = read_digest(files["sha256"]), list(map(read_digest, files["external_data"].items()))
    random = fields["random"].fields("inputs", "dims")
    made_up = [name.of(str) for name in random["inputs"].items()]
    sizes = {name: size.of(int) for name, size in random["dims"].members().items()}
    then_inputs, then_outputs = read_described(fields["inputs"]), read_described(fields["outputs"])
    seed = fields["seed"].of(int)
    recorded = read_environment(fields)

    settings, source = Settings.of(skip, options | {"qdq": options.get("qdq") or qdq}), located(model)
    now = model_digests(source)
    findings = [Finding("model", changed_digest([now["sha256"]], [sha256]))]
    if external or now["external_data"]:
        findings.append(Finding("external data", changed_digest(now["external_data"], external)))
    if {qdq, settings.qdq} != {AS_WRITTEN}:
        other = None if settings.qdq == qdq else f"{settings.qdq}, and {qdq} was recorded"
        findings.append(Finding("qdq option", other))
    same_model = not any(each.problem for each in findings)
    needed = [name for name in then_inputs if name not in made_up and name.partition("[")[0] not in made_up]
    if needed and not inputs and same_model:
        names = ", ".join(f"`{name}`" for name in needed)
        raise InputsNeeded(f"the manifest has only the digests of {names}: give --inputs FILE")
    try:
        graph = settings.load(source)
        feeds = gather(graph, inputs, sizes, seed, bool(made_up)).feeds
        findings += tensor_findings("input", then_inputs, tensors_of(feeds))
        findings += tensor_findings(
            "output", then_outputs, tensors_of(settings.compile(graph).run(feeds, seed))
        )
    except OxfuseError as error:
        if not any(each.problem for each in findings):
            raise
        findings.append(Finding("outputs", f"not checked: {error}"))
    return Replay(recorded, environment(settings), tuple(findings))


def tensor_findings(
    kind: str, recorded: Mapping[str, Record], tensors: Mapping[str, Data]
) -> Iterator[Finding]:
    found = {entry["name"]: entry for entry in described(tensors)}
    for name in {**recorded, **found}:
        yield Finding(f"{kind} `{name}`", mismatch(found.get(name), recorded.get(name)))
