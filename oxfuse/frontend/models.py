"""Calling a loaded graph or a compiled model like a function, also inside a trace."""

from collections.abc import Mapping
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

from oxfuse import ops
from oxfuse.backends.executable import Outputs
from oxfuse.errors import DuplicateName, InputCount, InputType, InvalidAttribute
from oxfuse.frontend import trees
from oxfuse.frontend.calls import has_tensors, run
from oxfuse.frontend.gradients.entries import Entry, Gradients, is_inexact, joint_rule
from oxfuse.frontend.gradients.tape import alias
from oxfuse.frontend.replay import Replay
from oxfuse.graph import dims
from oxfuse.graph.dims import Dim
from oxfuse.graph.dtypes import HOST
from oxfuse.graph.feeds import Feeds, by_name
from oxfuse.graph.model import Graph
from oxfuse.graph.sizes import Guard
from oxfuse.graph.spec import Spec
from oxfuse.ops.array import Array
from oxfuse.ops.recording import CUSTOM_VJPS, REWRITTEN, note_custom_vjp
from oxfuse.runtime.api import read
from oxfuse.runtime.model import Model

_graphs: WeakKeyDictionary[Model, Graph] = WeakKeyDictionary()


def call(source: Graph | Model, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The only output, or else all of them."""
    feeds: Feeds = args
    if kwargs:
        names = [spec.name for spec in source.inputs]
        if len(args) > len(names):
            raise InputCount(
                f"expected {len(names)} inputs, found {len(args)}", expected=len(names), found=len(args)
            )
        for name in kwargs.keys() & names[: len(args)]:
            raise DuplicateName(f"the input `{name}` is given twice", name=name)
        feeds = dict(zip(names, args)) | kwargs
    if isinstance(source, Model) and not (ops.is_recording() or has_tensors(feeds)):
        outputs = source.run(feeds)
    else:
        outputs = recorded(source, feeds)
    return outputs[0] if len(outputs) == 1 else outputs


def recorded(source: Graph | Model, feeds: Feeds) -> Outputs:
    """`Model.run`, as work of the trace or of lazy tensors."""
    named = dict(by_name(source.inputs, feeds))
    graph = source if isinstance(source, Graph) else _graph_of(source)
    results = run(partial(_inlined, graph), (named,), {}, has_tensors(named))
    return Outputs(results, tuple(spec.name for spec in graph.outputs))


def _graph_of(model: Model) -> Graph:
    if model not in _graphs:
        recipe = model._portable()
        _graphs[model] = read(recipe.args[0], None, fold_defaults=True, qdq=recipe.keywords["qdq"])
    return _graphs[model]


def _inlined(graph: Graph, feeds: Mapping[str, Any]) -> list[Array]:
    if (variants := graph.variants) and not feeds.keys() <= (taken := {spec.name for spec in graph.inputs}):
        graph = variants(feeds.keys() | taken, False)
    arguments = [_argument(spec, feeds.get(spec.name, spec.default)) for spec in graph.inputs]
    sizes = _sizes(graph, arguments)
    if variants and _needs_a_variant(graph, arguments, sizes):
        graph = variants([spec.name for spec in graph.inputs], True, True)
        sizes = _sizes(graph, arguments)
    for spec, x in zip(graph.inputs, arguments):
        wanted = [dims.substitute(size, sizes) for size in spec.value_type[1]]
        if any(Guard(a, "equals", b).decide() is False for a, b in zip(x.shape, wanted)):
            raise spec.wrong_shape(cast("tuple[int, ...]", x.shape))
        ops.require_shape(x.shape, wanted, f"the shape of the input `{spec.name}`")

    results = Replay(CUSTOM_VJPS.get(graph, {}), sizes)(graph, arguments)
    if graph not in CUSTOM_VJPS:
        results = [alias(y) for y in results]
        note_custom_vjp(REWRITTEN, results, list(filter(is_inexact, arguments)), {})
    return results


def _argument(spec: Spec, feed: Any) -> Array:
    dtype, shape = spec.value_type
    if dtype == HOST:
        raise InvalidAttribute(
            f"the input `{spec.name}` is not a tensor of known rank, so it cannot be traced"
        )
    if not trees.leaves(feed, Array):
        feed = spec.convert(feed)
    x = ops.asarray(feed, dtype if ops.weak_dtype(feed) is not None else None)
    if x.dtype != dtype:
        kinds = {"expected": str(dtype), "found": str(x.dtype)}
        raise InputType(f"input `{spec.name}` must be {dtype}, not {x.dtype}", name=spec.name, **kinds)
    if x.ndim != len(shape):
        raise spec.wrong_shape(cast("tuple[int, ...]", x.shape))
    return x


def _sizes(graph: Graph, arguments: list[Array]) -> dict[str, Dim]:
    """Each symbol, from a size that is linear in it. Bare symbols go first."""
    pairs = [pair for x, given in zip(graph.arguments, arguments) for pair in zip(x.shape, given.shape)]
    found = {name: size for dim, size in reversed(pairs) if (name := dims.symbol_name(dim))}
    for dim, size in [pair for pair in pairs if not dims.symbols(pair[:1]) <= found.keys()] * len(pairs):
        if len(unknown := dims.symbols([dim]) - found.keys()) == 1:
            (name,) = unknown
            at_zero, at_one = (dims.substitute(dim, found | {name: trial}) for trial in (0, 1))
            found[name] = (size - at_zero) // (at_one - at_zero) if at_one != at_zero else 0
    return found


def _needs_a_variant(graph: Graph, arguments: list[Array], sizes: Mapping[str, Dim]) -> bool:
    """Whether these sizes contradict the names of the inputs' axes, or what an operator has assumed."""
    guards = [
        Guard(dims.substitute(dim, sizes), "equals", size)
        for x, given in zip(graph.arguments, arguments)
        for dim, size in zip(x.shape, given.shape)
    ]
    guards += [
        Guard(dims.substitute(left, sizes), relation, dims.substitute(right, sizes))
        for (left, relation, right), why in graph.guards.items()
        if why.specialized
    ]
    return any(guard.decide() is False for guard in guards)


@joint_rule(REWRITTEN)
def _without_rules(entry: Entry, gradients: Gradients, wanted: Any) -> Gradients:
    raise entry.no_gradient(
        " once it has been optimized or pickled: call the graph as it was loaded or traced"
    )
