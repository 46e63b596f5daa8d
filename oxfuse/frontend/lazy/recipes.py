"""One call of the vocabulary, split into the primitives that it expands to and the numbers in it.

The function runs as it would in a trace, with its real scalars and arrays, so promotion and errors
are a trace's. Then every constant that it made becomes an input, unless it is a table that follows from
sizes. What remains is the same for all values, except those that the function turned into structure,
such as an axis or the 2 of `x ** 2`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakValueDictionary

from oxfuse.backends.reference.evaluate import evaluate
from oxfuse.errors import ForeignValue, OxfuseError
from oxfuse.frontend import trees
from oxfuse.frontend.defaults import chosen_float
from oxfuse.frontend.keys import call_key
from oxfuse.frontend.trace_builder import LineBuilder, recording_lines
from oxfuse.graph.bodies import move_constants_out
from oxfuse.graph.builder import Builder
from oxfuse.graph.dtypes import FLOATS, Data
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import FrozenDict, Graph, GuardMessage, Node, Origin, Value
from oxfuse.graph.rewrite import prune, replay
from oxfuse.graph.sizes import Guard
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.recording import Recorder, recorder

_MAX_RECORDINGS = 512
_MAX_CACHED_BYTES = 4096
# Work with larger tables takes longer than recording it does.
_MAX_CACHED_TABLE_BYTES = 1 << 19


@dataclass(frozen=True, eq=False)
class Recipe:
    """Primitives, and no data but tables. Equal recipes are one object, so comparing them costs nothing."""

    inputs: tuple[Value, ...]
    tables: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    guards: dict[Guard, GuardMessage]

    @property
    def table_bytes(self) -> int:
        return sum(x.weight.size * x.dtype.itemsize for x in self.tables if x.weight)

    def add_to(self, builder: Builder, operands: Sequence[Value]) -> list[Value]:
        """Apply the recipe to values of a builder."""
        values = dict(zip(self.inputs, operands))
        values |= {x: builder.constant(x.weight) for x in self.tables if x.weight}
        replay(builder, self.nodes, _copy, values)
        builder.guards.update(self.guards)
        return [values[value] for value in self.results]


def _copy(builder: Builder, node: Node) -> tuple[Value, ...]:
    """Each use of a recipe needs results of its own."""
    outputs = tuple([Value(value.dtype, value.shape) for value in node.outputs])
    builder.append(Node(node.op, node.inputs, outputs, node.attributes, node.origin))
    return outputs


@dataclass(frozen=True)
class Recording:
    """What a call expands to. Values are numbered: its operands, its constants, the recipe's results."""

    recipe: Recipe
    constants: tuple[Data, ...]
    reads: tuple[int, ...]
    """The value for each input of the recipe."""
    returned: Any
    """What the function returned, with a `Numbered` for each array."""
    sized_by_data: bool


@dataclass(frozen=True)
class Numbered:
    number: int


_recipes: WeakValueDictionary[Hashable, Recipe] = WeakValueDictionary()
_recordings: dict[Hashable, Recording] = {}


