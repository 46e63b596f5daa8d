"""Runs a model in every way that this machine can, and explains any difference."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from oxfuse.backends.executable import Outputs
from oxfuse.backends.protocol import Backend
from oxfuse.errors import InvalidAttribute, NotComparable, OxfuseError
from oxfuse.evidence.bisect import Culprit, first_differing_node
from oxfuse.evidence.comparison import compare, same_bits, tensors_of
from oxfuse.evidence.decoders import MASK, Decoder
from oxfuse.evidence.generation_checks import GenerationChecks
from oxfuse.evidence.grid import Grid, Outcome, Row, Runner, Tensors, outcome_of, outputs_agree
from oxfuse.evidence.inputs import Inputs, gather, table_sizes
from oxfuse.evidence.intermediates import Compiler, hidden_difference
from oxfuse.evidence.invariance import (
    CACHED,
    DECODING,
    KINDS,
    PADDING,
    ROWS,
    Check,
    Feeds,
    NotApplicable,
    Pair,
    all_agree,
    batch_check,
    decoding_check,
    padding_check,
    paired,
)
from oxfuse.evidence.peer import Peer, PeerReport
from oxfuse.evidence.perturbation import Perturber
from oxfuse.evidence.prompts import is_language_model, refuse_graph_options
from oxfuse.evidence.records import Record, described
from oxfuse.evidence.settings import REFERENCE, Progress, Settings, chosen_backends, every_way
from oxfuse.evidence.sizing import batch_symbols, complete_sizes, declared_inputs, known_sizes, symbols_of
from oxfuse.evidence.verdicts import BITS, is_reproducible, kinds_with, verdict
from oxfuse.evidence.workload import HEAVY, expected_seconds, total_multiply_adds
from oxfuse.formats.sources import located
from oxfuse.graph.dtypes import INEXACT
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Sizes
from oxfuse.onnx.qdq import AS_WRITTEN
from oxfuse.runtime.api import Source, read

_PROMPT_LENGTH = 12


@dataclass(frozen=True)
class FrontPadding:
    """What padding in front does. It fails no model, since one with absolute positions cannot take it."""

    outcome: Outcome
    culprit: Culprit | None = None

    def __str__(self) -> str:
        at = f", first at node {self.culprit}" if self.culprit else ""
        so = ", so this model cannot be padded in front" if self.outcome is Outcome.DIFFERS else ""
        return f"padding in front, which does not count towards the verdict: {self.outcome}{at}{so}"


@dataclass(frozen=True)
class Verification:
    inputs: list[Record]
    outputs: list[Record]
    """The name, type, shape and digest of each of the baseline's."""
    table: list[Row]
    notes: list[str]
    culprits: dict[str, Culprit | None]
    """The node at fault, for each of "bits", "rows", "padding" and "decoding" that differs."""
    reproducible: bool | None
    """Whether every way of running gave the same bits. None if there was nothing to compare."""
    invariant: bool | None
    """Whether every row kept its bits, alone, padded, decoded or cached. None if none of these was shown."""
    front_padding: FrontPadding | None
    """None for a model that is not padded at all."""
    unshown: list[str]
    """Why the verdict is "not checked", unless something differs."""
    passed: bool
    verdict: str
    against: PeerReport | None


