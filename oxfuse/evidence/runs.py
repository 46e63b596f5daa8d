"""One run of a model, and many timed ones."""

import statistics
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from oxfuse.backends.executable import Outputs
from oxfuse.backends.profile import Profile
from oxfuse.evidence.comparison import tensors_of
from oxfuse.evidence.inputs import Inputs, gather
from oxfuse.evidence.manifests import Manifest, manifest_of, model_digests
from oxfuse.evidence.records import Record, described
from oxfuse.evidence.settings import Settings
from oxfuse.formats.sources import located
from oxfuse.runtime.api import Source

_MIN_RUNS = 3


@dataclass(frozen=True)
class Run:
    inputs: Mapping[str, Any]
    outputs: Outputs
    manifest: Manifest | None
    """What `json.dump` writes and `replay` takes, if it was asked for."""


def run(
    model: Source,
    inputs: Inputs = (),
    *,
    random: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    manifest: bool = False,
    skip: Iterable[str] = (),
    **options: Any,
) -> Run:
    """Run a model once. `options` are those of `oxfuse.compile`, and `skip` names passes to leave out.

    With `random`, or with `dims` and no `inputs`, each input that is not given is drawn from the seed.
    """
    settings, source = Settings.of(skip, options), located(model)
    graph = settings.load(source)
    digests = model_digests(source) if manifest else None
    fed = gather(graph, inputs, dims, seed, random or bool(dims and not inputs))
    outputs = settings.compile(graph).run(fed.feeds, seed)
    return Run(fed.feeds, outputs, digests and manifest_of(digests, settings, seed, fed, outputs))


@dataclass(frozen=True)
class Timing:
    """Times are in seconds."""

    target: str
    threads: int | None
    inputs: list[Record]
    compiling: float
    runs: int
    median: float
    fastest: float
    profile: Profile


def bench(
    model: Source,
    inputs: Inputs = (),
    *,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    seconds: float = 2.0,
    skip: Iterable[str] = (),
    **options: Any,
) -> Timing:
    """Time runs for about `seconds`, after a profiled one. Inputs that are not given are random."""
    settings, source = Settings.of(skip, options), located(model)
    feeds = gather(settings.load(source), inputs, dims, seed, random=True).feeds
    start = time.perf_counter()
    compiled = settings.compile(settings.load(source))
    compiling = time.perf_counter() - start
    profile = compiled.profile(feeds, seed)
    runs: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(runs) < _MIN_RUNS:
        compiled.run(feeds, seed)
        runs.append(time.perf_counter() - start)
    times = compiling, len(runs), statistics.median(runs), min(runs)
    return Timing(settings.target, settings.threads, described(tensors_of(feeds)), *times, profile)