def record(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recording:
    """Expand a call of the vocabulary, in which a Value stands for each lazy operand."""
    key, default = call_key((args, kwargs)), chosen_float()
    recording = _recordings.get((function, key, default))
    if recording is None:
        fresh = Recorder(Limits(), _evaluate_sizes)
        fresh.default_float = default
        with fresh.recording(Origin(operator=function.__name__)):
            recording = _expand(fresh.builder, function, args, kwargs)
        small = sum(data.nbytes for data in recording.constants) <= _MAX_CACHED_BYTES
        if key is not None and small and recording.recipe.table_bytes <= _MAX_CACHED_TABLE_BYTES:
            # Forgetting all at once needs no lock, and costs each call one more expansion.
            if len(_recordings) >= _MAX_RECORDINGS:
                _recordings.clear()
            _recordings[function, key, default] = recording
    return recording


def record_anew(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Recording:
    """As `record`, for a function that runs the user's code, which may do something else each time."""
    with recording_lines(LineBuilder(Limits()), _evaluate_sizes) as builder:
        return _expand(builder, function, args, kwargs)


def _evaluate_sizes(node: Node, operands: Sequence[Data]) -> Sequence[Data]:
    """Follows integers, which may decide a shape, and leaves all arithmetic on floats to the backend."""
    if any(value.dtype in FLOATS for value in node.outputs):
        raise OxfuseError("not known until it runs")
    return evaluate(node, operands)


def _expand(
    builder: Builder, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Recording:
    args, kwargs = trees.mapped(lambda x: Array(builder.input(Spec(x.shape, x.dtype))), (args, kwargs), Value)
    recorder().evaluate_tables = evaluate
    returned = function(*args, **kwargs)
    arrays = trees.leaves(returned, Array)
    graph = prune(builder.finish([array.value for array in arrays], [""] * len(arrays)))
    if any(node.bodies for node in graph.nodes):
        graph = _with_constants_outside(graph)
    symbols = {symbol for node in graph.nodes for symbol in node.new_symbols}
    if any(not node.needed_symbols() <= symbols for node in graph.nodes):
        raise ForeignValue("a symbolic size cannot be used outside the trace that made it")

    tables = tuple(x for x in graph.constants if x.weight in recorder().tables)
    constants = [x for x in graph.constants if x not in tables]
    given = (*graph.arguments, *constants)
    read = {value for node in graph.nodes for value in node.inputs}
    numbers = {value: number for number, value in enumerate(dict.fromkeys((*given, *graph.results)))}
    computed = tuple(numbers)[len(given) :]
    inputs = [value for value in given if value in read]
    return Recording(
        _recipe(graph, inputs, tables, computed),
        constants=tuple(value.data for value in constants if value.data is not None),
        reads=tuple(numbers[value] for value in inputs),
        returned=trees.mapped(lambda array: Numbered(numbers[array.value]), returned, Array),
        sized_by_data=bool(symbols),
    )


def _with_constants_outside(graph: Graph) -> Graph:
    nodes = tuple(move_constants_out(node) if node.bodies else node for node in graph.nodes)
    read = [x for node in nodes for x in node.inputs if x.weight is not None]
    return replace(graph, nodes=nodes, constants=tuple(dict.fromkeys([*graph.constants, *read])))


def _structure(graph: Graph, inputs: Sequence[Value], results: Sequence[Value]) -> Hashable:
    values = (*inputs, *(value for node in graph.nodes for value in node.outputs))
    number = {value: i for i, value in enumerate(values)}.__getitem__

    def settings(node: Node) -> Hashable:
        bodies = tuple(_body_structure(body) for body in node.bodies)
        return FrozenDict({**node.attributes, "bodies": bodies} if bodies else node.attributes)

    return (
        tuple((value.dtype, value.shape) for value in inputs),
        tuple((node.op, *map(number, node.inputs), settings(node), node.origin) for node in graph.nodes),
        tuple(map(number, results)),
        tuple(graph.guards),
    )


def _body_structure(body: Graph) -> Hashable:
    contents = tuple(x.data.tobytes() for x in body.constants if x.data is not None)
    return _structure(body, (*body.arguments, *body.constants), body.results), contents


def _recipe(
    graph: Graph, inputs: Sequence[Value], tables: tuple[Value, ...], results: tuple[Value, ...]
) -> Recipe:
    key = _structure(graph, [*inputs, *tables], results), *(x.weight for x in tables)
    recipe = _recipes.get(key)
    if recipe is None:
        # A constant's Value would keep its data alive.
        bare = {value: Value(value.dtype, value.shape) for value in inputs}
        nodes = tuple(
            replace(node, inputs=tuple(bare.get(x, x) for x in node.inputs)) for node in graph.nodes
        )
        recipe = _recipes.setdefault(
            key, Recipe(tuple(bare.values()), tables, nodes, results, dict(graph.guards))
        )
    return recipe
