"""Branches and loops. A body is a Python function over Arrays, which may read outer ones."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias

from oxfuse.errors import OxfuseError, ShapeRule
from oxfuse.graph import dims
from oxfuse.graph.bodies import close
from oxfuse.graph.dims import Dim, Shape
from oxfuse.graph.dtypes import BOOL, INT64
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.boxes import BOX, OpenType, boxed, is_box, result_types
from oxfuse.ops.promotion import asarray
from oxfuse.ops.recording import emit_all, fresh_symbol, known_dims, read_by_rules, recorder, require
from oxfuse.ops.shapes import expand_dims, flip, squeeze, take

__all__ = ["scan"]

Arrays: TypeAlias = list[Array]
ScanBody: TypeAlias = Callable[[Arrays, Arrays], tuple[Sequence[Array], Sequence[Array]]]
# From the iteration's number and the carries: whether to go on, the next carries, and what to stack.
LoopBody: TypeAlias = Callable[[Array, Arrays], tuple[Array | bool, Sequence[Array], Sequence[Array]]]


@dataclass
class _Lessons:
    """What the rounds so far have shown of a loop's carries, and of the loops inside it."""

    types: list[OpenType] = field(default_factory=list)
    inner: dict[Hashable, "_Lessons"] = field(default_factory=dict)


@dataclass
class _Round:
    """One recording of a loop's body."""

    lessons: _Lessons
    evaluator: object
    """It tells this graph from another that the body may trace."""
    met: Counter[Hashable] = field(default_factory=Counter)
    """How many loops there have been at each place."""
    opened: bool = False
    """Whether an inner loop has opened a size, so that the round must be made again."""

    def lessons_for(self, types: Sequence[OpenType]) -> _Lessons:
        place = recorder().position, *((dtype, len(shape)) for dtype, shape in types)
        self.met[place] += 1
        return self.lessons.inner.setdefault((place, self.met[place]), _Lessons())


_round: ContextVar[_Round | None] = ContextVar("round", default=None)


def _loop_body(step: Callable[..., Arrays], types: list[OpenType]) -> tuple[Graph, list[OpenType]]:
    """The body, and the types of the carries. Each round opens the sizes that it changes, until none does.

    Nested loops share the rounds of the outermost. With rounds of its own, each level would double the work.
    """
    around = _round.get()
    around = around if around and around.evaluator is recorder().evaluator else None
    lessons = around.lessons_for(types) if around else _Lessons()
    types = list(map(_as_open_as, types, lessons.types or types))
    while True:
        token = _round.set(this := _Round(lessons, recorder().evaluator))
        try:
            graph = record_body(step, [(INT64, ()), *types])
        except OxfuseError:
            if this.opened:
                continue  # The error may come of a size that was taken for fixed.
            raise
        finally:
            _round.reset(token)
        before, types = types, list(map(_common, types, graph.results[1:]))
        lessons.types = types
        if types == before and not this.opened:
            return graph, types
        if around and types.count(BOX) == before.count(BOX):
            around.opened = True
            return graph, types


def _as_open_as(given: OpenType, before: OpenType) -> OpenType:
    if before == BOX:
        return BOX
    return given[0], tuple(None if old is None else size for size, old in zip(given[1], before[1]))


def record_body(body: Callable[..., Sequence[Array]], parameters: Sequence[OpenType] = ()) -> Graph:
    """Its arguments are the parameters, and then the outer values that it has met."""
    inner = recorder().nested()
    with inner.recording(inner.builder.origin):
        types = result_types(parameters)["types"]
        arguments = [Array(inner.builder.input(Spec(shape, dtype))) for dtype, shape in types]
        inner.scope += "/"  # The parameters have taken the first node's names.
        results = [result.value for result in body(*arguments)]
        return inner.builder.finish(results, [f"output{i}" for i in range(len(results))])


