"""Runs a model in every way that this machine can, and explains any difference."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from oxfuse.backends.protocol import Backend
from oxfuse.errors import InvalidAttribute, OxfuseError
from oxfuse.evidence import trials
from oxfuse.evidence.comparison import compare, same_bits, tensors_of
from oxfuse.evidence.culprits import Culprit, first_culprit
from oxfuse.evidence.grid import Grid, Outcome, Row, Runner
from oxfuse.evidence.inputs import Inputs, gather
from oxfuse.evidence.manifests import described
from oxfuse.evidence.peer import Peer, PeerReport
from oxfuse.evidence.settings import REFERENCE, Progress, Settings, chosen_backends, every_way
from oxfuse.evidence.sizing import batch_symbols, complete_sizes, declared_inputs, known_sizes, symbols_of
from oxfuse.evidence.trials import PADDING, ROWS, NotChecked, Trial
from oxfuse.formats.sources import located
from oxfuse.graph import dims as dimensions
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.graph.primitives import multiply_adds
from oxfuse.graph.sizes import Sizes
from oxfuse.runtime.api import Source, read

# A slow backend needs seconds for this many multiply-adds, so such rows come in twos and not in threes.
_HEAVY = 10**9


@dataclass(frozen=True)
class Verification:
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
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

    `without` leaves out the check of "rows" or of "padding". A backend or instruction set that has
    taken `time_limit` seconds starts no further run.
    """
    source = located(model)
    graph = read(source, limits, fold_defaults=True)
    peer = None if against is None else Peer(against, source)
    specs = declared_inputs(graph)
    for name, names, kind in (
        (batch_dim, symbols_of(specs), "dimension"),
        (mask, [s.name for s in specs], "input"),
    ):
        if name is not None and name not in names:
            raise InvalidAttribute(f"the model has no {kind} `{name}`; it has {', '.join(names) or 'none'}")
    batch, mask = [batch_dim] if batch_dim else batch_symbols(graph), mask or "attention_mask"
    rows = 1 if not batch else 2 if _is_heavy(graph, dims or {}) else 3
    if batch_dim and not inputs:
        dims = {batch_dim: rows, **(dims or {})}
    feeds = gather(graph, inputs, dims, seed, True, rows, mask).feeds

    grid = Grid(feeds, [], time_limit)
    for kind, make in (
        (ROWS, partial(trials.rows_alone, specs, feeds, batch)),
        (PADDING, partial(trials.padded, specs, feeds, mask)),
    ):
        try:
            if kind in without:
                raise NotChecked("it was left out")
            grid.trials += make()
        except NotChecked as reason:
            grid.note(f"{kind} not checked: {reason}")

    available, unavailable = chosen_backends(backends)
    ways = [way for backend in available for way in every_way(backend)]
    tell, steps = progress or (lambda *_: None), len(ways) + 1 + bool(peer)
    for done, way in enumerate(ways):
        row = Row(way.target, way.threads, bool(way.passes))
        tell(str(row), done, steps)
        grid.add(row, partial(_runner, way, graph, seed, grid))
    baseline = grid.settle([row for row in grid.rows if row.target == REFERENCE])
    for name, why in unavailable.items():
        grid.rows.append(Row(name, None, True))
        grid.note(f"{name} not checked: {why}")

    tell("looking for causes", len(ways), steps)
    reproducible = not any(
        {row.bits} & {Outcome.DIFFERS} or Outcome.FAILED in _outcomes(row) for row in grid.rows
    )
    culprits = _culprits(graph, grid, ways, baseline, seed, reproducible)
    ours = grid.outputs[str(baseline.digest)]
    report = None
    if peer:
        tell(str(against), steps - 1, steps)
        report = peer.report(Grid(feeds, grid.trials, time_limit), ours, ways[0], seed, tolerance)
    passed = reproducible and not grid.broken
    verdict = _verdict(grid, reproducible, culprits)
    described_inputs = described(tensors_of(feeds))
    return Verification(
        described_inputs,
        described(ours),
        grid.rows,
        grid.notes,
        culprits,
        reproducible,
        passed,
        verdict,
        report,
    )


