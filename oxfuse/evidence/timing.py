"""Times a model, and sums its steps by kind."""

import itertools
import math
import statistics
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxfuse.backends.profile import Profile, StepTime, profiled
from oxfuse.errors import InputsNeeded, ShapeRule
from oxfuse.evidence.comparison import tensors_of
from oxfuse.evidence.decoders import Decoder
from oxfuse.evidence.generations import load_language_model
from oxfuse.evidence.inputs import Inputs, gather, given_inputs
from oxfuse.evidence.prompts import Lengths, is_language_model, refuse_graph_options
from oxfuse.evidence.records import Record, described
from oxfuse.evidence.settings import Settings
from oxfuse.evidence.sizing import declared_inputs, known_sizes
from oxfuse.formats.sources import located
from oxfuse.graph.model import Graph
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.onnx.qdq import AS_WRITTEN
from oxfuse.runtime.api import Source

_MIN_RUNS = 3
# The tokens in a decoder's cache, where the model has room for them.
_CONTEXT = 128
_USUAL = Lengths(batch=1, prompt=_CONTEXT, generated=32)
_FUSED = (Kind.ELEMENTWISE, Kind.VIEW)


@dataclass(frozen=True)
class KindTime:
    """All the steps of one kind in a run."""

    kind: str
    steps: int
    seconds: float
    flops: int


@dataclass(frozen=True)
class Timing:
    """Times are in seconds. A run of a language model decodes one token for each prompt."""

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
    prefill_tokens_per_second: float | None = None
    """Only for a language model."""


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
    settings = Settings.of(skip, options)
    if is_language_model(model):
        refuse_graph_options(inputs=inputs, qdq=settings.qdq != AS_WRITTEN)
        return _bench_generation(model, settings, dims or {}, seed, seconds)
    source = located(model)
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


def _bench_generation(
    source: Any, settings: Settings, dims: Mapping[str, int], seed: int, seconds: float
) -> Timing:
    start = time.perf_counter()
    lm = load_language_model(source, settings)
    compiling = time.perf_counter() - start
    lengths = _USUAL.chosen(dims, lm.context)

    def steps(prompts: list[list[int]], count: int) -> Iterator[float]:
        """The seconds of the prefill, and then of each step of decoding, with the choice of the tokens."""
        stream = lm.stream_many(prompts, max_tokens=count, ignore_eos=True, batch_size=lengths.batch)
        for _ in range(count):
            start = time.perf_counter()
            list(itertools.islice(stream, lengths.batch))
            yield time.perf_counter() - start

    # Each round has new prompts, since a cached prefix would not be prefilled.
    rounds = (lengths.prompts(f"{seed} prompts {i}", lm.vocabulary) for i in itertools.count())
    first = next(rounds)
    profile = _last_step(steps(first, lengths.generated), lengths.generated)
    prefills: list[float] = []
    runs: list[float] = []
    end = time.perf_counter() + seconds
    while time.perf_counter() < end or len(prefills) < _MIN_RUNS:
        prefill, *decoding = steps(next(rounds), lengths.generated)
        prefills.append(prefill)
        runs += decoding
    median = statistics.median(runs)
    return Timing(
        target=settings.target,
        threads=settings.threads,
        inputs=described({"prompts": np.array(first, np.int64)}),
        compiling=compiling,
        runs=len(runs),
        median=median,
        fastest=min(runs),
        profile=profile,
        kinds=_by_kind(profile),
        tokens_per_second=lengths.batch / median,
        prefill_tokens_per_second=lengths.batch * lengths.prompt / statistics.median(prefills),
    )


def _last_step(steps: Iterator[float], count: int) -> Profile:
    """The profile of the last of `count` steps. Those before it warm the model up."""
    list(itertools.islice(steps, count - 1))
    times: list[StepTime] = []
    token = profiled.set(times)
    try:
        list(steps)
    finally:
        profiled.reset(token)
    return Profile(times)


def _workload(
    graph: Graph, inputs: Inputs, dims: Mapping[str, int], seed: int
) -> tuple[dict[str, Any], int | None]:
    """The feeds, and for a decoder the number of new tokens in them."""
    decoder = Decoder.of(graph)
    if decoder is None:
        return gather(graph, inputs, dims, seed, True).feeds, None
    given = given_inputs(declared_inputs(graph), inputs, graph.limits)
    lengths = decoder.lengths(known_sizes(graph, dims, given), _CONTEXT)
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
    if "attend" in main or main.count("matmul") > 1:
        return "attention"
    return main[0] if main else "elementwise"
