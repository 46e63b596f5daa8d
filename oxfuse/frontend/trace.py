"""`trace`: a Python function becomes a graph."""

import inspect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

from oxfuse import ops
from oxfuse.errors import DuplicateName, InvalidAttribute, NoOutputs
from oxfuse.frontend import trees
from oxfuse.frontend.trace_builder import tracing
from oxfuse.frontend.trace_sizes import parse_dim
from oxfuse.graph.limits import Limits
from oxfuse.graph.model import Graph, Value
from oxfuse.graph.spec import Spec


@dataclass(frozen=True)
class Input:
    """A leaf of the arguments that becomes an input, and what makes the handle that the function gets."""

    spec: Spec
    handle: Callable[[Value], ops.Array] = ops.Array


class Traced(NamedTuple):
    graph: Graph
    results: trees.Structure
    """What the function returned. A leaf is described by its number among the outputs, or is None."""


def trace(function: Callable[..., Any], /, *specs: Any, limits: Limits | None = None) -> Graph:
    """The graph of what `function` does to arguments of these specs.

    Each argument is a `Spec`, or tuples, lists and dicts of them. The graph's inputs are the specs,
    and its outputs the arrays that the function returns, both in order. Captured arrays are copied.
    """
    return record(function, trees.mapped(as_input, specs), {}, limits).graph


def as_input(spec: Any) -> Input:
    if not isinstance(spec, Spec):
        raise InvalidAttribute(
            f"an argument is described by `ox.Spec(shape, dtype)`, not by a {type(spec).__name__}"
        )
    return Input(Spec(map(parse_dim, spec.shape), spec.dtype, spec.name, spec.default))


def parameter_names(function: Callable[..., Any], how_many: int) -> list[str]:
    """What the function calls its first positional arguments."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        parameters = []
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return names[:how_many] + [f"input_{i}" for i in range(len(names), how_many)]


def record(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], limits: Limits | None
) -> Traced:
    """Call the function. A leaf that is an `Input` is traced, and any other is passed on."""
    if not callable(function):
        raise InvalidAttribute(f"only a function can be traced, not a {type(function).__name__}")
    paths = [*zip(parameter_names(function, len(args)), args), *kwargs.items()]
    leaves = [pair for name, tree in paths for pair in trees.named_leaves(tree, name)]
    names = _input_names([(path, leaf.spec) for path, leaf in leaves if isinstance(leaf, Input)])
    with tracing(limits) as builder:

        def argument(leaf: Any) -> Any:
            if not isinstance(leaf, Input):
                return leaf
            spec = leaf.spec
            return leaf.handle(builder.input(Spec(spec.shape, spec.dtype, next(names), spec.default)))

        args, kwargs = trees.mapped(argument, (args, kwargs))
        returned = function(*args, **kwargs)

        outputs: dict[str, ops.Array] = {}
        keyed = isinstance(returned, dict) or hasattr(returned, "_fields")
        for path, leaf in trees.named_leaves(returned, "" if keyed else "output"):
            if leaf is not None:
                outputs[_unused(path, outputs)] = ops.asarray(leaf)
        if not outputs:
            raise NoOutputs("the function returned no array")
        graph = builder.finish([output.value for output in outputs.values()], list(outputs))
        ops.recorder().source_of(graph)
    numbers = count()
    return Traced(graph, trees.structure_of(returned, lambda leaf: None if leaf is None else next(numbers)))


def _input_names(inputs: list[tuple[str, Spec]]) -> Iterator[str]:
    """A spec's own name, or else its path among the arguments."""
    taken: set[str] = set()
    for name in (spec.name for _, spec in inputs if spec.name):
        if name in taken:
            raise DuplicateName(f"two inputs are named `{name}`", name=name)
        taken.add(name)
    for path, spec in inputs:
        taken.add(name := spec.name or _unused(path, taken))
        yield name


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name
