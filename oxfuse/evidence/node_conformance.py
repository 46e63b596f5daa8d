"""Whether rounding explains what another runtime makes of each node, given its own inputs to that node."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from typing import Any

import numpy as np

from oxfuse import errors
from oxfuse.backends.executable import Outputs
from oxfuse.evidence.allowances import is_unspecified, sound_results
from oxfuse.evidence.bisect import Culprit
from oxfuse.evidence.bounds import Enclosure
from oxfuse.evidence.comparison import differing, same_bits, tensors_of, type_of
from oxfuse.evidence.conformance import INSIDE, OUTSIDE, UNRESOLVED, VERDICTS, Tally
from oxfuse.evidence.decisions import Decision, Decisions
from oxfuse.evidence.inputs import Inputs, draws_inputs, gather, given_inputs
from oxfuse.evidence.peer import NAME, Peer
from oxfuse.evidence.settings import Progress, Settings
from oxfuse.evidence.sizing import declared_inputs
from oxfuse.evidence.source_nodes import Recorded, Results, SourceModel, SourceNode
from oxfuse.formats.files import AnyPath
from oxfuse.formats.sources import json_text, located
from oxfuse.formats.tensors import flattened, read_tensors
from oxfuse.graph.boxes import BoxSpec, is_sequence, unbox
from oxfuse.graph.dtypes import CASTABLE, FLOAT64, HOST, Data, DType
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import Source

# Of the nodes that are not inside, the report shows this many of each kind.
_MAX_SHOWN = 5
# A narrower bound says something even of a value that is zero.
_TELLING_WIDTH = 0.01


@dataclass(frozen=True)
class NodeCheck:
    node: Culprit
    verdict: str
    tensors: tuple[Tally, ...] = ()
    problem: str | None = None
    """What no count of elements can say, such as that a shape is wrong."""
    width: float = 0.0
    """Half the width of its widest finite bound, relative to the tensor's largest magnitude."""

    def __str__(self) -> str:
        worst = (each for each in self.tensors if each.verdict == self.verdict)
        return f"{self.node}: {self.problem or next(worst, self.verdict)}"


@dataclass(frozen=True)
class NodeConformance:
    runtime: str
    nodes: tuple[NodeCheck, ...]
    """Those of which the runtime gave a result or owes an output, in the order in which they run."""
    decision: Decision | None
    """The first that the runtime takes otherwise than oxfuse, though no node before it is outside."""
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """The worst of "inside", "unresolved" and "outside"."""
        return max((each.verdict for each in self.nodes), key=VERDICTS.index, default=UNRESOLVED)

    @property
    def first_outside(self) -> NodeCheck | None:
        return next((each for each in self.nodes if each.verdict == OUTSIDE), None)

    def lines(self) -> Iterator[str]:
        counts = Counter(each.verdict for each in self.nodes)
        found = f"{counts[INSIDE]} of {len(self.nodes)} nodes inside"
        yield f"{self.runtime}: {found}, {counts[OUTSIDE]} outside, {counts[UNRESOLVED]} unresolved"
        for verdict in (OUTSIDE, UNRESOLVED):
            shown = [each for each in self.nodes if each.verdict == verdict][:_MAX_SHOWN]
            yield from (f"{'also' if i else 'first'} {verdict}: {each}" for i, each in enumerate(shown))
        if self.decision:
            yield f"first decided differently: {self.decision}"
        if (widest := max(self.nodes, key=lambda each: each.width, default=None)) and widest.width:
            yield f"widest bound: {widest.node}, {widest.width:.1e} of its largest value"
        yield from (f"note: {note}" for note in self.notes)
        yield f"verdict: {self.verdict}"

    def __str__(self) -> str:
        return "\n".join(self.lines())