def verify(
    model: Source,
    inputs: Inputs = (),
    *,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    batch_dim: str | None = None,
    mask: str | None = None,
    backends: Iterable[str | Backend] = (),
    without: Collection[str] = (),
    against: str | None = None,
    tolerance: float = 1e-4,
    time_limit: float = 60,
    limits: Limits | None = None,
    qdq: str | None = None,
    progress: Progress | None = None,
) -> Verification:
    """Check that a model's bits depend on nothing but its inputs. Those not given are random.

    `without` leaves out the check of "rows", "padding", "decoding" or "cached". A backend or instruction
    set starts no run after `time_limit` seconds, and none at all if one would take longer.
    """
    available, unavailable = chosen_backends(backends)
    ways = [way for backend in available for way in every_way(backend)]
    qdq = qdq or AS_WRITTEN
    tell = progress or (lambda *_: None)
    if is_language_model(model):
        refuse_graph_options(
            inputs=inputs, batch_dim=batch_dim, mask=mask, against=against, qdq=qdq != AS_WRITTEN
        )
        ways = [replace(way, options={**way.options, "limits": limits}) for way in ways]
        generation = GenerationChecks(model, dims or {}, seed)
        return _verify_generation(generation, ways, unavailable, without, time_limit, tell)
    source = located(model)
    graph = read(source, limits, fold_defaults=True, qdq=qdq)
    peer = None if against is None else Peer(against, source)
    specs = declared_inputs(graph)
    _require_among(batch_dim, symbols_of(specs), "dimension")
    _require_among(mask, [spec.name for spec in specs], "input")
    asked = {kind for kind, name in [(ROWS, batch_dim), (PADDING, mask)] if name and kind not in without}
    batch, mask = [batch_dim] if batch_dim else batch_symbols(graph), mask or MASK
    feeds = gather(
        graph, inputs, dims, seed, True, dict.fromkeys(batch, _rows(graph, dims or {})), mask
    ).feeds
    sizes = known_sizes(graph, {}, feeds)

    # What the model itself does is the same on every backend, so the quickest one is asked.
    def compile(part: Graph) -> Callable[[Feeds], Outputs]:
        return partial(Settings.of((), {}).compile(part).run, seed=seed)

    steps = len(ways) + 1 + bool(peer)
    run = _by_name(compile(graph))
    perturber = Perturber(run, feeds, table_sizes(graph, Sizes(sizes)), mask, seed)
    decoder = Decoder.of(graph, mask)
    prefill = _prefill(graph, decoder, feeds, seed, perturber) if decoder else None
    per_token = decoder.per_token if decoder and prefill else {}
    makers = {
        ROWS: partial(batch_check, specs, feeds, batch, perturber),
        PADDING: partial(padding_check, specs, prefill or feeds, mask, perturber, per_token),
    }
    if decoder:
        makers[DECODING] = partial(decoding_check, decoder, prefill, run)
    grid = Grid(feeds, [], time_limit, tuple(makers))
    checks = _plan_checks(grid, makers, without)
    front = None
    if PADDING in checks:
        front = _front_padding(graph, makers[PADDING](in_front=True), run, compile)
    del run, perturber, makers  # They hold a copy of the weights.

    work = total_multiply_adds(graph, known_sizes(graph, {}, prefill or feeds)) or 0
    baseline = _fill(grid, ways, unavailable, partial(_runner, graph, seed, grid), work, tell, steps)

    tell("looking at intermediate values", len(ways), steps)
    culprits = _culprits(graph, grid, ways, baseline, seed, compile)
    for kind, check in checks.items():
        culprits |= _confirm(graph, grid, kind, check, compile)
    result = _concluded(grid, baseline, tensors_of(feeds), {*checks, *asked}, culprits, own_graph=False)
    report = None
    if peer:
        tell(str(against), steps - 1, steps)
        theirs = Grid(feeds, [pair for pair in grid.pairs if pair.kind != DECODING], time_limit, grid.kinds)
        decoding = partial(decoding_check, decoder, prefill) if decoder and DECODING in checks else None
        ours = replace(ways[0], qdq=qdq)
        report = peer.report(theirs, grid.outputs[str(baseline.digest)], ours, seed, tolerance, decoding)
    return replace(result, front_padding=front, against=report)


def _verify_generation(
    generation: GenerationChecks,
    ways: Sequence[Settings],
    unavailable: Mapping[str, str],
    without: Collection[str],
    time_limit: float,
    tell: Progress,
) -> Verification:
    makers = {ROWS: generation.rows, DECODING: generation.decoding, CACHED: generation.cached}
    grid = Grid(generation.feeds, [], time_limit, tuple(makers))
    checks = _plan_checks(grid, makers, without)
    baseline = _fill(grid, ways, unavailable, generation.runner, generation.multiply_adds, tell, len(ways))
    return _concluded(grid, baseline, generation.inputs, checks, {}, own_graph=True)


def _fill(
    grid: Grid,
    ways: Sequence[Settings],
    unavailable: Mapping[str, str],
    runner: Callable[[Settings], Runner],
    work: int,
    tell: Progress,
    steps: int,
) -> Row:
    """Add a row for each way, and return the baseline. `work` is the multiply-adds of the largest run."""
    for done, way in enumerate(ways):
        row = Row(way.target, way.threads, bool(way.passes))
        tell(str(row), done, steps)
        grid.add(row, partial(runner, way), partial(expected_seconds, way, work) if work > HEAVY else None)
    for name, why in unavailable.items():
        grid.add_unchecked(Row(name, None, True))
        grid.note(f"{name} not checked: {why}")
    baseline = grid.settle([row for row in grid.rows if row.target == REFERENCE])
    _note_differences(grid, baseline)
    return baseline


