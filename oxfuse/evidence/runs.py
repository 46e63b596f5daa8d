"""One run of a model, and many timed ones."""

import math
import statistics
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from oxfuse.backends.executable import Outputs
from oxfuse.backends.profile import Profile, StepTime
from oxfuse.errors import InputsNeeded, ShapeRule
from oxfuse.evidence.comparison import tensors_of
from oxfuse.evidence.decoders import Decoder
from oxfuse.evidence.inputs import Inputs, gather, given_inputs
from oxfuse.evidence.manifests import Manifest, manifest_of, model_digests
from oxfuse.evidence.records import Record, described
from oxfuse.evidence.settings import Settings
from oxfuse.evidence.sizing import declared_inputs, known_sizes
from oxfuse.formats.sources import located
from oxfuse.graph.model import Graph
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.runtime.api import Source

_MIN_RUNS = 3
# The tokens in a decoder's cache, where the model has room for them.
CONTEXT = 128
_FUSED = (Kind.ELEMENTWISE, Kind.VIEW)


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
class KindTime:
    """All the steps of one kind in a run."""

    kind: str
    steps: int
    seconds: float
    flops: int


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
    kinds: list[KindTime]
    """The slowest first."""
    tokens_per_second: float | None
    """None for a model that is no decoder."""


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
    feeds, tokens = _workload(settings.load(source), inputs, dims or {}, seed)
    start = time.perf_counter()
    compiled = settings.compile(settings.load(source))
    compiling = time.perf_counter() - start
    profile = compiled.profile(feeds, seed)
    runs: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(runs) < _MIN_RUNS:
        compiled.run(feeds, seed)
        runs.append(time.perf_counter() - start)
    median = statistics.median(runs)
    return Timing(
        target=settings.target,
        threads=settings.threads,
        inputs=described(tensors_of(feeds)),
        compiling=compiling,
        runs=len(runs),
        median=median,
        fastest=min(runs),
        profile=profile,
        kinds=_by_kind(profile),
        tokens_per_second=None if tokens is None else tokens / median,
    )


def _workload(
    graph: Graph, inputs: Inputs, dims: Mapping[str, int], seed: int
) -> tuple[dict[str, Any], int | None]:
    """The feeds, and for a decoder the number of new tokens in them."""
    decoder = Decoder.of(graph)
    if decoder is None:
        return gather(graph, inputs, dims, seed, True).feeds, None
    given = given_inputs(declared_inputs(graph), inputs, graph.limits)
    lengths = decoder.lengths(known_sizes(graph, dims, given), CONTEXT)
    try:
        feeds = gather(graph, given, dims, seed, True, lengths).feeds
    except (InputsNeeded, ShapeRule):
        feeds = gather(graph, given, dims, seed, True).feeds
    return feeds, math.prod(feeds[decoder.tokens].shape[:2])


def _by_kind(profile: Profile) -> list[KindTime]:
    groups: dict[str, list[StepTime]] = {}
    for step in profile:
        groups.setdefault(_kind_of(step), []).append(step)
    kinds = [
        KindTime(kind, len(steps), sum(step.seconds for step in steps), sum(step.flops for step in steps))
        for kind, steps in groups.items()
    ]
    return sorted(kinds, key=lambda each: -each.seconds)


def _kind_of(step: StepTime) -> str:
    """A step is named after its primitives. Its kind is the first that the others are fused around."""
    names = step.name.partition(" [")[0].split()
    main = [name for name in names if name not in PRIMITIVES or PRIMITIVES[name].kind not in _FUSED]
    return "attention" if main.count("matmul") > 1 else main[0] if main else "elementwise"