def _seen_outside(shape: Shape) -> list[Dim | None]:
    """The shape of a result of the body that was just recorded, without the body's own symbols."""
    own = f"{fresh_symbol()}/"
    return [None if any(name.startswith(own) for name in dims.symbols([dim])) else dim for dim in shape]


def _common(known: OpenType, other: Value) -> OpenType:
    """The narrowest type that covers both."""
    dtype, shape = known
    if (dtype, len(shape)) != (other.dtype, len(other.shape)):
        return BOX
    return dtype, tuple(a if a == b else None for a, b in zip(shape, _seen_outside(other.shape)))


def branch(condition: Array, *bodies: Callable[[], Sequence[Array]]) -> Arrays | None:
    """The results of the first body if the scalar is true, else of the second.

    None if their types or ranks differ, so that what follows depends on the choice.
    """
    first, second = graphs = [record_body(body) for body in bodies]
    forms = [[(value.dtype, len(value.shape)) for value in graph.results] for graph in graphs]
    if forms[0] != forms[1]:
        return None
    types = [_common((a.dtype, a.shape), b) for a, b in zip(first.results, second.results)]
    captured, attributes = close(graphs, 0, read_by_rules(*graphs))
    return emit_all("branch", condition, *map(Array, captured), **attributes, **result_types(types))


def loop(body: LoopBody, count: Array, condition: Array, carries: Sequence[Array]) -> tuple[Arrays, Arrays]:
    """The last carries and the stacked results of at most `count` iterations, made while the condition holds.

    A carry may change its sizes. One that changes its rank comes back in a box.
    """
    may_stop = True

    def step(number: Array, *current: Array) -> Arrays:
        nonlocal may_stop
        go_on, following, stacked = body(number, list(current))
        if len(following) != len(current):
            raise ShapeRule(f"a loop that carries {len(current)} values gives back {len(following)}")
        go_on = asarray(go_on, BOOL)
        may_stop = known_dims(go_on) != [1]
        return [go_on, *(boxed(x) if is_box(old) else x for old, x in zip(current, following)), *stacked]

    graph, types = _loop_body(step, [(x.dtype, x.shape) for x in carries])
    most = None if may_stop or known_dims(condition) != [1] else known_dims(count)
    trips = None if most is None else dims.maximum(most[0], 0)
    stacked = [
        BOX if is_box(Array(value)) else (value.dtype, (trips, *_seen_outside(value.shape)))
        for value in graph.results[1 + len(types) :]
    ]
    captured, attributes = close([graph], 1 + len(types), read_by_rules(graph))
    first = [boxed(x) if known == BOX else x for x, known in zip(carries, types)]
    operands = [count, condition, *first, *map(Array, captured)]
    results = emit_all("loop", *operands, **attributes, **result_types([*types, *stacked]))
    return results[: len(types)], results[len(types) :]


def common_length(xs: Sequence[Array]) -> Dim:
    length = xs[0].shape[0]
    for x in xs:
        require(x.shape[0], "equals", length, lambda: "the scanned inputs differ in length")
    return length


def scan(
    body: ScanBody, carries: Sequence[Array], xs: Sequence[Array], *, reverse: bool = False
) -> tuple[Arrays, Arrays]:
    """Call `body(carries, slices)` for each position along the first axis of `xs`.

    It returns the next carries and its `ys`. The results are the last carries and the stacked `ys`,
    which line up with `xs` also when `reverse` starts from the end.
    """
    length = common_length(xs)
    if length == 1:
        last, ys = body(list(carries), [squeeze(x, 0) for x in xs])
        return list(last), [expand_dims(y, 0) for y in ys]

    def step(number: Array, current: Arrays) -> tuple[bool, Sequence[Array], Sequence[Array]]:
        index = -1 - number if reverse else number
        return True, *body(current, [take(x, index, axis=0) for x in xs])

    last, ys = loop(step, asarray(length, INT64), asarray(True), carries)
    return last, [flip(y, 0) if reverse else y for y in ys]
