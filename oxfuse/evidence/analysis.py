"""How far a model's results can be from those in real numbers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from oxfuse import errors
from oxfuse.evidence.bisect import handed_on, portions
from oxfuse.evidence.bounds import (
    ANY_ORDER,
    REAL,
    Arithmetic,
    Enclosure,
    enclose,
    evaluate_exactly,
    intervals,
)
from oxfuse.evidence.bounds.intervals import Interval
from oxfuse.evidence.inputs import Inputs, draws_inputs, gather, read_inputs
from oxfuse.evidence.settings import Progress, Settings
from oxfuse.evidence.sizing import declared_inputs
from oxfuse.formats.sources import located
from oxfuse.formats.tensors import flattened
from oxfuse.graph.boxes import BoxSpec, is_sequence, unbox
from oxfuse.graph.dtypes import CASTABLE, COMPLEX, FLOAT64, FLOATS, HOST, Data
from oxfuse.graph.feeds import Signature, by_name
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.rewrite import prune
from oxfuse.graph.spec import Spec
from oxfuse.numerics._types import as_pairs
from oxfuse.numerics.casts import cast
from oxfuse.numerics.mode import ieee_mode
from oxfuse.runtime.api import Source, read_again


@dataclass(frozen=True)
class Bound:
    """An output at a point. Its result in real numbers lies within `bounds` of `values`."""

    name: str
    values: Data
    bounds: Data
    """float64, and infinite where there is none."""


@dataclass(frozen=True)
class Range:
    """An output over a box. Its real and its rounded results lie from `lo` to `hi`."""

    name: str
    lo: Data
    """float64, as `hi` is. An end that is unbounded is infinite."""
    hi: Data


@ieee_mode()
def analyze(
    model: Source,
    inputs: Inputs = (),
    *,
    random: bool = False,
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    limits: Limits | None = None,
    qdq: str | None = None,
    progress: Progress | None = None,
) -> list[Bound] | list[Range]:
    """Certified bounds for each output, given inputs as `run` takes them.

    An input may also be a box, `{"lo": ..., "hi": ...}`. With any box the outputs are ranges.
    """
    problem = Problem(
        model, inputs, random=random, dims=dims, seed=seed, progress=progress, limits=limits, qdq=qdq
    )
    if problem.boxes:
        return [Range(name, *finite_ends(y)) for name, y in problem.enclosures(ANY_ORDER)]
    values, found = problem.values, {}
    # The run has not failed, but an index or a size may be another in real numbers.
    with suppress(errors.IndexOutOfRange, errors.ShapeRule):
        found = dict(problem.enclosures(REAL))
    return [Bound(name, y, _distance(as_reals(y), found.get(name))) for name, y in values]


def as_reals(x: Data) -> Data:
    """A complex element is its two parts, along a last axis."""
    return as_pairs(x) if x.dtype in COMPLEX else x


def finite_ends(y: Enclosure) -> Interval:
    """Each end, or an infinity that points outward. No zero has a sign."""
    if y.dtype not in CASTABLE:
        return Interval(np.full(y.shape, -np.inf), np.full(y.shape, np.inf))
    lo, hi = y.ends
    return Interval(np.where(np.isfinite(lo), lo + 0.0, -np.inf), np.where(np.isfinite(hi), hi + 0.0, np.inf))


def _distance(values: Data, real: Enclosure | None) -> Data:
    # A size that depends on data may be another in real numbers.
    if real is None or real.shape != values.shape or (real.exact is None and values.dtype not in CASTABLE):
        return np.full(values.shape, np.inf)
    if values.dtype not in CASTABLE:
        return np.where(real.excludes(values), np.inf, 0.0)
    distance = intervals.subtract(real.ends, Enclosure.of(values).ends).magnitude
    if real.exact is not None and values.dtype not in FLOATS:
        distance = np.where(real.excludes(values), distance, 0.0)
    return np.where(np.isfinite(distance), distance, np.inf)


class Problem:
    """A model, and a point or a box for each of its inputs."""

    def __init__(
        self,
        model: Source,
        inputs: Inputs,
        *,
        random: bool,
        dims: Mapping[str, int] | None,
        seed: int,
        progress: Progress | None,
        **options: Any,
    ) -> None:
        self._settings, self._seed, self._progress = Settings.of((), options), seed, progress
        self.graph = self._settings.load(located(model))
        specs = declared_inputs(self.graph)
        given = read_inputs(specs, inputs, self.graph.limits, boxes=True)
        self.boxes = {
            spec.name: _box(spec, given[spec.name])
            for spec in specs
            if isinstance(given.get(spec.name), Mapping) and not isinstance(spec, BoxSpec)
        }
        corners = {name: cast(box.lo, box.dtype) for name, box in self.boxes.items()}
        random = draws_inputs(random, dims, inputs)
        if inputs and not given and not random:
            by_name(specs, given)  # An empty file lacks an input, as it does for `run`.
        self._feeds = gather(self.graph, given | corners, dims, seed, random).feeds

    @cached_property
    def values(self) -> list[tuple[str, Data]]:
        """Those of `run`, with each box at its lower end."""
        outputs = self._settings.compile(self.graph).run(self._feeds, self._seed)
        return flattened(zip(outputs.names, outputs))

    def enclosures(
        self, arithmetic: Arithmetic, like: Mapping[str, Data] | None = None
    ) -> list[tuple[str, Enclosure]]:
        """One for each tensor that `run` prints. An uncertain shape is that in `like`, or in `values`."""
        results = self.results(arithmetic)
        if all(y is not None and y.dtype != HOST for y in results):
            return [(spec.name, y) for spec, y in zip(self.graph.outputs, results) if y is not None]
        found: dict[str, Enclosure] = {}
        for spec, y in zip(self.graph.outputs, results):
            if y is not None and y.exact is not None and y.dtype == HOST:
                contents = unbox(y.exact)
                items = flattened([(spec.name, list(contents) if is_sequence(contents) else contents)])
                found |= {name: Enclosure.of(as_reals(x)) for name, x in items}
            elif y is not None:
                found[spec.name] = y
        shapes = {name: (like or {}).get(name, as_reals(y)).shape for name, y in self.values}
        return [
            (name, found.get(name) or Enclosure.unknown(shapes[name], FLOAT64)) for name, _ in self.values
        ]

    def results(self, arithmetic: Arithmetic) -> list[Enclosure | None]:
        misfits = []
        for graph in self._readings():
            try:
                arrays = Signature(graph).collect(self._feeds)
                inputs = [self.boxes.get(spec.name) or as_reals(x) for spec, x in zip(graph.inputs, arrays)]
                # An enclosure that rounds finds its own overflows.
                overflows = None if arithmetic.rounds else self._overflows(graph)
                return enclose(
                    graph,
                    inputs,
                    arithmetic,
                    seed=self._seed,
                    affine=True,
                    overflows=overflows,
                    progress=self._progress,
                )
            except (errors.InputShape, errors.ShapeRule) as misfit:
                misfits.append(misfit)
        raise misfits[0]

    def _overflows(self, graph: Graph) -> dict[Value, Data]:
        """Where the run has an infinity or a NaN in what one operator hands to another."""
        graph, found = prune(replace(graph, variants=None)), {}
        watched = [(str(i), x) for i, x in enumerate(handed_on(graph)) if x.dtype in FLOATS]
        for portion in portions(graph, self._feeds, watched):
            for value, y in zip(
                portion.results, self._settings.compile(portion).run(self._feeds, self._seed)
            ):
                if not (finite := np.isfinite(y)).all():
                    found[value] = np.asarray(~finite)
        return found

    def _readings(self) -> Iterator[Graph]:
        """The graphs that a run would try in turn, with nothing settled by rounding."""
        graph = read_again(self.graph, evaluate_exactly)
        variants = graph.variants
        fed = self._feeds.keys() - {spec.name for spec in graph.inputs if spec.required}
        yield variants(fed, False) if variants and fed else graph
        if variants:
            yield variants(fed, variants.shares_symbols, True)


def _box(spec: Spec, given: Mapping[str, Any]) -> Enclosure:
    """It holds the ends as they are given, and as the input's type rounds them."""
    if given.keys() != {"lo", "hi"} or spec.dtype not in CASTABLE:
        problem = "has the keys `lo` and `hi`, and holds real numbers"
        raise errors.InvalidBox(f"the input `{spec.name}` is given as a box, which {problem}")
    wide = Spec(spec.shape, FLOAT64 if spec.dtype in FLOATS else spec.dtype, spec.name)
    lo, hi = (wide.convert(_widened(given[end], spec)) for end in ("lo", "hi"))
    if lo.shape != hi.shape:
        raise spec.wrong_shape(hi.shape, f" for `hi`, where `lo` is {list(lo.shape)}")
    ends = ANY_ORDER.rounded(Interval(Enclosure.of(lo).lo, Enclosure.of(hi).hi), spec.dtype)
    for index in np.flatnonzero(~np.isfinite(ends.magnitude))[:1]:
        problem = f"[{lo.flat[index]}, {hi.flat[index]}] at index {index} is not finite in {spec.dtype}"
        raise errors.NonFiniteNumber(f"the input `{spec.name}`: {problem}")
    for index in np.flatnonzero(lo > hi)[:1]:
        problem = f"`lo` is above `hi` at index {index}: {lo.flat[index]} > {hi.flat[index]}"
        raise errors.InvalidBox(f"the input `{spec.name}`: {problem}")
    return Enclosure.between(ends, spec.dtype)


def _widened(end: Any, spec: Spec) -> Any:
    is_float = isinstance(end, np.ndarray | np.generic) and end.dtype in FLOATS and spec.dtype in FLOATS
    return cast(np.asarray(end), FLOAT64) if is_float else end
