"""Measures a model's rounding error at one input, by running it in float64 too."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np

from oxfuse.backends.executable import Outputs
from oxfuse.errors import IndexOutOfRange, ShapeRule
from oxfuse.evidence.analysis import as_reals
from oxfuse.evidence.bisect import Culprit, handed_on, portions, taking
from oxfuse.evidence.bounds import evaluate_exactly
from oxfuse.evidence.bounds.movement import VIEWS
from oxfuse.evidence.inlining import without_deferred
from oxfuse.evidence.inputs import Inputs, draws_inputs, gather
from oxfuse.evidence.settings import Progress, Settings
from oxfuse.evidence.widening import in_float64
from oxfuse.formats.sources import located
from oxfuse.formats.tensors import flattened
from oxfuse.graph.dtypes import CASTABLE, COMPLEX128, FLOAT64, HOST, INEXACT, Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin, Value
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import Source, read_again

_MAX_CONTRIBUTORS = 5
# Larger tensors are widened to float64 this many elements at a time.
_BLOCK = 2**20
# These only choose among elements. A ReLU raises a relative error by dropping values, and adds nothing.
_SELECTING = (*VIEWS, "take", "where", "maximum", "minimum", "max", "min", "window_max")


@dataclass(frozen=True)
class Error:
    """How far a tensor is from its float64 twin. Infinite where shapes, NaNs or infinities differ."""

    relative: float
    """The L2 norm of the difference over that of the twin. Of integers and bools, the share that differs."""
    largest: float
    """The largest difference of an element."""


@dataclass(frozen=True)
class Contributor:
    node: Culprit
    before: float
    """The largest relative error among its operands."""
    after: float
    """That of its result."""
    added: float
    """The rise from one to the other, as far as the error stays that high all the way to the output."""


@dataclass(frozen=True)
class MeasuredOutput:
    name: str
    error: Error
    contributors: tuple[Contributor, ...]
    """The nodes that add most, in that order."""


@dataclass(frozen=True)
class Measurement:
    """Errors at one input. It is a measurement, not a bound."""

    outputs: tuple[MeasuredOutput, ...]
    not_widened: tuple[Culprit, ...]
    """Nodes that round to their own type in both runs, and whose error is therefore missed."""


@ieee_mode()
def measure(
    model: Source,
    inputs: Inputs = (),
    *,
    random: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    limits: Limits | None = None,
    qdq: str | None = None,
    progress: Progress | None = None,
) -> Measurement:
    """Run a model as it is and in float64, with inputs as `run` takes them, and compare every node."""
    settings = Settings.of((), {"limits": limits, "qdq": qdq})
    loaded = settings.load(located(model))
    feeds = gather(loaded, inputs, dims, seed, draws_inputs(random, dims, inputs)).feeds
    runs = _Runs(settings, feeds, seed)
    graph = without_deferred(taking(read_again(loaded, evaluate_exactly), feeds), runs.ours, runs.agree)
    watched = handed_on(graph)
    errors: dict[Value, Error] = {}
    for portion in portions(graph, feeds, [(str(i), value) for i, value in enumerate(watched)]):
        if progress:
            progress("running", len(errors), len(watched))
        ours = runs.ours(portion)
        if progress:
            progress("running in float64", len(errors), len(watched))
        errors.update(zip(portion.results, map(_error, ours, runs.in_float64(portion))))
    narrow = runs.narrow | _already_wide(graph, errors)
    levels = _levels(graph, errors)
    outputs = (
        MeasuredOutput(spec.name, errors.get(y, Error(0.0, 0.0)), _contributors(graph, levels, y))
        for spec, y in zip(graph.outputs, graph.results)
    )
    origins = dict.fromkeys(node.origin for node in graph.nodes if node.origin in narrow)
    return Measurement(tuple(outputs), tuple(Culprit(*origin) for origin in origins))


class _Runs:
    """Runs parts of a graph on the same feeds, as they are and in float64."""

    def __init__(self, settings: Settings, feeds: Mapping[str, Any], seed: int) -> None:
        self._settings, self._feeds, self._seed = settings, feeds, seed
        self._pairs = {name: as_reals(x) if isinstance(x, np.ndarray) else x for name, x in feeds.items()}
        self.narrow: set[Origin] = set()
        """The nodes that have rounded to less than float64."""

    def ours(self, part: Graph) -> Outputs:
        return self._settings.compile(part).run(self._feeds, self._seed)

    def in_float64(self, part: Graph) -> Outputs:
        twin, missed = in_float64(part)
        self.narrow |= missed
        try:
            return self._settings.compile(twin).run(self._pairs, self._seed)
        except (IndexOutOfRange, ShapeRule) as error:
            error.message = f"rounding decides an index or a size: in float64 alone, {error.message}"
            raise

    def agree(self, part: Graph, ours: Data) -> bool:
        return not _error(ours, self.in_float64(part)[0]).relative


def _already_wide(graph: Graph, handed: Collection[Value]) -> set[Origin]:
    """The operators that compute a result in float64, and so round alike in both runs."""
    computing = {node.origin for node in graph.nodes if node.op not in (*_SELECTING, "cast")}
    wide = (FLOAT64, COMPLEX128)
    return computing & {
        node.origin for node in graph.nodes for y in node.outputs if y in handed and y.dtype in wide
    }


def _error(ours: Any, twin: Any) -> Error:
    """Of a sequence or a map, that of its worst tensor."""
    left, right = (flattened([("", each)]) for each in (ours, twin))
    if len(left) != len(right):
        return Error(math.inf, math.inf)
    found = [_tensor_error(as_reals(a), b) for (_, a), (_, b) in zip(left, right)]
    return max(found, key=lambda each: each.relative, default=Error(0.0, 0.0))


def _tensor_error(ours: Data, twin: Data) -> Error:
    if ours.shape != twin.shape:
        return Error(math.inf, math.inf)
    if ours.dtype not in INEXACT:
        differs = np.asarray(ours != twin)
        if not differs.any():
            return Error(0.0, 0.0)
        is_numeric = ours.dtype in CASTABLE
        largest = (
            _tensor_error(*(cast(x[differs], FLOAT64) for x in (ours, twin))).largest if is_numeric else 1
        )
        return Error(float(differs.mean()), largest)
    distance = size = largest = 0.0
    for a, b in _blocks(ours, twin):
        finite = np.isfinite(a) & np.isfinite(b)
        if not finite.all():
            if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
                return Error(math.inf, math.inf)
            a, b = a[finite], b[finite]
        difference = np.abs(a - b)
        distance, size = math.hypot(distance, _norm(difference)), math.hypot(size, _norm(np.abs(b)))
        largest = max(largest, float(difference.max(initial=0)))
    return Error(distance / size if size else float(distance > 0), largest)


def _blocks(*tensors: Data) -> Iterator[list[Data]]:
    flat = [x.ravel() for x in tensors]
    for start in range(0, flat[0].size, _BLOCK):
        yield [cast(x[start : start + _BLOCK], FLOAT64) for x in flat]


def _norm(magnitudes: Data) -> float:
    scale = float(magnitudes.max(initial=0))
    return scale and scale * math.sqrt(np.square(magnitudes / scale).sum())


def _levels(graph: Graph, errors: Mapping[Value, Error]) -> dict[Value, float]:
    """The relative errors. An integer or a bool that differs has at least the one that it gives a float.

    So the rounding to a code is blamed, and not the exact step that decodes it.
    """
    levels = {x: error.relative for x, error in errors.items()}
    for _, group in groupby(reversed(graph.nodes), attrgetter("origin")):
        nodes = list(group)
        results = {y for node in nodes for y in node.outputs if y in levels}
        operands = {x for node in nodes for x in node.inputs if levels.get(x)} - results
        after = max((levels[y] for y in results if y.dtype in INEXACT), default=0)
        if all(levels[x] < after for x in operands if x.dtype in INEXACT):
            levels |= {x: max(levels[x], after) for x in operands if x.dtype not in (*INEXACT, HOST)}
    return levels


def _contributors(graph: Graph, levels: Mapping[Value, float], output: Value) -> tuple[Contributor, ...]:
    """An error that is diluted later, as that of a small term in a sum, counts only for what stays."""
    before: dict[Value, float] = {}
    for node in graph.nodes:
        worst = max((levels.get(x, before.get(x, 0.0)) for x in node.inputs), default=0)
        before.update(dict.fromkeys(node.outputs, worst))
    computing = {node.origin for node in graph.nodes if node.op not in _SELECTING}
    staying, found = {output: math.inf}, dict[Origin, Contributor]()
    for node in reversed(graph.nodes):
        for y in filter(staying.__contains__, node.outputs):
            level = min(staying[y], levels.get(y, math.inf))
            staying.update({x: max(level, staying.get(x, 0.0)) for x in node.inputs})
            if y in levels and level > before[y] and node.origin in computing:
                each = Contributor(Culprit(*node.origin), before[y], levels[y], level - before[y])
                found[node.origin] = max(found.get(node.origin, each), each, key=lambda one: one.added)
    return tuple(sorted(found.values(), key=lambda each: -each.added)[:_MAX_CONTRIBUTORS])