@ieee_mode()
def conform_nodes(
    graph: Source,
    against: Mapping[str, Any] | AnyPath = NAME,
    inputs: Inputs = (),
    *,
    random: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    limits: Limits | None = None,
    progress: Progress | None = None,
) -> NodeConformance:
    """Check each node of an ONNX model on another runtime's own inputs to it.

    `against` is "onnxruntime", or any runtime's intermediate tensors, by name or in a file. Those may be
    only some, though an output that is missing is unresolved. They may include the model's inputs. Other
    inputs are given as to `run`.
    """
    source, settings = located(graph), Settings.of((), {"limits": limits})
    if isinstance(source, Graph) or json_text(source) is not None:
        raise errors.NotComparable("only an ONNX model is checked node by node")
    peer = Peer(NAME, source) if isinstance(against, str) and against == NAME else None
    model = SourceModel(source, limits)
    # The type of a result that is made during the run is not known yet.
    late = {spec.name for spec in model.graph.outputs if isinstance(spec, BoxSpec)}
    specs = (*declared_inputs(model.graph), *model.graph.outputs)
    types = {spec.name: spec.dtype for spec in specs if spec.name not in late}
    tensors = {} if peer else _read(against, types, model.graph.limits)
    feeds = _feeds(model.graph, inputs, tensors, dims, seed, draws_inputs(random, dims, inputs))

    def run(part: Graph) -> Outputs:
        return settings.compile(part).run(feeds, seed)

    if peer:
        model.enter_branches(feeds, run)
    elif late:
        types |= {name: y.dtype for results in model.our_results(feeds, run) for name, y in results.items()}
        tensors = _with_sequences(_read(against, types, model.graph.limits), late)
    notes = [] if peer else _strangers(model, tensors.keys() - feeds.keys())
    theirs: Iterable[Results] = (
        peer.results(model, feeds)
        if peer
        else ({name: tensors[name] for name in node.writes if name in tensors} for node in model.nodes)
    )
    ours = model.our_results(feeds, run)
    checker, decisions, checks = _Checker(model, feeds), Decisions(feeds, ours), []
    seen: set[Culprit] = set()
    for done, (node, given) in enumerate(zip(model.nodes, theirs)):
        if progress:
            progress(str(node.culprit), done, len(model.nodes))
        check, is_sound = checker.check(node, given)
        decisions.watch(node, given, is_sound)
        if given:
            seen.add(node.culprit)
        # A file that stops early must not pass for the whole model.
        missing = [y for y in node.writes if node.computes and y in model.outputs and y not in given]
        if missing and check.verdict != OUTSIDE:
            check = replace(check, verdict=UNRESOLVED, problem=f"no tensor holds the output `{missing[0]}`")
        checks += [check] if given or missing else []
    notes += _unseen(model.nodes, seen)
    name = peer.name if peer else "tensors" if isinstance(against, Mapping) else os.fspath(against)
    return NodeConformance(name, tuple(checks), decisions.first, tuple(notes))


def _read(
    against: Mapping[str, Any] | AnyPath, dtypes: Mapping[str, DType], limits: Limits
) -> dict[str, Any]:
    """Each tensor in the model's type for it. A file may hold it in a wider one."""
    types = {name: dtype for name, dtype in dtypes.items() if dtype != HOST}
    if isinstance(against, Mapping):
        tensors = dict(flattened(against.items()))
    else:
        tensors = read_tensors(against, types, limits=limits)
    for name, given in tensors.items():
        if (dtype := types.get(name, given.dtype)) != given.dtype:
            if {dtype, given.dtype} <= CASTABLE:
                tensors[name] = cast(given, dtype)
            if tensors[name] is given or not same_bits(cast(tensors[name], given.dtype), given):
                problem = f"has the type {given.dtype}, and holds values that {dtype} cannot"
                raise errors.OutputMismatch(f"the tensor `{name}` {problem}", name=name)
    return tensors