def _note_differences(grid: Grid, baseline: Row) -> None:
    """How far the first row with other outputs is from the baseline, and which rows differ only elsewhere."""
    differing = [row for row in grid.rows if row.bits is Outcome.DIFFERS]
    for row in differing:
        if row.digest == baseline.digest:
            grid.note(f"{row} differs only on a row alone, among other rows, padded or decoding")
    if first := next((row for row in differing if row.digest != baseline.digest), None):
        with suppress(NotComparable):
            for each in compare(grid.outputs[str(first.digest)], grid.outputs[str(baseline.digest)]).outputs:
                grid.note(f"{first}: {each}")


def _concluded(
    grid: Grid,
    baseline: Row,
    inputs: Tensors,
    due: Collection[str],
    culprits: dict[str, Culprit | None],
    own_graph: bool,
) -> Verification:
    outputs = grid.outputs[str(baseline.digest)]
    uncompared = _uncompared(grid, outputs)
    broken, held = (kinds_with(grid.rows, outcome) for outcome in (Outcome.DIFFERS, Outcome.PASS))
    unshown = uncompared + [
        f"{kind} could not be checked; see the notes, or give `--without {kind}`"
        for kind in KINDS
        if kind in due and kind not in broken + held
    ]
    reproducible = is_reproducible(grid.rows)
    return Verification(
        inputs=described(inputs),
        outputs=described(outputs),
        table=grid.rows,
        notes=grid.notes,
        culprits=culprits,
        reproducible=None if reproducible and uncompared else reproducible,
        invariant=not broken if broken or held else None,
        front_padding=None,
        unshown=unshown,
        passed=reproducible and not broken and not unshown,
        verdict=verdict(grid.rows, culprits, not unshown, own_graph),
        against=None,
    )


def _require_among(name: str | None, names: Sequence[str], kind: str) -> None:
    if name is not None and name not in names:
        raise InvalidAttribute(f"the model has no {kind} `{name}`; it has {', '.join(names) or 'none'}")


def _rows(graph: Graph, dims: Mapping[str, int]) -> int:
    """Of a random batch. Three cut more tiles unevenly, and two spare the slow backends."""
    with suppress(OxfuseError):  # The real sizes are yet to be chosen, and that will raise it.
        if (total_multiply_adds(graph, complete_sizes(graph, known_sizes(graph, dims, {}))) or 0) > HEAVY:
            return 2
    return 3


def _prefill(graph: Graph, decoder: Decoder, feeds: Feeds, seed: int, perturber: Perturber) -> Feeds | None:
    """A prompt on an empty cache, if the model takes one: the fed tokens, unless there is just one."""
    if decoder.unknown or not isinstance(decoder.new, str):
        return None
    length = feeds[decoder.tokens].shape[1]
    if length < 2:
        length = _PROMPT_LENGTH
        sizes = known_sizes(graph, {}, feeds) | decoder.lengths({decoder.new: length}, 0)
        try:
            feeds = {**feeds, **gather(graph, (), sizes, seed, True, mask=decoder.mask).feeds}
        except OxfuseError:
            return None
    prefill = decoder.step(feeds, range(length))
    return prefill if perturber.accepts(prefill) else None


def _by_name(run: Callable[[Feeds], Outputs]) -> Runner:
    return lambda feeds: tensors_of(run(feeds))


def _plan_checks(
    grid: Grid, makers: Mapping[str, Callable[[], Check]], without: Collection[str]
) -> dict[str, Check]:
    checks = {}
    for kind, make in makers.items():
        try:
            if kind in without:
                raise NotApplicable("it was left out")
            checks[kind] = make()
            grid.pairs += checks[kind].pairs
        except NotApplicable as reason:
            grid.note(f"{kind} not checked: {reason}")
    return checks


def _front_padding(graph: Graph, check: Check, run: Runner, compile: Compiler) -> FrontPadding:
    outcome = outcome_of(
        [
            outputs_agree(pair, name, large, small)
            for pair, large, small in paired(run, check.pairs)
            for name in large | small
        ]
    )
    with suppress(OxfuseError):
        if outcome is Outcome.DIFFERS:
            return FrontPadding(outcome, _first_variant_node(graph, check.pairs, compile))
        if outcome is Outcome.PASS and not check.doubt:
            culprit = hidden_difference(graph, check.pairs, compile)
            return FrontPadding(Outcome.DIFFERS if culprit else outcome, culprit)
    return FrontPadding(Outcome.NOT_CHECKED if outcome is Outcome.PASS else outcome)