def _is_heavy(graph: Graph, dims: Mapping[str, int]) -> bool:
    work = sum(map(multiply_adds, graph.nodes))
    with suppress(OxfuseError):  # The real sizes are yet to be chosen, and will raise it.
        sizes = complete_sizes(graph, known_sizes(graph, dims, {}))
        return dimensions.symbols([work]) <= sizes.keys() and Sizes(sizes)[work] > _HEAVY
    return False


def _runner(way: Settings, graph: Graph, seed: int, grid: Grid) -> Runner:
    model = way.compile(graph)
    left = sum(len(part.primitives) for part in model.plan if part.backend == REFERENCE != model.backend)
    if left and way.passes:
        total = sum(len(part.primitives) for part in model.plan)
        grid.note(f"{model.backend} leaves {left} of {total} nodes to the reference backend")
    return lambda feeds: tensors_of(model.run(feeds, seed))


def _outcomes(row: Row) -> tuple[Outcome, ...]:
    return row.bits, row.rows, row.padding


def _culprits(
    graph: Graph, grid: Grid, ways: Sequence[Settings], baseline: Row, seed: int, reproducible: bool
) -> dict[str, Culprit | None]:
    feeds = grid.feeds

    def changed_by(trial: Trial, portion: Graph) -> list[bool | None]:
        model = ways[0].compile(portion)
        return list(map(trial.agrees, model.run(feeds, seed), model.run(trial.feeds, seed)))

    def changed_between(pair: Sequence[Settings], portion: Graph) -> list[bool | None]:
        return list(map(same_bits, *(way.compile(portion).run(feeds, seed) for way in pair)))

    # Only what every backend does alike is the model's own doing.
    judges = {kind: partial(changed_by, trial) for kind, trial in grid.broken.items() if reproducible}
    for row, way in zip(grid.rows, ways):
        if row.bits is Outcome.DIFFERS and row.digest == baseline.digest:
            grid.note(f"{row} differs only on a row alone or on the padded batch")
        elif row.bits is Outcome.DIFFERS and "bits" not in judges:
            judges["bits"] = partial(changed_between, [way, ways[grid.rows.index(baseline)]])
            with suppress(OxfuseError):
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


def _verdict(grid: Grid, reproducible: bool, culprits: Mapping[str, Culprit | None]) -> str:
    def at(kind: str) -> str:
        return f", first at node {culprits[kind]}" if culprits.get(kind) else ""

    if not reproducible:
        wrong = [row for row in grid.rows if row.bits is Outcome.DIFFERS]
        failed = [row for row in grid.rows if Outcome.FAILED in _outcomes(row)]
        if wrong:
            return f"fail: {wrong[0]} gives other bits than the baseline{at('bits')}"
        return f"fail: {failed[0]} could not run the model"
    ran = sum(row.digest is not None for row in grid.rows)
    same = f"all {ran} ways of running gave the same bits" if ran > 1 else "only one way of running was tried"
    faults = {ROWS: "mixes the rows of a batch", PADDING: "lets padding change real positions"}
    if grid.broken:
        found = " and ".join(fault + at(kind) for kind, fault in faults.items() if kind in grid.broken)
        return f"{same}, but the model itself {found}"
    words = {ROWS: "alone as in a batch", PADDING: "padded"}
    held = [kind for kind in words if any(getattr(row, kind) is Outcome.PASS for row in grid.rows)]
    unchecked = [kind for kind in words if kind not in held]
    unchecked += dict.fromkeys(
        row.target + " in part" * any(r.digest is not None and r.target == row.target for r in grid.rows)
        for row in grid.rows
        if Outcome.NOT_CHECKED in (row.bits, *(getattr(row, kind) for kind in held))
    )
    verdict = f"{'pass' if ran > 1 else 'not checked'}: {', '.join([same, *(words[kind] for kind in held)])}"
    return verdict + f"; not checked: {', '.join(unchecked)}" * bool(unchecked)