def _with_sequences(tensors: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """A file holds a sequence as `name[0]`, `name[1]` and so on."""
    for name in names:
        keys = list(takewhile(tensors.__contains__, (f"{name}[{index}]" for index in count())))
        if keys and name not in tensors:
            tensors[name] = list(map(tensors.pop, keys))
    return tensors


def _feeds(
    graph: Graph, inputs: Inputs, tensors: Results, dims: Mapping[str, int] | None, seed: int, random: bool
) -> dict[str, Any]:
    specs = declared_inputs(graph)
    given = given_inputs(specs, inputs, graph.limits)
    for name in (spec.name for spec in specs if spec.name in tensors):
        if not same_bits(np.asarray(given.setdefault(name, tensors[name])), tensors[name]):
            raise errors.OutputMismatch(f"the runtime had other values for the input `{name}`", name=name)
    return gather(graph, given, dims, seed, random).feeds


def _strangers(model: SourceModel, names: set[str]) -> list[str]:
    """A note on the tensors that belong to no node, such as a runtime's own."""
    results = [name for node in model.nodes for name in node.writes]
    strangers = sorted(names.difference(results))
    if len(strangers) == len(names):
        example = "".join(f", such as `{name}`" for name in results[-1:])
        raise errors.OutputMismatch(f"no tensor has the name of a node's result{example}")
    return [
        f"tensors of no node, which are ignored: {len(strangers)}, first `{name}`" for name in strangers[:1]
    ]


def _unseen(nodes: Sequence[SourceNode], seen: set[Culprit]) -> Iterator[str]:
    """Notes on the nodes of which the runtime gave no result."""
    carried, unchecked, needed = 0, [], set[str]()
    for node in reversed(nodes):
        if node.culprit in seen or not needed.isdisjoint(node.writes):
            carried += node.culprit not in seen and node.computes
            needed.update(node.reads)
        elif node.computes:
            unchecked.append(node.culprit)
    if carried:
        yield f"nodes with no tensor, which are checked only through later ones: {carried}"
    if unchecked:
        first = unchecked[-1]
        yield f"nodes with no tensor at or after them, which are not checked: {len(unchecked)}, first {first}"


class _Checker:
    """Goes down the nodes. Of each tensor it keeps the runtime's own, or else an enclosure."""

    def __init__(self, model: SourceModel, feeds: Results) -> None:
        self._model, self._known = model, dict(feeds)

    def check(self, node: SourceNode, given: Results) -> tuple[NodeCheck, bool]:
        """Also says whether rounding is all that the node can have added to a difference."""
        check, is_sound = NodeCheck(node.culprit, UNRESOLVED, problem="an operand is not known"), True
        if node.writes and self._model.can_record(node, self._known):
            try:
                recorded = self._model.recorded(node, self._known)
                found = dict(zip(node.writes, sound_results(node, recorded)))
            except (errors.IndexOutOfRange, errors.ShapeRule, errors.InputShape) as error:
                check = replace(check, problem=f"it cannot take these operands: {error.message}")
            else:
                self._known |= {name: _contents(y) for name, y in found.items() if y is not None}
                check = _judged(node, recorded, found, given)
                is_sound = not is_unspecified(node, recorded.graph)
        self._known |= given
        node.forget(self._known)
        return check, is_sound and check.verdict != OUTSIDE


def _judged(
    node: SourceNode, recorded: Recorded, found: Mapping[str, Enclosure | None], given: Results
) -> NodeCheck:
    tallies, width, vague = [], 0.0, []
    is_carried = any(isinstance(x, Enclosure) for x in recorded.arguments)
    for name, result in given.items():
        theirs, y = dict(flattened([(name, result)])), found[name]
        if y is None:
            bounds = {key: Enclosure.unknown(x.shape, FLOAT64) for key, x in theirs.items()}
        elif y.dtype == HOST:
            bounds = {key: Enclosure.of(x) for key, x in flattened([(name, _contents(y))])}
        else:
            bounds = {name: y}
        if [x.shape for x in theirs.values()] != [x.shape for x in bounds.values()]:
            has, wanted = (", ".join(str(list(x.shape)) for x in each.values()) for each in (theirs, bounds))
            return NodeCheck(node.culprit, OUTSIDE, problem=f"{name}: its shape is {has}, and not {wanted}")
        for (key, values), bound in zip(theirs.items(), bounds.values()):
            tally = _tally(key, values, bound)
            if tally.unresolved and not recorded.arguments:
                tally = _with_ours(tally, values, bound, tensors_of(recorded.ours).get(key))
            tallies.append(tally)
            widths, sizes = _widths(values, bound)
            if largest := float(sizes.max(initial=0)):
                width = max(width, float(widths.max()) / 2 / largest)
            if is_carried and 4 * np.count_nonzero(widths >= np.maximum(sizes, _TELLING_WIDTH)) > widths.size:
                vague.append(key)
    verdict = max((each.verdict for each in tallies), key=VERDICTS.index, default=INSIDE)
    if vague and verdict == INSIDE:
        problem = f"{vague[0]}: its bound is wider than its values; it needs more of the tensors before it"
        return NodeCheck(node.culprit, UNRESOLVED, tuple(tallies), problem, width)
    return NodeCheck(node.culprit, verdict, tuple(tallies), width=width)


def _with_ours(tally: Tally, values: Data, bound: Enclosure, ours: Data | None) -> Tally:
    """An element with no finite bound is inside if oxfuse gives the same, such as an infinity."""
    if ours is None or type_of(ours) != type_of(values):
        return tally
    same = min(tally.unresolved, int(np.count_nonzero(~(differing(ours, values) | bound.bounded))))
    return replace(tally, inside=tally.inside + same, unresolved=tally.unresolved - same)


def _contents(y: Enclosure) -> Any:
    if y.exact is None:
        return y
    contents = unbox(y.exact) if y.dtype == HOST else y.exact
    return list(contents) if is_sequence(contents) else contents


def _tally(name: str, values: Data, bound: Enclosure) -> Tally:
    if bound.exact is not None and same_bits(values, bound.exact):
        return Tally(name, values.size, 0, 0, None)
    return Tally.of(name, values, bound)


def _widths(values: Data, bound: Enclosure) -> tuple[Data, Data]:
    """That of each bound, and the magnitude of each value, with 0 for what is not finite."""
    if bound.exact is not None or values.dtype not in CASTABLE:
        return np.zeros(0), np.zeros(0)
    sizes = np.abs(cast(values, FLOAT64))
    return np.where(bound.bounded, bound.hi - bound.lo, 0), np.where(np.isfinite(sizes), sizes, 0)
