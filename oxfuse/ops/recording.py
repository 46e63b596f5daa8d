"""The one call through which every operation enters a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import reduce
from operator import attrgetter, or_
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from oxfuse.errors import ForeignValue, OxfuseError, allocating
from oxfuse.graph import dims
from oxfuse.graph.bodies import BodyBuilder
from oxfuse.graph.builder import Builder
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import FLOAT32, Data, DType
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, GuardMessage, Origin, Value
from oxfuse.graph.partial_evaluation import Evaluator, PartialEvaluator
from oxfuse.graph.primitives import PRIMITIVES, Kind
from oxfuse.graph.rewrite import prune
from oxfuse.graph.sizes import Guard, Relation
from oxfuse.numerics.mode import ieee_mode
from oxfuse.ops.array import Array, active_recorder
from oxfuse.weights.store import Weight

_CORE, _value_of = Kind.CORE, attrgetter("value")
# Scalars and lists of sizes repeat. Longer constants are left to `cse`.
_MAX_MERGED = 16


class CustomVjp(NamedTuple):
    """A composite that has a derivative of its own, so that gradients do not look inside it."""

    name: str
    operands: tuple[Value, ...]
    settings: dict[str, Any]
    results: tuple[Value, ...]


CUSTOM_VJPS: WeakKeyDictionary[Graph, dict[Value, CustomVjp]] = WeakKeyDictionary()
"""Those of each graph that is as it was read or traced. A pass or a pickle loses them."""
REWRITTEN = "graph"
"""The name of the custom VJP around a call of a graph that has lost its own."""


def derived(graph: Graph, *sources: Graph) -> Graph:
    """The graph is made of the sources' values, so it gets their custom VJPs, unless one has lost them."""
    if all(source in CUSTOM_VJPS for source in sources):
        CUSTOM_VJPS[graph] = reduce(or_, (CUSTOM_VJPS[source] for source in sources))
    return graph


class Recorder:
    """A builder, and what is known of its values."""

    def __init__(self, limits: Limits, evaluate: Evaluator, generic: bool | None = None) -> None:
        """`generic` is None if the source cannot be read again, and so has no variants."""
        self.builder = Builder(limits)
        self.body_builder: Callable[[Builder], Builder] = BodyBuilder
        self.evaluator = PartialEvaluator(evaluate, specialize)
        self.evaluate_tables = evaluate
        self.tables: set[Weight] = set()
        """The constants that `ops.tables` has computed, from sizes alone."""
        self.scope = "#"
        """Starts the name of each new symbol, so that those of a body differ from all outside it."""
        self.position: tuple[int, ...] = ()
        """Where the operator in hand stands in the source graph."""
        self.custom_vjps: dict[Value, CustomVjp] = {}
        """By their results."""
        self.default_float = FLOAT32
        """The type of a Python float that no array gives one."""
        self.differentiates = False
        """Whether gradients may be taken of what is recorded."""
        self.in_place = False
        """Whether the caller keeps each cache in one buffer, and reads only the slots that are in use."""
        self.caches: set[Value] = set()
        """The values that operators would update `in_place`."""
        self.generic = bool(generic)
        """Whether the graph must serve all sizes, so that `specialize` always says no."""
        self.has_variants = generic is not None
        """Whether a run that fails a guard of `specialize` gets the generic graph, and not an error."""
        self.specializing: set[Origin] = set()
        """The operators, also those in bodies, that may differ in the generic graph."""
        self.merges = False
        """Whether what is recorded again gives the same values, as it would after the pass `cse`."""
        self.recorded: dict[Hashable, Any] = {}
        """What the builder has already, by how it was asked for."""

    def fresh_symbol(self) -> str:
        return f"{self.scope}{len(self.builder.nodes)}"

    def nested(self) -> Recorder:
        """A recorder for a body of the next node. It can read this one's values, and knows as much."""
        inner = copy(self)
        inner.builder, inner.scope = self.body_builder(self.builder), f"{self.fresh_symbol()}/"
        inner.recorded = {}
        return inner

    def source_of(self, graph: Graph) -> Graph:
        """Note that the graph is what was recorded here, so that a trace that calls it gets its gradients."""
        CUSTOM_VJPS[graph] = self.custom_vjps
        return graph

    def assume(self, value: Value, contents: Data) -> None:
        """Take it that the value has these contents in every run of the graph."""
        self.evaluator.assume(value, contents)
        # An operator that met this value again would skip a question, which it asks when it is read anew.
        self.recorded.clear()

    @contextmanager
    def recording(self, origin: Origin, position: tuple[int, ...] | None = None) -> Iterator[None]:
        """Send operations to this builder. An error is blamed on `origin` and adds nothing to the graph."""
        outer = self.builder.origin, self.position
        self.builder.origin, self.position = origin, position or self.position
        roll_back = self.builder.checkpoint()
        before = active_recorder.get()
        try:
            active_recorder.set(self)
            with ieee_mode(), allocating():
                yield
        except GeneratorExit:
            # Ctrl-C struck at the edge of the block, which the garbage collector ends at some later time.
            before = before if active_recorder.get() is self else active_recorder.get()
            raise
        except BaseException as error:
            roll_back()
            self.recorded.clear()
            if isinstance(error, OxfuseError):
                origin.blame(error)
            raise
        finally:
            active_recorder.set(before)
            self.builder.origin, self.position = outer


def is_recording() -> bool:
    """Whether a trace or a builder is taking this thread's operations."""
    return active_recorder.get() is not None


def recorder() -> Recorder:
    if (active := active_recorder.get()) is None:
        raise ForeignValue("a value cannot be used outside the builder or trace that made it")
    return active


