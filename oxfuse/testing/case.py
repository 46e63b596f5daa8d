"""A graph, its feeds and the bits that it must return."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, wraps
from typing import Any, TypeAlias

from oxfuse.backends.reference import ReferenceBackend
from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.graph import dims
from oxfuse.graph.dtypes import Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Origin
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder
from oxfuse.runtime.api import compile
from oxfuse.runtime.model import Model, run_donating
from oxfuse.testing.expect import expect, expect_bits
from oxfuse.testing.target import Target

Function: TypeAlias = Callable[..., Array | Sequence[Array]]
Feeds: TypeAlias = Sequence[Data]
Shapes: TypeAlias = Sequence[Sequence[int | str]]

# Three threads cut few extents evenly.
SETTINGS: tuple[Mapping[str, Any], ...] = (
    {"optimize": False, "threads": 1},
    {"optimize": True, "threads": 3},
)
_SHOWN_NODES = 40


def record(
    function: Function, feeds: Feeds = (), shapes: Shapes | None = None, limits: Limits | None = None
) -> Graph:
    """The graph of a function over the vocabulary. Its inputs x0, x1, ... are like `feeds`.

    `shapes` declares other shapes for them, with symbols.
    """
    recorder = Recorder(limits or Limits(), evaluate)
    declared = [feed.shape for feed in feeds] if shapes is None else shapes
    with recorder.recording(Origin()):
        specs = [Spec(shape, feed.dtype, f"x{i}") for i, (feed, shape) in enumerate(zip(feeds, declared))]
        returned = function(*(Array(recorder.builder.input(spec)) for spec in specs))
    results = [x.value for x in ([returned] if isinstance(returned, Array) else returned)]
    return recorder.source_of(recorder.builder.finish(results, [f"y{i}" for i in range(len(results))]))


def _on_reference(graph: Graph) -> Model:
    return compile(graph, ReferenceBackend(), optimize=False, picklable=False)


class Case:
    """One graph, run on each set of feeds in turn.

    `wanted` has the outputs of each run. By default they are those of the reference backend
    on the graph as it stands. `donated` has the positions of the feeds that each run may overwrite.
    """

    def __init__(
        self,
        graph: Graph,
        runs: Sequence[Feeds],
        wanted: Sequence[Feeds] | None = None,
        donated: Sequence[Sequence[int]] = (),
    ) -> None:
        self.graph, self.runs, self.donated = graph, runs, donated or [()] * len(runs)
        self.wanted = _on_reference(graph).run_many(runs) if wanted is None else wanted

    def check(self, target: Target, settings: Iterable[Mapping[str, Any]] = SETTINGS) -> None:
        for options in settings:
            model = target.compile(self.graph, **options)
            for feeds, wanted, donated in zip(self.runs, self.wanted, self.donated, strict=True):
                given = [feed.copy() for feed in feeds]
                try:
                    self._compare(
                        run_donating(model, given, donated) if donated else model.run(given), wanted
                    )
                    for i, (old, new) in enumerate(zip(feeds, given)):
                        expect(i in donated or old.tobytes() == new.tobytes(), "the run changed an input")
                except Exception as error:
                    error.add_note(f"with {options}, on {', '.join(dims.show(x.shape) for x in feeds)}")
                    if donated:
                        error.add_note(f"donating the inputs {donated}")
                    if len(self.graph.nodes) <= _SHOWN_NODES:
                        error.add_note(f"{self.graph}\n{model.plan}")
                    raise

    def _compare(self, found: Feeds, wanted: Feeds) -> None:
        makers = {value: node for node in self.graph.nodes for value in node.outputs}
        for i, (value, have, want) in enumerate(zip(self.graph.results, found, wanted, strict=True)):
            node = makers.get(value)
            made = f", {node.op} of {dims.show([*node.inputs, *node.attributes.values()])}," if node else ""
            expect_bits(have, want, f"output {i}{made}")


def case(function: Function, *runs: Feeds, shapes: Shapes | None = None) -> Case:
    """A function that must give the reference backend's bits on each set of feeds."""
    return Case(record(function, runs[0], shapes), runs)


def by_hand(function: Function, feeds: Feeds, *wanted: Data) -> Case:
    """A function with known results, which hold the reference backend to the contract too."""
    return Case(record(function, feeds), [feeds], [wanted])


def each_case(cases: Callable[[], Iterable[Case]]) -> Callable[[Target], None]:
    """Turn a generator of cases into a check. They are made once, and shared by all targets."""
    made = cache(lambda: list(cases()))

    @wraps(cases)
    def check(target: Target) -> None:
        for one in made():
            one.check(target)

    return check
