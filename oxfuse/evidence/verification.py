"""Runs a model in every way that this machine can, and explains any difference."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from oxfuse.backends.protocol import Backend
from oxfuse.errors import InvalidAttribute, NotComparable, OxfuseError
from oxfuse.evidence import trials
from oxfuse.evidence.comparison import compare, same_bits, tensors_of
from oxfuse.evidence.culprits import Culprit, first_culprit
from oxfuse.evidence.grid import Grid, Outcome, Row, Runner
from oxfuse.evidence.inputs import Inputs, gather
from oxfuse.evidence.peer import Peer, PeerReport
from oxfuse.evidence.records import Record, described
from oxfuse.evidence.settings import REFERENCE, Progress, Settings, chosen_backends, every_way
from oxfuse.evidence.sizing import batch_symbols, complete_sizes, declared_inputs, known_sizes, symbols_of
from oxfuse.evidence.trials import PADDING, ROWS, NotChecked, Trial, all_agree
from oxfuse.evidence.verdicts import BITS, is_reproducible, verdict
from oxfuse.evidence.workload import HEAVY, expected_seconds, work_of
from oxfuse.formats.sources import located
from oxfuse.graph.dtypes import FLOATS
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.runtime.api import Source, read


@dataclass(frozen=True)
class Verification:
    inputs: list[Record]
    outputs: list[Record]
    """The name, type, shape and digest of each of the baseline's."""
    table: list[Row]
    notes: list[str]
    culprits: dict[str, Culprit | None]
    """The node at fault, for each of "bits", "rows" and "padding" that differs."""
    reproducible: bool
    """Whether every backend, instruction set, thread count and choice of passes gave the same bits."""
    passed: bool
    """Whether besides that no row changed, alone or padded."""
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
    progress: Progress | None = None,
) -> Verification:
    """Check that a model's bits depend on nothing but its inputs. Those not given are random.

    `without` leaves out the check of "rows" or of "padding". A backend or instruction set starts no run
    after `time_limit` seconds, and none at all if one would take longer.
    """
    available, unavailable = chosen_backends(backends)
    source = located(model)
    graph = read(source, limits, fold_defaults=True)
    peer = None if against is None else Peer(against, source)
    specs = declared_inputs(graph)
    _require_among(batch_dim, symbols_of(specs), "dimension")
    _require_among(mask, [spec.name for spec in specs], "input")
    batch, mask = [batch_dim] if batch_dim else batch_symbols(graph), mask or "attention_mask"
    feeds = gather(
        graph, inputs, dims, seed, True, dict.fromkeys(batch, _rows(graph, dims or {})), mask
    ).feeds

    grid = Grid(feeds, [], time_limit)
    makers = {
        ROWS: partial(trials.rows_alone, specs, feeds, batch),
        PADDING: partial(trials.padded, specs, feeds, mask),
    }
    _plan_trials(grid, makers, without)
    ways = [way for backend in available for way in every_way(backend)]
    tell, steps = progress or (lambda *_: None), len(ways) + 1 + bool(peer)
    work = work_of(graph, known_sizes(graph, {}, feeds)) or 0
    for done, way in enumerate(ways):
        row = Row(way.target, way.threads, bool(way.passes))
        tell(str(row), done, steps)
        forecast = partial(expected_seconds, way, work) if work > HEAVY else None
        grid.add(row, partial(_runner, way, graph, seed, grid), forecast)
    baseline = grid.settle([row for row in grid.rows if row.target == REFERENCE])
    for name, why in unavailable.items():
        grid.rows.append(Row(name, None, True))
        grid.note(f"{name} not checked: {why}")

    tell("looking for causes", len(ways), steps)
    culprits = _culprits(graph, grid, ways, baseline, seed)
    ours, report = grid.outputs[str(baseline.digest)], None
    for name, array in ours.items():
        if array.dtype in FLOATS and array.size and np.isnan(array).all():
            grid.note(f"`{name}` is all NaN, which proves little; give --inputs")
    if peer:
        tell(str(against), steps - 1, steps)
        report = peer.report(Grid(feeds, grid.trials, time_limit), ours, ways[0], seed, tolerance)
    return Verification(
        inputs=described(tensors_of(feeds)),
        outputs=described(ours),
        table=grid.rows,
        notes=grid.notes,
        culprits=culprits,
        reproducible=is_reproducible(grid.rows),
        passed=is_reproducible(grid.rows) and not grid.broken,
        verdict=verdict(grid.rows, culprits),
        against=report,
    )