def default_float() -> DType:
    return FLOAT32 if (active := active_recorder.get()) is None else active.default_float


def emit_all(op: str, *operands: Array, **attributes: Any) -> list[Array]:
    return list(map(Array, _results(op, operands, attributes)))


def emit(op: str, *operands: Array, **attributes: Any) -> Array:
    """Apply a primitive."""
    return Array(_results(op, operands, attributes)[0])


def _results(op: str, operands: Sequence[Array], attributes: dict[str, Any]) -> tuple[Value, ...]:
    active, inputs = recorder(), tuple(map(_value_of, operands))
    key = (op, inputs, *attributes.items()) if active.merges and PRIMITIVES[op].kind is not _CORE else None
    results: tuple[Value, ...] | None = active.recorded.get(key)
    if results is None:
        node = active.builder.emit(op, *inputs, **attributes)
        active.evaluator.learn(node)
        results = node.outputs
        if key is not None:
            active.recorded[key] = results
    return results


def with_custom_vjp(name: str, result: Array, *operands: Array, **settings: Any) -> Array:
    """Note that `result`, which was just computed, is differentiated by the rule `name`."""
    note_custom_vjp(name, [result], operands, settings)
    return result


def note_custom_vjp(
    name: str, results: Sequence[Array], operands: Sequence[Array], settings: dict[str, Any]
) -> None:
    """As `with_custom_vjp`. Several results come from consecutive nodes, and have one joint rule."""
    active = recorder()
    vjp = CustomVjp(name, tuple(map(_value_of, operands)), settings, tuple(map(_value_of, results)))
    active.builder.check_owned(vjp.operands)
    active.custom_vjps.update(dict.fromkeys(vjp.results, vjp))


def read_by_rules(*graphs: Graph) -> set[Value]:
    """The values that the custom VJPs in the graphs need, though no node may read them."""
    vjps, needed = recorder().custom_vjps, set[Value]()
    while True:
        live = (y for graph in graphs for node in prune(graph, needed).nodes for y in node.outputs)
        found = {x for y in live if y in vjps for x in (*vjps[y].operands, *vjps[y].results)}
        if found <= needed:
            return needed
        needed |= found


def constant(data: Data | Weight) -> Array:
    """A constant that takes over `data`, which must never change."""
    active = recorder()
    if not active.merges or data.size > _MAX_MERGED or data.dtype.hasobject:
        return Array(active.builder.constant(data))
    # By bytes, since 0.0 == -0.0.
    key = data.dtype, data.shape, (data.array() if isinstance(data, Weight) else data).tobytes()
    if (value := active.recorded.get(key)) is None:
        value = active.recorded[key] = active.builder.constant(data)
    return Array(value)


def require(left: Dim, relation: Relation, right: Dim, problem: Callable[[], str]) -> None:
    """Raise ShapeRule if the sizes break the relation: now if that is certain, or else before a run."""
    recorder().builder.require(left, relation, right, problem)


def specialize(conditions: Iterable[tuple[Dim, Dim]], problem: Callable[[], str]) -> bool:
    """Whether an operator may assume that each first size is at most the second.

    That keeps the shapes of the usual case simple. A guard sends other sizes to the generic graph.
    """
    active = recorder()
    verdicts = {guard: guard.decide() for guard in (Guard(a, "is at most", b) for a, b in conditions)}
    if all(verdicts.values()):
        return True
    if active.generic or False in verdicts.values():
        return False
    message = GuardMessage(problem(), active.builder.origin, specialized=True)
    active.specializing.add(message.origin)
    for guard, holds in verdicts.items():
        if not holds:
            active.builder.guards.setdefault(guard, message)
    return True


def require_shape(have: Sequence[Dim], want: Sequence[Dim], what: str) -> None:
    for left, right in zip((len(have), *have), (len(want), *want)):
        require(left, "equals", right, lambda: f"{what} must be {dims.show(want)}, not {dims.show(have)}")


def _owned(x: Array) -> Value:
    recorder().builder.check_owned([x.value])
    return x.value


def known_numbers(x: Array) -> Data | None:
    """The contents of x, if no input or symbol affects them."""
    return recorder().evaluator.numbers(_owned(x))


def known_dims(x: Array) -> list[Dim] | None:
    """The elements of an integer tensor as dimensions, if only symbols affect them."""
    contents = recorder().evaluator.contents(_owned(x))
    return None if contents is None else [e if isinstance(e, dims.Expr) else int(e) for e in contents.flat]


def fresh_symbol() -> str:
    """A name for a size that the next node takes from data."""
    return recorder().fresh_symbol()


def measure(size: Array) -> Dim:
    """An int64 scalar, which must not be negative, as a dimension."""
    if (known := known_dims(size)) is not None:
        return known[0]
    return measure_anew(size)


def measure_anew(size: Array) -> Dim:
    """As a new symbol, whatever is known of it."""
    active, key = recorder(), ("measure", size.value)
    if not (active.merges and key in active.recorded):
        active.recorded[key] = emit("measure", size, symbols=(fresh_symbol(),)).shape[0]
    symbol: Dim = active.recorded[key]
    return symbol


def with_simple_sizes(x: Array) -> Array:
    """With a new symbol for each intricate size, so that no expression grows with a model's depth."""
    if not any(map(dims.is_intricate, x.shape)):
        return x
    recorded = recorder().recorded
    for size in filter(dims.is_intricate, x.shape):
        if size not in recorded:
            recorded[size] = measure_anew(emit("reshape", emit("sizes", values=(size,)), shape=()))
    return emit("reshape", x, shape=tuple(recorded[n] if dims.is_intricate(n) else n for n in x.shape))