def _confirm(graph: Graph, grid: Grid, kind: str, check: Check, compile: Compiler) -> dict[str, Culprit]:
    """Outputs that agree are not enough: the values on the way to them must agree too."""
    doubt = check.doubt
    if kind in kinds_with(grid.rows, Outcome.DIFFERS):
        return {}
    # A step and a prefill differ inside by design, and the cache already shows every layer.
    if kind != DECODING and kind in kinds_with(grid.rows, Outcome.PASS):
        try:
            if culprit := hidden_difference(graph, check.pairs, compile):
                grid.note(f"{kind}: node {culprit} differs, though on these inputs the outputs hide it")
                grid.overrule(kind, Outcome.DIFFERS)
                return {kind: culprit}
        except OxfuseError as error:
            doubt = f"the intermediate values cannot be computed: {error}"
    if doubt:
        grid.note(f"{kind} not checked: {doubt}")
        grid.overrule(kind, Outcome.NOT_CHECKED)
    return {}


def _uncompared(grid: Grid, outputs: Tensors) -> list[str]:
    """Why equal digests say nothing about the ways of running, if they do not."""
    blank = [name for name, x in outputs.items() if x.size and x.dtype in INEXACT and np.isnan(x).all()]
    for name in blank:
        grid.note(f"`{name}` is all NaN, which proves little; give --inputs")
    if not any(x.size for name, x in outputs.items() if name not in blank):
        for kind in kinds_with(grid.rows, Outcome.PASS):
            grid.overrule(kind, Outcome.NOT_CHECKED)
        return ["every output is empty or all NaN; give --inputs"]
    ways = sum(row.digest is not None for row in grid.rows)
    return ["only one way of running was tried"] if ways < 2 else []


def _runner(graph: Graph, seed: int, grid: Grid, way: Settings) -> Runner:
    model = way.compile(graph)
    left = sum(len(part.primitives) for part in model.plan if part.backend == REFERENCE != model.backend)
    if left and way.passes:
        total = sum(len(part.primitives) for part in model.plan)
        grid.note(f"{model.backend} leaves {left} of {total} nodes to the reference backend")
    return _by_name(partial(model.run, seed=seed))


def _first_variant_node(graph: Graph, pairs: Sequence[Pair], compile: Compiler) -> Culprit | None:
    if pairs[0].kind == DECODING:  # Later steps inherit the difference through the cache.
        runs = paired(compile(graph), pairs)
        pairs = [next(pair for pair, *both in runs if False in map(pair.agrees, *both))]

    def judge(portion: Graph) -> list[bool | None]:
        verdicts = [
            list(map(pair.agrees, large, small)) for pair, large, small in paired(compile(portion), pairs)
        ]
        return list(map(all_agree, zip(*verdicts)))

    return first_differing_node(graph, pairs[0].large, judge)


def _culprits(
    graph: Graph, grid: Grid, ways: Sequence[Settings], baseline: Row, seed: int, compile: Compiler
) -> dict[str, Culprit | None]:
    def same_between(two: Sequence[Settings], portion: Graph) -> list[bool | None]:
        return list(map(same_bits, *(way.compile(portion).run(grid.feeds, seed) for way in two)))

    # Only what every backend does alike is the model's own doing.
    own = kinds_with(grid.rows, Outcome.DIFFERS) if is_reproducible(grid.rows) else []
    searches = {
        kind: partial(_first_variant_node, graph, [pair for pair in grid.pairs if pair.kind == kind], compile)
        for kind in own
    }
    for row, way in zip(grid.rows, ways):
        if row.bits is Outcome.DIFFERS and row.digest != baseline.digest and BITS not in searches:
            judge = partial(same_between, [way, ways[grid.rows.index(baseline)]])
            searches[BITS] = partial(first_differing_node, graph, grid.feeds, judge)
    found: dict[str, Culprit | None] = dict.fromkeys(searches)
    for kind, search in searches.items():
        try:
            found[kind] = search()
        except OxfuseError as error:
            grid.note(f"the search for the first node failed: {error}")
    return found
