"""Values, nodes and the graph."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from oxfuse.errors import OxfuseError
from oxfuse.graph import dims
from oxfuse.graph.dims import Shape
from oxfuse.graph.dtypes import HOST, Data, DType, dtype_name
from oxfuse.graph.limits import Limits
from oxfuse.graph.pickling import Versioned
from oxfuse.graph.sizes import Guard
from oxfuse.graph.spec import Spec
from oxfuse.weights.store import Weight

Error = TypeVar("Error", bound=OxfuseError)
Key = TypeVar("Key")
Item = TypeVar("Item")

_symbols_of = lru_cache(4096)(dims.symbols)


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Value:
    """A tensor of a graph, compared by identity. A constant has a `weight`."""

    dtype: DType
    shape: Shape
    weight: Weight | None = None

    @property
    def data(self) -> Data | None:
        """A constant's elements, read-only."""
        return None if self.weight is None else self.weight.array()

    def __repr__(self) -> str:
        return "box" if self.dtype == HOST else f"{dtype_name(self.dtype)}{dims.show(self.shape)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_value, (self.dtype, self.shape, self.weight)


def _unpickled_value(dtype: DType, shape: Shape, weight: Weight | None) -> Value:
    # Feeds are checked quickest against NumPy's own instance of a type.
    return Value(dtype if dtype == HOST else np.dtype(dtype.type), shape, weight)


class Origin(NamedTuple):
    """Where a primitive came from: a node's name or a Python line, and the operator there."""

    name: str | None = None
    operator: str | None = None

    def blame(self, error: Error) -> Error:
        if error.node is None and any(each is not None for each in self):
            error.node, error.operator = self
        return error


class FrozenDict(dict[Key, Item]):
    """A dict that cannot be changed, and so can be hashed."""

    def _refuse(self, *_: object, **__: object) -> Any:
        raise TypeError("a graph cannot be changed")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One primitive, named by `op`, applied to values."""

    op: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    attributes: Mapping[str, Any]
    origin: Origin

    @property
    def output(self) -> Value:
        """The result of a primitive that has only one."""
        (value,) = self.outputs
        return value

    @property
    def new_symbols(self) -> tuple[str, ...]:
        """The sizes that this node takes from data. They are read off the shapes of its results."""
        symbols: tuple[str, ...] = self.attributes.get("symbols", ())
        return symbols

    @property
    def bodies(self) -> tuple[Graph, ...]:
        """The graphs inside a branch or a loop."""
        bodies: tuple[Graph, ...] = self.attributes.get("bodies", ())
        return bodies

    def needed_symbols(self) -> frozenset[str]:
        found = dims.NO_SYMBOLS
        for value in self.inputs + self.outputs:
            found |= _symbols_of(value.shape)
        for attribute in self.attributes.values():
            if isinstance(attribute, (tuple, dims.Expr)):
                found |= dims.symbols(attribute if isinstance(attribute, tuple) else [attribute])
        return found.difference(self.attributes.get("symbols", ()))


class GuardMessage(NamedTuple):
    """What to say when a guard fails."""

    problem: str
    origin: Origin
    specialized: bool = False
    """Whether only this variant needs the guard, so that sizes which fail it get the generic one."""


class Variants(Protocol):
    """The other graphs that one model file can be read as."""

    inputs: tuple[Spec, ...]
    """Every input of the file, also those whose defaults the graph holds as constants."""
    shares_symbols: bool
    """Whether a name stands for several sizes of the inputs, which the feeds may contradict."""
    caches: frozenset[str]
    """The inputs in which operators keep caches, which cost less `in_place`."""

    def __call__(
        self, fed: Collection[str], separate: bool, generic: bool = False, in_place: bool = False, /
    ) -> Graph:
        """The graph that takes the inputs in `fed` too.

        With `separate`, each size has its own symbol. A `generic` graph assumes nothing of its sizes.
        """


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Versioned):
    """An immutable program: nodes in an order that can be run.

    `inputs` and `outputs` describe the interface; `arguments` and `results` are the values
    that stand for them, in the same order. A result may be any value, any number of times.
    """

    inputs: tuple[Spec, ...]
    outputs: tuple[Spec, ...]
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]
    constants: tuple[Value, ...]
    nodes: tuple[Node, ...]
    guards: Mapping[Guard, GuardMessage] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    variants: Variants | None = None

    @property
    def values(self) -> tuple[Value, ...]:
        """Every value: arguments, constants, then what the nodes compute."""
        return (*self.arguments, *self.constants, *[value for node in self.nodes for value in node.outputs])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """The only output, or else all. Inputs go by position or name, and may be traced or lazy."""
        # By name, since the front ends are written with this class.
        return import_module("oxfuse.frontend.models").call(self, args, kwargs)

    def __copy__(self, memo: object = None) -> Graph:
        """Itself, since it never changes, and its composites are kept by its identity."""
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<Graph: {len(self.inputs)} inputs, {len(self.nodes)} nodes, {len(self.outputs)} outputs>"

    def __str__(self) -> str:
        from oxfuse.graph.text import graph_text

        return graph_text(self)