def _require_among(name: str | None, names: Sequence[str], kind: str) -> None:
    if name is not None and name not in names:
        raise InvalidAttribute(f"the model has no {kind} `{name}`; it has {', '.join(names) or 'none'}")


def _rows(graph: Graph, dims: Mapping[str, int]) -> int:
    """Of a random batch. Three cut more tiles unevenly, and two spare the slow backends."""
    with suppress(OxfuseError):  # The real sizes are yet to be chosen, and that will raise it.
        if (work_of(graph, complete_sizes(graph, known_sizes(graph, dims, {}))) or 0) > HEAVY:
            return 2
    return 3


def _plan_trials(
    grid: Grid, makers: Mapping[str, Callable[[], list[Trial]]], without: Collection[str]
) -> None:
    for kind, make in makers.items():
        try:
            if kind in without:
                raise NotChecked("it was left out")
            grid.trials += make()
        except NotChecked as reason:
            grid.note(f"{kind} not checked: {reason}")


def _runner(way: Settings, graph: Graph, seed: int, grid: Grid) -> Runner:
    model = way.compile(graph)
    left = sum(len(part.primitives) for part in model.plan if part.backend == REFERENCE != model.backend)
    if left and way.passes:
        total = sum(len(part.primitives) for part in model.plan)
        grid.note(f"{model.backend} leaves {left} of {total} nodes to the reference backend")
    return lambda feeds: tensors_of(model.run(feeds, seed))


def _culprits(
    graph: Graph, grid: Grid, ways: Sequence[Settings], baseline: Row, seed: int
) -> dict[str, Culprit | None]:
    feeds = grid.feeds

    def kept_by(kind: str, portion: Graph) -> list[bool | None]:
        model = ways[0].compile(portion)
        original = model.run(feeds, seed)
        tried = [trial for trial in grid.trials if trial.kind == kind]
        verdicts = [list(map(trial.agrees, original, model.run(trial.feeds, seed))) for trial in tried]
        return list(map(all_agree, zip(*verdicts)))

    def same_between(pair: Sequence[Settings], portion: Graph) -> list[bool | None]:
        return list(map(same_bits, *(way.compile(portion).run(feeds, seed) for way in pair)))

    # Only what every backend does alike is the model's own doing.
    own = sorted(grid.broken) if is_reproducible(grid.rows) else []
    judges = {kind: partial(kept_by, kind) for kind in own}
    for row, way in zip(grid.rows, ways):
        if row.bits is Outcome.DIFFERS and row.digest == baseline.digest:
            grid.note(f"{row} differs only on a row alone or on the padded batch")
        elif row.bits is Outcome.DIFFERS and BITS not in judges:
            judges[BITS] = partial(same_between, [way, ways[grid.rows.index(baseline)]])
            with suppress(NotComparable):
                for each in compare(
                    grid.outputs[str(row.digest)], grid.outputs[str(baseline.digest)]
                ).outputs:
                    grid.note(f"{row}: {each}")
    found: dict[str, Culprit | None] = dict.fromkeys(judges)
    for kind, judge in judges.items():
        try:
            found[kind] = first_culprit(graph, feeds, judge)
        except OxfuseError as error:
            grid.note(f"the search for the first node failed: {error}")
    return found
